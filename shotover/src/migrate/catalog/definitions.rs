//! Reads `system_schema`, and writes the CQL that makes each thing in it. DESCRIBE would, but only from Cassandra 4.0 on.

use super::scope::Scope;
use super::table::{Column, Form, Table};
use crate::cluster::Client;
use anyhow::{Context, Result};
use shotover_cql::protocol::parameters::ConsistencyCode;
use shotover_cql::protocol::table::{Record, Table as Rows};
use shotover_cql::text::{cql_name, string_literal};
use std::collections::BTreeMap;
use uuid::Uuid;

/// The options of a table that every release from 3.0 on takes.
const OPTIONS: &str = "bloom_filter_fp_chance caching comment compaction compression crc_check_chance \
    default_time_to_live gc_grace_seconds max_index_interval memtable_flush_period_in_ms min_index_interval speculative_retry";

/// Something that holds no data of its own to copy: a function, an aggregate, an index, a view or a mask.
pub(super) struct Accessory {
    /// Such as `index shop.by_email`.
    pub what: String,
    /// As `keyspace.table`, if it belongs to one.
    pub table: Option<String>,
    pub create: String,
}

#[derive(Default)]
pub(super) struct Definitions {
    /// Each keyspace's `replication`.
    pub keyspaces: BTreeMap<String, BTreeMap<String, String>>,
    /// By keyspace and name: the fields, each with its name as CQL has it and its type.
    pub types: BTreeMap<(String, String), Vec<(String, String)>>,
    /// By `keyspace.table`.
    pub tables: BTreeMap<String, Table>,
    /// In an order in which they can be made.
    pub accessories: Vec<Accessory>,
    /// Each as its table and column.
    pub masked: Vec<(String, String)>,
    pub tables_with_triggers: Vec<String>,
}

fn text<'a>(row: Record<'a>, column: &str) -> &'a str {
    row.text(column).unwrap_or_default()
}

fn texts(row: Record, column: &str) -> Vec<String> {
    row.text_set(column).unwrap_or_default()
}

pub(super) fn map_literal(map: &BTreeMap<String, String>) -> String {
    let entries = map.iter().map(|(key, value)| format!("{}: {}", string_literal(key), string_literal(value)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

impl Definitions {
    pub async fn read(client: &Client, scope: &Scope) -> Result<Self> {
        let mut all = Self::default();
        let keyspaces = client.query("SELECT * FROM system_schema.keyspaces", &[], ConsistencyCode::ONE).await?;
        for row in keyspaces.records().filter(|row| scope.has_keyspace(text(*row, "keyspace_name"))) {
            let keyspace = text(row, "keyspace_name");
            all.keyspaces.insert(keyspace.into(), row.text_map("replication").unwrap_or_default());
            all.read_keyspace(client, keyspace)
                .await
                .with_context(|| format!("cannot read the schema of {keyspace}"))?;
        }
        all.tables.retain(|name, _| scope.has_table(name));
        all.accessories.retain(|it| it.table.as_ref().is_none_or(|table| scope.has_table(table)));
        Ok(all)
    }

    async fn read_keyspace(&mut self, client: &Client, keyspace: &str) -> Result<()> {
        let select = async |table: &str| {
            if client.cluster().has_table("system_schema", table) == Some(false) {
                return Ok(Rows::default());
            }
            let query = format!("SELECT * FROM system_schema.{table} WHERE keyspace_name = ?");
            client.query(&query, &[keyspace.as_bytes()], ConsistencyCode::ONE).await
        };
        for row in select("types").await?.records() {
            let fields =
                texts(row, "field_names").into_iter().map(|name| cql_name(&name)).zip(texts(row, "field_types"));
            self.types.insert((keyspace.into(), text(row, "type_name").into()), fields.collect());
        }
        let columns = select("columns").await?;
        let mut columns_of = BTreeMap::<_, Vec<_>>::new();
        columns.records().for_each(|row| columns_of.entry(text(row, "table_name")).or_default().push(row));
        let mut table =
            |all: &Self, row: Record, name| all.table(row, text(row, name), columns_of.remove(text(row, name)));
        for row in select("tables").await?.records() {
            let table = table(self, row, "table_name");
            self.tables.insert(table.name(), table);
        }
        self.accessories.extend(select("functions").await?.records().map(function));
        self.accessories.extend(select("aggregates").await?.records().map(aggregate));
        self.accessories.extend(select("indexes").await?.records().map(index));
        for row in select("views").await?.records() {
            self.accessories.push(view(row, table(self, row, "view_name")));
        }
        for row in select("column_masks").await?.records() {
            self.masked.push((owner(row, "table_name").0, cql_name(text(row, "column_name"))));
            self.accessories.push(mask(row));
        }
        self.tables_with_triggers.extend(select("triggers").await?.records().map(|row| owner(row, "table_name").0));
        Ok(())
    }

    fn table(&self, row: Record, name: &str, columns: Option<Vec<Record>>) -> Table {
        let (keyspace, mut columns) = (text(row, "keyspace_name"), columns.unwrap_or_default());
        columns.sort_by_key(|column| column.int("position"));
        let of_kinds = |kinds: &[&str]| {
            let wanted = columns.iter().filter(|column| kinds.contains(&text(**column, "kind")));
            wanted.map(|column| self.column(keyspace, *column)).collect()
        };
        let (flags, cdc) =
            (row.text_set("flags"), row.boolean("cdc").filter(|is_on| *is_on).map(|_| "cdc = true".into()));
        Table {
            keyspace: keyspace.into(),
            bare_name: name.into(),
            id: row.bytes("id").and_then(|id| Uuid::from_slice(id).ok()).unwrap_or_default(),
            partition_key: of_kinds(&["partition_key"]),
            clustering: of_kinds(&["clustering"]),
            columns: of_kinds(&["regular", "static"]),
            default_ttl: row.int("default_time_to_live").unwrap_or_default(),
            gc_grace_seconds: row.int("gc_grace_seconds").unwrap_or_default(),
            is_compact: !flags
                .is_some_and(|flags| flags.iter().any(|it| it == "compound") && !flags.iter().any(|it| it == "dense")),
            options: OPTIONS.split(' ').filter_map(|name| option(row, name)).chain(cdc).collect(),
        }
    }

    fn column(&self, keyspace: &str, row: Record) -> Column {
        let cql_type = text(row, "type");
        let user_type = self.types.get(&(keyspace.into(), cql_type.trim_matches('"').replace("\"\"", "\"")));
        let form = match (cql_type.split_once('<').map_or(cql_type, |(outer, _)| outer), user_type) {
            ("counter", _) => Form::Counter,
            ("set", _) => Form::Set,
            ("map", _) => Form::Map,
            ("list", _) => Form::List,
            (_, Some(fields)) => Form::Fields(fields.iter().map(|(name, _)| name.clone()).collect()),
            (_, None) => Form::Single,
        };
        Column {
            name: cql_name(text(row, "column_name")),
            cql_type: cql_type.into(),
            form,
            is_static: text(row, "kind") == "static",
            is_descending: text(row, "clustering_order") == "desc",
        }
    }
}

fn option(row: Record, name: &str) -> Option<String> {
    let value = match name {
        "bloom_filter_fp_chance" | "crc_check_chance" => row.double(name)?.to_string(),
        "caching" | "compaction" | "compression" => map_literal(&row.text_map(name)?),
        "comment" | "speculative_retry" => string_literal(row.text(name)?),
        _ => row.int(name)?.to_string(),
    };
    Some(format!("{name} = {value}"))
}

/// What `column` names in the row's keyspace: as the state has it, and as CQL does.
fn owner(row: Record, column: &str) -> (String, String) {
    let (keyspace, name) = (text(row, "keyspace_name"), text(row, column));
    (format!("{keyspace}.{name}"), format!("{}.{}", cql_name(keyspace), cql_name(name)))
}

fn function(row: Record) -> Accessory {
    let (name, types) = (owner(row, "function_name").1, texts(row, "argument_types"));
    let arguments = Vec::from_iter(
        texts(row, "argument_names").iter().zip(&types).map(|(name, of)| format!("{} {of}", cql_name(name))),
    );
    let on_null = if row.boolean("called_on_null_input") == Some(true) { "CALLED" } else { "RETURNS NULL" };
    let (returns, language, body) =
        (text(row, "return_type"), text(row, "language"), string_literal(text(row, "body")));
    Accessory {
        what: format!("function {name}({})", types.join(", ")),
        table: None,
        create: format!(
            "CREATE FUNCTION {name}({}) {on_null} ON NULL INPUT RETURNS {returns} LANGUAGE {language} AS {body}",
            arguments.join(", ")
        ),
    }
}

fn aggregate(row: Record) -> Accessory {
    let name = format!("{}({})", owner(row, "aggregate_name").1, texts(row, "argument_types").join(", "));
    let (step, state) = (cql_name(text(row, "state_func")), text(row, "state_type"));
    let last = row.text("final_func").map(|name| format!(" FINALFUNC {}", cql_name(name))).unwrap_or_default();
    let first = row.text("initcond").map(|value| format!(" INITCOND {value}")).unwrap_or_default();
    let create = format!("CREATE AGGREGATE {name} SFUNC {step} STYPE {state}{last}{first}");
    Accessory { what: format!("aggregate {name}"), table: None, create }
}

fn index(row: Record) -> Accessory {
    let ((table, on), mut options) = (owner(row, "table_name"), row.text_map("options").unwrap_or_default());
    let (name, target) = (cql_name(text(row, "index_name")), options.remove("target").unwrap_or_default());
    let create = match options.remove("class_name").map(|class| string_literal(&class)) {
        None => format!("CREATE INDEX {name} ON {on} ({target})"),
        Some(class) => format!(
            "CREATE CUSTOM INDEX {name} ON {on} ({target}) USING {class} WITH OPTIONS = {}",
            map_literal(&options)
        ),
    };
    Accessory { what: format!("index {}", owner(row, "index_name").0), table: Some(table), create }
}

fn view(row: Record, view: Table) -> Accessory {
    let (table, from) = owner(row, "base_table_name");
    let has_all = row.boolean("include_all_columns") == Some(true);
    let columns = if has_all { "*".into() } else { Column::names(view.key().chain(&view.columns)) };
    let options = view.options.iter().filter(|it| !it.starts_with("default_time_to_live")).cloned();
    let options = Vec::from_iter(view.clustering_order().into_iter().chain(options)).join(" AND ");
    let (name, filter, key) = (view.cql_name(), text(row, "where_clause"), view.primary_key());
    let create =
        format!("CREATE MATERIALIZED VIEW {name} AS SELECT {columns} FROM {from} WHERE {filter} {key} WITH {options}");
    Accessory { what: format!("view {}", view.name()), table: Some(table), create }
}

fn mask(row: Record) -> Accessory {
    let ((table, of), column) = (owner(row, "table_name"), cql_name(text(row, "column_name")));
    let argument = |((value, cql_type), is_null): ((String, String), String)| match cql_type.as_str() {
        // A boolean is one byte, which reads as text.
        _ if is_null != "\0" => "null".into(),
        "ascii" | "text" | "varchar" | "inet" | "timestamp" | "date" | "time" => string_literal(&value),
        _ => value,
    };
    let [values, types, nulls] =
        ["values", "types", "nulls"].map(|part| texts(row, &format!("function_argument_{part}")));
    let arguments = Vec::from_iter(values.into_iter().zip(types).zip(nulls).map(argument)).join(", ");
    let function = format!("{}.{}", cql_name(text(row, "function_keyspace")), cql_name(text(row, "function_name")));
    let create = format!("ALTER TABLE {of} ALTER {column} MASKED WITH {function}({arguments})");
    Accessory { what: format!("mask of {table}.{column}"), table: Some(table), create }
}
