//! The ids by which an application follows a request from one system to the next.

use super::CheckedRequest;
use shotover_cql::protocol::envelope::flags;
use shotover_cql::protocol::wire::Reader;

const MAX_ID_BYTES: usize = 128;

/// The ids in a request's custom payload, cut to 128 bytes. One that is not UTF-8 is given in hexadecimal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceIds {
    /// The value of `traceparent`.
    pub traceparent: Option<String>,
    /// The value of `request-id`.
    pub request_id: Option<String>,
}

impl CheckedRequest {
    pub fn trace_ids(&self) -> TraceIds {
        let (mut traceparent, mut request_id) = (None, None);
        if self.header().flags & flags::CUSTOM_PAYLOAD != 0 {
            let found = Reader::new(self.body()).custom_payload(|key, value| match key {
                "traceparent" => traceparent = value,
                "request-id" => request_id = value,
                _ => {}
            });
            found.expect("the body has been checked");
        }
        TraceIds { traceparent: traceparent.map(as_text), request_id: request_id.map(as_text) }
    }
}

fn as_text(id: &[u8]) -> String {
    match str::from_utf8(id) {
        Ok(text) => text[..text.floor_char_boundary(MAX_ID_BYTES)].into(),
        Err(_) => hex::encode(&id[..id.len().min(MAX_ID_BYTES / 2)]),
    }
}
