//! A driver that appends to lists without a pause. An append that ran twice shows as a list of two.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::SocketAddr;

use futures_util::future::join_all;
use test_helpers::drivers::{Driver, Options, Session};
use test_helpers::wait;
use test_helpers::wire::{Request, consistency};
use tokio::sync::OnceCell;

use crate::backend::{Backend, unique};

const APPEND: &str = "UPDATE steady.lists SET items = items + [1] WHERE id = ?";
const WRITES_PER_ROUND: usize = 48;
pub const IN_FLIGHT: usize = 4;

pub struct SteadyWriter {
    pub driver: Driver,
    name: String,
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

impl SteadyWriter {
    pub async fn connect(driver: Driver, backend: &Backend, options: Options) -> (Self, Session) {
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
        for round in 0..self.rounds.get() {
            let keys = self.keys(round).join("', '");
            let read = Request::query(format!("SELECT items FROM steady.lists WHERE id IN ('{keys}')"));
            let rows = node.call(read.consistency(consistency::QUORUM)).await.unwrap().rows().unwrap();
            damage.missing += WRITES_PER_ROUND - rows.len();
            damage.repeated += rows.column::<Vec<i32>>("items").unwrap().iter().filter(|list| list.len() > 1).count();
        }
        let (writes, Damage { errors, missing, repeated }) = (self.rounds.get() * WRITES_PER_ROUND, &damage);
        let (driver, count, first) = (self.driver, errors.len(), errors.first());
        println!(
            "{driver}: {writes} writes, {missing} missing, {repeated} repeated, {count} errors, the first {first:?}"
        );
        damage
    }

    fn keys(&self, round: usize) -> Vec<String> {
        (0..WRITES_PER_ROUND).map(|index| format!("{}-{round}-{index}", self.name)).collect()
    }
}

/// Runs `change` while `drivers` write. Leaves out those whose every write was acknowledged and ran once.
pub async fn damage_from(
    drivers: &[Driver],
    options: Options,
    change: impl AsyncFnOnce(&[SteadyWriter]),
) -> Vec<(Driver, Damage)> {
    let backend = Backend::three_racks().await;
    let connected =
        join_all(drivers.iter().map(|&driver| SteadyWriter::connect(driver, backend, options.clone()))).await;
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
