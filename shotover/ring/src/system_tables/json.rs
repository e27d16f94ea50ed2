//! Values as `SELECT JSON` and `toJson` write them, down to the spaces.

use std::net::{Ipv4Addr, Ipv6Addr};

use uuid::Uuid;

use super::wire::{self, BIGINT, BLOB, INET, INT, MAP, SET, TEXT, UUID};
use shotover_cql::protocol::table::{Cell, Column};

pub(super) fn row(columns: &[Column], cells: &[Cell]) -> String {
    let field = |(column, cell): (&Column, &Cell)| {
        // A name that needs quotes in CQL keeps them inside the JSON string.
        let name = &column.name;
        let name = if *name == name.to_lowercase() { string(name) } else { string(&format!("\"{name}\"")) };
        format!("{name}: {}", value(&column.data_type, cell.as_deref()))
    };
    format!("{{{}}}", join(columns.iter().zip(cells).map(field)))
}

pub(super) fn value(data_type: &[u8], cell: Option<&[u8]>) -> String {
    let (Some(bytes), Some((outer, inner))) = (cell, data_type.split_at_checked(2)) else {
        return "null".into();
    };
    match (outer, inner.split_at_checked(2)) {
        (SET, _) => format!("[{}]", join(wire::elements(bytes).map(|item| scalar(inner, item)))),
        (MAP, Some((key_type, value_type))) => {
            let items: Vec<_> = wire::elements(bytes).collect();
            let entry = |[key, value]: &[&[u8]; 2]| format!("{}: {}", scalar(key_type, key), scalar(value_type, value));
            format!("{{{}}}", join(items.as_chunks().0.iter().map(entry)))
        }
        _ => scalar(data_type, bytes),
    }
}

fn scalar(data_type: &[u8], bytes: &[u8]) -> String {
    let json = match data_type {
        TEXT => Some(string(&String::from_utf8_lossy(bytes))),
        INT => bytes.try_into().ok().map(|bytes| i32::from_be_bytes(bytes).to_string()),
        BIGINT => bytes.try_into().ok().map(|bytes| i64::from_be_bytes(bytes).to_string()),
        UUID => Uuid::from_slice(bytes).ok().map(|uuid| format!("\"{uuid}\"")),
        INET => address(bytes).map(|address| string(&address)),
        BLOB => Some(format!("\"0x{}\"", hex::encode(bytes))),
        _ => None,
    };
    json.unwrap_or_else(|| "null".into())
}

/// Java writes all eight groups of an IPv6 address.
fn address(bytes: &[u8]) -> Option<String> {
    if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
        return Some(Ipv4Addr::from(octets).to_string());
    }
    let groups = Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).segments();
    Some(groups.map(|group| format!("{group:x}")).join(":"))
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
