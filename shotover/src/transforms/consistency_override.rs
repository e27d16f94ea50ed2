//! ConsistencyOverride: changes the consistency level of applications that cannot easily be changed.

use crate::{Consistency, Error, Kind, Next, Request, Response, Setup, Transform};
use serde::Deserialize;

const DATA_KINDS: [Kind; 5] = [Kind::Select, Kind::Insert, Kind::Update, Kind::Delete, Kind::Batch];

#[derive(Deserialize)]
pub(crate) struct ConsistencyOverride {
    /// The first rule that matches decides.
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    #[serde(default = "data_kinds")]
    kinds: Vec<Kind>,
    keyspaces: Option<Vec<String>>,
    consistency: Consistency,
}

fn data_kinds() -> Vec<Kind> {
    DATA_KINDS.into()
}

impl Transform for ConsistencyOverride {
    type Config = Self;
    const IS_GUARD: bool = false;

    fn new(config: Self, _: &mut Setup) -> Result<Self, Error> {
        for (number, Rule { kinds, consistency, .. }) in (1..).zip(&config.rules) {
            let fault = if consistency.is_serial() {
                "a serial level cannot be imposed"
            } else if *consistency == Consistency::Any && kinds.contains(&Kind::Select) {
                "ANY is for writes alone; leave Select out of its kinds"
            } else if kinds.is_empty() || !kinds.iter().all(|kind| DATA_KINDS.contains(kind)) {
                "its kinds must be among Select, Insert, Update, Delete and Batch"
            } else {
                continue;
            };
            return Err(format!("rule {number}: {fault}").into());
        }
        Ok(config)
    }

    fn wants(&self, request: &Request) -> bool {
        self.level_for(request).is_some_and(|level| level != request.consistency())
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, mut request: Request, next: Next<'_>) -> Result<Response, Error> {
        if let Some(level) = self.level_for(&request) {
            request.edit(|draft| draft.consistency = level)?;
        }
        next.run(request).await
    }
}

impl ConsistencyOverride {
    fn level_for(&self, request: &Request) -> Option<Consistency> {
        if request.consistency().is_serial() || request.is_prepare() || request.is_driver_metadata() {
            return None;
        }
        self.rules.iter().find(|rule| rule.matches(request)).map(|rule| rule.consistency)
    }
}

impl Rule {
    /// A batch matches if any statement in it does, so that a rule cannot be dodged by batching.
    fn matches(&self, request: &Request) -> bool {
        request.targets().any(|target| {
            let is_named = |keyspace: &String| target.keyspace.as_deref() == Some(keyspace);
            (self.kinds.contains(&target.kind) || self.kinds.contains(&request.kind()))
                && self.keyspaces.as_ref().is_none_or(|keyspaces| keyspaces.iter().any(is_named))
        })
    }
}
