//! A client's bytes on their way to becoming requests.

use super::client::Client;
use super::handshake::Welcome;
use super::limits::MAX_HANDSHAKE_BYTES;
use super::state::HandshakeStage;
use crate::message::Charge;
use shotover_cql::protocol::decoder::{Decoder, Flow, UnhandledInput};
use shotover_cql::protocol::envelope::Header;
use std::ops::ControlFlow;
use std::rc::Rc;
use tokio::time::Instant;

/// How much of a client's input is handled before the worker's other sockets get their turn.
const TURN: usize = 64 << 10;
/// Less is read from a client that has not logged in, or when memory is short, since what is read may have to be kept.
pub(super) const SHORT_TURN: usize = 4 << 10;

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
        Self { client, welcome, decoder, is_interrupted, held: client.account().charge(0) }
    }

    /// How many bytes to read at most. 0 while there is no room to finish a segment, which cannot be refused in part.
    #[inline]
    pub fn turn(&self) -> usize {
        let account = self.client.account();
        match account.is_short() {
            false if matches!(self.client.state().stage, HandshakeStage::Ready(_)) => TURN,
            false => SHORT_TURN,
            true if account.could_hold(self.held.bytes() + SHORT_TURN) => SHORT_TURN,
            true => 0,
        }
    }

    /// Decodes and handles `bytes`. Breaks if the caller must check `may_read` before it reads the socket again.
    pub fn take_in(&mut self, bytes: &[u8]) -> ControlFlow<()> {
        self.follow_state();
        let (client, welcome, now) = (self.client, &self.welcome, Instant::now());
        // These bytes are charged again as requests, and must not count twice.
        self.held.set(0);
        let flow = self.decoder.feed(bytes, |header, body| client.handle(header, body, welcome, now));
        self.is_interrupted = flow != Ok(Flow::Continue);
        if let Err(error) = flow {
            client.refuse_framing(error, welcome);
        } else if self.decoder.held() > 0 {
            self.make_room_for_the_rest();
        }
        client.note_input(self.decoder.held());
        if self.is_interrupted || !client.may_read() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn make_room_for_the_rest(&mut self) {
        let (client, account) = (self.client, self.client.account());
        // A request counts twice, for its copy in a connection's output.
        if !self.is_interrupted
            && let Some((header, length)) = self.decoder.partial()
            && !account.has_room(2 * length)
        {
            self.decoder.abandon();
            client.answer(header, &client.no_room_for_request(length));
        }
        if account.is_short() {
            self.decoder.shrink();
        }
        if self.is_interrupted && client.is_backed_up() && !account.could_hold(self.decoder.capacity()) {
            client.evict_for_waiting_requests();
        }
        self.held.set(self.decoder.capacity());
    }

    /// Keeps `bytes` for when the client may be read again.
    pub fn keep(&mut self, bytes: &[u8]) {
        self.follow_state();
        self.decoder.keep(bytes);
        self.shrink();
    }

    pub fn held(&self) -> usize {
        self.decoder.held()
    }

    pub fn shrink(&mut self) {
        self.decoder.shrink();
        self.held.set(self.decoder.capacity());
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
