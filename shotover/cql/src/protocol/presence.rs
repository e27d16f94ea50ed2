//! How a proxy asks a sibling whether it is serving or leaving.
//!
//! The question is an OPTIONS on an agreed stream, as the first thing on a connection. It needs no login
//! and no TLS. Any other CQL server gives an ordinary SUPPORTED.

use super::envelope::{Header, Opcode, Version};
use super::reply::Reply;
use super::wire::{Result, Writer};
use std::net::SocketAddr;
use uuid::Uuid;

pub const PROBE: Header =
    Header { version: Version::V4, is_response: false, flags: 0, stream: 0x5350, opcode: Opcode::OPTIONS };

const PRESENCE: &str = "SHOTOVER_PRESENCE";
const INTRODUCTION: &str = "SHOTOVER_PROXY";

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
}

/// What a proxy that is found through DNS says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Introduction {
    pub address: SocketAddr,
    pub data_center: String,
    pub rack: String,
    pub host_id: Uuid,
    /// Digests that only a proxy of the same cluster recognises.
    pub cluster_marks: Vec<Uuid>,
}

impl Introduction {
    fn to_list(&self) -> Vec<String> {
        let ids = [&self.host_id].into_iter().chain(&self.cluster_marks).map(Uuid::to_string);
        [self.address.to_string(), self.data_center.clone(), self.rack.clone()].into_iter().chain(ids).collect()
    }

    fn from_list(list: &[&str]) -> Option<Self> {
        let &[address, data_center, rack, host_id, ref marks @ ..] = list else { return None };
        Some(Self {
            address: address.parse().ok()?,
            data_center: data_center.into(),
            rack: rack.into(),
            host_id: host_id.parse().ok()?,
            cluster_marks: marks.iter().filter_map(|mark| mark.parse().ok()).collect(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProbeAnswer {
    pub presence: Presence,
    pub introduction: Option<Introduction>,
}

impl ProbeAnswer {
    pub fn to_reply(&self) -> Reply<'static> {
        let mut body = Writer::default();
        body.short(1 + u16::from(self.introduction.is_some())).string(PRESENCE).string_list(&[self.presence.name()]);
        if let Some(introduction) = &self.introduction {
            body.string(INTRODUCTION).string_list(&introduction.to_list());
        }
        Reply::new(Opcode::SUPPORTED, body.finish())
    }

    pub fn read(supported: &Reply) -> Result<Self> {
        let (mut reader, mut answer) = (supported.message()?, Self { presence: Presence::Serving, introduction: None });
        for _ in 0..reader.short()? {
            match (reader.string()?, reader.string_list()?) {
                (PRESENCE, names) => {
                    let said = [Presence::Unready, Presence::Leaving].into_iter().find(|it| names == [it.name()]);
                    answer.presence = said.unwrap_or(Presence::Serving);
                }
                (INTRODUCTION, list) => answer.introduction = Introduction::from_list(&list),
                _ => {}
            }
        }
        Ok(answer)
    }
}
