//! Reconstructs the schema events that were missed between two control connections.
//!
//! A driver reads the schema again when its own control connection returns. Behind the proxy that
//! connection never broke, so the driver has to be told what changed.

use super::schema::Schema;
use shotover_cql::protocol::event::Event;

pub(super) fn between(before: &Schema, after: &Schema) -> Vec<Event> {
    let mut events = Vec::new();
    for (keyspace, replication) in &after.replication {
        match before.replication.get(keyspace) {
            None => events.push(Event::schema_change("CREATED", keyspace, None)),
            Some(old) if old != replication => events.push(Event::schema_change("UPDATED", keyspace, None)),
            Some(_) => {}
        }
    }
    for (keyspace, name) in table_names(after) {
        match before.table(keyspace, name) {
            None => events.push(Event::schema_change("CREATED", keyspace, Some(name))),
            old if old != after.table(keyspace, name) => {
                events.push(Event::schema_change("UPDATED", keyspace, Some(name)));
            }
            Some(_) => {}
        }
    }
    let dropped_tables = table_names(before).filter(|(keyspace, name)| after.table(keyspace, name).is_none());
    events.extend(dropped_tables.map(|(keyspace, name)| Event::schema_change("DROPPED", keyspace, Some(name))));
    let dropped_keyspaces = before.replication.keys().filter(|keyspace| !after.replication.contains_key(*keyspace));
    events.extend(dropped_keyspaces.map(|keyspace| Event::schema_change("DROPPED", keyspace, None)));
    events
}

fn table_names(schema: &Schema) -> impl Iterator<Item = (&String, &String)> {
    schema.tables.iter().flat_map(|(keyspace, tables)| tables.keys().map(move |name| (keyspace, name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::schema::ColumnRow;
    use shotover_ring::routing::Replication;

    fn schema(tables: &[(&str, &str, i32)]) -> Schema {
        let mut schema = Schema::default();
        for &(keyspace, table, position) in tables {
            schema.replication.insert(keyspace.into(), Replication::parse(&Default::default()));
            schema.add_column(ColumnRow { keyspace, table, name: "k", kind: "regular", position, cql_type: "int" });
        }
        schema
    }

    #[test]
    fn each_difference_is_one_event() {
        let before = schema(&[("kept", "same", 1), ("kept", "altered", 1), ("old", "t", 1)]);
        let after = schema(&[("kept", "same", 1), ("kept", "altered", 2), ("new", "t", 1)]);
        let events = between(&before, &after);
        let expected = [
            ("CREATED", "new", None),
            ("CREATED", "new", Some("t")),
            ("UPDATED", "kept", Some("altered")),
            ("DROPPED", "old", Some("t")),
            ("DROPPED", "old", None),
        ];
        assert_eq!(events.len(), expected.len());
        for (change, keyspace, table) in expected {
            assert!(events.contains(&Event::schema_change(change, keyspace, table)), "{change} {keyspace} {table:?}");
        }
    }
}
