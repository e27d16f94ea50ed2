//! The tables, and the mix of requests.

use anyhow::{Result, ensure};
use test_helpers::cluster::Cluster;
use test_helpers::drivers::{Load, Sample, Session};

const ROWS: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    HarmlessWrite,
    /// Must not run twice. A counter would not do: each coordinator hands some of those to the failing node.
    ListAppend,
}

use Kind::*;

/// In the order they are sent.
pub const MIX: [Kind; 10] =
    [Read, HarmlessWrite, Read, Read, HarmlessWrite, Read, ListAppend, Read, HarmlessWrite, Read];

impl Kind {
    pub fn of(sample: &Sample) -> Self {
        MIX[sample.statement]
    }

    fn cql(self) -> String {
        match self {
            Read => "SELECT value FROM shop.items WHERE key = ?".to_owned(),
            HarmlessWrite => format!("UPDATE shop.items SET value = '{}' WHERE key = ?", "x".repeat(100)),
            ListAppend => "UPDATE shop.visits SET days = days + [1] WHERE key = ?".to_owned(),
        }
    }
}

pub fn load(rate: u32) -> Load {
    Load { statements: MIX.map(Kind::cql).into(), keys: keys(), rate }
}

pub async fn create_tables(cluster: &Cluster) {
    for ddl in [
        "CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 3}",
        "CREATE TABLE shop.items (key text PRIMARY KEY, value text)",
        "CREATE TABLE shop.visits (key text PRIMARY KEY, days list<int>)",
    ] {
        cluster.execute(ddl).await;
    }
}

pub async fn fill(session: &mut Session) -> Result<()> {
    let errors = session.write_each(&HarmlessWrite.cql(), &keys(), 8).await?;
    ensure!(errors.is_empty(), "filling the table failed: {}", errors[0]);
    Ok(())
}

fn keys() -> Vec<String> {
    (0..ROWS).map(|row| format!("key{row}")).collect()
}
