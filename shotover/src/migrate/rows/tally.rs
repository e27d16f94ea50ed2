//! What a walk has found.

use super::diff::Kind;
use std::collections::{BTreeMap, BTreeSet};

const MAX_NAMED_TOKENS: usize = 10;

#[derive(Default)]
pub(in crate::migrate) struct Tally {
    /// The leader's rows.
    pub rows: u64,
    pub rewritten: u64,
    /// How many rows still differ in each way, and the first of their tokens.
    pub unequal: BTreeMap<Kind, (u64, BTreeSet<i64>)>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        (self.rows, self.rewritten) = (self.rows + other.rows, self.rewritten + other.rewritten);
        other.unequal.into_iter().for_each(|(kind, (count, tokens))| self.note(kind, count, tokens));
    }

    /// Names the rows that differ by their tokens, never by their values.
    pub fn differences(&self) -> String {
        let describe = |(kind, (count, tokens)): (&Kind, &(u64, BTreeSet<i64>))| {
            let more = (tokens.len() == MAX_NAMED_TOKENS || tokens.is_empty()).then(|| "…".into());
            let tokens = Vec::from_iter(tokens.iter().map(i64::to_string).chain(more)).join(", ");
            format!("{count} {} (tokens {tokens})", format!("{kind:?}").to_lowercase())
        };
        Vec::from_iter(self.unequal.iter().map(describe)).join("; ")
    }

    pub(super) fn note(&mut self, kind: Kind, count: u64, tokens: impl IntoIterator<Item = i64>) {
        let (total, named) = self.unequal.entry(kind).or_default();
        *total += count;
        named.extend(tokens.into_iter().take(MAX_NAMED_TOKENS - named.len()));
    }
}
