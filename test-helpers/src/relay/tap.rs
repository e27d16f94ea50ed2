//! Records the requests that pass through relays.

use super::Relay;
use crate::wire::{Compression, Decoder, Envelope, Message, Request, opcode};
use anyhow::Result;
use std::sync::{Arc, Mutex, Weak};

type Record = Mutex<Vec<Received>>;

/// A request as a node got it.
#[derive(Clone, Debug)]
pub struct Received {
    pub node: usize,
    /// Counts the connections to that node.
    pub connection: usize,
    pub envelope: Envelope,
}

impl Received {
    pub fn contains(&self, bytes: &[u8]) -> bool {
        self.envelope.body.windows(bytes.len()).any(|window| window == bytes)
    }

    pub fn request(&self) -> Result<Request> {
        Request::decode(self.envelope.header, &self.envelope.body)
    }
}

/// Records while it is held. A request is recorded before the node can see it.
///
/// Tests that share a cluster see each other's requests, so each looks for bytes of its own.
pub struct Tap(Arc<Record>);

impl Tap {
    /// Taps relays, each under the number of its node.
    pub fn new(relays: impl IntoIterator<Item = (usize, Relay)>) -> Self {
        let record = Arc::default();
        for (node, relay) in relays {
            relay.link.taps.0.lock().unwrap().push((node, Arc::downgrade(&record)));
        }
        Self(record)
    }

    pub fn requests(&self) -> Vec<Received> {
        self.0.lock().unwrap().clone()
    }

    /// Returns what was recorded, and forgets it.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// The node of each request, other than a PREPARE, that holds `bytes`, in order of arrival.
    pub fn nodes_that_received(&self, bytes: impl AsRef<[u8]>) -> Vec<usize> {
        let record = self.0.lock().unwrap();
        let runs = record.iter().filter(|received| received.envelope.header.opcode != opcode::PREPARE);
        runs.filter(|received| received.contains(bytes.as_ref())).map(|received| received.node).collect()
    }

    /// How often `node` was asked to prepare exactly `text`.
    pub fn prepares(&self, node: usize, text: &str) -> usize {
        let record = self.0.lock().unwrap();
        let requests = record.iter().filter(|received| received.node == node).flat_map(Received::request);
        requests.filter(|request| matches!(&request.message, Message::Prepare(sent) if sent == text)).count()
    }
}

/// The taps on one relay.
#[derive(Default)]
pub(super) struct Taps(Mutex<Vec<(usize, Weak<Record>)>>);

impl Taps {
    fn record(&self, connection: usize, envelope: &Envelope<&[u8]>) {
        self.0.lock().unwrap().retain(|(node, record)| {
            let Some(record) = record.upgrade() else { return false };
            let envelope = envelope.clone().into_owned();
            record.lock().unwrap().push(Received { node: *node, connection, envelope });
            true
        });
    }
}

/// Follows the requests of one connection, for as long as they are readable: TLS is not.
pub(super) struct Observer {
    connection: usize,
    decoder: Option<Decoder>,
}

impl Observer {
    pub fn new(connection: usize) -> Self {
        Self { connection, decoder: Some(Decoder::default()) }
    }

    pub fn observe(&mut self, bytes: &[u8], taps: &Taps) {
        if self.decode(bytes, taps).is_err() {
            self.decoder = None;
        }
    }

    fn decode(&mut self, bytes: &[u8], taps: &Taps) -> Result<()> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        decoder.input().extend_from_slice(bytes);
        while let Some(envelope) = decoder.next_envelope()? {
            let version = envelope.header.version()?;
            taps.record(self.connection, &envelope);
            if envelope.header.opcode == opcode::STARTUP
                && let Message::Startup(options) = Request::decode(envelope.header, envelope.body)?.message
            {
                let compression = options.iter().find(|(key, _)| key == "COMPRESSION");
                let compression = compression.and_then(|(_, name)| Compression::from_name(name));
                decoder.start(version, compression.unwrap_or_default());
            }
        }
        Ok(())
    }
}
