//! One page of rows, decoded for a transform that asks for it.

use super::{Error, Kind, Request, Value};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::wire::Writer;
use shotover_cql::text::{Class, Cursor};

const ROWS: i32 = 2;
const GLOBAL_TABLE: i32 = 0x01;
const MORE_PAGES: i32 = 0x02;
const NO_METADATA: i32 = 0x04;
const METADATA_CHANGED: i32 = 0x08;

/// One page of a result.
///
/// Rows can be changed, added and removed. Columns cannot: a driver may decode by those it remembers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rows {
    /// Each row has one value for each column.
    pub rows: Vec<Vec<Value>>,
    /// What the client sends back to get the next page. `None` on the last page.
    pub paging_state: Option<Vec<u8>>,
    keyspace: String,
    table: String,
    columns: Vec<Column>,
    new_metadata_id: Option<Vec<u8>>,
}

/// A column of a result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    name: String,
    wire_type: Vec<u8>,
}

impl Column {
    /// The name in the result, which is the alias if the query gave one.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the column's values.
    pub fn data_type(&self) -> DataType {
        let id = self.wire_type.first_chunk().map(|id| u16::from_be_bytes(*id));
        TYPE_IDS.iter().find(|(_, known)| Some(*known) == id).map_or(DataType::Other, |(data_type, _)| *data_type)
    }
}

/// The CQL types that are the same in every protocol version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are Cassandra's")]
pub enum DataType {
    Ascii,
    Bigint,
    Blob,
    Boolean,
    Counter,
    Decimal,
    Double,
    Float,
    Int,
    Timestamp,
    Uuid,
    Text,
    Varint,
    Timeuuid,
    Inet,
    /// Any other type, such as a collection or a user type.
    Other,
}

const TYPE_IDS: [(DataType, u16); 15] = {
    use DataType::*;
    [
        (Ascii, 0x01),
        (Bigint, 0x02),
        (Blob, 0x03),
        (Boolean, 0x04),
        (Counter, 0x05),
        (Decimal, 0x06),
        (Double, 0x07),
        (Float, 0x08),
        (Int, 0x09),
        (Timestamp, 0x0B),
        (Uuid, 0x0C),
        (Text, 0x0D),
        (Varint, 0x0E),
        (Timeuuid, 0x0F),
        (Inet, 0x10),
    ]
};

impl Rows {
    /// An empty page, for a transform that answers by itself. A column of type `Other` is sent as a `blob`.
    pub fn new(keyspace: &str, table: &str, columns: &[(&str, DataType)]) -> Self {
        let column = |&(name, data_type): &(&str, DataType)| {
            let id = TYPE_IDS.iter().find(|(known, _)| *known == data_type).map_or(0x03, |(_, id)| *id);
            Column { name: name.into(), wire_type: id.to_be_bytes().into() }
        };
        Self {
            rows: Vec::new(),
            paging_state: None,
            keyspace: keyspace.into(),
            table: table.into(),
            columns: columns.iter().map(column).collect(),
            new_metadata_id: None,
        }
    }

    /// The columns, in the order of each row's values.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The positions of the columns that show anything of the table's column `name`, given the request that
    /// these rows answer: the column itself, under any alias, inside a function call, or as part of JSON.
    pub fn columns_showing(&self, request: &Request, name: &str) -> Vec<usize> {
        let selection = (request.kind() == Kind::Select).then(|| selectors_naming(request.text(), name)).flatten();
        let is_json = matches!(&self.columns[..], [only] if only.name == "[json]");
        let shows = |&position: &usize| match &selection {
            Some(selectors) if is_json => selectors.contains(&true),
            Some(selectors) => selectors.get(position) == Some(&true),
            None => is_json || self.columns[position].name == name,
        };
        (0..self.columns.len()).filter(shows).collect()
    }

    pub(super) fn decode(reply: &Reply) -> Result<Self, Error> {
        let mut reader = reply.message()?;
        let (_kind, flags, _column_count) = (reader.int()?, reader.int()?, reader.int()?);
        if flags & NO_METADATA != 0 {
            return Err("the rows came without their columns; the transform's reads_rows must be true".into());
        }
        let paging_state = if flags & MORE_PAGES != 0 { reader.bytes()?.map(Vec::from) } else { None };
        let new_metadata_id = (flags & METADATA_CHANGED != 0).then(|| reader.short_bytes()).transpose()?;
        let table = reply.to_table()?;
        let row =
            |cells: Vec<Option<_>>| cells.into_iter().map(|cell| cell.map_or(Value::Null, Value::Bytes)).collect();
        Ok(Self {
            rows: table.rows.into_iter().map(row).collect(),
            paging_state,
            keyspace: table.keyspace,
            table: table.name,
            columns: table.columns.into_iter().map(|it| Column { name: it.name, wire_type: it.data_type }).collect(),
            new_metadata_id: new_metadata_id.map(Vec::from),
        })
    }

    /// The body of a RESULT.
    pub(super) fn encode(&self) -> Result<Vec<u8>, Error> {
        if let Some(row) = self.rows.iter().find(|row| row.len() != self.columns.len()) {
            return Err(format!("a row has {} values for {} columns", row.len(), self.columns.len()).into());
        }
        let flags = GLOBAL_TABLE
            | self.paging_state.as_ref().map_or(0, |_| MORE_PAGES)
            | self.new_metadata_id.as_ref().map_or(0, |_| METADATA_CHANGED);
        let mut out = Writer::default();
        out.int(ROWS).int(flags).int(self.columns.len().try_into()?);
        self.paging_state.as_deref().map(|state| out.bytes(Some(state)));
        self.new_metadata_id.as_deref().map(|id| out.short_bytes(id));
        out.string(&self.keyspace).string(&self.table);
        for column in &self.columns {
            out.string(&column.name).raw(&column.wire_type);
        }
        out.int(self.rows.len().try_into()?);
        for value in self.rows.iter().flatten() {
            out.bytes(value.as_bytes());
        }
        Ok(out.finish())
    }
}

/// For each selector of a SELECT, whether it names the column. `None` for `*`.
fn selectors_naming(text: &str, column: &str) -> Option<Vec<bool>> {
    let (mut cursor, mut selectors, mut names_it) = (Cursor::new(text), Vec::new(), false);
    // A comma can also lie in the type of a cast or a hint, but that is always between round brackets.
    while !cursor.at_end() && !cursor.at("from") {
        let (is_outermost, lexeme) = (cursor.depth() == 0, cursor.advance());
        match lexeme.class() {
            Class::Symbol(b'*') if is_outermost && cursor.at("from") => return None,
            Class::Symbol(b',') if is_outermost => selectors.push(std::mem::take(&mut names_it)),
            _ => names_it |= lexeme.is_name() && lexeme.names(text, column),
        }
    }
    selectors.push(names_it);
    Some(selectors)
}
