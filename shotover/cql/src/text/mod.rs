//! CQL text: what kind of statement it is, what it touches, and where its partition key is.
//!
//! Every unprepared request passes through here, so there is no syntax tree. One pass over the
//! tokens fills an [`Outline`]. Judging syntax is left to the node: any text has an outline, and
//! whatever is unclear yields "no key" rather than an error.

mod batch;
mod bound;
mod calendar;
mod cursor;
mod fingerprint;
mod function;
mod gist;
mod key;
mod lexer;
mod literal;
mod outline;
mod plain_write;
mod quote;
mod redact;
mod scan;
mod show;
mod system_keyspace;
mod target;
#[cfg(test)]
mod tests;

pub use batch::{BatchType, batch_statements};
pub use bound::Bound;

pub use calendar::timestamp;
pub use cursor::{Cursor, Term};
pub use fingerprint::{Fingerprint, fingerprint};
pub use function::{is_pure_native, may_call_changing_function};
pub use gist::Gist;
pub use key::{KeyColumn, KeyPlan, key_of_row};
pub use lexer::Class;
pub use literal::KeyType;
pub use outline::{Outline, StatementKind};
pub use plain_write::{PlainWrite, json_may_say_now};
pub use quote::{cql_name, quoted_name, string_literal};
pub use redact::{is_misquoted, is_plain_name, without_values, without_values_up_to};
pub use system_keyspace::SystemKeyspace;
pub use target::{Extent, Target, targets};
