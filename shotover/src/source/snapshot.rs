//! A client as it travels to another process: its socket, and all that this one knew about it.

use super::shapes::Shapes;
use super::state::{HandshakeStage, State};
use super::traits::Traits;
use crate::message::{Login, SessionIdentity};
use crate::observe::DriverInfo;
use serde::{Deserialize, Serialize};
use shotover_cql::protocol::decoder::UnhandledInput;
use shotover_cql::protocol::envelope::{Framing, Version};
use shotover_cql::protocol::event::Registrations;
use std::net::SocketAddr;

/// A client's state, saved for a successor. It holds the client's password, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ClientSnapshot {
    pub address: SocketAddr,
    stage: SavedStage,
    introduction: DriverInfo,
    traits: Traits,
    framing: Framing,
    registrations: Registrations,
    shapes: Shapes,
    /// Requests, whole or in part, that were read and not yet handled.
    input: UnhandledInput,
    /// Replies that were not yet written, already framed.
    #[serde(with = "shotover_cql::as_base64")]
    unsent: Vec<u8>,
}

/// A [`ClientSnapshot`] unpacked into the parts from which the successor builds its client.
pub(super) struct Restored {
    pub state: State,
    pub introduction: DriverInfo,
    pub input: UnhandledInput,
    pub unsent: Vec<u8>,
}

impl ClientSnapshot {
    pub(super) fn of(
        address: SocketAddr,
        state: &State,
        introduction: DriverInfo,
        input: UnhandledInput,
        unsent: Vec<u8>,
    ) -> Self {
        let stage = match &state.stage {
            HandshakeStage::AwaitingStartup => SavedStage::AwaitingStartup,
            HandshakeStage::AwaitingLogin(version, begun) => SavedStage::AwaitingLogin(*version, begun.clone()),
            HandshakeStage::Ready(session) => SavedStage::Ready {
                version: session.identity.version(),
                login: session.identity.login().cloned(),
                keyspace: session.identity.keyspace().map(String::from),
            },
        };
        let State { framing, registrations, traits, ref shapes, stage: _ } = *state;
        let shapes = shapes.clone();
        Self { address, stage, introduction, traits, framing, registrations, shapes, input, unsent }
    }

    pub(super) fn restore(self, ready: impl FnOnce(SessionIdentity, &DriverInfo) -> HandshakeStage) -> Restored {
        let Self { address: _, stage, introduction, traits, framing, registrations, shapes, input, unsent } = self;
        let stage = match stage {
            SavedStage::AwaitingStartup => HandshakeStage::AwaitingStartup,
            SavedStage::AwaitingLogin(version, begun) => HandshakeStage::AwaitingLogin(version, begun),
            SavedStage::Ready { version, login, keyspace } => {
                ready(SessionIdentity::new(version, login, keyspace.map(Into::into)), &introduction)
            }
        };
        Restored { state: State { stage, framing, registrations, shapes, traits }, introduction, input, unsent }
    }

    /// How many bytes of unhandled requests and unsent replies the snapshot holds.
    pub fn size(&self) -> usize {
        self.input.size() + self.unsent.len()
    }
}

#[derive(Serialize, Deserialize)]
enum SavedStage {
    AwaitingStartup,
    AwaitingLogin(Version, Login),
    Ready { version: Version, login: Option<Login>, keyspace: Option<String> },
}
