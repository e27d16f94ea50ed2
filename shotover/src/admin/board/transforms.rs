//! The busiest rows of the tables that transforms fill.

use super::recent::{Period, TRACE, tidy};
use crate::observe::{Heading, StatusTable};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_KEPT: usize = 256;
const MAX_SHOWN: usize = 50;

/// Each table's rows with their recent requests, the busiest first.
#[derive(Default)]
pub(super) struct TransformTables(BTreeMap<Heading, Vec<(Vec<String>, f64)>>);

impl TransformTables {
    pub fn advance(&mut self, tables: &[Arc<StatusTable>], period: Period) {
        let mut earlier = std::mem::take(&mut self.0);
        for table in tables {
            let before = earlier.remove(&table.heading).unwrap_or_default();
            let mut rows = BTreeMap::from_iter(before.into_iter().map(|(cells, count)| (cells, count * period.fade)));
            table.collect().for_each(|(cells, count)| *rows.entry(cells).or_default() += count as f64);
            let mut rows = Vec::from_iter(rows.into_iter().filter(|(_, requests)| *requests >= TRACE));
            rows.sort_by(|a, b| b.1.total_cmp(&a.1));
            rows.truncate(MAX_KEPT);
            self.0.insert(table.heading.clone(), rows);
        }
    }

    pub fn status(&self, span: f64) -> Vec<Value> {
        let row = |(cells, requests): &(_, f64)| json!({"cells": cells, "requests_per_second": tidy(requests / span)});
        let tables = self.0.iter().map(|(heading, rows)| {
            let mut status = json!(heading);
            status["rows"] = rows.iter().take(MAX_SHOWN).map(row).collect();
            status
        });
        tables.collect()
    }
}
