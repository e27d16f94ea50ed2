//! Reads a span from one cluster, with each cell's write time and TTL. Values stay bytes.

use super::span::{Keys, Span, token_of};
use crate::cluster::{Answer, BoundStatement, Client};
use crate::migrate::catalog::{Column, Form, Table};
use crate::prepared::PreparedRef;
use crate::seam::HashMap;
use anyhow::{Result, ensure};
use shotover_cql::protocol::parameters::{ConsistencyCode, Options};
use shotover_cql::protocol::wire::{self, Reader as Bytes};
use std::cell::RefCell;
use std::rc::Rc;

type Field<'a> = Option<&'a [u8]>;

/// Where a cell lies in its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Path<'a> {
    Whole,
    /// A set's element or a map's key.
    Key(&'a [u8]),
    /// In a list, or among a user type's fields.
    Index(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cell<'a> {
    /// An index into [`Table::columns`].
    pub column: usize,
    pub path: Path<'a>,
    pub value: &'a [u8],
    /// `None`, like `ttl`, if the cluster cannot tell.
    pub time: Option<i64>,
    /// The seconds left, or 0 for ever.
    pub ttl: Option<i32>,
}

/// A row, or a partition's static columns.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub token: i64,
    /// The primary key. For static columns, the partition key alone.
    pub key: &'a [Field<'a>],
    pub is_static: bool,
    fields: &'a [Field<'a>],
}

#[derive(Default)]
pub(super) struct Page {
    answers: Vec<Answer>,
    has_more: bool,
}

impl Page {
    pub fn bytes(&self) -> usize {
        self.answers.iter().map(|answer| answer.reply.body.len()).sum()
    }
}

pub(super) struct Reader {
    client: Rc<Client>,
    table: Rc<Table>,
    tells_element_times: bool,
    selectors: Vec<String>,
    /// By WHERE clause.
    statements: RefCell<HashMap<String, PreparedRef>>,
}

impl Reader {
    pub fn new(client: Rc<Client>, table: Rc<Table>, tells_element_times: bool) -> Self {
        let mut selectors = vec![format!("token({})", Column::names(&table.partition_key))];
        selectors.extend(table.key().map(|column| column.name.clone()));
        for column @ Column { name, .. } in &table.columns {
            selectors.push(name.clone());
            if has_times(column, tells_element_times) {
                selectors.extend([format!("writetime({name})"), format!("ttl({name})")]);
            }
        }
        Self { client, table, tells_element_times, selectors, statements: RefCell::default() }
    }

    /// The span's first `rows` rows, or fewer, but at least two if it has them.
    pub async fn read(&self, span: &Span, rows: usize, is_held: bool) -> Result<Page> {
        // A write that has finished in another data center may not have reached this one yet.
        let is_spread = || self.client.cluster().current_snapshot().is_some_and(|it| it.data_centers().len() > 1);
        let level = if is_held && is_spread() { ConsistencyCode::EACH_QUORUM } else { ConsistencyCode::LOCAL_QUORUM };
        let (filter, values) = span.filter(&self.table);
        let prepare = |filter: &String| {
            Client::prepare(&format!(
                "SELECT {} FROM {} WHERE {filter}",
                self.selectors.join(", "),
                self.table.cql_name()
            ))
        };
        let prepared = self.statements.borrow_mut().entry(filter).or_insert_with_key(prepare).clone();
        let statement = BoundStatement { prepared, values: values.into_iter().map(|it| Some(it.into())).collect() };
        let rows = if matches!(span, Span::Statics { .. }) { 2 } else { rows.max(2) };
        let (mut page, mut count) = (Page { answers: Vec::new(), has_more: true }, 0);
        while page.has_more && count < 2 {
            let paging_state = page.answers.last().and_then(|answer| answer.reply.paging_state());
            let options = Options { page_size: Some(rows as i32), paging_state, ..Options::default() };
            let answer = self.client.execute(&statement, level, options).await?;
            let (columns, rows, _) = answer.reply.cells()?;
            ensure!(columns == self.selectors.len(), "a node gave other columns than were asked for");
            (count, page.has_more) = (count + rows, answer.reply.paging_state().is_some());
            page.answers.push(answer);
        }
        Ok(page)
    }

    /// Every field of the page, row after row.
    pub fn fields<'a>(&self, page: &'a Page) -> wire::Result<Vec<Field<'a>>> {
        let mut fields = Vec::new();
        for answer in &page.answers {
            let (columns, rows, mut bytes) = answer.reply.cells()?;
            for _ in 0..columns * rows {
                fields.push(bytes.bytes()?);
            }
        }
        Ok(fields)
    }

    pub fn keys<'a>(&self, page: &Page, fields: &'a [Field<'a>]) -> Keys<'a> {
        Keys { rows: fields.chunks(self.selectors.len()).collect(), has_more: page.has_more }
    }

    /// The span's rows among those that a node gave, each of which repeats its partition's static columns.
    pub fn rows<'a>(&self, span: &Span, given: &[&'a [Field<'a>]]) -> wire::Result<Vec<Row<'a>>> {
        let Table { partition_key, clustering, columns, .. } = &*self.table;
        let has_statics = !matches!(span, Span::Rows { .. }) && columns.iter().any(|column| column.is_static);
        let (mut rows, mut last_partition) = (Vec::new(), None);
        for given in given {
            let (key, fields) = given[1..].split_at(partition_key.len() + clustering.len());
            let row = Row { token: token_of(given), key, is_static: false, fields };
            let statics = Row { key: &key[..partition_key.len()], is_static: true, ..row };
            if has_statics
                && last_partition.replace(statics.key) != Some(statics.key)
                && !self.cells(statics)?.is_empty()
            {
                rows.push(statics);
            }
            if !matches!(span, Span::Statics { .. }) && key.iter().all(Option::is_some) {
                rows.push(row);
            }
        }
        Ok(rows)
    }

    /// In the order of the columns, and then in that of each one's elements.
    pub fn cells<'a>(&self, row: Row<'a>) -> wire::Result<Vec<Cell<'a>>> {
        let (mut cells, mut fields) = (Vec::new(), row.fields.iter().copied());
        for (index, column) in self.table.columns.iter().enumerate() {
            let has_times = has_times(column, self.tells_element_times);
            let mut next = |is_given: bool| is_given.then(|| fields.next().flatten()).flatten();
            let (value, times, ttls) = (next(true), next(has_times), next(has_times));
            let Some(value) = value.filter(|_| column.is_static == row.is_static) else { continue };
            let cell = |path, value, time: Field, ttl: Field| Cell {
                column: index,
                path,
                value,
                time: time.and_then(|it| it.try_into().ok()).map(i64::from_be_bytes),
                ttl: has_times.then(|| ttl.and_then(|it| it.try_into().ok()).map_or(0, i32::from_be_bytes)),
            };
            if matches!(column.form, Form::Single | Form::Counter) {
                cells.push(cell(Path::Whole, value, times, ttls));
                continue;
            }
            let (mut elements, is_collection) = (Bytes::new(value), !matches!(column.form, Form::Fields(_)));
            let [mut times, mut ttls] =
                [times, ttls].map(|list| Bytes::new(list.and_then(|it| it.get(4..)).unwrap_or_default()));
            is_collection.then(|| elements.count()).transpose()?;
            for position in 0.. {
                if elements.rest().is_empty() {
                    break;
                }
                let (first, time, ttl) = (elements.bytes()?, times.bytes().ok().flatten(), ttls.bytes().ok().flatten());
                cells.extend(match (&column.form, first) {
                    (_, None) => None,
                    (Form::Set, Some(key)) => Some(cell(Path::Key(key), &[], time, ttl)),
                    (Form::Map, Some(key)) => {
                        Some(cell(Path::Key(key), elements.bytes()?.unwrap_or_default(), time, ttl))
                    }
                    (_, Some(value)) => Some(cell(Path::Index(position), value, time, ttl)),
                });
            }
        }
        Ok(cells)
    }
}

fn has_times(column: &Column, tells_element_times: bool) -> bool {
    column.form == Form::Single || tells_element_times && column.form != Form::Counter
}
