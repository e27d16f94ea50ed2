//! The consistency, flags and optional fields that end a QUERY, an EXECUTE or a BATCH.

use super::{Put, Reader, Value, Version};
use anyhow::{Result, ensure};

pub mod consistency {
    pub const ANY: u16 = 0;
    pub const ONE: u16 = 1;
    pub const TWO: u16 = 2;
    pub const THREE: u16 = 3;
    pub const QUORUM: u16 = 4;
    pub const ALL: u16 = 5;
    pub const LOCAL_QUORUM: u16 = 6;
    pub const EACH_QUORUM: u16 = 7;
    pub const SERIAL: u16 = 8;
    pub const LOCAL_SERIAL: u16 = 9;
    pub const LOCAL_ONE: u16 = 10;
    pub const NODE_LOCAL: u16 = 11;
}

const VALUES: i32 = 0x01;
const SKIP_METADATA: i32 = 0x02;
const PAGE_SIZE: i32 = 0x04;
const PAGING_STATE: i32 = 0x08;
const SERIAL_CONSISTENCY: i32 = 0x10;
const TIMESTAMP: i32 = 0x20;
const NAMES: i32 = 0x40;
const KEYSPACE: i32 = 0x80;
const NOW_IN_SECONDS: i32 = 0x100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    pub consistency: u16,
    pub values: Vec<Value>,
    /// One for each value, or none.
    pub names: Vec<String>,
    pub skip_metadata: bool,
    pub page_size: Option<i32>,
    pub paging_state: Option<Vec<u8>>,
    pub serial_consistency: Option<u16>,
    pub timestamp: Option<i64>,
    pub keyspace: Option<String>,
    pub now_in_seconds: Option<i32>,
}

impl Parameters {
    pub(super) fn write(&self, body: &mut Vec<u8>, version: Version) {
        let flags = [
            (VALUES, !self.values.is_empty()),
            (SKIP_METADATA, self.skip_metadata),
            (PAGE_SIZE, self.page_size.is_some()),
            (PAGING_STATE, self.paging_state.is_some()),
            (SERIAL_CONSISTENCY, self.serial_consistency.is_some()),
            (TIMESTAMP, self.timestamp.is_some()),
            (NAMES, !self.names.is_empty()),
            (KEYSPACE, self.keyspace.is_some()),
            (NOW_IN_SECONDS, self.now_in_seconds.is_some()),
        ];
        let flags: i32 = flags.iter().filter(|(_, set)| *set).map(|(bit, _)| bit).sum();
        body.short(self.consistency);
        match version {
            Version::V5 => body.int(flags),
            _ => body.byte(flags as u8),
        };
        if !self.values.is_empty() {
            body.short(self.values.len() as u16);
        }
        for (index, value) in self.values.iter().enumerate() {
            if let Some(name) = self.names.get(index) {
                body.string(name);
            }
            value.write(body);
        }
        self.page_size.into_iter().fold(&mut *body, Put::int);
        self.paging_state.as_deref().into_iter().fold(&mut *body, Put::bytes);
        self.serial_consistency.into_iter().fold(&mut *body, Put::short);
        self.timestamp.into_iter().fold(&mut *body, Put::long);
        self.keyspace.as_deref().into_iter().fold(&mut *body, Put::string);
        self.now_in_seconds.into_iter().fold(body, Put::int);
    }

    pub(super) fn read(body: &mut Reader, version: Version) -> Result<Parameters> {
        let consistency = read_consistency(body)?;
        let flags = if version == Version::V5 { body.int()? } else { body.byte()?.into() };
        let has = |bit| flags & bit != 0;
        let mut names = Vec::new();
        let values = body.when(has(VALUES), |body| {
            body.list(|body| {
                names.extend(body.when(has(NAMES), Reader::string)?);
                Value::read(body, version)
            })
        })?;
        let parameters = Parameters {
            consistency,
            values: values.unwrap_or_default(),
            names,
            skip_metadata: has(SKIP_METADATA),
            page_size: body.when(has(PAGE_SIZE), Reader::int)?,
            paging_state: body.when(has(PAGING_STATE), Reader::bytes)?.flatten().map(Vec::from),
            serial_consistency: body.when(has(SERIAL_CONSISTENCY), read_consistency)?,
            timestamp: body.when(has(TIMESTAMP), Reader::long)?,
            keyspace: body.when(has(KEYSPACE), Reader::string)?,
            now_in_seconds: body.when(has(NOW_IN_SECONDS), Reader::int)?,
        };
        ensure!(parameters.timestamp != Some(i64::MIN), "the timestamp is out of bounds");
        Ok(parameters)
    }
}

fn read_consistency(body: &mut Reader) -> Result<u16> {
    let code = body.short()?;
    ensure!(code <= consistency::NODE_LOCAL, "unknown consistency {code}");
    Ok(code)
}
