//! Reads a shared connection's replies, and gives each to the attempt that waits for it.

use super::SharedConnection;
use super::streams::Stream;
use crate::cluster::dispatch::Attempt;
use crate::cluster::dispatch::lane::Lane;
use crate::cluster::link::LinkError;
use crate::cluster::liveness::Progress;
use crate::message::{Call, Charge};
use crate::observe::SharedNow;
use crate::throttle::warn_throttled;
use shotover_cql::protocol::decoder::{Decoder, Flow, Unreadable};
use shotover_cql::protocol::envelope::{Header, Opcode};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::translate;
use std::borrow::Cow;
use std::mem::{replace, take};
use std::ops::ControlFlow;
use tokio::time::Instant;

/// A longer reply needs room in the budget before it is read. It gets a buffer of its own, which goes to the client.
const LARGE_REPLY: usize = 256 << 10;

pub(super) struct Incoming {
    decoder: Decoder,
    progress: Progress,
    /// For the large reply that is being read.
    reserved: Option<Charge>,
}

impl Incoming {
    pub fn new(decoder: Decoder) -> Self {
        Self { decoder, progress: Progress::default(), reserved: None }
    }
}

impl SharedConnection {
    pub(super) fn take_in(&self, incoming: &mut Incoming, bytes: &[u8]) -> ControlFlow<LinkError> {
        let (now, mut has_reply) = (Instant::now(), false);
        let _shared_now = SharedNow::of(now);
        let outcome = self.take_replies(incoming, bytes, now, || {
            if !replace(&mut has_reply, true) {
                self.note_progress();
            }
        });
        if incoming.progress.is_made_by(bytes.len(), has_reply) && !has_reply {
            self.note_progress();
        }
        let so_far = self.unfinished.get().filter(|_| !has_reply).unwrap_or_default();
        self.unfinished.set(incoming.decoder.is_midway().then_some(so_far));
        outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    #[inline]
    fn note_progress(&self) {
        self.silence.take();
        self.node_view.node.mark_heard();
    }

    #[inline]
    fn take_replies(
        &self,
        incoming: &mut Incoming,
        mut bytes: &[u8],
        now: Instant,
        mut before_each: impl FnMut(),
    ) -> Result<(), LinkError> {
        loop {
            let mut outcome = Ok(());
            let flow = incoming.decoder.feed(take(&mut bytes), |header, body| {
                before_each();
                outcome = self.take_reply(header, body.map(Cow::Borrowed), now);
                if outcome.is_ok() { Flow::Continue } else { Flow::Pause }
            });
            outcome.and(flow.map_err(LinkError::garbage))?;
            let Some((header, body)) = incoming.decoder.take_collected() else { break };
            before_each();
            self.take_large_reply(header, body, incoming.reserved.take(), now)?;
        }
        match incoming.decoder.partial() {
            Some((header, length)) if length > LARGE_REPLY => self.begin_large_reply(incoming, header, length),
            _ => Ok(()),
        }
    }

    /// Reserves room for a reply that has begun to arrive. If there is none, or nobody wants it, it is skipped.
    #[cold]
    fn begin_large_reply(&self, incoming: &mut Incoming, header: Header, length: usize) -> Result<(), LinkError> {
        self.check_header(header, matches!(header.opcode, Opcode::RESULT | Opcode::ERROR))?;
        let reserve = |call: &Call| (!call.is_abandoned()).then(|| call.request.session().account.reserve(length))?;
        incoming.reserved = self.streams.borrow_mut().attempt(header.stream).and_then(|it| reserve(&it.call));
        if incoming.reserved.is_some() {
            incoming.decoder.collect();
            return Ok(());
        }
        incoming.decoder.abandon();
        let stream = self.streams.borrow_mut().remove(header.stream);
        let Stream::Awaited { attempt: Attempt { call, sent_at, .. }, .. } = stream.ok_or_else(reply_to_nothing)?
        else {
            return Ok(());
        };
        self.node_view.load.end();
        self.node_view.meter.answered(&Reply::received(header, &[][..]), SharedNow::since(sent_at));
        let substitute = match call.is_abandoned() {
            true => call.request.reply_dropped("The client left before its reply came"),
            false => call.request.no_room_for_reply(length),
        };
        call.answer(substitute);
        Ok(())
    }

    #[inline]
    fn check_header(&self, header: Header, is_readable: bool) -> Result<(), LinkError> {
        match header.is_response && header.version == self.version.get() && is_readable {
            true => Ok(()),
            false => Err(LinkError::garbage(format_args!("an unexpected envelope with {}", header.opcode))),
        }
    }

    #[cold]
    fn take_large_reply(
        &self,
        header: Header,
        body: Vec<u8>,
        reserved: Option<Charge>,
        now: Instant,
    ) -> Result<(), LinkError> {
        if let Some(attempt) = self.streams.borrow_mut().attempt(header.stream) {
            attempt.call.request.charge_for_reply(body.len());
        }
        drop(reserved);
        self.take_reply(header, Ok(body.into()), now)
    }

    #[inline(always)]
    fn take_reply(&self, header: Header, body: Result<Cow<[u8]>, Unreadable>, now: Instant) -> Result<(), LinkError> {
        let reply = match body {
            // An oversized result is the statement's fault, not the node's. The decoder skips it, and would skip later
            // replies too if the length is garbage, so the connection is retired.
            Err(Unreadable::TooLarge(length)) if header.opcode == Opcode::RESULT => {
                self.dispatcher.retire(self);
                let why = format_args!(
                    "The result has {length} bytes, more than the protocol allows (256 MiB); use smaller pages"
                );
                Reply::error(ErrorCode::INVALID, why)
            }
            Ok(body) if self.translates() => {
                translate::reply_to_v5(Reply::received(header, body)).map_err(LinkError::garbage)?
            }
            body => Reply::received(header, body.map_err(LinkError::garbage)?),
        };
        let is_readable = matches!(reply.opcode, Opcode::RESULT | Opcode::SUPPORTED) || reply.as_error().is_some();
        self.check_header(header, is_readable)?;
        let stream = self.streams.borrow_mut().remove(header.stream);
        let switched_keyspace = self.lane != Lane::Use && reply.as_set_keyspace().is_some();
        match stream {
            Some(Stream::Awaited { attempt, .. }) => {
                self.node_view.load.end();
                let took = SharedNow::since(attempt.sent_at);
                self.node_view.meter.answered(&reply, took);
                if reply.opcode == Opcode::SUPPORTED {
                    let error = LinkError::garbage("SUPPORTED, to a statement");
                    self.dispatcher.lost(attempt, &self.node_view, &error, true);
                    return Err(error);
                }
                self.dispatcher.answered(attempt, &self.node_view, reply, took, now);
            }
            Some(Stream::Orphan | Stream::Heartbeat) => {}
            // An error on stream 0 does not say which request it is about, so that request is left to time out.
            None if header.stream == 0 && reply.opcode == Opcode::ERROR => {
                warn_throttled!(
                    node = %self.node_view.node.address,
                    "Node {} sent {} about no request",
                    self.node_view.node.address, reply.summary()
                );
            }
            None => return Err(reply_to_nothing()),
        }
        // A backstop: the lexer should have sent every USE down its own lane.
        if switched_keyspace {
            return Err(LinkError::Inconclusive("a statement changed a shared connection's keyspace".into()));
        }
        Ok(())
    }
}

fn reply_to_nothing() -> LinkError {
    LinkError::garbage("a reply to nothing")
}
