//! How far a client has come, in its handshake and towards being closed.

use super::shapes::Shapes;
use super::traits::Traits;
use crate::message::{Login, Session};
use shotover_cql::protocol::envelope::{Framing, Version};
use shotover_cql::protocol::event::Registrations;
use std::rc::Rc;

/// Everything that the client has told the proxy. None of it is tied to a node or a connection to one.
#[derive(Default)]
pub(super) struct State {
    pub stage: HandshakeStage,
    pub framing: Framing,
    pub registrations: Registrations,
    pub shapes: Shapes,
    pub traits: Traits,
}

#[derive(Default, Clone)]
pub(super) enum HandshakeStage {
    #[default]
    AwaitingStartup,
    /// With the steps of the login that are done, if it has several.
    AwaitingLogin(Version, Login),
    Ready(Rc<Session>),
}

impl HandshakeStage {
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::AwaitingStartup => None,
            Self::AwaitingLogin(version, _) => Some(*version),
            Self::Ready(session) => Some(session.identity.version()),
        }
    }
}

/// How near a client is to being closed. It only ever moves down this list, and may skip steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// New requests are refused in a way that sends drivers to another proxy.
    Redirecting,
    /// New requests are refused, and the connection closes when those in flight are answered.
    Draining,
    /// The client closed its side or sent an unreadable frame. Pending responses are still written.
    ReadClosed,
    Closed,
}
