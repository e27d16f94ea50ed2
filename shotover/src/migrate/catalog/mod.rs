//! A cluster's schema and roles in full, as a migration must compare them and make them on the other side.

mod compare;
mod definitions;
mod replication;
mod roles;
mod scope;
mod table;

pub(super) use compare::{Comparison, Finding, Severity};
pub(crate) use scope::Scope;
pub(super) use table::{Column, Form, Table};
