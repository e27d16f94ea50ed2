//! A driver that keeps appending to lists. An append that ran twice shows as a list of two.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use test_helpers::drivers::{Driver, Options, Session};
use test_helpers::wait;
use test_helpers::wire::{Request, consistency};
use tokio::sync::OnceCell;

use crate::backend::{Backend, unique};

pub const APPEND: &str = "UPDATE steady.lists SET items = items + [1] WHERE id = ?";
pub const IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
pub struct Pace {
    writes_per_round: usize,
    pause: Duration,
}

impl Pace {
    pub const FLAT_OUT: Self = Self { writes_per_round: 48, pause: Duration::ZERO };
    /// About 300 writes a second, whether they succeed or fail.
    pub const BURSTS: Self = Self { writes_per_round: IN_FLIGHT, pause: Duration::from_millis(10) };
}

pub struct SteadyWriter {
    pub driver: Driver,
    name: String,
    pace: Pace,
    rounds: Cell<usize>,
    errors: RefCell<Vec<String>>,
    /// What the driver took for the nodes after the last round.
    hosts: RefCell<Vec<SocketAddr>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Damage {
    pub errors: Vec<String>,
    pub missing: usize,
    pub repeated: usize,
}

impl Damage {
    /// Whether every write that was acknowledged is there, and none ran twice.
    pub fn is_only_errors(&self) -> bool {
        self.repeated == 0 && self.missing <= self.errors.len()
    }
}

impl SteadyWriter {
    pub async fn connect(driver: Driver, backend: &Backend, options: Options, pace: Pace) -> (Self, Session) {
        static TABLE: OnceCell<()> = OnceCell::const_new();
        let create = async || {
            // With a replica in every rack, the node that gets a write tells which proxy sent it.
            let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 3}";
            backend.change_schema(&format!("CREATE KEYSPACE steady WITH replication = {replication}")).await;
            backend.change_schema("CREATE TABLE steady.lists (id text PRIMARY KEY, items list<int>)").await;
        };
        TABLE.get_or_init(create).await;
        let options = Options { keyspace: Some("steady".into()), default_timers: true, ..options };
        let writer = Self {
            driver,
            name: unique("writer"),
            pace,
            rounds: Cell::new(0),
            errors: RefCell::default(),
            hosts: RefCell::default(),
        };
        (writer, Session::connect(driver, &options).await.unwrap())
    }

    pub async fn write_until(&self, session: &mut Session, is_done: &Cell<bool>) {
        while !is_done.get() {
            let errors = session.write_each(APPEND, &self.keys(self.rounds.get()), IN_FLIGHT).await.unwrap();
            self.errors.borrow_mut().extend(errors);
            self.hosts.replace(session.hosts().await.unwrap());
            self.rounds.update(|rounds| rounds + 1);
            tokio::time::sleep(self.pace.pause).await;
        }
    }

    pub async fn finish_round(&self) {
        let before = self.rounds.get();
        wait::until(&format!("{} to write", self.driver), async || self.rounds.get() > before).await;
    }

    pub fn hosts(&self) -> Vec<SocketAddr> {
        self.hosts.borrow().clone()
    }

    /// Waits until its writes are arriving at every node.
    pub async fn use_every_rack(&self, backend: &Backend) {
        let tap = backend.cluster.tap();
        let racks_in_use = || tap.nodes_that_received(&self.name).into_iter().collect::<BTreeSet<_>>().len();
        let what = format!("{} to use every proxy", self.driver);
        wait::until(&what, async || racks_in_use() == backend.cluster.nodes().len()).await;
    }

    pub async fn damage(&self, backend: &Backend) -> Damage {
        let mut damage = Damage { errors: self.errors.take(), ..Damage::default() };
        let mut node = backend.direct().await;
        let written = Vec::from_iter((0..self.rounds.get()).flat_map(|round| self.keys(round)));
        for keys in written.chunks(48) {
            let read = Request::query(format!("SELECT items FROM steady.lists WHERE id IN ('{}')", keys.join("', '")));
            let rows = node.call(read.consistency(consistency::QUORUM)).await.unwrap().rows().unwrap();
            damage.missing += keys.len() - rows.len();
            damage.repeated += rows.column::<Vec<i32>>("items").unwrap().iter().filter(|list| list.len() > 1).count();
        }
        let (writes, Damage { errors, missing, repeated }) = (written.len(), &damage);
        let (driver, count, first) = (self.driver, errors.len(), errors.first());
        println!(
            "{driver}: {writes} writes, {missing} missing, {repeated} repeated, {count} errors, the first {first:?}"
        );
        damage
    }

    fn keys(&self, round: usize) -> Vec<String> {
        (0..self.pace.writes_per_round).map(|index| format!("{}-{round}-{index}", self.name)).collect()
    }
}

/// Runs `change` while `drivers` write. Leaves out those whose every write was acknowledged and ran once.
pub async fn damage_from(
    drivers: &[Driver],
    options: Options,
    pace: Pace,
    change: impl AsyncFnOnce(&[SteadyWriter]),
) -> Vec<(Driver, Damage)> {
    let backend = Backend::three_racks().await;
    let connected =
        join_all(drivers.iter().map(|&driver| SteadyWriter::connect(driver, backend, options.clone(), pace))).await;
    let (writers, mut sessions): (Vec<_>, Vec<_>) = connected.into_iter().unzip();
    let is_done = Cell::new(false);
    let load = writers.iter().zip(&mut sessions).map(|(writer, session)| writer.write_until(session, &is_done));
    tokio::join!(join_all(load), async {
        change(&writers).await;
        is_done.set(true);
    });

    let mut harmed = Vec::new();
    for writer in &writers {
        harmed.push((writer.driver, writer.damage(backend).await));
    }
    harmed.retain(|(_, damage)| *damage != Damage::default());
    harmed
}

pub async fn finish_round(writers: &[SteadyWriter]) {
    join_all(writers.iter().map(SteadyWriter::finish_round)).await;
}
