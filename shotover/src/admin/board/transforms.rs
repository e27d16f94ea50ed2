//! The busiest rows of the tables that transforms fill.

use super::recent::{Period, Recent};
use crate::observe::{Heading, StatusTable};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct TransformTables(BTreeMap<Heading, Table>);

#[derive(Default)]
struct Table {
    /// Each with its requests, the busiest first.
    rows: Vec<(Vec<String>, Recent)>,
    left_out: usize,
}

impl TransformTables {
    pub fn advance(&mut self, tables: &[Arc<StatusTable>], period: Period) {
        let mut earlier = std::mem::take(&mut self.0);
        for table in tables {
            let mut rows = BTreeMap::from_iter(earlier.remove(&table.heading).unwrap_or_default().rows);
            rows.values_mut().for_each(|requests| requests.advance(period));
            table.collect().for_each(|(cells, count)| rows.entry(cells).or_default().add(count as f64));
            let mut rows = Vec::from_iter(rows.into_iter().filter(|(_, requests)| !requests.is_forgotten()));
            rows.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
            let left_out = rows.len().saturating_sub(MAX_KEPT);
            rows.truncate(MAX_KEPT);
            self.0.insert(table.heading.clone(), Table { rows, left_out });
        }
    }

    pub fn status(&self, span: f64) -> Vec<Value> {
        let row =
            |(cells, requests): &(_, Recent)| json!({"cells": cells, "requests_per_second": requests.per_second(span)});
        let tables = self.0.iter().map(|(heading, table)| {
            let mut status = json!(heading);
            status["rows"] = table.rows.iter().map(row).collect();
            status["left_out"] = table.left_out.into();
            status
        });
        tables.collect()
    }
}
