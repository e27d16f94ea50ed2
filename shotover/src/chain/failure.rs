//! What a client is told when a transform fails or panics.

use super::Error;
use super::request::TooLargeToEdit;
use crate::message::CheckedRequest;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;

/// A panic's own message may quote a value, so it goes only to the log.
pub(super) const PANICKED: &str = "a transform panicked";

#[cold]
pub(super) fn reply(request: &CheckedRequest, reached_sink: bool, error: &Error) -> Reply<'static> {
    if error.is::<TooLargeToEdit>() && !reached_sink {
        return Reply::error(ErrorCode::INVALID, error).unrun();
    }
    warn_throttled!("A transform failed a request: {error}");
    let message = format_args!("Internal shotover error: {error}");
    if reached_sink && request.may_write() {
        request.outcome_unknown(message)
    } else {
        Reply::error(ErrorCode::SERVER, message).unrun()
    }
}
