//! Whether a request may have run, and how its client is told so.

use super::{CheckedRequest, StatementRef};
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::error::{ErrorCode, WriteType};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::text::{BatchType, Bound, Class, Cursor, StatementKind, Term};
use std::fmt::Display;

impl CheckedRequest {
    /// Whether any part of the request may have taken effect, given its reply.
    pub fn may_have_run(&self, reply: &Reply) -> bool {
        let Some(error) = reply.as_error() else { return true };
        match error.code {
            _ if reply.is_unrun || error.was_not_run() || error.blames_statement() => false,
            ErrorCode::PROTOCOL | ErrorCode::BAD_CREDENTIALS | ErrorCode::UNPREPARED => false,
            ErrorCode::UNAVAILABLE => self.runs_in_steps(),
            _ => true,
        }
    }

    /// Whether an application would learn from `reply` that the request may have run. None would from UNAVAILABLE.
    pub fn is_told_it_may_have_run(&self, reply: &Reply) -> bool {
        self.may_have_run(reply) && reply.as_error().is_none_or(|error| error.code != ErrorCode::UNAVAILABLE)
    }

    /// The error for a request that may or may not have run: a timeout of a kind that no driver retries.
    pub fn outcome_unknown(&self, message: impl Display) -> Reply<'static> {
        if self.may_write() {
            Reply::write_timeout(self.version(), self.consistency(), self.write_type(), message)
        } else {
            Reply::read_timeout(self.consistency(), message)
        }
    }

    pub fn abandoned(&self) -> Reply<'static> {
        Reply::unavailable(self.consistency(), "The client left before the request was sent")
    }

    /// The error that takes the place of a reply which the proxy cannot hold. The request has run.
    pub fn reply_dropped(&self, why: impl Display) -> Reply<'static> {
        if self.is_plain_read() { Reply::error(ErrorCode::OVERLOADED, why) } else { self.outcome_unknown(why) }
    }

    #[cold]
    pub fn no_room_for_reply(&self, length: usize) -> Reply<'static> {
        self.reply_dropped(self.session().account.refuse(format_args!("a reply of {length} bytes")))
    }

    pub fn write_type(&self) -> WriteType {
        match self.batch_type() {
            _ if self.statements().any(|statement| statement.outline().is_conditional()) => WriteType::Cas,
            Some(BatchType::Transaction) => WriteType::Cas,
            Some(BatchType::Counter) => WriteType::Counter,
            // A batch that mixes counters with other writes is invalid.
            _ if self.statements().next().is_some_and(updates_a_counter) => WriteType::Counter,
            Some(BatchType::Logged) => WriteType::Batch,
            Some(BatchType::Unlogged) => WriteType::UnloggedBatch,
            None => WriteType::Simple,
        }
    }

    pub fn batch_type(&self) -> Option<BatchType> {
        if self.header().opcode != Opcode::BATCH {
            return self.executed().filter(|it| it.kind() == StatementKind::Batch).map(|it| BatchType::of(it.text()));
        }
        [BatchType::Logged, BatchType::Unlogged, BatchType::Counter].get(usize::from(self.layout().batch_type)).copied()
    }

    /// Whether UNAVAILABLE can come after part of the request was applied. A node looks for live replicas before
    /// each round of Paxos and before each partition's mutation. A logged batch is checked as a whole.
    fn runs_in_steps(&self) -> bool {
        let names_several_rows = |statement: StatementRef| {
            let mut cursor = Cursor::new(statement.text());
            cursor.skip_past("in");
            matches!(statement.kind(), StatementKind::Update | StatementKind::Delete) && !cursor.at_end()
        };
        self.may_write()
            && match self.batch_type() {
                _ if self.write_type() == WriteType::Cas => true,
                Some(batch_type) => batch_type != BatchType::Logged,
                None => self.statements().any(names_several_rows),
            }
    }
}

/// Whether the statement has `c = c + n` or `c += n`, or either with `-`. When `n` is a bound value, only its
/// length tells a number from a collection.
fn updates_a_counter(statement: StatementRef) -> bool {
    let text = statement.text();
    let mut cursor = Cursor::new(text);
    while matches!(statement.kind(), StatementKind::Update | StatementKind::Batch) && !cursor.at_end() {
        let lexeme = cursor.advance();
        // In `c = c -1`, the minus is lexed as part of the number.
        let subtracts = cursor.current().is_a(Class::Integer) && cursor.current().source(text).starts_with('-');
        if lexeme.is_name()
            && !lexeme.is(text, "timestamp")
            && (subtracts || adds_a_number(&mut cursor, statement, &lexeme.name(text)))
        {
            return true;
        }
    }
    false
}

fn adds_a_number(cursor: &mut Cursor, statement: StatementRef, column: &str) -> bool {
    if !cursor.take_symbol(b'+') && !cursor.take_symbol(b'-') {
        return false;
    }
    cursor.take_symbol(b'=');
    match cursor.take_term() {
        Some(Term::Literal(literal)) => literal.is_a(Class::Integer),
        Some(Term::Marker { position, name }) => {
            let name = name.map_or(column.into(), |name| name.name(statement.text()));
            statement.value(position as usize, &name).is_some_and(|value| value.len() == size_of::<i64>())
        }
        None => false,
    }
}
