//! The most requested partitions of each table.

use super::recent::{Period, Recent, share, tidy};
use crate::admin::overview::Overview;
use crate::observe::partitions::PartitionSamples;
use crate::seam::HashMap;
use serde_json::{Value, json};
use shotover_cql::text::KeyColumn;

const MAX_TABLES: usize = 128;
const MAX_KEPT: usize = 32;
const MAX_SHOWN: usize = 5;

/// Each table's recent requests, by keyspace and table name.
#[derive(Default)]
pub(super) struct Partitions(HashMap<(String, String), Table>);

#[derive(Default)]
struct Table {
    requests: Recent,
    /// Sorted with the busiest partition first.
    partitions: Vec<Partition>,
}

struct Partition {
    token: i64,
    key: Vec<u8>,
    requests: Recent,
}

impl Partitions {
    /// Returns how many tables there was no room for.
    pub fn advance(&mut self, samples: &PartitionSamples, period: Period) -> usize {
        for table in self.0.values_mut() {
            table.requests.advance(period);
            table.partitions.iter_mut().for_each(|partition| partition.requests.advance(period));
        }
        samples.collect(|sketch| {
            let table = self.0.entry((sketch.keyspace.clone(), sketch.table.clone())).or_default();
            table.requests.add(sketch.requests as f64);
            for slot in &sketch.slots {
                let known = table.partitions.iter().position(|partition| partition.token == slot.token);
                let mut requests = known.map(|it| table.partitions.swap_remove(it).requests).unwrap_or_default();
                requests.add(slot.requests as f64);
                table.partitions.push(Partition { token: slot.token, key: slot.key.to_vec(), requests });
            }
            table.partitions.sort_by(|a, b| b.requests.weight.total_cmp(&a.requests.weight));
            table.partitions.truncate(MAX_KEPT);
        });
        let mut tables: Vec<_> = self.0.drain().filter(|(_, table)| !table.requests.is_forgotten()).collect();
        tables.sort_by(|a, b| b.1.requests.weight.total_cmp(&a.1.requests.weight));
        let left_out = tables.len().saturating_sub(MAX_TABLES);
        self.0.extend(tables.into_iter().take(MAX_TABLES));
        left_out
    }

    /// Lists the tables, starting with the one that has the busiest partition.
    pub fn status(&self, overview: &Overview, span: f64) -> Vec<Value> {
        let hottest = |table: &Table| table.partitions.first().map_or(0.0, |partition| partition.requests.weight);
        let mut tables: Vec<_> = self.0.iter().collect();
        tables.sort_by(|a, b| hottest(b.1).total_cmp(&hottest(a.1)));
        let (clusters, keeps_keys) =
            (overview.primary_clusters(), overview.services.meters.samples.partitions.keeps_keys());
        let tables = tables.into_iter().map(|((keyspace, name), table)| {
            let home = clusters.iter().find_map(|cluster| Some((cluster, cluster.key_columns(keyspace, name)?)));
            let partitions = table.partitions.iter().take(MAX_SHOWN).map(|Partition { token, key, requests }| {
                let may_show_key = keeps_keys && !key.is_empty();
                json!({
                    // The token is text, since JavaScript's numbers would round it.
                    "token": token.to_string(),
                    "key": home.as_ref().filter(|_| may_show_key).and_then(|(_, columns)| show_key(key, columns)),
                    "replicas": home.as_ref().map_or(Vec::new(), |(cluster, _)| cluster.replicas(keyspace, *token)),
                    "requests_per_second": requests.per_second(span),
                    "share": tidy(share(requests.weight, table.requests.weight)),
                })
            });
            json!({
                "keyspace": keyspace,
                "table": name,
                "requests_per_second": table.requests.per_second(span),
                "hottest": partitions.collect::<Vec<_>>(),
            })
        });
        tables.collect()
    }
}

/// Writes a partition key as a WHERE clause would. `None` if the key does not fit the columns.
fn show_key(mut key: &[u8], columns: &[KeyColumn]) -> Option<String> {
    let parts = columns.iter().map(|column| {
        let mut value = key;
        if columns.len() > 1 {
            let (length, rest) = key.split_first_chunk()?;
            (value, key) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            key = key.get(1..)?;
        }
        Some(format!("{} = {}", column.name, column.key_type.show(value)))
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join(" AND "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use shotover_cql::text::KeyType;

    #[test]
    fn shows_a_key_as_cql() {
        let column = |name: &str, key_type| KeyColumn { name: name.into(), key_type };
        let columns = [column("shop", KeyType::Text), column("day", KeyType::Int), column("raw", KeyType::Blob)];
        let key = b"\0\x03a'b\0\0\x04\xff\xff\xff\xfe\0\0\x01\x0f\0";
        assert_eq!(show_key(key, &columns).unwrap(), "shop = 'a''b' AND day = -2 AND raw = 0x0f");
        assert_eq!(show_key(b"plain", &columns[..1]).unwrap(), "shop = 'plain'");
        assert_eq!(show_key(&key[..9], &columns), None);
    }
}
