//! The partition keys of the tables that are read, asked of whatever cluster ends the chain.

use super::text;
use crate::{Consistency, Error, Next, Request};
use arc_swap::ArcSwap;
use foldhash::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tracing::debug;

/// A table can be dropped and made again with another key.
const KNOWN_FOR: Duration = Duration::from_secs(60);
const UNKNOWN_FOR: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(2);
/// Beyond this all are forgotten.
const MOST_TABLES: usize = 1024;

const COLUMNS: &str = "SELECT keyspace_name, table_name, column_name, kind FROM system_schema.columns \
                       WHERE keyspace_name = ? AND table_name = ?";

#[derive(Default)]
pub(super) struct PartitionKeys {
    /// By a hash of the keyspace and the table.
    tables: ArcSwap<HashMap<u64, Arc<Key>>>,
    names: foldhash::fast::RandomState,
    /// One look-up serves all the requests that wait for it.
    looking: tokio::sync::Mutex<()>,
}

struct Key {
    /// None if there is no such table, or no node would say. Its reads then pass.
    columns: Vec<String>,
    good_until: Instant,
}

impl PartitionKeys {
    /// `None` if the table has to be looked up first.
    pub fn is_missing_from(&self, select: &Request) -> Option<bool> {
        let tables = self.tables.load();
        let key = tables.get(&self.table_of(select)).filter(|key| Instant::now() < key.good_until)?;
        Some(!text::restricts_all(select.text(), &key.columns))
    }

    pub async fn look_up_and_judge(&self, select: &Request, next: Next<'_>) -> bool {
        if self.is_missing_from(select).is_none() {
            let deadline = tokio::time::Instant::now() + PATIENCE;
            let Ok(_turn) = tokio::time::timeout_at(deadline, self.looking.lock()).await else { return false };
            if self.is_missing_from(select).is_none() {
                let asked =
                    tokio::time::timeout_at(deadline, ask(select, next)).await.unwrap_or_else(|late| Err(late.into()));
                self.remember(select, asked.inspect_err(|why| debug!("No partition key: {why}")).unwrap_or_default());
            }
        }
        self.is_missing_from(select) == Some(true)
    }

    fn remember(&self, select: &Request, columns: Vec<String>) {
        let good_until = Instant::now() + if columns.is_empty() { UNKNOWN_FOR } else { KNOWN_FOR };
        let known = self.tables.load();
        let mut tables = if known.len() < MOST_TABLES { HashMap::clone(&known) } else { HashMap::default() };
        tables.insert(self.table_of(select), Arc::new(Key { columns, good_until }));
        self.tables.store(tables.into());
    }

    fn table_of(&self, select: &Request) -> u64 {
        self.names.hash_one((select.keyspace(), select.table()))
    }
}

async fn ask(select: &Request, next: Next<'_>) -> Result<Vec<String>, Error> {
    let (keyspace, table) = select.keyspace().zip(select.table()).ok_or("the statement names no table")?;
    let mut query = select.new_query(COLUMNS, [(*keyspace).into(), (*table).into()])?;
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
