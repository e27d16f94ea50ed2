//! The kinds of connection that a pool has to each node.

use crate::message::{CheckedRequest, SessionIdentity};
use std::borrow::Cow;

/// A request this large takes the heavy lane.
const HEAVY_REQUEST: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Light,
    /// For large requests, and for clients that get large replies or keep many requests in flight.
    Heavy,
    /// For USE alone. Nothing that depends on the connection's keyspace goes down it, so the node can
    /// answer each USE as it would the client's own.
    Use,
}

impl Lane {
    pub const COUNT: usize = 3;

    #[inline]
    pub fn of(request: &CheckedRequest) -> Self {
        if request.is_use() {
            Self::Use
        } else if request.session().is_heavy() || request.body().len() >= HEAVY_REQUEST {
            Self::Heavy
        } else {
            Self::Light
        }
    }

    /// The pool in which `request` takes this lane.
    #[inline]
    pub fn identity_of(self, request: &CheckedRequest) -> Cow<'_, SessionIdentity> {
        match self {
            Self::Use => Cow::Owned(request.session().identity.in_keyspace(None)),
            Self::Light | Self::Heavy => Cow::Borrowed(&request.session().identity),
        }
    }
}
