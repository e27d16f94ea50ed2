//! What a response means: whether the request ran, and whether another response says the same.

use crate::cluster::Snapshot;
use crate::{Request, Response, Rows};
use shotover_cql::text::is_plain_name;

const SERVER_ERROR: i32 = 0x0000;
const UNAVAILABLE: i32 = 0x1000;
const TRUNCATE_ERROR: i32 = 0x1003;
const READ_TIMEOUT: i32 = 0x1200;
const SYNTAX_ERROR: i32 = 0x2000;
const UNPREPARED: i32 = 0x2500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Took,
    /// No part of the request ran.
    Refused,
    Unknown,
}

impl Outcome {
    pub fn of(request: &Request, response: &Response) -> Self {
        match response.error() {
            None => Self::Took,
            Some(_) if request.inner.may_have_run(&response.reply()) => Self::Unknown,
            Some(_) => Self::Refused,
        }
    }
}

/// Whether the response is an error that the same request need not get a little later.
pub(super) fn may_pass(response: &Response) -> bool {
    let Some((code, _)) = response.error() else { return false };
    (UNAVAILABLE..SYNTAX_ERROR).contains(&code)
        || response.reply().as_error().is_some_and(|error| error.was_not_run())
        || code == SERVER_ERROR && !response.reply().is_unrun
}

/// Turns an error that some driver retries into a write timeout, which none does, if the request is a write. Call it
/// when one side may have run the request.
pub(super) fn without_inviting_a_resend(request: &Request, response: Response) -> Response {
    match response.error() {
        Some((SERVER_ERROR | UNAVAILABLE..=TRUNCATE_ERROR | READ_TIMEOUT | UNPREPARED, message))
            if request.may_write() =>
        {
            let message = format_args!("The write may have run on one of Tee's two sides: {message}");
            Response::new(request.inner.outcome_unknown(message))
        }
        _ => response,
    }
}

pub(super) struct Difference {
    /// It shows no value.
    pub what: String,
    /// The first row that differs, alone in its page.
    row: Option<Rows>,
}

impl Difference {
    /// The table, and the token if the request or the row gives one.
    pub fn place(&self, request: &Request, snapshot: &Snapshot) -> Option<String> {
        let (keyspace, table) = request.keyspace().zip(request.table())?;
        let of_row = |page: &Rows| {
            let cell = |name: &str| page.rows[0][page.columns().iter().position(|it| it.name() == name)?].as_bytes();
            snapshot.token_of_row(&keyspace, &table, cell)
        };
        let of_request =
            || snapshot.partitions(&request.inner).iter().find(|it| it.table == format!("{keyspace}.{table}"))?.token;
        let token = of_request().or_else(|| of_row(self.row.as_ref()?));
        Some(format!(
            ", in table {:?}{}",
            format!("{keyspace}.{table}"),
            token.map_or(String::new(), |it| format!(" at token {it}"))
        ))
    }
}

/// How the result source's response differs from the other.
///
/// Paging state, trace ids, warnings and the wording of errors are each cluster's own, and do not count.
pub(super) fn difference(response: &Response, other: &Response) -> Option<Difference> {
    let are_alike = match (response.error(), other.error(), response.rows(), other.rows()) {
        (Some((code, _)), Some((other_code, _)), ..) => code == other_code,
        (.., Ok(Some(page)), Ok(Some(other_page))) => return difference_in_rows(page, &other_page),
        _ => {
            let replies = [response.reply(), other.reply()];
            let [own, others] = replies.each_ref().map(|it| (it.opcode, it.message().map(|it| it.rest())));
            own == others
        }
    };
    let what = || format!("the result source gave {response:?}, and the other side {other:?}");
    (!are_alike).then(|| Difference { what: what(), row: None })
}

fn difference_in_rows(mut page: Rows, other: &Rows) -> Option<Difference> {
    if page.columns() != other.columns() {
        return Some(Difference { what: "the two sides have different columns".into(), row: None });
    }
    let (count, other_count) = (page.rows.len(), other.rows.len());
    let index = (0..count.max(other_count)).find(|&index| page.rows.get(index) != other.rows.get(index))?;
    let what = if count == other_count {
        let column = page.rows[index].iter().zip(&other.rows[index]).position(|(a, b)| a != b)?;
        let name = page.columns()[column].name();
        let column = if is_plain_name(name) { format!("{name:?}") } else { (column + 1).to_string() };
        format!("row {} differs in column {column}", index + 1)
    } else {
        format!("the result source gave {count} rows, and the other side {other_count}")
    };
    page.rows = vec![page.rows.get(index).or(other.rows.get(index))?.clone()];
    Some(Difference { what, row: Some(page) })
}
