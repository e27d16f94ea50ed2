//! The tables that transforms put on the status page.

use super::shortened;
use super::tally::PerThread;
use crate::seam::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use std::hash::BuildHasher;

/// How many rows a thread tracks in one period. A busy row is among the first to come.
const MAX_ROWS: usize = 256;
const MAX_CELL_BYTES: usize = 96;

/// Counts requests by cells of text, and shows the busiest rows on the status page. Make it with
/// [`Setup::status_table`](crate::Setup::status_table).
///
/// Unlike a [`Counter`](crate::Counter)'s labels, cells may hold what clients chose: each worker counts the first 256
/// rows of each second, and a row that is no longer counted leaves the page.
pub struct StatusTable {
    pub(crate) heading: Heading,
    /// Each row's cells and count, by a hash of the cells.
    rows: PerThread<Mutex<HashMap<u64, Row>>>,
}

type Row = (Vec<String>, u64);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Heading {
    title: String,
    chain: String,
    columns: Vec<String>,
}

impl StatusTable {
    pub(crate) fn new(chain: &str, title: &str, columns: &[&str]) -> Self {
        let columns = columns.iter().map(|&column| column.into()).collect();
        Self { heading: Heading { title: title.into(), chain: chain.into(), columns }, rows: PerThread::new() }
    }

    /// Adds a request to the row that has these cells, one for each column.
    pub fn count(&self, cells: &[&str]) {
        let mut rows = self.rows.own().lock();
        let hash = rows.hasher().hash_one(cells);
        if rows.len() < MAX_ROWS || rows.contains_key(&hash) {
            let owned = || cells.iter().map(|cell| shortened(cell, MAX_CELL_BYTES).into()).collect();
            rows.entry(hash).or_insert_with(|| (owned(), 0)).1 += 1;
        }
    }

    /// Takes what has been counted since the last call. A row comes once for each thread that counted it.
    pub(crate) fn collect(&self) -> impl Iterator<Item = Row> {
        self.rows.iter().flat_map(|rows| std::mem::take(&mut *rows.lock()).into_values())
    }
}
