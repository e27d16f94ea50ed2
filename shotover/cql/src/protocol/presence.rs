//! How a proxy asks a sibling whether it is serving or leaving.
//!
//! The question is an OPTIONS on an agreed stream, as the first thing on a connection. It needs no login
//! and no TLS, and its answer holds nothing else. Any other CQL server gives an ordinary SUPPORTED.

use super::envelope::{Header, Opcode, Version};
use super::reply::Reply;
use super::wire::Writer;

pub const PROBE: Header =
    Header { version: Version::V4, is_response: false, flags: 0, stream: 0x5350, opcode: Opcode::OPTIONS };

const KEY: &str = "SHOTOVER_PRESENCE";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Serving,
    /// The proxy is running, but should not be counted on: it has no cluster yet, or is about to leave.
    Unready,
    /// The proxy is stopping, and drivers should be told that it is gone.
    Leaving,
}

impl Presence {
    fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Unready => "unready",
            Self::Leaving => "leaving",
        }
    }

    pub fn to_reply(self) -> Reply<'static> {
        Reply::new(Opcode::SUPPORTED, Writer::default().short(1).string(KEY).string_list(&[self.name()]).finish())
    }

    pub fn of(supported: &Reply) -> Self {
        let says = |presence: &Self| presence.to_reply() == *supported;
        [Self::Unready, Self::Leaving].into_iter().find(says).unwrap_or(Self::Serving)
    }
}
