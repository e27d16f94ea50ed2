//! A stretch of a table that both clusters can be asked for, and how one that is too long for a page is cut.
//!
//! Cuts are made at values that a page holds, and each cluster is asked for what lies before or after them. So the
//! proxy never needs to know how a type's values are ordered.

use crate::migrate::catalog::{Column, Table};
use crate::migrate::records::Tokens;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

#[derive(Debug, Clone, PartialEq)]
pub(in crate::migrate) enum Span {
    Partitions(Tokens),
    /// The static columns of one partition.
    Statics {
        token: i64,
        key: Vec<Vec<u8>>,
    },
    /// The rows whose primary key starts with `prefix`, and whose next column lies between two values, in the order in
    /// which they are stored.
    Rows {
        token: i64,
        prefix: Vec<Vec<u8>>,
        start: Bound<Vec<u8>>,
        end: Bound<Vec<u8>>,
    },
}

/// The rows of one side's page, each with its token and then its primary key first.
pub(super) struct Keys<'a> {
    pub rows: Vec<&'a [Option<&'a [u8]>]>,
    pub has_more: bool,
}

pub(super) struct Cut {
    /// What both pages hold in full, and how many rows of each that is.
    pub covered: Option<(Span, [usize; 2])>,
    /// What is left to read, in order.
    pub rest: Vec<Span>,
}

pub(super) fn token_of(row: &[Option<&[u8]>]) -> i64 {
    row[0].and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_be_bytes)
}

impl Span {
    pub fn first_token(&self) -> i64 {
        match self {
            Self::Partitions(tokens) => *tokens.start(),
            Self::Statics { token, .. } | Self::Rows { token, .. } => *token,
        }
    }

    fn all_under(token: i64, prefix: Vec<Vec<u8>>) -> Self {
        Self::Rows { token, prefix, start: Unbounded, end: Unbounded }
    }

    /// The WHERE clause, and its values.
    pub(super) fn filter(&self, table: &Table) -> (String, Vec<Vec<u8>>) {
        let (prefix, bounds) = match self {
            Self::Partitions(tokens) => {
                let (key, ends) = (Column::names(&table.partition_key), [tokens.start(), tokens.end()]);
                return (
                    format!("token({key}) >= ? AND token({key}) <= ?"),
                    ends.map(|it| it.to_be_bytes().into()).into(),
                );
            }
            Self::Statics { key, .. } => (key, [&Unbounded; 2]),
            Self::Rows { prefix, start, end, .. } => (prefix, [start, end]),
        };
        let mut relations = Vec::from_iter(table.key().take(prefix.len()).map(|column| format!("{} = ?", column.name)));
        let mut values = prefix.clone();
        for (bound, is_start) in bounds.into_iter().zip([true, false]) {
            if let (Included(value) | Excluded(value), Some(column)) = (bound, table.key().nth(prefix.len())) {
                let sign = if is_start == column.is_descending { '<' } else { '>' };
                relations.push(format!(
                    "{} {sign}{} ?",
                    column.name,
                    if matches!(bound, Included(_)) { "=" } else { "" }
                ));
                values.push(value.clone());
            }
        }
        (relations.join(" AND "), values)
    }

    /// A page that has more must have two rows at least. Then every span of the rest is shorter than this one.
    pub(super) fn cut(&self, pages: [&Keys; 2], table: &Table) -> Cut {
        let last_rows = Vec::from_iter(pages.iter().filter(|it| it.has_more).filter_map(|it| it.rows.last().copied()));
        match (self, last_rows.iter().min_by_key(|row| token_of(row))) {
            (Self::Statics { .. }, _) | (_, None) => {
                Cut { covered: Some((self.clone(), pages.map(|page| page.rows.len()))), rest: Vec::new() }
            }
            (Self::Partitions(tokens), Some(last)) => cut_partitions(tokens, last, pages, table),
            (Self::Rows { token, prefix, start, end }, _) => {
                let between = |start, end| Self::Rows { token: *token, prefix: prefix.clone(), start, end };
                let value_of = |row: &[Option<&[u8]>]| row[1 + prefix.len()].unwrap_or_default().to_vec();
                let place_in = |page: &Keys, value: &[u8]| {
                    let found = page.rows.iter().position(|row| row[1 + prefix.len()] == Some(value));
                    found.or(page.rows.is_empty().then_some(0))
                };
                let place = |value: Vec<u8>| Some(([place_in(pages[0], &value)?, place_in(pages[1], &value)?], value));
                let (counts, value) = match last_rows.iter().find_map(|row| place(value_of(row))) {
                    Some((counts, value)) => (Some(counts), value),
                    None => (None, value_of(last_rows[0])),
                };
                let before = between(start.clone(), Excluded(value.clone()));
                let at = Self::all_under(*token, [&prefix[..], std::slice::from_ref(&value)].concat());
                let [from, after] = [Included(value.clone()), Excluded(value)].map(|start| between(start, end.clone()));
                match counts {
                    Some([0, 0]) => Cut { covered: None, rest: vec![at, after] },
                    Some(counts) => Cut { covered: Some((before, counts)), rest: vec![from] },
                    None => Cut { covered: None, rest: vec![before, at, after] },
                }
            }
        }
    }
}

fn cut_partitions(tokens: &Tokens, last: &[Option<&[u8]>], pages: [&Keys; 2], table: &Table) -> Cut {
    let (token, (start, end)) = (token_of(last), tokens.clone().into_inner());
    let counts = pages.map(|page| page.rows.partition_point(|row| token_of(row) < token));
    if counts != [0, 0] {
        return Cut {
            covered: Some((Span::Partitions(start..=token - 1), counts)),
            rest: vec![Span::Partitions(token..=end)],
        };
    }
    let key = Vec::from_iter(last[1..=table.partition_key.len()].iter().map(|part| part.unwrap_or_default().to_vec()));
    let statics = table.columns.iter().any(|it| it.is_static).then(|| Span::Statics { token, key: key.clone() });
    let after = (token < end).then(|| Span::Partitions(token + 1..=end));
    Cut { covered: None, rest: statics.into_iter().chain([Span::all_under(token, key)]).chain(after).collect() }
}

pub(in crate::migrate) fn share_of_ring(tokens: Tokens) -> f64 {
    (tokens.end().abs_diff(*tokens.start()) as f64 + 1.0) / 2_f64.powi(64)
}

/// Range `number` of the ring, when that is cut into `count`.
pub(in crate::migrate) fn range_of_ring(number: u32, count: u32) -> Tokens {
    let end =
        |number: u32| (i128::from(i64::MIN) + i128::from(u64::MAX) * i128::from(number) / i128::from(count)) as i64;
    end(number) + 1..=end(number + 1)
}
