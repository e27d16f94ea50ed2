//! One cluster's copy of a migration's state: a table of JSON values, each with a kind and a name.

use crate::cluster::{Client, Transient};
use crate::migrate::clock::unique_micros;
use crate::migrate::records::{Control, FORMAT, HoldRecord, ProxyRecord};
use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shotover_cql::protocol::parameters::ConsistencyCode;
use shotover_cql::protocol::table::Table;
use shotover_cql::text::string_literal;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::timeout;

pub(in crate::migrate) const KEYSPACE: &str = "shotover_migration";
const TABLE: &str = "shotover_migration.state";
/// A process that has not renewed a lease for this long counts as dead.
pub(in crate::migrate) const LEASE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(4);

/// The kinds of entry. A copy also has one kind for each of its plans' ranges, and one for each lease.
pub(in crate::migrate) mod kind {
    pub const CONTROL: &str = "control";
    pub const HOLD: &str = "hold";
    pub const PROXY: &str = "proxy";
    pub const HANDOVER: &str = "handover";
    pub const PLAN: &str = "plan";
    pub const PROGRESS: &str = "progress";
    pub const VERDICT: &str = "verdict";
}

#[derive(Debug, thiserror::Error)]
#[error("the migration's state has format {0}, and this release reads format {FORMAT}. Use a newer release")]
pub(in crate::migrate) struct NewerFormat(u32);

pub(in crate::migrate) struct Entry<T> {
    pub name: String,
    pub value: T,
    pub is_leased: bool,
    /// The value as it is stored, which a conditional write must match.
    text: String,
}

pub(in crate::migrate) struct Store {
    pub client: Rc<Client>,
}

impl Store {
    /// `None` until the cluster's schema has been read.
    pub fn exists(&self) -> Option<bool> {
        self.client.cluster().has_table(KEYSPACE, "state")
    }

    pub async fn create(&self) -> Result<()> {
        let sizes = self.client.cluster().snapshot(None).await?.data_centers();
        let factors =
            String::from_iter(sizes.iter().map(|(name, size)| format!(", {}: {}", string_literal(name), size.min(&3))));
        for statement in [
            format!(
                "CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH replication = {{'class': 'NetworkTopologyStrategy'{factors}}}"
            ),
            // Holds and leases leave many tombstones.
            format!(
                "CREATE TABLE IF NOT EXISTS {TABLE} (kind text, name text, value text, lease text, PRIMARY KEY (kind, name)) \
                 WITH gc_grace_seconds = 10800"
            ),
        ] {
            self.client.change_schema(&statement).await?;
        }
        Ok(())
    }

    async fn run(&self, text: &str, values: &[&str]) -> Result<Table> {
        let values = Vec::from_iter(values.iter().map(|value| value.as_bytes()));
        let late = |_| Transient(format!("the cluster at {} does not answer", self.client.cluster().name()));
        timeout(TIMEOUT, self.client.query(text, &values, ConsistencyCode::QUORUM)).await.map_err(late)?
    }

    pub async fn read<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<Entry<T>>> {
        entries(&self.run(&format!("SELECT * FROM {TABLE} WHERE kind = ?"), &[kind]).await?, kind)
    }

    /// The values of a kind, by name.
    pub async fn values<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>> {
        Ok(self.read(kind).await?.into_iter().map(|entry| (entry.name, entry.value)).collect())
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<Entry<T>>> {
        let rows = self.run(&format!("SELECT * FROM {TABLE} WHERE kind = ? AND name = ?"), &[kind, name]).await?;
        Ok(entries(&rows, kind)?.pop())
    }

    /// All that a proxy must obey, in one read. Nothing is read further if the format is too new.
    pub async fn orders(&self) -> Result<(Option<Entry<Control>>, Vec<HoldRecord>)> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u32,
        }
        let rows =
            self.run(&format!("SELECT * FROM {TABLE} WHERE kind IN (?, ?)"), &[kind::CONTROL, kind::HOLD]).await?;
        if let Some(format) = entries::<Versioned>(&rows, kind::CONTROL)?.pop().map(|it| it.value.format)
            && format > FORMAT
        {
            return Err(NewerFormat(format).into());
        }
        let holds = entries(&rows, kind::HOLD)?.into_iter().map(|entry| entry.value);
        Ok((entries(&rows, kind::CONTROL)?.pop(), holds.collect()))
    }

    pub async fn put(&self, kind: &str, name: &str, value: &impl Serialize) -> Result<()> {
        self.put_using(&format!("TIMESTAMP {}", unique_micros()), kind, name, value).await
    }

    /// The value lasts as long as a lease.
    pub async fn put_briefly(&self, kind: &str, name: &str, value: &impl Serialize) -> Result<()> {
        self.put_using(&format!("TIMESTAMP {} AND TTL {}", unique_micros(), LEASE.as_secs()), kind, name, value).await
    }

    /// For the cluster that only keeps a copy. A later version wins, in whatever order they arrive.
    pub async fn put_control(&self, control: &Control) -> Result<()> {
        self.put_using(&format!("TIMESTAMP {}", control.version), kind::CONTROL, "", control).await
    }

    async fn put_using(&self, using: &str, kind: &str, name: &str, value: &impl Serialize) -> Result<()> {
        let text = format!("UPDATE {TABLE} USING {using} SET value = ? WHERE kind = ? AND name = ?");
        self.run(&text, &[&serde_json::to_string(value)?, kind, name]).await.map(drop)
    }

    pub async fn remove(&self, kind: &str, name: &str) -> Result<()> {
        let text = format!("DELETE FROM {TABLE} USING TIMESTAMP {} WHERE kind = ? AND name = ?", unique_micros());
        self.run(&text, &[kind, name]).await.map(drop)
    }

    /// Stores the record, and renews the lease that shows its process to be alive.
    pub async fn put_proxy(&self, record: &ProxyRecord) -> Result<()> {
        let (beat, ttl, id) = (record.beat, LEASE.as_secs(), record.id.to_string());
        let text = format!(
            "BEGIN UNLOGGED BATCH USING TIMESTAMP {beat} UPDATE {TABLE} SET value = ? WHERE kind = ? AND name = ? \
             UPDATE {TABLE} USING TTL {ttl} SET lease = 'alive' WHERE kind = ? AND name = ? APPLY BATCH"
        );
        self.run(&text, &[&serde_json::to_string(record)?, kind::PROXY, &id, kind::PROXY, &id]).await.map(drop)
    }

    /// Stores `value` only if the entry is still as `seen`, and says whether it did.
    pub async fn replace<T: Serialize>(
        &self,
        kind: &str,
        name: &str,
        seen: Option<&Entry<T>>,
        value: &T,
    ) -> Result<bool> {
        let expected = seen.map_or("null".into(), |entry| string_literal(&entry.text));
        let text = format!("UPDATE {TABLE} SET value = ? WHERE kind = ? AND name = ? IF value = {expected}");
        was_applied(self.run(&text, &[&serde_json::to_string(value)?, kind, name]).await?)
    }

    /// Takes or renews a lease, unless another has it. Each is a kind of its own, since Paxos works by partition.
    pub async fn lease(&self, kind: &str, owner: &str) -> Result<bool> {
        let ttl = LEASE.as_secs();
        let text =
            format!("UPDATE {TABLE} USING TTL {ttl} SET lease = ? WHERE kind = ? AND name = '' IF lease IN (?, null)");
        was_applied(self.run(&text, &[owner, kind, owner]).await?)
    }
}

fn was_applied(verdict: Table) -> Result<bool> {
    verdict.records().next().and_then(|row| row.boolean("[applied]")).context("a conditional write got no verdict")
}

fn entries<T: DeserializeOwned>(rows: &Table, kind: &str) -> Result<Vec<Entry<T>>> {
    let of_kind = rows.records().filter(|row| row.text("kind") == Some(kind));
    let entries = of_kind.filter_map(|row| Some((row.text("name")?, row.text("value")?, row.text("lease").is_some())));
    let parse = |(name, text, is_leased): (&str, &str, bool)| {
        let value =
            serde_json::from_str(text).with_context(|| format!("cannot read the {kind} {name:?} in {TABLE}"))?;
        Ok(Entry { name: name.into(), value, is_leased, text: text.into() })
    };
    entries.map(parse).collect()
}
