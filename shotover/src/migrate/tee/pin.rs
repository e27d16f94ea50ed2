//! Makes a write mean the same wherever and whenever it runs.
//!
//! A node gives a write without a timestamp its own time, and evaluates `now()` and its kin by itself. Here
//! the proxy does both, once. A function's value goes in with a type hint, so that overloads resolve as before.

use crate::migrate::clock::unique_micros;
use crate::{DraftStatement, Error, Request, Statement, Value};
use shotover_cql::text::{Class, Cursor, Term};
use std::ops::Range;
use uuid::Uuid;

const MICROS_PER_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy)]
enum Function {
    Timeuuid,
    Uuid,
    Timestamp,
    Date,
    Time,
}

struct FunctionCall {
    function: Function,
    span: Range<usize>,
    /// Whether the call is inside a collection literal, where Cassandra allows no marker.
    is_in_collection: bool,
}

pub(super) fn pin_time_and_functions(request: &mut Request) -> Result<(), Error> {
    request.check_editable()?;
    // As text, a prepared statement would be looked up in the keyspace that is current now.
    let current = request.inner.session().identity.keyspace();
    let plan = |statement: Statement| (calls(statement.text()), statement.inner.current_keyspace() == current);
    let plans: Vec<_> = request.statements().map(plan).collect();
    request.edit(|draft| {
        draft.timestamp.get_or_insert_with(unique_micros);
        for (statement, (calls, may_become_text)) in draft.statements.iter_mut().zip(plans) {
            if calls.is_empty() {
                continue;
            }
            if statement.prepared.is_some() && calls.iter().all(|call| !call.is_in_collection) {
                bind(statement, &calls);
            } else {
                statement.text = replace(&statement.text, &calls, |_, call| call.function.evaluate().0).0;
                statement.prepared.take_if(|_| may_become_text);
                draft.skips_metadata = false;
            }
        }
    })
}

impl Function {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "now" | "currenttimeuuid" | "current_timeuuid" => Self::Timeuuid,
            "uuid" => Self::Uuid,
            "currenttimestamp" | "current_timestamp" => Self::Timestamp,
            "currentdate" | "current_date" => Self::Date,
            "currenttime" | "current_time" => Self::Time,
            _ => return None,
        })
    }

    fn type_name(self) -> &'static str {
        match self {
            Self::Timeuuid => "timeuuid",
            Self::Uuid => "uuid",
            Self::Timestamp => "timestamp",
            Self::Date => "date",
            Self::Time => "time",
        }
    }

    /// The function's value now, both as a literal and as a bound value.
    fn evaluate(self) -> (String, Value) {
        let micros = unique_micros();
        let uuid = |uuid: Uuid| (uuid.to_string(), uuid.as_bytes().to_vec().into());
        let long = |number: i64| (number.to_string(), number.into());
        match self {
            Self::Timeuuid => uuid(timeuuid(micros)),
            Self::Uuid => uuid(crate::seam::random_uuid()),
            Self::Timestamp => long(micros / 1000),
            Self::Time => long(micros % MICROS_PER_DAY / 1000 * 1_000_000),
            Self::Date => {
                let day = (1 << 31) + (micros / MICROS_PER_DAY) as u32;
                (day.to_string(), day.to_be_bytes().to_vec().into())
            }
        }
    }
}

fn timeuuid(micros: i64) -> Uuid {
    /// From 1582 to 1970, in tenths of a microsecond.
    const EPOCH: u64 = 0x01B2_1DD2_1381_4000;
    // The node and clock sequence are random, so that neither two proxies nor a clock set back repeat a value.
    let [high, low, a, b, c, d, e, f] = fastrand::u64(..).to_be_bytes();
    let (ticks, node) = (EPOCH + micros as u64 * 10, [a | 1, b, c, d, e, f]);
    uuid::Builder::from_gregorian_timestamp(ticks, u16::from_be_bytes([high, low]), &node).into_uuid()
}

fn calls(text: &str) -> Vec<FunctionCall> {
    let (mut cursor, mut calls, mut collections) = (Cursor::new(text), Vec::new(), 0_usize);
    while !cursor.at_end() {
        let first = cursor.advance();
        match first.class() {
            Class::Symbol(b'[' | b'{') => collections += 1,
            Class::Symbol(b']' | b'}') => collections = collections.saturating_sub(1),
            _ => {}
        }
        let is_qualified = first.is_name() && cursor.take_symbol(b'.');
        let name = if is_qualified { cursor.take_name().filter(|_| first.names(text, "system")) } else { Some(first) };
        if let Some(name) = name.filter(|name| name.is_name() && cursor.at_symbol(b'('))
            && let Some(function) = Function::named(&name.name(text))
            && cursor.take_symbol(b'(')
            && cursor.at_symbol(b')')
        {
            let span = first.span().start..cursor.advance().span().end;
            calls.push(FunctionCall { function, span, is_in_collection: collections > 0 });
        }
    }
    calls
}

/// The text with each call replaced by a hinted term, and where each term starts in it.
fn replace(text: &str, calls: &[FunctionCall], term: impl Fn(usize, &FunctionCall) -> String) -> (String, Vec<usize>) {
    let (mut out, mut starts, mut copied) = (String::new(), Vec::new(), 0);
    for (number, call) in calls.iter().enumerate() {
        out.extend([&text[copied..call.span.start], "(", call.function.type_name(), ")"]);
        starts.push(out.len());
        out.extend([&term(number, call), " "]);
        copied = call.span.end;
    }
    (out + &text[copied..], starts)
}

/// Replaces each call with a marker and binds its value. Every execution gets the same text, so it stays prepared.
fn bind(statement: &mut DraftStatement, calls: &[FunctionCall]) {
    let is_by_name = !statement.names.is_empty();
    let name = |number| format!("shotover_pinned_{number}");
    let marker = |number, _: &FunctionCall| if is_by_name { format!(":{}", name(number)) } else { "?".into() };
    let (text, starts) = replace(&statement.text, calls, marker);
    let mut cursor = Cursor::new(&text);
    for (number, (call, start)) in calls.iter().zip(starts).enumerate() {
        while !cursor.at_end() && cursor.current().span().start < start {
            cursor.advance();
        }
        // With too few values the node refuses the statement, as it would have.
        let position = match cursor.take_term() {
            Some(Term::Marker { position, .. }) => statement.values.len().min(position as usize),
            _ => statement.values.len(),
        };
        statement.values.insert(position, call.function.evaluate().1);
        if is_by_name {
            statement.names.insert(position, name(number));
        }
    }
    statement.text = text;
}
