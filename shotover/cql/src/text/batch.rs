//! Text that starts with BEGIN: a batch, or a transaction.

use super::cursor::Cursor;
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchType {
    Logged,
    Unlogged,
    Counter,
    Transaction,
}

impl BatchType {
    pub fn of(text: &str) -> Self {
        let mut cursor = Cursor::new(text);
        cursor.take("begin");
        let named = [("unlogged", Self::Unlogged), ("counter", Self::Counter), ("transaction", Self::Transaction)];
        named.into_iter().find(|(word, _)| cursor.at(word)).map_or(Self::Logged, |(_, batch_type)| batch_type)
    }
}

/// Where each read and write of a batch or transaction lies in `text`. A batch needs no semicolons, but the words that
/// start a statement are reserved.
pub fn batch_statements(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut cursor = Cursor::new(text);
    std::iter::from_fn(move || next_statement(&mut cursor))
}

fn next_statement(cursor: &mut Cursor) -> Option<Range<usize>> {
    const VERBS: &str = "select insert update delete";
    while !cursor.at_end() {
        if !cursor.at_any(VERBS) {
            cursor.advance();
            continue;
        }
        // A transaction's `SELECT row.column` has no FROM, and reads no table.
        let (depth, mut has_table) = (cursor.depth(), !cursor.at("select"));
        let mut span = cursor.advance().span();
        let is_over = |cursor: &Cursor| {
            let closes_let = cursor.at_symbol(b')') && cursor.depth() == depth;
            cursor.at_end() || cursor.at_symbol(b';') || cursor.at("apply") || cursor.at_any(VERBS) || closes_let
        };
        while !is_over(cursor) {
            has_table |= cursor.at("from");
            span.end = cursor.advance().span().end;
        }
        if has_table {
            return Some(span);
        }
    }
    None
}
