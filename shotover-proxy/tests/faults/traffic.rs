//! Seeded traffic from many kinds of client against unreliable nodes, and the audit of what ran.
//!
//! Each request's key is unique, and says under which role and keyspace it must run.

use crate::rig::{Rig, is_error};
use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use serde_json::json;
use std::collections::HashMap;
use std::time::Duration;
use test_helpers::scripted::{Fault, Rule, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Compression, Prepared, Reply, Request, ServerError, Version, code};

const ROLES: [&str; 3] = ["ann", "bob", "cat"];
const KEYSPACES: [&str; 3] = ["shop", "bank", "mail"];
const PASSWORD: &str = "secret";
const READ: &str = "SELECT key, value FROM items WHERE key = ?";
const WRITE: &str = "INSERT INTO items (key, value) VALUES (?, ?)";
const DEADLINE: Duration = Duration::from_secs(1);

/// The index of the role, the index of the keyspace, and random bytes.
type Key = [u8; 16];

/// What a client was told about a write.
#[derive(Debug)]
enum Verdict {
    Done,
    /// An error that makes drivers send it again.
    NotRun,
    Unknown,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub answered: usize,
    pub failed: usize,
}

#[derive(Default)]
struct Ledger {
    writes: Vec<(Key, Verdict)>,
    totals: Totals,
}

pub struct Traffic {
    pub rig: Rig,
    pub totals: Totals,
    random: Rng,
}

impl Traffic {
    pub async fn start(seed: u64) -> Traffic {
        let nodes = ScriptedCluster::racks(&["rack1", "rack1", "rack2", "rack3"]);
        let nodes = KEYSPACES.iter().zip([3, 2, 4]).fold(nodes, |nodes, (name, factor)| nodes.keyspace(name, factor));
        let nodes = ROLES.iter().fold(nodes, |nodes, role| nodes.role(role, PASSWORD));
        let rig = Rig::start_with(nodes, |proxy| proxy.workers(2).sink_key("read_timeout", json!(DEADLINE.as_secs())));
        let rig = rig.await.expecting_trouble();

        let mut random = Rng::with_seed(seed);
        let mut faults = random.fork();
        rig.cluster.inject(Rule::choose(move |it| it.touches_items().then(|| random_fault(&mut faults))?));
        Traffic { rig, totals: Totals::default(), random }
    }

    /// Runs clients to their end while one node restarts, then audits what the nodes ran.
    pub async fn epoch(&mut self, clients: usize, pause: Duration) -> Result<()> {
        let (rig, random) = (&self.rig, &mut self.random);
        let clients: Vec<_> = (0..clients).map(|_| run_client(rig, random.fork(), pause)).collect();
        let restart = async {
            let node = random.usize(..rig.cluster.nodes().len());
            tokio::time::sleep(Duration::from_millis(random.u64(..500))).await;
            rig.cluster.stop(node).await;
            tokio::time::sleep(Duration::from_millis(random.u64(..500))).await;
            rig.cluster.start(node);
        };
        let (ledgers, ()) = tokio::join!(try_join_all(clients), restart);

        let ledgers = ledgers?;
        // These nodes answer only what they were asked, so the proxy must have forgotten a stream that was in use.
        let log = rig.proxy.log();
        ensure!(!log.iter().any(|line| line.message.contains("a reply to nothing")), "a late reply was not expected");
        let runs = audit_roles_and_keyspaces(&rig.cluster)?;
        for Ledger { writes, totals } in ledgers {
            for (key, verdict) in writes {
                match (&verdict, runs.get(&key).unwrap_or(&0)) {
                    (Verdict::Done, 1) | (Verdict::NotRun, 0) | (Verdict::Unknown, 0 | 1) => {}
                    (_, times) => bail!("write {key:02x?} ran {times} times, and its client was told {verdict:?}"),
                }
            }
            self.totals.answered += totals.answered;
            self.totals.failed += totals.failed;
        }
        Ok(())
    }
}

fn random_fault(random: &mut Rng) -> Option<Fault> {
    Some(match random.u32(..4000) {
        0 => Fault::NeverAnswer,
        1 => Fault::ShedOnStreamZero,
        2..5 => Fault::Delay(DEADLINE + Duration::from_millis(random.u64(..1000))),
        5..13 => Fault::HangUp,
        13..25 => Fault::ForgetStatements,
        25..45 => Fault::refuse(code::IS_BOOTSTRAPPING, "bootstrapping"),
        45..65 => Fault::Fail(ServerError::new(code::OVERLOADED, "Too many in flight hints")),
        65..75 => Fault::LargeRow(random.usize(..300_000)),
        75..800 => Fault::Delay(Duration::from_millis(random.u64(..20))),
        _ => return None,
    })
}

/// Returns how many times each key ran.
fn audit_roles_and_keyspaces(cluster: &ScriptedCluster) -> Result<HashMap<Key, usize>> {
    let mut runs = HashMap::new();
    for received in cluster.take_received().iter().filter(|it| it.ran && it.touches_items()) {
        let key: Key = received.operations[0].key[..].try_into().context("a key that no client sent")?;
        let (role, keyspace) = (ROLES[usize::from(key[0])], KEYSPACES[usize::from(key[1])]);
        ensure!(received.role.as_deref() == Some(role), "{role}'s request ran as another role: {received:?}");
        // An operation has no keyspace when its statement was repaired just as it arrived.
        let elsewhere = received.operations.iter().flat_map(|it| &it.keyspace).any(|actual| actual != keyspace);
        ensure!(!elsewhere, "a request for {keyspace} ran in another keyspace: {received:?}");
        *runs.entry(key).or_default() += 1;
    }
    Ok(runs)
}

/// Sends bursts of requests, now and then changing keyspace, or leaving without its replies.
async fn run_client(rig: &Rig, mut random: Rng, pause: Duration) -> Result<Ledger> {
    let mut ledger = Ledger::default();
    let mut user = User::connect(rig, &mut random).await;
    for _ in 0..20 {
        tokio::time::sleep(pause).await;
        let burst: Vec<Sent> = (0..random.usize(1..24)).map(|_| user.random_request(&mut random)).collect();
        let requests = burst.iter().map(|sent| sent.request.clone());
        if random.u8(..15) == 0 {
            requests.for_each(|request| _ = user.client.queue(request));
            user.client.flush().await?;
            ledger.writes.extend(burst.iter().filter(|sent| sent.is_write).map(|sent| (sent.key, Verdict::Unknown)));
            user = User::connect(rig, &mut random).await;
            continue;
        }
        for (sent, reply) in burst.iter().zip(user.client.pipeline(requests).await?) {
            let verdict = sent.judge(&reply).with_context(|| format!("{:?} got {reply:?}", sent.request))?;
            ledger.totals.answered += 1;
            ledger.totals.failed += usize::from(!matches!(verdict, Verdict::Done));
            ledger.writes.extend(sent.is_write.then_some((sent.key, verdict)));
        }
        if random.u8(..6) == 0 {
            user.change_keyspace(&mut random).await?;
        }
    }
    // A second reply to anything would arrive ahead of this one.
    user.client.call(Request::options()).await?;
    Ok(ledger)
}

struct User {
    client: Client,
    role: u8,
    keyspace: u8,
    /// The statements stay with this keyspace when the connection moves to another.
    prepared_in: u8,
    read: Prepared,
    write: Prepared,
}

impl User {
    async fn connect(rig: &Rig, random: &mut Rng) -> User {
        let (role, keyspace, version) = (random.u8(..3), random.u8(..3), Version::ALL[random.usize(..3)]);
        let compressions = [Compression::None, Compression::Lz4, Compression::Snappy];
        let compression = compressions[random.usize(..if version == Version::V5 { 2 } else { 3 })];
        let connector = rig.connector().version(version).compression(compression);
        let connector = connector.login(ROLES[usize::from(role)], PASSWORD).keyspace(KEYSPACES[usize::from(keyspace)]);
        wait::until_ok("a client to connect", async || {
            let mut client = connector.connect().await?;
            let (read, write) = (client.prepare(READ).await?, client.prepare(WRITE).await?);
            anyhow::Ok(User { client, role, keyspace, prepared_in: keyspace, read, write })
        })
        .await
    }

    /// A USE that fails must leave the keyspace as it was.
    async fn change_keyspace(&mut self, random: &mut Rng) -> Result<()> {
        let index = random.u8(..4);
        let name = KEYSPACES.get(usize::from(index)).unwrap_or(&"missing");
        if self.client.call(format!("USE {name}")).await?.set_keyspace().is_ok() {
            self.keyspace = index;
        }
        Ok(())
    }

    fn random_request(&self, random: &mut Rng) -> Sent {
        let batch = || Request::batch(BatchKind::Unlogged);
        let (request, keyspace, is_write) = match random.u8(..6) {
            0 => (Request::query(READ), self.keyspace, false),
            1 => (self.read.execute(), self.prepared_in, false),
            2 => (Request::query(WRITE), self.keyspace, true),
            3 => (self.write.execute(), self.prepared_in, true),
            4 => (batch().statement(WRITE), self.keyspace, true),
            _ => (batch().statement(&self.write), self.prepared_in, true),
        };
        let mut key: Key = random.u128(..).to_be_bytes();
        key[..2].copy_from_slice(&[self.role, keyspace]);
        let mut request = request.value(&key[..]);
        if is_write {
            // The trace id echoes the key, which tells one acknowledgement from another.
            let size = if random.u8(..) == 0 { random.usize(..300_000) } else { random.usize(..100) };
            request = request.value(vec![7; size]).tracing();
        }
        Sent { request, key, is_write }
    }
}

struct Sent {
    request: Request,
    key: Key,
    is_write: bool,
}

impl Sent {
    fn judge(&self, reply: &Reply) -> Result<Verdict> {
        match reply.error_code() {
            None if self.is_write => {
                reply.void()?;
                ensure!(reply.trace_id.map(|id| id.into_bytes()) == Some(self.key), "another write's reply");
            }
            None => ensure!(reply.rows()?.column::<Vec<u8>>("key")? == [self.key], "another read's rows"),
            Some(code::UNAVAILABLE | code::IS_BOOTSTRAPPING | code::UNPREPARED) => return Ok(Verdict::NotRun),
            Some(code::WRITE_TIMEOUT) if self.is_write => return Ok(Verdict::Unknown),
            Some(code::READ_TIMEOUT) if !self.is_write => return Ok(Verdict::Unknown),
            Some(_) => return is_error(reply, code::OVERLOADED, "hints").map(|()| Verdict::Unknown),
        }
        Ok(Verdict::Done)
    }
}

/// A number from the environment, for running a test longer or again.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
