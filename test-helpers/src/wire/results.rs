//! The two results that have structure: rows and prepared statements.

use super::{FromCell, Message, Put, Reader, Request, Value, Version};
use anyhow::{Context, Result};

const GLOBAL_TABLE: i32 = 0x01;
const MORE_PAGES: i32 = 0x02;
const NO_METADATA: i32 = 0x04;
const METADATA_CHANGED: i32 = 0x08;

/// A column's type as it is sent: its id, then whatever that id calls for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type(pub Vec<u8>);

impl Type {
    pub const BIGINT: &[u8] = &[0, 0x02];
    pub const BLOB: &[u8] = &[0, 0x03];
    pub const BOOLEAN: &[u8] = &[0, 0x04];
    pub const INT: &[u8] = &[0, 0x09];
    pub const UUID: &[u8] = &[0, 0x0C];
    pub const TEXT: &[u8] = &[0, 0x0D];
    pub const INET: &[u8] = &[0, 0x10];
    pub const SET_OF_TEXT: &[u8] = &[0, 0x22, 0, 0x0D];
    pub const MAP_OF_TEXT: &[u8] = &[0, 0x21, 0, 0x0D, 0, 0x0D];

    fn read(body: &mut Reader) -> Result<Type> {
        let start = body.0;
        match body.short()? {
            0x00 => drop(body.string()?),
            0x20 | 0x22 => drop(Type::read(body)?),
            0x21 => drop((Type::read(body)?, Type::read(body)?)),
            0x30 => {
                let _keyspace_and_name = (body.string()?, body.string()?);
                body.list(|field| Ok((field.string()?, Type::read(field)?)))?;
            }
            0x31 => drop(body.list(Type::read)?),
            _ => {}
        }
        Ok(Type(start[..start.len() - body.0.len()].to_vec()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub keyspace: String,
    pub table: String,
    pub name: String,
    pub kind: Type,
}

impl Column {
    pub fn new(keyspace: &str, table: &str, name: &str, kind: &[u8]) -> Column {
        let kind = Type(kind.to_vec());
        Column { keyspace: keyspace.into(), table: table.into(), name: name.into(), kind }
    }

    fn read_all(body: &mut Reader, flags: i32, count: usize) -> Result<Vec<Column>> {
        let read_table = |body: &mut Reader| Ok((body.string()?, body.string()?));
        let global = body.when(flags & GLOBAL_TABLE != 0, read_table)?;
        (0..count)
            .map(|_| {
                let (keyspace, table) = global.clone().map_or_else(|| read_table(body), Ok)?;
                Ok(Column { keyspace, table, name: body.string()?, kind: Type::read(body)? })
            })
            .collect()
    }

    /// Writes columns of one table, in the form that [`Column::flags`] announces.
    fn write_all(body: &mut Vec<u8>, columns: &[Column]) {
        if let Some(first) = columns.first() {
            body.string(&first.keyspace).string(&first.table);
        }
        for column in columns {
            body.string(&column.name).raw(&column.kind.0);
        }
    }

    fn flags(columns: &[Column]) -> i32 {
        if columns.is_empty() { 0 } else { GLOBAL_TABLE }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub column_count: usize,
    /// Empty when the metadata was skipped.
    pub columns: Vec<Column>,
    pub paging_state: Option<Vec<u8>>,
    /// In v5, the new result metadata id when the columns have changed.
    pub changed_id: Option<Vec<u8>>,
}

impl Metadata {
    pub fn of(columns: Vec<Column>) -> Metadata {
        Metadata { column_count: columns.len(), columns, ..Metadata::default() }
    }

    fn read(body: &mut Reader) -> Result<Metadata> {
        let flags = body.int()?;
        let column_count = body.int()?.try_into()?;
        let paging_state = body.when(flags & MORE_PAGES != 0, Reader::bytes)?.flatten();
        let changed_id = body.when(flags & METADATA_CHANGED != 0, Reader::short_bytes)?;
        let columns = body.when(flags & NO_METADATA == 0, |body| Column::read_all(body, flags, column_count))?;
        Ok(Metadata {
            column_count,
            columns: columns.unwrap_or_default(),
            paging_state: paging_state.map(Vec::from),
            changed_id: changed_id.map(Vec::from),
        })
    }

    fn write(&self, body: &mut Vec<u8>) {
        let flags = if self.columns.is_empty() { NO_METADATA } else { GLOBAL_TABLE }
            | self.paging_state.as_ref().map_or(0, |_| MORE_PAGES)
            | self.changed_id.as_ref().map_or(0, |_| METADATA_CHANGED);
        body.int(flags).int(self.column_count as i32);
        self.paging_state.as_deref().into_iter().fold(&mut *body, Put::bytes);
        self.changed_id.as_deref().into_iter().fold(&mut *body, Put::short_bytes);
        Column::write_all(body, &self.columns);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    pub metadata: Metadata,
    pub rows: Vec<Vec<Value>>,
}

impl Rows {
    pub(super) const KIND: i32 = 2;

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.metadata.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub fn get<T: FromCell>(&self, row: usize, column: &str) -> Result<T> {
        let names = self.column_names();
        let index = names.iter().position(|&name| name == column);
        let index = index.with_context(|| format!("no column {column} among {names:?}"))?;
        let cells = self.rows.get(row).with_context(|| format!("no row {row}"))?;
        cells[index].get().with_context(|| format!("column {column} of row {row}"))
    }

    /// One column of every row.
    pub fn column<T: FromCell>(&self, column: &str) -> Result<Vec<T>> {
        (0..self.len()).map(|row| self.get(row, column)).collect()
    }

    pub(super) fn read(body: &mut Reader) -> Result<Rows> {
        let metadata = Metadata::read(body)?;
        let rows = (0..body.int()?)
            .map(|_| (0..metadata.column_count).map(|_| Ok(body.bytes()?.into())).collect())
            .collect::<Result<_>>()?;
        Ok(Rows { metadata, rows })
    }

    /// The body of a RESULT.
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.metadata.write(body.int(Rows::KIND));
        body.int(self.rows.len() as i32);
        self.rows.iter().flatten().for_each(|cell| cell.write(&mut body));
        body
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prepared {
    pub id: Vec<u8>,
    /// Empty before v5.
    pub result_metadata_id: Vec<u8>,
    pub markers: Vec<Column>,
    /// Empty in v3.
    pub partition_key_indices: Vec<u16>,
    pub result: Metadata,
}

impl Prepared {
    pub(super) const KIND: i32 = 4;

    pub fn execute(&self) -> Request {
        let (id, result_metadata_id) = (self.id.clone(), self.result_metadata_id.clone());
        Message::Execute { id, result_metadata_id }.into()
    }

    pub(super) fn read(body: &mut Reader, version: Version) -> Result<Prepared> {
        let id = body.short_bytes()?.to_vec();
        let metadata_id = body.when(version == Version::V5, Reader::short_bytes)?;
        let flags = body.int()?;
        let marker_count = body.int()?.try_into()?;
        let key_count = body.when(version > Version::V3, Reader::int)?.unwrap_or(0);
        Ok(Prepared {
            id,
            result_metadata_id: metadata_id.unwrap_or_default().to_vec(),
            partition_key_indices: (0..key_count).map(|_| body.short()).collect::<Result<_>>()?,
            markers: Column::read_all(body, flags, marker_count)?,
            result: Metadata::read(body)?,
        })
    }

    /// The body of a RESULT.
    pub fn encode(&self, version: Version) -> Vec<u8> {
        let mut body = Vec::new();
        body.int(Prepared::KIND).short_bytes(&self.id);
        if version == Version::V5 {
            body.short_bytes(&self.result_metadata_id);
        }
        body.int(Column::flags(&self.markers)).int(self.markers.len() as i32);
        if version > Version::V3 {
            body.int(self.partition_key_indices.len() as i32);
            self.partition_key_indices.iter().copied().fold(&mut body, Put::short);
        }
        Column::write_all(&mut body, &self.markers);
        self.result.write(&mut body);
        body
    }
}
