//! Wire-level stand-ins for Cassandra nodes, which fail on request and record what they ran.
//!
//! Every keyspace has one table, `items (key blob PRIMARY KEY, value blob)`. Nothing is stored: a
//! read returns one row that echoes its key, and a traced request has its key as its trace id.
//! The nodes run on the caller's tokio runtime, until the cluster is dropped.
//!
//! ```no_run
//! # use test_helpers::scripted::{Fault, READ, ScriptedCluster};
//! # use test_helpers::wire::Client;
//! # async fn example() -> anyhow::Result<()> {
//! let cluster = ScriptedCluster::racks(&["rack1", "rack2"]).start();
//! cluster.inject(Fault::HangUp.on_key("doomed").times(1));
//!
//! let mut client = Client::connect(cluster.node(0).address).await?;
//! let read = client.prepare(READ).await?;
//! assert!(client.call(read.execute().value("doomed")).await.is_err());
//! assert_eq!(cluster.nodes_that_ran("doomed"), [0]);
//! # Ok(())
//! # }
//! ```

mod capacity;
mod cluster;
mod connection;
mod fault;
mod node;
mod record;
mod session;
mod statement;
mod tables;

pub use capacity::Capacity;
pub use cluster::{DATA_CENTER, KEYSPACE, ScriptedCluster, ScriptedSpec};
pub use fault::{Fault, Gate, Rule};
pub use node::{Quirks, ScriptedNode};
pub use record::{Operation, Received};
pub use statement::{READ, WRITE, item_row};
pub use tables::Row;
