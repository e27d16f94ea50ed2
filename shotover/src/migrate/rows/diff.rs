//! How one row differs between the leader and the follower.

use super::read::{Cell, Row};
use crate::migrate::catalog::{Form, Table};
use crate::seam::HashMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::migrate) enum Kind {
    Missing,
    Different,
    Extra,
}

/// A TTL starts when its write arrives, which is later on one side. Each number is in seconds.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// By how much two cells' lives may differ, and how long a cell may outlive the leader's.
    pub expiry: i32,
    /// How soon a cell must expire for the follower to be allowed to lack it.
    pub missing: i32,
    /// Whether the follower may have an earlier write time. It may always have a later one, which nothing can lower.
    pub is_earlier_allowed: bool,
}

/// What must change on the follower.
pub(super) struct Difference<'a> {
    pub row: Row<'a>,
    pub kind: Kind,
    /// All the leader's cells.
    pub wanted: Vec<Cell<'a>>,
    /// The leader's cells to write, each with what the follower has there.
    pub writes: Vec<(Cell<'a>, Option<Cell<'a>>)>,
    /// The follower's cells that the leader does not have.
    pub strays: Vec<Cell<'a>>,
    pub lists: Vec<ListChange<'a>>,
}

pub(super) struct ListChange<'a> {
    pub column: usize,
    /// All the follower's elements, unless the leader's list starts with them.
    pub to_remove: Vec<Cell<'a>>,
    pub to_append: Vec<Cell<'a>>,
}

impl Cell<'_> {
    fn expires_within(&self, seconds: i32) -> bool {
        self.ttl.is_some_and(|ttl| (1..=seconds).contains(&ttl))
    }

    fn is_matched_by(&self, other: &Cell, tolerance: Tolerance) -> bool {
        let lives_differ =
            |(own, other): (i32, i32)| (own == 0) != (other == 0) || own.abs_diff(other) > tolerance.expiry as u32;
        self.value == other.value
            && self.time.zip(other.time).is_none_or(|(own, other)| own <= other || tolerance.is_earlier_allowed)
            && !self.ttl.zip(other.ttl).is_some_and(lives_differ)
    }
}

impl<'a> Difference<'a> {
    /// `cells` are the leader's and the follower's, or `None` for a side that lacks the row.
    pub fn of(table: &Table, row: Row<'a>, cells: [Option<Vec<Cell<'a>>>; 2], tolerance: Tolerance) -> Option<Self> {
        let kind = match cells {
            [_, None] => Kind::Missing,
            [None, _] => Kind::Extra,
            _ => Kind::Different,
        };
        let [wanted, found] = cells.map(Option::unwrap_or_default);
        let is_only_a_key = kind != Kind::Different && wanted.is_empty() && found.is_empty();
        let is_in_list = |cell: &&Cell| table.columns[cell.column].form == Form::List;
        let mut unmatched: HashMap<_, _> =
            found.iter().filter(|it| !is_in_list(it)).map(|it| ((it.column, it.path), *it)).collect();
        let mut writes = Vec::new();
        for cell in wanted.iter().filter(|it| !is_in_list(it)) {
            let other = unmatched.remove(&(cell.column, cell.path));
            if !other.map_or(cell.expires_within(tolerance.missing), |other| cell.is_matched_by(&other, tolerance)) {
                writes.push((*cell, other));
            }
        }
        let strays = Vec::from_iter(unmatched.into_values().filter(|cell| !cell.expires_within(tolerance.expiry)));
        let mut lists = Vec::new();
        for (column, _) in table.columns.iter().enumerate().filter(|(_, column)| column.form == Form::List) {
            let [own, others] =
                [&wanted, &found].map(|cells| Vec::from_iter(cells.iter().copied().filter(|it| it.column == column)));
            if !lists_match(&own, &others, tolerance) {
                let is_start =
                    others.len() < own.len() && own.iter().zip(&others).all(|(a, b)| a.is_matched_by(b, tolerance));
                let (to_append, to_remove) =
                    if is_start { (own[others.len()..].into(), Vec::new()) } else { (own, others) };
                lists.push(ListChange { column, to_remove, to_append });
            }
        }
        let differs = is_only_a_key || !(writes.is_empty() && strays.is_empty() && lists.is_empty());
        differs.then_some(Self { row, kind, wanted, writes, strays, lists })
    }

    /// Whether writing the leader's cells with their own times, which no live write can be hurt by, may be enough.
    pub fn may_need_no_hold(&self, table: &Table) -> bool {
        self.kind != Kind::Extra && self.strays.is_empty() && self.lists.is_empty() && !table.has(&Form::Counter)
    }
}

fn lists_match(mut own: &[Cell], mut others: &[Cell], tolerance: Tolerance) -> bool {
    loop {
        (own, others) = match (own, others) {
            ([], []) => return true,
            ([cell, rest @ ..], [other, other_rest @ ..]) if cell.is_matched_by(other, tolerance) => (rest, other_rest),
            (_, [other, rest @ ..]) if other.expires_within(tolerance.expiry) => (own, rest),
            ([cell, rest @ ..], _) if cell.expires_within(tolerance.missing) => (rest, others),
            _ => return false,
        }
    }
}
