//! RESULT responses: the parts that the proxy reads, and the rows that it makes.

use super::envelope::{Opcode, Version};
use super::reply::Reply;
use super::table::{Column, Table};
use super::wire::{Malformed, Reader, Result, Writer};
use std::hash::{DefaultHasher, Hash, Hasher};

const ROWS: i32 = 2;
const SET_KEYSPACE: i32 = 3;
pub(super) const PREPARED: i32 = 4;

const GLOBAL_TABLE: i32 = 0x01;
const MORE_PAGES: i32 = 0x02;
const NO_METADATA: i32 = 0x04;
const METADATA_CHANGED: i32 = 0x08;

/// What a client needs to know to decode rows that come without metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    pub column_count: usize,
    /// A hash of the column names and types, the same in every protocol version. `None` if the result left them out.
    pub digest: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PreparedResult {
    pub id: Vec<u8>,
    /// The markers that make up the partition key, in key order, with their names. v3 sends none.
    pub key_markers: Vec<(usize, String)>,
    /// A hash of the markers' types. Their names are left out, because Cassandra releases name some differently.
    pub markers_digest: Option<u64>,
    pub shape: Shape,
}

impl Reply<'_> {
    #[inline(always)]
    fn result_of_kind(&self, kind: i32) -> Result<Reader<'_>> {
        let mut reader = self.message()?;
        let matches = self.opcode == Opcode::RESULT && reader.int()? == kind;
        if matches { Ok(reader) } else { Err(Malformed("the reply is of another kind")) }
    }

    /// The keyspace that a USE switched to.
    #[inline]
    pub fn as_set_keyspace(&self) -> Option<&str> {
        self.result_of_kind(SET_KEYSPACE).ok()?.string().ok()
    }

    /// The shape of a Rows result, or `None` for any other reply.
    #[inline]
    pub fn rows_shape(&self) -> Option<Shape> {
        read_shape(&mut self.result_of_kind(ROWS).ok()?, |_| {}).ok()
    }

    /// Where this page of rows ends, unless it is the last.
    pub fn paging_state(&self) -> Option<&[u8]> {
        let mut reader = self.result_of_kind(ROWS).ok()?;
        let (flags, _column_count) = (reader.int().ok()?, reader.count().ok()?);
        (flags & MORE_PAGES != 0).then(|| reader.bytes().ok())??
    }

    /// How many columns and rows a Rows result has, and a reader at its first cell.
    pub fn cells(&self) -> Result<(usize, usize, Reader<'_>)> {
        let mut reader = self.result_of_kind(ROWS)?;
        Ok((read_shape(&mut reader, |_| {})?.column_count, reader.count()?, reader))
    }

    pub fn as_prepared(&self, version: Version) -> Result<PreparedResult> {
        let reader = &mut self.result_of_kind(PREPARED)?;
        let id = reader.short_bytes()?.to_vec();
        if version == Version::V5 {
            let _result_metadata_id = reader.short_bytes()?;
        }
        let mut prepared = PreparedResult {
            id,
            key_markers: Vec::new(),
            markers_digest: None,
            shape: Shape { column_count: 0, digest: None },
        };
        // A type that we do not know may have parameters that we cannot skip. The statement still works.
        let _ = prepared.read_metadata(reader, version);
        Ok(prepared)
    }

    /// A copy of this Prepared result, with its statement id replaced by `id`.
    pub fn with_prepared_id(&self, id: &[u8]) -> Result<Reply<'static>> {
        let mut reader = self.result_of_kind(PREPARED)?;
        let before = &self.body[..reader.position()];
        reader.short_bytes()?;
        let body = Writer::default().raw(before).short_bytes(id).raw(reader.rest()).finish();
        Ok(Reply { flags: self.flags, ..Reply::new(self.opcode, body) })
    }

    /// Decodes every row, so it is for the proxy's own queries alone.
    pub fn to_table(&self) -> Result<Table> {
        let reader = &mut self.result_of_kind(ROWS)?;
        let mut table = Table::default();
        read_shape(reader, |spec| {
            table.columns.push(Column { name: spec.name.into(), data_type: spec.data_type.into() });
            (table.keyspace, table.name) = (spec.keyspace.into(), spec.table.into());
        })?;
        if table.columns.is_empty() {
            return Err(Malformed("the rows have no columns"));
        }
        for _ in 0..reader.count()? {
            let row = table.columns.iter().map(|_| Ok(reader.bytes()?.map(Vec::from)));
            table.rows.push(row.collect::<Result<_>>()?);
        }
        Ok(table)
    }

    pub fn rows(table: &Table, skip_metadata: bool) -> Self {
        let mut out = Writer::default();
        out.int(ROWS).int(if skip_metadata { NO_METADATA } else { GLOBAL_TABLE }).int(table.columns.len() as i32);
        if !skip_metadata {
            out.string(&table.keyspace).string(&table.name);
            for column in &table.columns {
                out.string(&column.name).raw(&column.data_type);
            }
        }
        out.int(table.rows.len() as i32);
        for cell in table.rows.iter().flatten() {
            out.bytes(cell.as_deref());
        }
        Self::new(Opcode::RESULT, out.finish())
    }
}

impl PreparedResult {
    fn read_metadata(&mut self, reader: &mut Reader, version: Version) -> Result<()> {
        let (flags, count) = (reader.int()?, reader.count()?);
        let key_count = if version == Version::V3 { 0 } else { reader.count()? };
        let key_positions = (0..key_count).map(|_| reader.short().map(usize::from)).collect::<Result<Vec<_>>>()?;
        let mut names = Vec::new();
        let [_, types] = read_columns(reader, flags, count, |spec| names.push(spec.name))?;
        self.markers_digest = Some(types);
        let key_markers = key_positions.into_iter().map(|position| Some((position, names.get(position)?.to_string())));
        self.key_markers = key_markers.collect::<Option<_>>().unwrap_or_default();
        self.shape = read_shape(reader, |_| {})?;
        Ok(())
    }
}

struct ColumnSpec<'a> {
    keyspace: &'a str,
    table: &'a str,
    name: &'a str,
    data_type: &'a [u8],
}

#[inline]
fn read_shape<'a>(reader: &mut Reader<'a>, visit: impl FnMut(ColumnSpec<'a>)) -> Result<Shape> {
    let (flags, column_count) = (reader.int()?, reader.count()?);
    if flags & MORE_PAGES != 0 {
        reader.bytes()?;
    }
    if flags & METADATA_CHANGED != 0 {
        reader.short_bytes()?;
    }
    let digest = (flags & NO_METADATA == 0).then(|| read_columns(reader, flags, column_count, visit)).transpose()?;
    Ok(Shape { column_count, digest: digest.map(|[names, types]| names ^ types) })
}

/// Returns a digest of the columns' names, and one of their types.
fn read_columns<'a>(
    reader: &mut Reader<'a>,
    flags: i32,
    count: usize,
    mut visit: impl FnMut(ColumnSpec<'a>),
) -> Result<[u64; 2]> {
    let read_table = |reader: &mut Reader<'a>| Ok((reader.string()?, reader.string()?));
    let global = (flags & GLOBAL_TABLE != 0).then(|| read_table(reader)).transpose()?;
    let (mut names, mut types) = (DefaultHasher::new(), DefaultHasher::new());
    for _ in 0..count {
        let (keyspace, table) = global.map_or_else(|| read_table(reader), Ok)?;
        let name = reader.string()?;
        name.hash(&mut names);
        let from_type = reader.rest();
        skip_type(reader, &mut types)?;
        visit(ColumnSpec { keyspace, table, name, data_type: &from_type[..from_type.len() - reader.rest().len()] });
    }
    Ok([names.finish(), types.finish()])
}

/// The id of a native type that older protocol versions send as a custom type, by its class name.
fn id_of_class(class: &str) -> Option<u16> {
    let name = class.strip_prefix("org.apache.cassandra.db.marshal.")?;
    let named = (0x11..).zip(["SimpleDateType", "TimeType", "ShortType", "ByteType", "DurationType"]);
    named.into_iter().find(|(_, known)| *known == name).map(|(id, _)| id)
}

/// Walks a type of any depth without recursion, in less memory than the type takes on the wire.
fn skip_type(reader: &mut Reader, digest: &mut impl Hasher) -> Result<()> {
    let mut types_left: u32 = 1;
    // For each user type that we are inside: its fields still to come, and the types left around it.
    let mut user_types: Vec<(u16, u32)> = Vec::new();
    loop {
        if types_left == 0 {
            match user_types.pop() {
                None => return Ok(()),
                Some((0, around)) => types_left = around,
                Some((fields, around)) => {
                    user_types.push((fields - 1, around));
                    reader.string()?.hash(digest);
                    types_left = 1;
                }
            }
            continue;
        }
        types_left -= 1;
        let id = reader.short()?;
        match (id == 0x00).then(|| reader.string()).transpose()? {
            Some(class) => id_of_class(class).ok_or(class).hash(digest),
            None => Ok::<_, &str>(id).hash(digest),
        }
        let parameters = match id {
            0x20 | 0x22 => 1,
            0x21 => 2,
            0x31 => reader.short()?,
            0x30 => {
                let (_keyspace, _name) = (reader.string()?, reader.string()?);
                user_types.push((reader.short()?, std::mem::take(&mut types_left)));
                0
            }
            _ => 0,
        };
        types_left = types_left.saturating_add(parameters.into());
    }
}
