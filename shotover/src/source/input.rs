//! A client's bytes on their way to becoming requests.

use super::client::Client;
use super::handshake::Welcome;
use super::state::HandshakeStage;
use crate::message::Charge;
use shotover_cql::protocol::decoder::{Decoder, Flow, UnhandledInput};
use shotover_cql::protocol::envelope::Header;
use std::ops::ControlFlow;
use std::rc::Rc;
use tokio::time::Instant;

/// The largest request body that a client may send before it has logged in.
const MAX_HANDSHAKE_BYTES: usize = 128 << 10;
/// When memory is tight, an unfinished request that has grown past this size is refused before the rest arrives.
const MAX_PARTIAL_BYTES_WHEN_TIGHT: usize = 256 << 10;

pub(super) struct Input<'a> {
    pub client: &'a Rc<Client>,
    welcome: Welcome,
    decoder: Decoder,
    /// The decoder was paused, and may hold whole requests.
    pub is_interrupted: bool,
    held: Charge,
}

impl<'a> Input<'a> {
    pub fn new(client: &'a Rc<Client>, welcome: Welcome, unhandled: Option<UnhandledInput>) -> Self {
        let mut decoder = Decoder::new(MAX_HANDSHAKE_BYTES);
        decoder.set_framing(client.state().framing);
        let is_interrupted = unhandled.map(|unhandled| decoder.restore(&unhandled)).is_some();
        Self { client, welcome, decoder, is_interrupted, held: client.source().account.charge(0) }
    }

    /// Decodes and handles `bytes`. Breaks if the caller must check `may_read` before it reads the socket again.
    pub fn take_in(&mut self, bytes: &[u8]) -> ControlFlow<()> {
        self.follow_state();
        let (client, welcome, now) = (self.client, &self.welcome, Instant::now());
        let flow = self.decoder.feed(bytes, |header, body| client.handle(header, body, welcome, now));
        self.is_interrupted = flow != Ok(Flow::Continue);
        if let Err(error) = flow {
            client.refuse_framing(error, welcome);
        } else if self.decoder.held() > MAX_PARTIAL_BYTES_WHEN_TIGHT
            && client.source().account.is_tight()
            && let Some(header) = self.decoder.abandon()
        {
            client.refuse_for_memory(header);
        }
        let held = self.decoder.held();
        self.held.set(held);
        client.note_input(held);
        if self.is_interrupted || !client.may_read() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn shrink(&mut self) {
        self.decoder.shrink();
    }

    pub fn unhandled(&mut self) -> UnhandledInput {
        self.follow_state();
        self.decoder.unhandled()
    }

    /// Gives the decoder the client's framing and size limit. Each handshake step pauses it, so no request is misread.
    #[inline]
    fn follow_state(&mut self) {
        let state = self.client.state();
        self.decoder.set_framing(state.framing);
        if let HandshakeStage::Ready(_) = state.stage {
            let limit = self.client.source().limits().max_request_bytes.get();
            self.decoder.set_max_body(limit.saturating_sub(Header::LENGTH));
        }
    }
}
