//! A client as it travels to another process: its socket, and all that this one knew about it.

use super::client::{Client, Stage, State};
use super::shapes::Shapes;
use crate::message::{Identity, Login};
use crate::observe::Introduction;
use crate::protocol::decoder::Backlog;
use crate::protocol::envelope::{Framing, Version};
use crate::protocol::event::Registrations;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use tokio::sync::oneshot;

pub(crate) struct Parcel {
    /// The address that its source listens on.
    pub source: SocketAddr,
    pub baggage: Baggage,
    pub socket: OwnedFd,
    /// Until this is used or dropped, this process leaves the socket alone.
    pub verdict: oneshot::Sender<Verdict>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Taken,
    Refused,
}

/// It holds the client's password, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Baggage {
    pub address: SocketAddr,
    stage: PackedStage,
    introduction: Introduction,
    follows_redirects: bool,
    framing: Framing,
    registrations: Registrations,
    shapes: Shapes,
    /// Requests, whole or in part, that were read and not yet handled.
    input: Backlog,
    /// Replies that were not yet written, already framed.
    #[serde(with = "crate::as_base64")]
    unsent: Vec<u8>,
}

impl Baggage {
    /// The bytes of its requests and replies.
    pub fn size(&self) -> usize {
        self.input.size() + self.unsent.len()
    }
}

#[derive(Serialize, Deserialize)]
enum PackedStage {
    AwaitingStartup,
    AwaitingLogin(Version),
    Ready { version: Version, login: Option<Vec<u8>>, keyspace: Option<String> },
}

impl Client {
    /// It leaves the client as it is, in case the successor does not take it.
    pub(super) fn pack(&self, input: Backlog) -> Baggage {
        let State { stage, framing, registrations, shapes, follows_redirects } = &*self.state.borrow();
        let stage = match stage {
            Stage::AwaitingStartup => PackedStage::AwaitingStartup,
            Stage::AwaitingLogin(version) => PackedStage::AwaitingLogin(*version),
            Stage::Ready(session) => PackedStage::Ready {
                version: session.identity.version(),
                login: session.identity.login().map(|login| login.token().into()),
                keyspace: session.identity.keyspace().map(String::from),
            },
        };
        Baggage {
            address: self.address,
            stage,
            introduction: self.meter.introduction(),
            follows_redirects: *follows_redirects,
            framing: *framing,
            registrations: *registrations,
            shapes: shapes.clone(),
            input,
            unsent: self.out.borrow_mut().copy_unsent(),
        }
    }

    /// Returns what its decoder is to start from.
    pub(super) fn unpack(&self, baggage: Baggage) -> Backlog {
        let Baggage {
            address: _,
            stage,
            introduction,
            follows_redirects,
            framing,
            registrations,
            shapes,
            input,
            unsent,
        } = baggage;
        let stage = match stage {
            PackedStage::AwaitingStartup => Stage::AwaitingStartup,
            PackedStage::AwaitingLogin(version) => Stage::AwaitingLogin(version),
            PackedStage::Ready { version, login, keyspace } => {
                let identity =
                    Identity::new(version, login.as_deref().map(Login::from_token), keyspace.map(Into::into));
                self.ready(identity)
            }
        };
        if let Some(version) = stage.version() {
            self.meter.started(version, introduction);
        }
        self.state.replace(State { stage, framing, registrations, shapes, follows_redirects });
        let mut out = self.out.borrow_mut();
        out.push_raw(&unsent);
        out.set_framing(framing);
        input
    }
}
