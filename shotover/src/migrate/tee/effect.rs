//! What the follower gets of a write that depends on the data it meets.
//!
//! Only the leader judges a condition. The follower's rows may be missing or behind, and a write that it
//! wrongly applied would carry a write time too late for any copy to undo.

use crate::migrate::clock::unique_micros;
use crate::{DraftStatement, Error, Kind, Request, Response};
use shotover_cql::text::{BatchType, Cursor};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) fn needs_judging(request: &Request) -> bool {
    let reads_and_writes =
        || [true, false].iter().all(|&reads| request.targets().any(|it| (it.kind == Kind::Select) == reads));
    request.may_write()
        && (request.statements().any(|statement| statement.is_conditional())
            || is_transaction(request) && reads_and_writes())
}

pub(super) fn is_transaction(request: &Request) -> bool {
    request.inner.batch_type() == Some(BatchType::Transaction)
}

/// The write without its conditions, or `None` if `verdict` says that they did not hold.
pub(super) fn of(
    request: &Request,
    verdict: &Response,
    timestamp: impl FnOnce() -> i64,
) -> Result<Option<Request>, Error> {
    if is_transaction(request) {
        return Err("a transaction does not say what it wrote".into());
    }
    let page = verdict.rows()?.filter(|page| page.columns()[0].name() == "[applied]");
    if !page.and_then(|page| page.rows.first()?[0].as_bool()).ok_or("the answer does not say whether it was applied")? {
        return Ok(None);
    }
    let mut effect = request.clone();
    effect.edit(|draft| {
        (draft.timestamp, draft.serial_consistency) = (Some(timestamp()), None);
        draft.statements.iter_mut().for_each(remove_conditions);
    })?;
    Ok(Some(effect))
}

/// The write time for the follower's copy of a conditional write: as early as it can be, so that whatever the client
/// writes next is later. Times rise in the order of the leader's answers, because Paxos often applies a waiting write
/// after one that arrived behind it.
pub(super) fn ordered_timestamp(asked_at: i64) -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = unique_micros();
    let after = |last: i64| asked_at.max(last + 1).min(now);
    after(LAST.update(Relaxed, Relaxed, after))
}

/// The write time for that copy when a repair will follow. A repair can raise it to the leader's, but not lower it, and
/// a node's Paxos counts from the start of the millisecond.
pub(super) fn early_timestamp(asked_at: i64) -> i64 {
    asked_at / 1000 * 1000 - 1
}

fn remove_conditions(statement: &mut DraftStatement) {
    let text = &statement.text;
    let (mut cursor, mut kept, mut copied, mut unused) = (Cursor::new(text), String::new(), 0, Vec::new());
    while !cursor.at_end() {
        let first = cursor.advance();
        if !first.is(text, "if") {
            continue;
        }
        kept.extend([&text[copied..first.span().start], " "]);
        let first_marker = cursor.markers();
        copied = first.span().end;
        while !(cursor.at_end() || cursor.at_symbol(b';') || cursor.at_any("using insert update delete apply")) {
            copied = cursor.advance().span().end;
        }
        unused.push(first_marker..cursor.markers());
    }
    statement.text = kept + &text[copied..];
    // Values bound by name can stay: a node ignores names that no marker has.
    if statement.names.is_empty() {
        let (mut unused, mut positions) = (unused.into_iter().flatten().peekable(), 0..);
        statement.values.retain(|_| positions.next().and_then(|position| unused.next_if_eq(&position)).is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_go_with_their_values() {
        for (text, count, expected, kept) in [
            (
                "INSERT INTO t (k) VALUES (?)IF NOT EXISTS USING TTL ?",
                2,
                "INSERT INTO t (k) VALUES (?)  USING TTL ?",
                &[0, 1][..],
            ),
            (
                "UPDATE t SET v = 'if' WHERE k = ? if m[?] = :a AND v IN ?; -- c\n",
                4,
                "UPDATE t SET v = 'if' WHERE k = ?  ; -- c\n",
                &[0],
            ),
            (
                "BEGIN BATCH DELETE FROM t WHERE k = ? IF v = ? DELETE FROM t WHERE k = ? IF EXISTS APPLY BATCH",
                3,
                "BEGIN BATCH DELETE FROM t WHERE k = ?   DELETE FROM t WHERE k = ?   APPLY BATCH",
                &[0, 2],
            ),
        ] {
            let mut statement = DraftStatement::new(text, (0..count).map(Into::into));
            remove_conditions(&mut statement);
            assert_eq!(statement.text, expected);
            assert!(statement.values.iter().flat_map(|value| value.as_i32()).eq(kept.iter().copied()), "{text}");
        }
    }
}
