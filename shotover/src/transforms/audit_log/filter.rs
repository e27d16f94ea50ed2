//! Which logins and statements the audit log records.

use crate::{Kind, Request, Target};
use serde::{Deserialize, Serialize};

/// A line's `kind`. No line has `Batch`, which in `kinds` stands for every statement of one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum RecordKind {
    Login,
    FailedLogin,
    Prepare,
    Select,
    Insert,
    Update,
    Delete,
    Batch,
    Truncate,
    Use,
    Describe,
    List,
    SchemaChange,
    Unknown,
}

impl RecordKind {
    pub fn of(request: &Request, kind: Kind) -> Self {
        match kind {
            _ if request.is_prepare() => Self::Prepare,
            Kind::Select => Self::Select,
            Kind::Insert => Self::Insert,
            Kind::Update => Self::Update,
            Kind::Delete => Self::Delete,
            Kind::Batch => Self::Batch,
            Kind::Truncate => Self::Truncate,
            Kind::Use => Self::Use,
            Kind::Describe => Self::Describe,
            Kind::List => Self::List,
            Kind::SchemaChange => Self::SchemaChange,
            Kind::Unknown => Self::Unknown,
        }
    }

    /// Whether listing this kind asks for the lines of `other`. What the proxy cannot read may be any statement.
    fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Login, Self::FailedLogin) => true,
            (Self::Login | Self::FailedLogin | Self::Prepare, _) => self == other,
            _ => self == other || other == Self::Unknown,
        }
    }
}

/// A list that is `None` leaves nothing out.
pub(super) struct Filter {
    pub kinds: Option<Vec<RecordKind>>,
    pub keyspaces: Option<Vec<String>>,
}

impl Filter {
    pub fn may_match(&self, request: &Request) -> bool {
        request.kind() == Kind::Batch || request.targets().any(|target| self.matches(request, &target))
    }

    pub fn matches(&self, request: &Request, target: &Target) -> bool {
        [target.kind, request.kind()].into_iter().any(|kind| self.has_kind(RecordKind::of(request, kind)))
            && self.keyspaces.as_ref().is_none_or(|names| names.iter().any(|name| target.may_touch_keyspace(name)))
    }

    pub fn has_kind(&self, kind: RecordKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|listed| listed.includes(kind)))
    }
}
