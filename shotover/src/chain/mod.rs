//! What a source hands its requests to: transforms, and a sink at their end.
//!
//! The public API lives here. Its types wrap those of the layers below, which are thereby free to change.

mod draft;
mod events;
mod read_key;
mod request;
mod response;
mod rows;
mod run;
mod setup;
mod statement;
mod tasks;
mod transform;
mod value;

pub use draft::{Draft, DraftStatement};
pub use events::NodeEvent;
pub use read_key::ReadKey;
pub use request::{Consistency, Request};
pub use response::Response;
pub use rows::{Column, DataType, Rows};
pub use run::Next;
pub use setup::Setup;
pub use statement::{Kind, Statement, Target};
pub use transform::{Error, PerClient, Transform};
pub use value::Value;

pub(crate) use events::relay;
pub(crate) use run::{ChainFactory, ChainTail, NoSink};
pub(crate) use setup::Kept;
pub(crate) use transform::{Greeter, Stage, StageFactory};
