//! One table's columns, and how each is stored.

use shotover_cql::text::cql_name;
use uuid::Uuid;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::migrate) enum Form {
    /// One cell, as a frozen collection is too.
    Single,
    Counter,
    Set,
    Map,
    List,
    /// A user type that is not frozen, with its fields' names as CQL has them.
    Fields(Vec<String>),
}

#[derive(Debug, Clone)]
pub(in crate::migrate) struct Column {
    /// As CQL has it, so perhaps in quotes.
    pub name: String,
    pub cql_type: String,
    pub form: Form,
    pub is_static: bool,
    pub is_descending: bool,
}

#[derive(Debug, Clone, Default)]
pub(in crate::migrate) struct Table {
    pub keyspace: String,
    pub bare_name: String,
    pub id: Uuid,
    pub partition_key: Vec<Column>,
    pub clustering: Vec<Column>,
    /// The columns outside the primary key.
    pub columns: Vec<Column>,
    pub default_ttl: i32,
    pub gc_grace_seconds: i32,
    pub is_compact: bool,
    /// Each is `name = value`.
    pub options: Vec<String>,
}

impl Table {
    /// `keyspace.table`, by which the state and all messages name it.
    pub fn name(&self) -> String {
        format!("{}.{}", self.keyspace, self.bare_name)
    }

    pub fn cql_name(&self) -> String {
        format!("{}.{}", cql_name(&self.keyspace), cql_name(&self.bare_name))
    }

    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.partition_key.iter().chain(&self.clustering)
    }

    pub fn has(&self, form: &Form) -> bool {
        self.columns.iter().any(|column| column.form == *form)
    }

    /// The PRIMARY KEY clause.
    pub fn primary_key(&self) -> String {
        let clustering = String::from_iter(self.clustering.iter().map(|column| format!(", {}", column.name)));
        format!("PRIMARY KEY (({}){clustering})", Column::names(&self.partition_key))
    }

    /// The clause that orders the rows, if there can be several in a partition.
    pub fn clustering_order(&self) -> Option<String> {
        let order = |column: &Column| format!("{} {}", column.name, if column.is_descending { "DESC" } else { "ASC" });
        let orders = Vec::from_iter(self.clustering.iter().map(order));
        (!orders.is_empty()).then(|| format!("CLUSTERING ORDER BY ({})", orders.join(", ")))
    }

    pub fn create(&self) -> String {
        let columns = String::from_iter(self.key().chain(&self.columns).map(|it| format!("{}, ", it.definition())));
        let options = Vec::from_iter(self.clustering_order().into_iter().chain(self.options.clone()));
        format!("CREATE TABLE {} ({columns}{}) WITH {}", self.cql_name(), self.primary_key(), options.join(" AND "))
    }
}

impl Column {
    pub fn names<'a>(columns: impl IntoIterator<Item = &'a Self>) -> String {
        Vec::from_iter(columns.into_iter().map(|column| column.name.as_str())).join(", ")
    }

    pub fn definition(&self) -> String {
        format!("{} {}{}", self.name, self.cql_type, if self.is_static { " STATIC" } else { "" })
    }
}
