//! CQL text: what kind of statement it is, what it touches, and where its partition key is.
//!
//! Every unprepared request passes through here, so there is no syntax tree. One pass over the
//! tokens fills an [`Outline`]. Judging syntax is left to the node: any text has an outline, and
//! whatever is unclear yields "no key" rather than an error.

mod batch;
mod calendar;
mod cursor;
mod fingerprint;
mod key;
mod lexer;
mod literal;
mod outline;
mod redact;
mod system_keyspace;
mod target;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use batch::{BatchType, members};
pub(crate) use calendar::timestamp;
pub(crate) use cursor::{Cursor, Term};
pub use fingerprint::Fingerprint;
pub(crate) use key::{Bound, KeyColumn, KeyPlan};
pub(crate) use lexer::Class;
pub(crate) use literal::KeyType;
pub(crate) use outline::{Kind, Outline};
pub(crate) use redact::{is_plain_name, without_values};
pub(crate) use system_keyspace::SystemKeyspace;
pub(crate) use target::{Extent, Target, targets};
