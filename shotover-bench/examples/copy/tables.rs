//! The tables that are copied.

use crate::cost::Cost;
use anyhow::Result;
use std::net::SocketAddr;
use test_helpers::wire::{BatchKind, Client, Request, Value};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// Each row is a partition.
    Narrow,
    /// Each partition has 100 rows.
    Clustered,
    /// Each row is a partition, and also has a list of three numbers.
    Lists,
    OnePartition,
    /// Each row is a partition, and has 50 kB.
    LargeCells,
}

pub struct Table {
    pub shape: Shape,
    pub rows: u64,
}

impl Table {
    pub fn name(&self) -> String {
        format!("{:?}_{}", self.shape, self.rows).to_lowercase()
    }

    pub fn schema(&self) -> [String; 2] {
        let list = if self.shape == Shape::Lists { "items list<int>, " } else { "" };
        let columns = format!("k bigint, c bigint, note text, amount int, at timestamp, {list}PRIMARY KEY (k, c)");
        [
            "CREATE KEYSPACE IF NOT EXISTS bench WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}"
                .into(),
            format!("CREATE TABLE bench.{} ({columns})", self.name()),
        ]
    }

    pub async fn fill(&self, node: SocketAddr) -> Result<()> {
        let (per_partition, note_bytes, per_batch) = match self.shape {
            Shape::Narrow | Shape::Lists => (1, 100, 10),
            Shape::Clustered => (100, 100, 100),
            Shape::OnePartition => (i64::MAX, 100, 100),
            Shape::LargeCells => (1, 50_000, 1),
        };
        let mut client = Client::connect(node).await?;
        let (list, items) = if self.shape == Shape::Lists { (", items", ", [1, 2, 3]") } else { ("", "") };
        let insert =
            format!("INSERT INTO bench.{} (k, c, note, amount, at{list}) VALUES (?, ?, ?, ?, ?{items})", self.name());
        let insert = client.prepare(&insert).await?;
        let letters = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20));
        let add = |batch: Request, &n: &i64| {
            let note = &letters[fastrand::usize(..letters.len() - note_bytes)..][..note_bytes];
            let values: [Value; 5] = [(n / per_partition).into(), n.into(), note.into(), (n as i32).into(), n.into()];
            batch.statement(&insert).values(values)
        };
        for some in Vec::from_iter(0..self.rows as i64).chunks(32 * per_batch) {
            let batches = some.chunks(per_batch).map(|rows| rows.iter().fold(Request::batch(BatchKind::Unlogged), add));
            client.pipeline(batches).await?.iter().try_for_each(|reply| reply.void())?;
        }
        Ok(())
    }

    pub async fn count(&self, node: SocketAddr) -> Result<u64> {
        let (mut client, mut count, mut state) = (Client::connect(node).await?, 0, None);
        let (select, page_size) = (format!("SELECT c FROM bench.{}", self.name()), self.rows.div_ceil(200) as i32);
        loop {
            let page = client.call(Request::query(&select).page_size(page_size).paging_state(state)).await?.rows()?;
            (count, state) = (count + page.len() as u64, page.metadata.paging_state);
            if state.is_none() {
                return Ok(count);
            }
        }
    }

    /// Prints a row of the report.
    pub fn show(&self, tool: &str, cost: Cost) -> Cost {
        let (Self { shape, rows }, mebibytes) = (self, cost.mebibytes);
        let (rate, micros) = (*rows as f64 / cost.seconds, cost.cpu_seconds * 1e6 / *rows as f64);
        println!("| {shape:?}, {rows} rows | {tool} | {rate:.0} | {micros:.1} µs | {mebibytes:.0} MiB |");
        cost
    }
}
