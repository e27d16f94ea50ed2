//! The wire forms of the few types that `system.local` and the peers tables use.

use std::net::IpAddr;

use shotover_cql::text::KeyType;

pub(super) const BIGINT: &[u8] = &[0, 0x02];
pub(super) const BLOB: &[u8] = &[0, 0x03];
pub(super) const INT: &[u8] = &[0, 0x09];
pub(super) const UUID: &[u8] = &[0, 0x0c];
pub(super) const TEXT: &[u8] = &[0, 0x0d];
pub(super) const INET: &[u8] = &[0, 0x10];
pub(super) const MAP: &[u8] = &[0, 0x21];
pub(super) const SET: &[u8] = &[0, 0x22];

pub(super) fn literal_type(data_type: &[u8]) -> KeyType {
    match data_type {
        INT => KeyType::Int,
        UUID => KeyType::Uuid,
        TEXT => KeyType::Text,
        INET => KeyType::Inet,
        _ => KeyType::Other,
    }
}

pub(super) fn inet(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub(super) fn text_set(mut elements: Vec<&str>) -> Vec<u8> {
    elements.sort_unstable();
    let mut set = Vec::from((elements.len() as u32).to_be_bytes());
    for element in elements {
        set.extend_from_slice(&(element.len() as u32).to_be_bytes());
        set.extend_from_slice(element.as_bytes());
    }
    set
}

/// The elements of a list or a set, or a map's keys and values in turn.
pub(super) fn elements(collection: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = collection.get(4..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (length, tail) = rest.split_first_chunk()?;
        let element;
        (element, rest) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some(element)
    })
}
