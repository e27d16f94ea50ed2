//! Which of a Tee's sides a request is for.

use super::effect;
use crate::{Kind, Request};
use shotover_cql::text::{Cursor, SystemKeyspace};
use shotover_ring::system_tables::gocql;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// The leader answers, but drivers must go on seeing the cluster that they first saw.
    Discovery,
    Leader,
    /// A read or a PREPARE that the follower gets too, if it can.
    Both,
    /// The follower must get it too.
    Write,
}

impl Audience {
    pub fn of(request: &Request, writes_only: bool) -> Self {
        let keyspace = request.keyspace();
        match request.kind() {
            // A USE needs no copy, since each request carries its keyspace.
            Kind::Use | Kind::Describe | Kind::List => Self::Leader,
            Kind::Select if keyspace.as_deref() == Some("system") || gocql::is_keyspace_query(request.text()) => {
                if request.is_prepare() {
                    Self::Leader
                } else {
                    Self::Discovery
                }
            }
            Kind::Select
                if keyspace.and_then(|it| SystemKeyspace::named(&it)).is_some_and(|it| it.is_never_mirrored) =>
            {
                Self::Leader
            }
            // DataStax drivers send a CALL to report on themselves.
            Kind::Unknown if Cursor::new(request.text()).at("call") => Self::Leader,
            _ if only_reads(request) && writes_only => Self::Leader,
            _ if only_reads(request) || request.is_prepare() => Self::Both,
            _ => Self::Write,
        }
    }
}

fn only_reads(request: &Request) -> bool {
    request.kind() == Kind::Select
        || effect::is_transaction(request) && request.targets().all(|target| target.kind == Kind::Select)
}
