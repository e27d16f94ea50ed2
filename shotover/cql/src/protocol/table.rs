//! Rows held in memory, for the few results that the proxy reads or makes itself.

use super::wire::Reader;
use std::collections::BTreeMap;
use std::net::IpAddr;

/// A value in its wire form. `None` is null.
pub type Cell = Option<Vec<u8>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    /// The type as it is on the wire: a two-byte id, then any parameters.
    pub data_type: Vec<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table {
    pub keyspace: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// Each row has one cell per column.
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.rows.iter().map(|cells| Record { columns: &self.columns, cells })
    }
}

/// A row, read by column name. A value that is missing, null or of another type is `None`.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    columns: &'a [Column],
    cells: &'a [Cell],
}

impl<'a> Record<'a> {
    pub fn bytes(self, name: &str) -> Option<&'a [u8]> {
        self.columns.iter().zip(self.cells).find(|(column, _)| column.name == name)?.1.as_deref()
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.bytes(name)?).ok()
    }

    pub fn int(self, name: &str) -> Option<i32> {
        self.bytes(name)?.try_into().ok().map(i32::from_be_bytes)
    }

    pub fn boolean(self, name: &str) -> Option<bool> {
        Some(*self.bytes(name)?.first()? != 0)
    }

    pub fn double(self, name: &str) -> Option<f64> {
        self.bytes(name)?.try_into().ok().map(f64::from_be_bytes)
    }

    pub fn inet(self, name: &str) -> Option<IpAddr> {
        let bytes = self.bytes(name)?;
        <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    }

    /// Reads a list of text too.
    pub fn text_set(self, name: &str) -> Option<Vec<String>> {
        let mut reader = Reader::new(self.bytes(name)?);
        (0..reader.count().ok()?).map(|_| reader.long_string().ok().map(String::from)).collect()
    }

    pub fn text_map(self, name: &str) -> Option<BTreeMap<String, String>> {
        let mut reader = Reader::new(self.bytes(name)?);
        let entries = 0..reader.count().ok()?;
        entries.map(|_| Some((reader.long_string().ok()?.into(), reader.long_string().ok()?.into()))).collect()
    }
}
