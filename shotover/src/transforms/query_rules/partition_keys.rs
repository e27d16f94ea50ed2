//! The partition keys of the tables that are read, asked of whatever cluster ends the chain.

use super::text;
use crate::seam::HashMap;
use crate::{Consistency, Error, Next, Request};
use arc_swap::ArcSwap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::Instant;
use tokio::time::timeout_at;
use tracing::debug;

/// How long a key is trusted, in case the event is missed when a table is dropped and made again with another key.
const KNOWN_FOR: Duration = Duration::from_secs(60);
/// How soon a look-up that failed or found nothing is repeated.
const UNKNOWN_FOR: Duration = Duration::from_secs(1);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// When this many tables are known, all of them are forgotten.
const MAX_TABLES: usize = 1024;

#[derive(Default)]
pub(super) struct PartitionKeys {
    /// Each table's key, by a hash of the keyspace and the table.
    tables: ArcSwap<HashMap<u64, Arc<Key>>>,
    names: crate::seam::HashSeed,
    /// One look-up serves all the requests that wait for it.
    looking: tokio::sync::Mutex<()>,
    schema_changes: AtomicU64,
}

struct Key {
    /// The key's column names. Empty if there is no such table, or no node has answered.
    columns: Vec<String>,
    good_until: Instant,
    /// How many schema changes there had been when the look-up began.
    schema_changes: u64,
}

impl Key {
    fn is_missing_from(&self, select: &Request) -> Option<bool> {
        (!self.columns.is_empty()).then(|| !text::restricts_all(select.text(), &self.columns))
    }
}

impl PartitionKeys {
    /// Whether `select` lacks its table's partition key. `None` if the key is not known, or has to be looked up again.
    pub fn is_missing_from(&self, select: &Request) -> Option<bool> {
        self.tables.load().get(&self.table_of(select)).filter(|key| self.is_fresh(key))?.is_missing_from(select)
    }

    /// Whether `select` lacks its table's partition key, which is looked up if need be. While look-ups fail, the last
    /// known key is used; with none, the result is `None`.
    pub async fn look_up_and_judge(&self, select: &Request, next: Next<'_>) -> Option<bool> {
        let known = || self.tables.load().get(&self.table_of(select)).cloned();
        let is_stale = || known().is_none_or(|key| !self.is_fresh(&key));
        let deadline = tokio::time::Instant::now() + LOOKUP_TIMEOUT;
        if is_stale()
            && let Ok(_turn) = timeout_at(deadline, self.looking.lock()).await
            && is_stale()
        {
            let schema_changes = self.schema_changes.load(Relaxed);
            let asked = timeout_at(deadline, ask(select, next)).await.unwrap_or_else(|late| Err(late.into()));
            let lasts = if asked.as_ref().is_ok_and(|columns| !columns.is_empty()) { KNOWN_FOR } else { UNKNOWN_FOR };
            let columns = asked.unwrap_or_else(|why| {
                debug!("No partition key: {why}");
                known().map(|key| key.columns.clone()).unwrap_or_default()
            });
            self.remember(select, Key { columns, good_until: Instant::now() + lasts, schema_changes });
        }
        known()?.is_missing_from(select)
    }

    pub fn expire(&self) {
        self.schema_changes.fetch_add(1, Relaxed);
    }

    fn is_fresh(&self, key: &Key) -> bool {
        key.schema_changes == self.schema_changes.load(Relaxed) && Instant::now() < key.good_until
    }

    fn remember(&self, select: &Request, key: Key) {
        let known = self.tables.load();
        let mut tables = if known.len() < MAX_TABLES { HashMap::clone(&known) } else { HashMap::default() };
        tables.insert(self.table_of(select), Arc::new(key));
        self.tables.store(tables.into());
    }

    fn table_of(&self, select: &Request) -> u64 {
        self.names.hash_one((select.keyspace(), select.table()))
    }
}

async fn ask(select: &Request, next: Next<'_>) -> Result<Vec<String>, Error> {
    let (keyspace, table) = select.keyspace().zip(select.table()).ok_or("the statement names no table")?;
    let is_virtual = matches!(&*keyspace, "system_views" | "system_metrics");
    let schema = if is_virtual { "system_virtual_schema" } else { "system_schema" };
    let columns = format!(
        "SELECT keyspace_name, table_name, column_name, kind FROM {schema}.columns \
         WHERE keyspace_name = ? AND table_name = ?"
    );
    let mut query = select.new_query(&columns, [(*keyspace).into(), (*table).into()])?;
    query.edit(|draft| draft.consistency = Consistency::One)?;
    let response = next.run(query).await?;
    let rows = response.rows()?.ok_or_else(|| format!("{response:?}"))?.rows;
    let key_column = |row: &Vec<crate::Value>| match row.iter().map(|it| it.as_str()).collect::<Option<Vec<_>>>()?[..] {
        [its_keyspace, its_table, column, "partition_key"] if its_keyspace == keyspace && its_table == table => {
            Some(column.to_owned())
        }
        _ => None,
    };
    Ok(rows.iter().filter_map(key_column).collect())
}
