//! An application's tables, the data that they start with, and seeded writers of every kind.

use crate::rig::{Rig, connect, fill, keyspace, run_all};
use anyhow::Result;
use fastrand::Rng;
use futures_util::future::OptionFuture;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::Duration;
use test_helpers::wire::{BatchKind, Client, Prepared, Request, consistency};
use tokio::sync::Mutex;

const KEYS: i32 = 600;
/// Half of all writes go to this many keys, so that the two proxies often write to one at the same moment.
const HOT_KEYS: i32 = 6;
const PAUSE: Duration = Duration::from_millis(20);

/// What a reader compares. TTLs start a little later on the follower, so only their presence is.
pub const READS: [&str; 7] = [
    "SELECT k, c, s, writetime(s), v, writetime(v), tags, notes FROM shop.events",
    "SELECT k, owner, turn FROM shop.claims",
    "SELECT * FROM shop.tallies",
    "SELECT * FROM shop.carts",
    "SELECT * FROM shop.flags",
    "SELECT k, v, writetime(v) FROM shop.sessions",
    "SELECT count(ttl(v)) FROM shop.sessions",
];

pub async fn create_and_fill(rig: &Rig) {
    let tables = [
        "events (k int, c int, s int STATIC, v text, tags set<int>, notes map<int, text>, PRIMARY KEY (k, c))",
        "claims (k int PRIMARY KEY, owner int, turn int)",
        "tallies (k int PRIMARY KEY, n counter)",
        "carts (k int PRIMARY KEY, items list<int>)",
        "sessions (k int PRIMARY KEY, v int)",
        "flags (k int PRIMARY KEY, v int)",
    ];
    let tables = tables.map(|table| format!("CREATE TABLE shop.{table}"));
    run_all(&rig.old, [keyspace(&rig.old, "shop")].into_iter().chain(tables)).await;
    let rows = (0..KEYS).flat_map(|k| {
        let event = move |c| {
            format!(
                "INSERT INTO shop.events (k, c, s, v, tags, notes) VALUES ({k}, {c}, {k}, 'old', {{{c}}}, {{1: 'a'}})"
            )
        };
        (0..5).map(event).chain([
            format!("INSERT INTO shop.claims (k, owner, turn) VALUES ({k}, 0, 0)"),
            format!("UPDATE shop.tallies SET n = n + {k} WHERE k = {k}"),
            format!("UPDATE shop.flags SET v = 1 WHERE k = {k}"),
            format!("INSERT INTO shop.carts (k, items) VALUES ({k}, [1, 2, 1])"),
            format!("INSERT INTO shop.sessions (k, v) VALUES ({k}, 0) USING TTL 9000"),
        ])
    });
    fill(&rig.old, rows).await;
}

#[derive(Default)]
pub struct Writers {
    pub should_stop: Cell<bool>,
    /// The proxy whose connections may break.
    pub doomed: Cell<Option<SocketAddr>>,
    pub writes: Cell<u64>,
    pub errors: RefCell<Vec<String>>,
    /// Makes conditional writes take turns. With several replicas, Cassandra itself may fail one of two that contend.
    pub conditional_turn: Option<Mutex<()>>,
}

const STATEMENTS: [&str; 16] = [
    "INSERT INTO shop.events (v, k, c) VALUES ('new', ?, ?)",
    "UPDATE shop.events SET tags = tags + {7}, notes[2] = 'b', v = 'set' WHERE k = ? AND c = ?",
    "DELETE FROM shop.events WHERE k = ? AND c > ?",
    "UPDATE shop.events SET s = ? WHERE k = ?",
    "UPDATE shop.claims SET turn = ?, owner = 1 WHERE k = ? IF EXISTS",
    "INSERT INTO shop.claims (k, turn) VALUES (?, ?) IF NOT EXISTS",
    "DELETE FROM shop.claims WHERE k = ? IF turn = ?",
    "UPDATE shop.tallies SET n = n + 1 WHERE k = ?",
    "UPDATE shop.carts SET items = items + ? WHERE k = ?",
    "UPDATE shop.carts SET items = ? + items WHERE k = ?",
    "UPDATE shop.carts SET items = items - ? WHERE k = ?",
    "INSERT INTO shop.carts (items, k) VALUES (?, ?)",
    "INSERT INTO shop.sessions (k, v) VALUES (?, ?) USING TTL 9000",
    "INSERT INTO shop.sessions (k, v) VALUES (?, ?) USING TTL 2",
    "UPDATE shop.flags SET v = ? WHERE k = ?",
    "DELETE v FROM shop.flags WHERE k = ?",
];

/// A `choice` past the end of `STATEMENTS` is a batch.
fn next_write(choice: usize, random: &mut Rng, prepared: &[Prepared]) -> Request {
    let keys = if random.bool() { HOT_KEYS } else { KEYS + 50 };
    let (k, n) = (random.i32(0..keys), random.i32(0..8));
    match choice {
        3 | 4 | 14 => prepared[choice].execute().values([n, k]),
        7 | 15 => prepared[choice].execute().value(k),
        8..=11 => prepared[choice].execute().value(test_helpers::wire::Value::list([n])).value(k),
        // These are long gone when a reader compares the sides.
        13 => prepared[choice].execute().values([-1 - k, n]),
        16 => Request::batch(BatchKind::Logged)
            .statement(&prepared[0])
            .values([k, n])
            .statement(&prepared[12])
            .values([k, n]),
        17 => Request::batch(BatchKind::Counter).statement(&prepared[7]).value(k).statement(&prepared[7]).value(k + 1),
        _ => prepared[choice].execute().values([k, n]),
    }
}

impl Writers {
    /// Writes through one proxy until told to stop.
    pub async fn run(&self, proxy: SocketAddr, seed: u64) {
        let mut random = Rng::with_seed(seed);
        while !self.should_stop.get() {
            if let Err(error) = self.write_on(connect(proxy).await, &mut random).await
                && self.doomed.get() != Some(proxy)
            {
                self.errors.borrow_mut().push(format!("{proxy}: {error:#}"));
            }
        }
    }

    async fn write_on(&self, mut client: Client, random: &mut Rng) -> Result<()> {
        let mut prepared = Vec::new();
        for text in STATEMENTS {
            prepared.push(client.prepare(text).await?);
        }
        while !self.should_stop.get() {
            let choice = random.usize(0..STATEMENTS.len() + 2);
            let request = next_write(choice, random, &prepared).consistency(consistency::QUORUM);
            let is_conditional = STATEMENTS.get(choice).is_some_and(|text| text.contains(" IF "));
            let turn =
                OptionFuture::from(self.conditional_turn.as_ref().filter(|_| is_conditional).map(Mutex::lock)).await;
            if let Ok(error) = client.call(request.clone()).await?.error() {
                self.errors.borrow_mut().push(format!("{error}, for {request:?}"));
            }
            drop(turn);
            self.writes.update(|writes| writes + 1);
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }
}
