//! Lets a v5 client use a node that stops at v4.
//!
//! The versions agree on values, rows and paging state. They differ in the width of the query flags, in the id of a
//! statement's result metadata, in two options, and in the details of three errors.

use super::envelope::{Header, Opcode, Version};
use super::error::ErrorCode;
use super::parameters::{Options, Parameters};
use super::reply::Reply;
use super::request::Layout;
use super::result::PREPARED;
use super::wire::{Malformed, Reader, Result, Writer};
use std::hash::{DefaultHasher, Hasher};

/// The v4 body of a v5 request. The request's own keyspace is left out, so the connection must be in that one.
pub fn request_to_v4(header: Header, body: &[u8]) -> Result<Vec<u8>> {
    let (mut layout, mut out) = (Layout::default(), Writer::default());
    layout.read(header, body)?;
    let options = layout.options(body)?;
    if options.now_in_seconds.is_some() {
        return Err(Malformed("now_in_seconds needs protocol v5"));
    }
    let (statements_end, values) = match (header.opcode, layout.entries.first()) {
        (Opcode::PREPARE, Some(entry)) => return Ok(body[..entry.source.end].to_vec()),
        (Opcode::QUERY | Opcode::EXECUTE, Some(entry)) => (entry.source.end, entry.values(body, Version::V5)?),
        _ => (layout.consistency_at(), Vec::new()),
    };
    let parameters = Parameters {
        consistency: layout.consistency,
        values: &values,
        // A v4 node cannot tell whether the columns that the client holds are still the statement's.
        skips_metadata: false,
        options: Options { keyspace: None, ..options },
    };
    parameters.write(out.raw(&body[..statements_end]), Version::V4);
    Ok(out.finish())
}

/// The v5 form of a v4 reply.
pub fn reply_to_v5(reply: Reply) -> Result<Reply> {
    let mut reader = reply.message()?;
    let (at, removed, inserted) = match (reply.opcode, reply.as_error().map(|error| error.code)) {
        (Opcode::RESULT, _) if reader.int()? == PREPARED => {
            reader.short_bytes()?;
            // Any id will do, since a v5 node answers one that it does not know with the columns and its own.
            let mut digest = DefaultHasher::new();
            digest.write(reader.rest());
            (reader.position(), 0, Writer::default().short_bytes(&digest.finish().to_be_bytes().repeat(2)).finish())
        }
        // A count of the failed replicas becomes a map with their addresses, which a v4 node does not give.
        (_, Some(ErrorCode::READ_FAILURE | ErrorCode::WRITE_FAILURE)) => {
            skip_replica_counts(&mut reader)?;
            (reader.position(), reader.take(size_of::<i32>())?.len(), 0_i32.to_be_bytes().into())
        }
        // A conditional write's timeout gains a count of contentions.
        (_, Some(ErrorCode::WRITE_TIMEOUT)) if skip_replica_counts(&mut reader)?.string()? == "CAS" => {
            (reader.position(), 0, 0_u16.to_be_bytes().into())
        }
        _ => return Ok(reply),
    };
    let body = [&reply.body[..at], &inserted, &reply.body[at + removed..]].concat();
    Ok(Reply { body: body.into(), ..reply })
}

fn skip_replica_counts<'a, 'b>(reader: &'b mut Reader<'a>) -> Result<&'b mut Reader<'a>> {
    let (_code, _message, _consistency) = (reader.int()?, reader.string()?, reader.short()?);
    let (_received, _required) = (reader.int()?, reader.int()?);
    Ok(reader)
}
