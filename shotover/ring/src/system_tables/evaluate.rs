//! Runs a [`Query`] over a table in memory. A query that a node would refuse is refused with the node's message.

use std::borrow::Cow;

use super::query::{Allowed, Function, MAX_LIST_LENGTH, Query, Relation, Selector};
use super::{json, wire};
use shotover_cql::protocol::table::{Cell, Column, Table};
use shotover_cql::text::{Bound, KeyType, Term};

/// The `tokens` column can hold megabytes, and a short query can select it many times.
const MAX_RESULT_BYTES: usize = 32 << 20;

const NEEDS_FILTERING: &str = "Cannot execute this query as it might involve data filtering and \
    thus may have unpredictable performance. If you want to execute this query despite the \
    performance unpredictability, use ALLOW FILTERING";

type Row<'a> = &'a [Cell];

/// A selector, resolved against the table.
struct Output {
    function: Function,
    source: Option<usize>,
    column: Column,
}

/// Why a SELECT is refused, in the words that a node would use where it has any.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct InvalidQuery(String);

impl InvalidQuery {
    fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

pub(super) fn run(query: &Query, table: &Table, values: &impl Bound) -> Result<Table, InvalidQuery> {
    let outputs = outputs(query, table)?;
    let mut rows = matching_rows(query, table, values)?;
    let limit = limit(query, values)?;
    if query.distinct {
        let mut sources = outputs.iter().filter_map(|output| table.columns.get(output.source?));
        if let Some(column) = sources.find(|column| !is_partition_key(&column.name)) {
            return Err(InvalidQuery(format!(
                "SELECT DISTINCT queries must only request partition key columns and/or static \
                 columns (not {})",
                column.name
            )));
        }
        rows.dedup_by_key(|row| row.first().cloned());
    }

    // A count turns all the rows into one, in which plain columns show the first.
    let groups: Vec<&[Row]> = match outputs.iter().any(|output| output.function == Function::Count) {
        true => vec![&rows],
        false => rows.chunks(1).take(limit).collect(),
    };
    let mut bytes = 0;
    let mut cell = |output: &Output, group| {
        let cell = output.cell(table, group);
        bytes += output.column.name.len() + cell.as_ref().map_or(0, Vec::len);
        if bytes > MAX_RESULT_BYTES {
            return Err(InvalidQuery(format!("The result is larger than {} MiB", MAX_RESULT_BYTES >> 20)));
        }
        Ok(cell)
    };
    let mut rows: Vec<Vec<Cell>> = groups
        .into_iter()
        .map(|group| outputs.iter().map(|output| cell(output, group)).collect())
        .collect::<Result<_, _>>()?;
    let mut columns: Vec<_> = outputs.into_iter().map(|output| output.column).collect();
    if query.json {
        rows = rows.iter().map(|row| vec![Some(json::row(&columns, row).into_bytes())]).collect();
        columns = vec![Column { name: "[json]".into(), data_type: wire::TEXT.into() }];
    }
    Ok(Table { keyspace: table.keyspace.clone(), name: table.name.clone(), columns, rows })
}

impl Output {
    fn cell(&self, table: &Table, group: &[Row]) -> Cell {
        let first = || group.first()?.get(self.source?)?.as_deref();
        match self.function {
            Function::Identity => first().map(Vec::from),
            Function::ToJson => Some(json::value(&table.columns.get(self.source?)?.data_type, first()).into_bytes()),
            Function::Count => {
                let counted = |row: &&Row| self.source.is_none_or(|source| row[source].is_some());
                Some((group.iter().filter(counted).count() as i64).to_be_bytes().into())
            }
        }
    }
}

fn outputs(query: &Query, table: &Table) -> Result<Vec<Output>, InvalidQuery> {
    if query.selectors.is_empty() {
        let output = |(index, column)| Output { function: Function::Identity, source: Some(index), column };
        return Ok(table.columns.iter().cloned().enumerate().map(output).collect());
    }
    let output = |selector: &Selector| {
        let source = selector.column.as_ref().map(|name| find_column(table, name)).transpose()?;
        let data_type = match (selector.function, source) {
            (Function::Identity, Some(source)) => &table.columns[source].data_type,
            (Function::ToJson, _) => wire::TEXT,
            _ => wire::BIGINT,
        };
        let column = Column { name: selector.name.clone(), data_type: data_type.into() };
        Ok(Output { function: selector.function, source, column })
    };
    query.selectors.iter().map(output).collect()
}

fn find_column(table: &Table, name: &str) -> Result<usize, InvalidQuery> {
    table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
        let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let name = if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) };
        InvalidQuery(format!("Undefined column name {name} in table {}.{}", table.keyspace, table.name))
    })
}

fn is_partition_key(column: &str) -> bool {
    matches!(column, "key" | "peer")
}

fn matching_rows<'a>(query: &Query, table: &'a Table, values: &impl Bound) -> Result<Vec<Row<'a>>, InvalidQuery> {
    let mut rows: Vec<Row> = table.rows.iter().map(Vec::as_slice).collect();
    for Relation { column, allowed } in &query.relations {
        let index = find_column(table, column)?;
        let key_type = wire::literal_type(&table.columns[index].data_type);
        let value = |term: &Term, name: &str| {
            value_of(*term, name, key_type, query.text, values).ok_or_else(|| match term {
                Term::Marker { .. } => InvalidQuery(format!("Invalid null value in condition for column {column}")),
                Term::Literal(_) => InvalidQuery(format!("Invalid constant in condition for column {column}")),
            })
        };
        match allowed {
            Allowed::Terms(terms) => {
                let allowed: Vec<_> = terms.iter().map(|term| value(term, column)).collect::<Result<_, _>>()?;
                rows.retain(|row| allowed.iter().any(|value| row[index].as_deref() == Some(value)));
            }
            Allowed::List(marker) => {
                let list = value(marker, &format!("in({column})"))?;
                let allowed = Vec::from_iter(wire::elements(&list).take(MAX_LIST_LENGTH + 1));
                if allowed.len() > MAX_LIST_LENGTH {
                    let why =
                        format!("The proxy evaluates lists of at most {MAX_LIST_LENGTH} items for column {column}");
                    return Err(InvalidQuery(why));
                }
                rows.retain(|row| allowed.iter().any(|value| row[index].as_deref() == Some(value)));
            }
        }
    }
    let columns = || query.relations.iter().map(|relation| relation.column.as_str());
    let has_partition = columns().any(is_partition_key);
    let is_key = |column| is_partition_key(column) || (column == "peer_port" && has_partition);
    if query.allow_filtering || columns().all(is_key) { Ok(rows) } else { Err(InvalidQuery::new(NEEDS_FILTERING)) }
}

fn limit(query: &Query, values: &impl Bound) -> Result<usize, InvalidQuery> {
    let Some(term) = query.limit else { return Ok(usize::MAX) };
    let limit = match (value_of(term, "[limit]", KeyType::Int, query.text, values), term) {
        // An unset limit is no limit.
        (None, Term::Marker { .. }) => return Ok(usize::MAX),
        (value, _) => value.and_then(|bytes| <[u8; 4]>::try_from(&*bytes).ok()),
    };
    match i32::from_be_bytes(limit.ok_or_else(|| InvalidQuery::new("Invalid limit value"))?) {
        limit @ 1.. => Ok(limit as usize),
        _ => Err(InvalidQuery::new("LIMIT must be strictly positive")),
    }
}

/// `default_name` is what a node calls a `?` in this place.
fn value_of<'v>(
    term: Term,
    default_name: &str,
    key_type: KeyType,
    text: &str,
    values: &'v impl Bound,
) -> Option<Cow<'v, [u8]>> {
    match term {
        Term::Literal(literal) => {
            let mut value = Vec::new();
            key_type.encode(literal, text, &mut value).map(|()| Cow::Owned(value))
        }
        Term::Marker { position, name } => {
            let name = name.map_or(Cow::Borrowed(default_name), |name| name.name(text));
            values.value(position as usize, &name).map(Cow::Borrowed)
        }
    }
}
