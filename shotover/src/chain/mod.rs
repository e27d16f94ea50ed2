//! What a source hands its requests to: transforms, and a sink at their end.
//!
//! The public API lives here. Its types wrap those of the layers below, which are thereby free to change.

mod draft;
mod events;
mod links;
mod request;
mod response;
mod rows;
mod setup;
mod statement;
mod tasks;
mod transform;
mod value;

pub use draft::{Draft, DraftStatement};
pub use events::NodeEvent;
pub use links::Next;
pub use request::{Consistency, Request};
pub use response::Response;
pub use rows::{Column, DataType, Rows};
pub use setup::Setup;
pub use statement::{Kind, Statement, Target};
pub use transform::{Error, PerClient, Transform};
pub use value::Value;

pub(crate) use events::relay;
pub(crate) use links::{ChainFactory, DeadEnd, Onward};

pub(crate) use transform::{Stage, StageFactory};

use crate::cluster::Notice;
use crate::message::{Call, Login};
use crate::protocol::handshake::Greeting;
use crate::protocol::reply::Reply;
use futures_util::future::LocalBoxFuture;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::broadcast;

/// The end of a chain, on one worker. A whole chain is one too.
pub(crate) trait Sink {
    /// Takes on the duty to answer `call`. It must not wait, and may answer at once.
    fn submit(&self, call: Call, now: Instant);

    /// What to tell a new client, or why there is nothing to tell it.
    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, String>>;

    /// AUTH_SUCCESS, or an error.
    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>>;

    fn notices(&self) -> broadcast::Receiver<Notice>;
}

/// Called once on each worker. What the workers share is built beforehand and captured.
pub(crate) type SinkFactory = Arc<dyn Fn() -> Rc<dyn Sink> + Send + Sync>;
