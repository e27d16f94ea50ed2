//! A driver that appends to lists without a pause. An append that ran twice shows as a list of two.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::SocketAddr;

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
}

#[derive(Debug, Default, PartialEq)]
pub struct Damage {
    pub errors: Vec<String>,
    pub missing: usize,
    pub repeated: usize,
}

impl SteadyWriter {
    pub async fn connect(driver: Driver, backend: &Backend, proxy: SocketAddr) -> (Self, Session) {
        static TABLE: OnceCell<()> = OnceCell::const_new();
        let create = async || {
            // With a replica in every rack, the node that gets a write tells which proxy sent it.
            let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 3}";
            backend.change_schema(&format!("CREATE KEYSPACE steady WITH replication = {replication}")).await;
            backend.change_schema("CREATE TABLE steady.lists (id text PRIMARY KEY, items list<int>)").await;
        };
        TABLE.get_or_init(create).await;
        let options = Options { keyspace: Some("steady".into()), default_timers: true, ..Options::new(proxy) };
        let writer = Self { driver, name: unique("writer"), rounds: Cell::new(0), errors: RefCell::default() };
        (writer, Session::connect(driver, &options).await.unwrap())
    }

    pub async fn write_until(&self, session: &mut Session, is_done: &Cell<bool>) {
        while !is_done.get() {
            let errors = session.write_each(APPEND, &self.keys(self.rounds.get()), IN_FLIGHT).await.unwrap();
            self.errors.borrow_mut().extend(errors);
            self.rounds.update(|rounds| rounds + 1);
        }
    }

    pub async fn finish_round(&self) {
        let before = self.rounds.get();
        wait::until(&format!("{} to write", self.driver), async || self.rounds.get() > before).await;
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
        println!("{}: {} writes, {damage:?}", self.driver, self.rounds.get() * WRITES_PER_ROUND);
        damage
    }

    fn keys(&self, round: usize) -> Vec<String> {
        (0..WRITES_PER_ROUND).map(|index| format!("{}-{round}-{index}", self.name)).collect()
    }
}
