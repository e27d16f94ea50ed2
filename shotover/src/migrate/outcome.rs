//! What a response means: whether the request ran, and whether another response says the same.

use crate::{Request, Response};
use shotover_cql::text::is_plain_name;

const SERVER_ERROR: i32 = 0x0000;
const UNAVAILABLE: i32 = 0x1000;
const TRUNCATE_ERROR: i32 = 0x1003;
const READ_TIMEOUT: i32 = 0x1200;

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
            Some(_) if request.inner.may_have_run(&response.reply) => Self::Unknown,
            Some(_) => Self::Refused,
        }
    }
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

/// How the result source's response differs from the other, without showing a value.
///
/// Paging state, trace ids, warnings and the wording of errors are each cluster's own, and do not count.
pub(super) fn difference(response: &Response, other: &Response) -> Option<String> {
    let are_alike = match (response.error(), other.error(), response.rows(), other.rows()) {
        (Some((code, _)), Some((other_code, _)), ..) => code == other_code,
        (.., Ok(Some(page)), Ok(Some(other_page))) => return difference_in_rows(&page, &other_page),
        _ => {
            let [own, others] = [response, other].map(|it| (it.reply.opcode, it.reply.message().map(|it| it.rest())));
            own == others
        }
    };
    (!are_alike).then(|| format!("the result source gave {response:?}, and the other side {other:?}"))
}

fn difference_in_rows(page: &crate::Rows, other: &crate::Rows) -> Option<String> {
    if page.columns() != other.columns() {
        return Some("the two sides have different columns".into());
    }
    if page.rows.len() != other.rows.len() {
        return Some(format!(
            "the result source gave {} rows, and the other side {}",
            page.rows.len(),
            other.rows.len()
        ));
    }
    let (number, (row, other_row)) = (1..).zip(page.rows.iter().zip(&other.rows)).find(|(_, (a, b))| a != b)?;
    let column = row.iter().zip(other_row).position(|(a, b)| a != b)?;
    let name = page.columns()[column].name();
    let column = if is_plain_name(name) { format!("{name:?}") } else { (column + 1).to_string() };
    Some(format!("row {number} differs in column {column}"))
}
