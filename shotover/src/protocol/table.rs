//! Rows held in memory, for the few results that the proxy reads or makes itself.

/// A value in its wire form. `None` is null.
pub(crate) type Cell = Option<Vec<u8>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Column {
    pub name: String,
    /// The type as it is on the wire: a two-byte id, then any parameters.
    pub data_type: Vec<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Table {
    pub keyspace: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// Each row has one cell per column.
    pub rows: Vec<Vec<Cell>>,
}
