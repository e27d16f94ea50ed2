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
