//! QueryTypeFilter: refuses whole classes of statements.

use crate::{Error, Kind, Next, Request, Response, Setup, Transform};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Lists {
    allow_list: Option<Vec<Class>>,
    deny_list: Option<Vec<Class>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Class {
    Read,
    Write,
    /// CQL that the proxy does not recognise.
    ReadWrite,
    SchemaChange,
    /// Accepted in files written for the original Shotover. No Cassandra request is of this class.
    PubSubMessage,
}

impl Class {
    fn of(kind: Kind) -> Self {
        match kind {
            Kind::Select | Kind::Use | Kind::Describe | Kind::List => Self::Read,
            Kind::Insert | Kind::Update | Kind::Delete | Kind::Batch | Kind::Truncate => Self::Write,
            Kind::SchemaChange => Self::SchemaChange,
            Kind::Unknown => Self::ReadWrite,
        }
    }
}

pub(crate) struct QueryTypeFilter {
    refused: Vec<Class>,
}

impl Transform for QueryTypeFilter {
    type Config = Lists;

    fn new(lists: Lists, _: &mut Setup) -> Result<Self, Error> {
        let refused = match (lists.allow_list, lists.deny_list) {
            (Some(allowed), None) => {
                let all = [Class::Read, Class::Write, Class::ReadWrite, Class::SchemaChange];
                all.into_iter().filter(|class| !allowed.contains(class)).collect()
            }
            // What is not recognised could be any of the classes that are denied.
            (None, Some(denied)) if denied.iter().any(|class| *class != Class::PubSubMessage) => {
                [denied, vec![Class::ReadWrite]].concat()
            }
            (None, Some(_)) => Vec::new(),
            _ => return Err("give one of AllowList and DenyList".into()),
        };
        Ok(Self { refused })
    }

    /// Preparing is let through, since applications prepare all their statements as they start.
    fn wants(&self, request: &Request) -> bool {
        let is_refused = |kind| self.refused.contains(&Class::of(kind));
        // A transaction can read as well.
        let hides_refused = || request.kind() == Kind::Batch && request.targets().any(|it| is_refused(it.kind));
        (is_refused(request.kind()) || hides_refused()) && !request.is_prepare() && !request.is_driver_metadata()
    }

    async fn call(&self, _: Request, _: Next<'_>) -> Result<Response, Error> {
        Ok(Response::invalid("Message was filtered out by shotover"))
    }
}
