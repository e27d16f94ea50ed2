//! The statements that make a row on the follower equal to the leader's.

use super::diff::{Difference, Kind, ListChange};
use super::read::{Cell, Path};
use crate::cluster::{BoundStatement, Client};
use crate::migrate::catalog::{Column, Form, Table};
use crate::prepared::PreparedRef;
use crate::seam::HashMap;
use shotover_cql::protocol::wire::Writer as Bytes;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

const COLLECTION_BYTES: usize = 16 << 10;

/// How far a fix may go. Each has the time at which its hold began.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Force {
    /// Only writes cells with the leader's times, which is safe beside live writes.
    Unheld,
    /// Also removes cells, changes lists and counters, and overrides the follower's later cells.
    Held(i64),
    /// Also overrides what cannot be read, such as a tombstone, by giving everything the hold's time.
    Overriding(i64),
}

/// A statement for rows or for static columns. A number is an index into [`Table::columns`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Shape {
    /// Makes the row itself live, and sets any of its columns of one cell.
    Insert,
    /// Sets any of those columns.
    Update,
    Add(usize),
    Subtract(usize),
    SetField(usize, usize),
    /// A column, or one of its fields.
    Delete(usize, Option<usize>),
    DeleteRow,
}

type Values<'a> = Vec<Option<Cow<'a, [u8]>>>;

pub(super) struct Writer {
    table: Rc<Table>,
    /// A write time that is earlier than that of any write which the copy could meet.
    early: i64,
    has_counter: bool,
    statements: RefCell<HashMap<(Shape, bool), PreparedRef>>,
}

/// The statements for one row, as they are gathered.
struct Fix<'w, 'a> {
    writer: &'w Writer,
    difference: &'w Difference<'a>,
    force: Force,
    /// The seconds since the row was read.
    elapsed: i32,
    statements: Vec<BoundStatement<'a>>,
}

impl Writer {
    pub fn new(table: Rc<Table>, early: i64) -> Self {
        Self { has_counter: table.has(&Form::Counter), table, early, statements: RefCell::default() }
    }

    /// `elapsed` is the seconds since the row was read. With `Force::Unheld`, the difference must need no hold.
    pub fn fix<'a>(&self, difference: &Difference<'a>, force: Force, elapsed: i32) -> Vec<BoundStatement<'a>> {
        let mut fix = Fix { writer: self, difference, force, elapsed, statements: Vec::new() };
        match (self.has_counter, force) {
            (_, Force::Unheld) => fix.write_cells(),
            (true, _) => {
                fix.add_to_counters();
                fix.remove_strays();
            }
            (false, Force::Held(began) | Force::Overriding(began)) => {
                fix.write_cells();
                fix.remove_strays();
                fix.replace_lists(began);
            }
        }
        fix.statements
    }

    fn singles(&self, is_static: bool) -> impl Iterator<Item = (usize, &Column)> {
        self.table
            .columns
            .iter()
            .enumerate()
            .filter(move |(_, it)| it.form == Form::Single && it.is_static == is_static)
    }

    /// Its markers are the write time, the TTL unless it deletes, the values and the key. A counter's has no times.
    fn text(&self, shape: Shape, is_static: bool) -> String {
        let (table, columns) = (self.table.cql_name(), &self.table.columns);
        let key =
            Vec::from_iter(self.table.key().take(if is_static { self.table.partition_key.len() } else { usize::MAX }));
        let filter = Vec::from_iter(key.iter().map(|column| format!("{} = ?", column.name))).join(" AND ");
        let (time, times) =
            if self.has_counter { ("", "") } else { (" USING TIMESTAMP ?", " USING TIMESTAMP ? AND TTL ?") };
        let update = |assignments: String| format!("UPDATE {table}{times} SET {assignments} WHERE {filter}");
        let part = |column: usize, field: Option<usize>| match (&columns[column], field) {
            (Column { name, form: Form::Fields(fields), .. }, Some(field)) if field < fields.len() => {
                format!("{name}.{}", fields[field])
            }
            (column, _) => column.name.clone(),
        };
        let singles = self.singles(is_static).map(|(_, column)| column);
        match shape {
            Shape::Insert => {
                let all = Vec::from_iter(singles.chain(key));
                format!(
                    "INSERT INTO {table} ({}) VALUES ({}){times}",
                    Column::names(all.iter().copied()),
                    vec!["?"; all.len()].join(", ")
                )
            }
            Shape::Update => update(Vec::from_iter(singles.map(|column| format!("{} = ?", column.name))).join(", ")),
            Shape::Add(column) => update(format!("{0} = {0} + ?", columns[column].name)),
            Shape::Subtract(column) => update(format!("{0} = {0} - ?", columns[column].name)),
            Shape::SetField(column, field) => update(format!("{} = ?", part(column, Some(field)))),
            Shape::Delete(column, field) => format!("DELETE {} FROM {table}{time} WHERE {filter}", part(column, field)),
            Shape::DeleteRow => format!("DELETE FROM {table}{time} WHERE {filter}"),
        }
    }
}

impl<'a> Fix<'_, 'a> {
    fn push(&mut self, shape: Shape, (time, ttl): (i64, i32), mut values: Values<'a>) {
        let (Fix { writer, .. }, row) = (&self, self.difference.row);
        let deletes = matches!(shape, Shape::Delete(..) | Shape::DeleteRow);
        let times = [Some(time.to_be_bytes().to_vec()), (!deletes).then(|| ttl.to_be_bytes().to_vec())];
        let times = times.into_iter().flatten().filter(|_| !writer.has_counter).map(|it| Some(it.into()));
        values.extend(row.key.iter().map(|part| part.map(Cow::from)));
        // Only in an INSERT do the times come last.
        let at = if shape == Shape::Insert { values.len() } else { 0 };
        values.splice(at..at, times);
        let prepare = || Client::prepare(&writer.text(shape, row.is_static));
        let prepared = writer.statements.borrow_mut().entry((shape, row.is_static)).or_insert_with(prepare).clone();
        self.statements.push(BoundStatement { prepared, values });
    }

    /// Adds or subtracts a collection's elements, a few at a time, since a node is slow over a large mutation.
    fn push_elements(&mut self, shape: Shape, times: (i64, i32), mut cells: &[Cell]) {
        while let Some(first) = cells.first() {
            let with_values =
                *self.form(first) == Form::List || *self.form(first) == Form::Map && matches!(shape, Shape::Add(_));
            let (mut elements, mut count, mut size) = (Bytes::default(), 0_i32, 0);
            while let Some(cell) = (size < COLLECTION_BYTES).then(|| cells.split_off_first()).flatten() {
                if let Path::Key(key) = cell.path {
                    elements.bytes(Some(key));
                    size += key.len();
                }
                if with_values {
                    elements.bytes(Some(cell.value));
                }
                (count, size) = (count + 1, size + cell.value.len() + size_of::<i32>());
            }
            self.push(shape, times, vec![Some([&count.to_be_bytes()[..], &elements.finish()].concat().into())]);
        }
    }

    fn form(&self, cell: &Cell) -> &Form {
        &self.writer.table.columns[cell.column].form
    }

    /// The write time and TTL for what the leader cannot tell. The row's other cells often have the true time.
    fn guess(&self) -> (i64, i32) {
        let (cells, default_ttl) = (&self.difference.wanted, self.writer.table.default_ttl);
        let ttls = || cells.iter().filter_map(|cell| cell.ttl);
        let is_lasting = default_ttl == 0 || ttls().any(|ttl| ttl == 0);
        let time = cells.iter().filter_map(|cell| cell.time).fold(self.writer.early, i64::min);
        (time, if is_lasting { 0 } else { ttls().fold(default_ttl, i32::max) })
    }

    fn forced(&self, time: i64) -> i64 {
        if let Force::Overriding(began) = self.force { time.max(began) } else { time }
    }

    /// The write time and TTL for one of the leader's cells. `None` if it has expired since it was read.
    fn times(&self, cell: &Cell, in_the_way: Option<Cell>, guess: (i64, i32)) -> Option<(i64, i32)> {
        let to_beat = in_the_way.filter(|_| self.force != Force::Unheld).and_then(|other| other.time);
        let time = cell.time.unwrap_or(guess.0).max(to_beat.map_or(i64::MIN, |time| time.saturating_add(1)));
        let ttl = match cell.ttl {
            Some(ttl @ 1..) => Some(ttl - self.elapsed).filter(|left| *left > 0)?,
            ttl => ttl.unwrap_or(guess.1),
        };
        Some((self.forced(time), ttl))
    }

    fn write_cells(&mut self) {
        let (Difference { row, kind, wanted, writes, .. }, guess) = (self.difference, self.guess());
        let mut groups = BTreeMap::<_, Vec<Cell>>::new();
        for (cell, in_the_way) in writes {
            let shape = match (self.form(cell), cell.path) {
                (Form::Single, _) => Shape::Update,
                (_, Path::Index(field)) => Shape::SetField(cell.column, field),
                _ => Shape::Add(cell.column),
            };
            if let Some(times) = self.times(cell, *in_the_way, guess) {
                groups.entry((times, shape)).or_default().push(*cell);
            }
        }
        // Nothing tells whether a row was inserted, and so outlives its cells. If it was, then with its oldest.
        if *kind == Kind::Missing && !row.is_static {
            let known = wanted.iter().filter(|cell| cell.time.is_some());
            let oldest = known.min_by_key(|cell| (*self.form(cell) != Form::Single, cell.time));
            if let Some(times) =
                oldest.map_or(Some((self.forced(guess.0), guess.1)), |cell| self.times(cell, None, guess))
            {
                let singles = groups.remove(&(times, Shape::Update)).unwrap_or_default();
                groups.insert((times, Shape::Insert), singles);
            }
        }
        for ((times, shape), cells) in groups {
            match shape {
                Shape::Add(_) => self.push_elements(shape, times, &cells),
                Shape::SetField(..) => self.push(shape, times, vec![Some(cells[0].value.into())]),
                _ => {
                    let mut cells = cells.iter().peekable();
                    let value = |(column, _)| cells.next_if(|it| it.column == column).map(|it| it.value.into());
                    let values = self.writer.singles(row.is_static).map(value).collect();
                    self.push(shape, times, values);
                }
            }
        }
    }

    /// A tombstone at a cell's own write time cannot hide a later write.
    fn remove_strays(&mut self) {
        let Difference { row, kind, strays, lists, .. } = self.difference;
        let time_of = |cell: &Cell| cell.time.unwrap_or(self.writer.early);
        if *kind == Kind::Extra && !row.is_static {
            let latest = strays.iter().chain(lists.iter().flat_map(|list| &list.to_remove)).map(time_of).max();
            return self.push(Shape::DeleteRow, (self.forced(latest.unwrap_or(self.writer.early)), 0), Vec::new());
        }
        let mut groups = BTreeMap::<_, Vec<Cell>>::new();
        for cell in strays {
            let shape = match cell.path {
                Path::Whole => Shape::Delete(cell.column, None),
                Path::Index(field) => Shape::Delete(cell.column, Some(field)),
                Path::Key(_) => Shape::Subtract(cell.column),
            };
            groups.entry((self.forced(time_of(cell)), shape)).or_default().push(*cell);
        }
        for ((time, shape), cells) in groups {
            match shape {
                Shape::Subtract(_) => self.push_elements(shape, (time, 0), &cells),
                _ => self.push(shape, (time, 0), Vec::new()),
            }
        }
    }

    /// Subtracting leaves tombstones on the old elements alone, so the new ones can have the leader's earlier times.
    fn replace_lists(&mut self, began: i64) {
        let (Difference { row, kind, lists, .. }, guess) = (self.difference, self.guess());
        for ListChange { column, to_remove, to_append } in
            lists.iter().filter(|_| *kind != Kind::Extra || row.is_static)
        {
            let time = to_remove.iter().filter_map(|cell| cell.time).fold(began, i64::max);
            // A subtraction finds its elements by a read, so all of it must come before the first append.
            self.push_elements(Shape::Subtract(*column), (time, 0), to_remove);
            for run in to_append.chunk_by(|a, b| (a.time, a.ttl) == (b.time, b.ttl)) {
                if let Some(times) = self.times(&run[0], None, guess) {
                    self.push_elements(Shape::Add(*column), times, run);
                }
            }
        }
    }

    fn add_to_counters(&mut self) {
        let number = |cell: &Cell| cell.value.try_into().map_or(0, i64::from_be_bytes);
        for (cell, found) in &self.difference.writes {
            let amount = number(cell).wrapping_sub(found.as_ref().map_or(0, number));
            self.push(Shape::Add(cell.column), (0, 0), vec![Some(amount.to_be_bytes().to_vec().into())]);
        }
    }
}
