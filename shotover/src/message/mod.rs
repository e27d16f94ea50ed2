//! A request on its way from a client to a node: who sent it, what it says, and where its reply goes.

mod budget;
mod call;
mod login;
mod outcome;
mod parts;
mod request;
mod session;
mod sink;
mod statement;
mod trace;

pub(crate) use budget::{Account, Budget, Charge};
pub(crate) use call::{Call, Recipient, SMALL_REPLY};
pub(crate) use login::Login;
pub use login::LoginAttempt;
pub(crate) use parts::Rejection;
pub(crate) use request::CheckedRequest;
pub(crate) use session::{Session, SessionIdentity};
pub(crate) use sink::{Notice, Outage, Sink, SinkFactory, Undiscovered, WorkerSinks};
pub(crate) use statement::{Part, StatementRef};
pub use trace::TraceIds;
