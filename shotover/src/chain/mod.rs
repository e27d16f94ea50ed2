//! What a source hands its requests to: transforms, and a sink at their end.
//!
//! The public API lives here. Its types wrap those of the layers below, which are thereby free to change.

mod awaiter;
mod boxes;
mod draft;
mod events;
mod failure;
mod free_list;
mod holding;
mod next;
mod read_key;
mod request;
mod response;
mod rows;
mod run;
mod setup;
mod statement;
mod steps;
mod tasks;
#[cfg(test)]
mod tests;
mod transform;
mod value;

pub use draft::{Draft, DraftStatement};
pub use events::NodeEvent;
pub use next::Next;
pub use read_key::ReadKey;
pub use request::{Consistency, Request};
pub use response::Response;
pub use rows::{Column, DataType, Rows};
pub use setup::Setup;
pub use statement::{Kind, Statement, Target};
pub use tasks::now;
pub use transform::{Error, PerClient, Transform};
pub use value::Value;

pub(crate) use boxes::{BoxedFuture, Boxes};
pub(crate) use events::relay;
pub(crate) use run::{ChainFactory, ChainTail, NoSink};
pub(crate) use setup::Kept;
pub(crate) use transform::{ExitHook, Greeter, Stage, StageFactory, StageFuture};
