//! Random traffic from many kinds of client against unreliable nodes, and the audit of what ran.
//!
//! Each request's key is unique, and names the role and the keyspace that it must run under: `c3.17 ann shop`.
//! What happens to a request is logged through `tracing`, with that key in the field `key`.

mod user;

pub use user::User;

use crate::scripted::{Fault, Received, Rule, ScriptedCluster, ScriptedSpec};
use crate::wire::{ServerError, code};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use std::time::Duration;

const ROLES: [&str; 3] = ["ann", "bob", "cat"];
const KEYSPACES: [&str; 3] = ["shop", "bank", "mail"];
const PASSWORD: &str = "secret";

/// The text of an OVERLOADED that a node gives after it has run the request.
const TOO_MANY_HINTS: &str = "Too many in flight hints";
/// The text of the SERVER_ERROR of a node that is broken.
pub const BROKEN: &str = "java.lang.IllegalStateException";

/// A number from the environment, for running a test longer or again.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// A node for each of `racks`, with the roles and keyspaces that users need.
pub fn nodes(racks: &[&str]) -> ScriptedSpec {
    let replicated = KEYSPACES.iter().zip([3, 2, 4]);
    let nodes = replicated.fold(ScriptedCluster::racks(racks), |nodes, (name, factor)| nodes.keyspace(name, factor));
    ROLES.iter().fold(nodes, |nodes, role| nodes.role(role, PASSWORD))
}

/// Gives about one read or write in fifty a fault. A few replies come after `deadline`.
pub fn random_faults(deadline: Duration) -> Rule {
    Rule::choose(move |received| {
        let key = key_of(received)?;
        let fault = match fastrand::u32(..4000) {
            0..2 => Some(Fault::NeverAnswer),
            2..4 => Some(Fault::ShedOnStreamZero),
            4..10 => Some(Fault::Delay(deadline + Duration::from_millis(fastrand::u64(..1000)))),
            10..18 => Some(Fault::HangUp),
            18..30 => Some(Fault::ForgetStatements),
            30..50 => Some(Fault::refuse(code::IS_BOOTSTRAPPING, "bootstrapping")),
            50..70 => Some(Fault::Fail(ServerError::new(code::OVERLOADED, TOO_MANY_HINTS))),
            70..75 => Some(Fault::LargeRow(fastrand::usize(..300_000))),
            75..800 => Some(Fault::Delay(Duration::from_millis(fastrand::u64(..20)))),
            _ => None,
        };
        let Received { address, connection, stream, role, .. } = received;
        tracing::info!(
            key,
            "node {address} gets it on connection {connection}, stream {stream}, as {role:?}; fault: {fault:?}"
        );
        fault
    })
}

fn key_of(received: &Received) -> Option<&str> {
    str::from_utf8(&received.operations.first()?.key).ok()
}

/// What a client was told about a request.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Done,
    /// An error that makes drivers send it again.
    NotRun,
    Unknown,
}

/// What clients were told.
#[derive(Default)]
pub struct Ledger {
    writes: Vec<(String, Verdict)>,
    pub answered: usize,
    pub succeeded: usize,
}

impl Ledger {
    pub fn add(&mut self, other: Ledger) {
        self.writes.extend(other.writes);
        self.answered += other.answered;
        self.succeeded += other.succeeded;
    }

    /// Holds the writes against what the nodes ran, and empties the record of both.
    pub fn audit(&mut self, cluster: &ScriptedCluster) -> Result<()> {
        let runs = audit_runs(cluster)?;
        for (key, verdict) in self.writes.drain(..) {
            match (verdict, runs.contains_key(&key)) {
                (Verdict::Done, false) => bail!("write [{key}] never ran, and its client was told that it had"),
                (Verdict::NotRun, true) => bail!("write [{key}] ran, and its client was told that it had not"),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Checks that each request ran under its own role and keyspace, and that no write ran twice unless with one timestamp.
/// Returns the writes.
pub fn audit_runs(cluster: &ScriptedCluster) -> Result<BTreeMap<String, Received>> {
    let mut writes = BTreeMap::new();
    for received in cluster.take_received().iter().filter(|it| it.ran && it.touches_items()) {
        let key = key_of(received).unwrap_or_default();
        let [_, role, keyspace] = key.split(' ').collect::<Vec<_>>()[..] else { bail!("no client sent {received:?}") };
        ensure!(received.role.as_deref() == Some(role), "[{key}] ran as another role, {:?}", received.role);
        // An operation has no keyspace when its statement was prepared again just as it arrived.
        let elsewhere = received.operations.iter().flat_map(|it| &it.keyspace).find(|actual| *actual != keyspace);
        ensure!(elsewhere.is_none(), "[{key}] ran in another keyspace, {elsewhere:?}");
        // Only writes are traced, which tells them apart even if the statement was unknown.
        let timestamp = received.request.parameters.timestamp;
        if received.request.tracing
            && let Some(first) = writes.insert(key.to_owned(), received.clone())
            && (timestamp.is_none() || timestamp != first.request.parameters.timestamp)
        {
            bail!("write [{key}] ran twice, on nodes {} and {}", first.address, received.address);
        }
    }
    Ok(writes)
}
