//! OPTIONS, STARTUP and the refusal of a version, in the words that drivers look for.

use super::compression::Compression;
use super::envelope::{Opcode, Version};
use super::error::ErrorCode;
use super::reply::Reply;
use super::wire::{Malformed, Reader, Result, Writer};

/// What a cluster tells a client before it logs in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Greeting {
    pub cql_versions: Vec<String>,
    pub highest_version: Version,
    /// The class that checks logins, if the cluster asks for one. gocql accepts only names that it knows.
    pub authenticator: Option<String>,
}

impl Greeting {
    /// `version` is that of the connection on which the node gave `supported`.
    pub fn from_supported(supported: &Reply, version: Version, authenticator: Option<String>) -> Result<Self> {
        let mut reader = supported.message()?;
        let mut greeting = Self { cql_versions: Vec::new(), highest_version: version, authenticator };
        for _ in 0..reader.short()? {
            match (reader.string()?, reader.string_list()?) {
                ("CQL_VERSION", values) => greeting.cql_versions = values.into_iter().map(String::from).collect(),
                ("PROTOCOL_VERSIONS", values) if values.contains(&"5/v5") => greeting.highest_version = Version::V5,
                _ => {}
            }
        }
        Ok(greeting)
    }

    /// The answer to a client's OPTIONS. It leaves out the cluster's options that the proxy does not implement.
    pub fn supported(&self) -> Reply<'static> {
        let mut body = Writer::default();
        body.short(3);
        body.string("PROTOCOL_VERSIONS").string_list(&version_names(self.highest_version));
        body.string("COMPRESSION").string_list(&["snappy", "lz4"]);
        body.string("CQL_VERSION").string_list(&self.cql_versions);
        Reply::new(Opcode::SUPPORTED, body.finish())
    }

    pub fn answer_to_startup(&self) -> Reply<'static> {
        match &self.authenticator {
            Some(class) => Reply::new(Opcode::AUTHENTICATE, Writer::default().string(class).finish()),
            None => Reply::new(Opcode::READY, Vec::new()),
        }
    }
}

fn version_names(highest: Version) -> Vec<String> {
    Version::ALL.iter().filter(|&&version| version <= highest).map(Version::to_string).collect()
}

/// What the proxy acts on in a client's STARTUP.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Startup<'a> {
    pub compression: Option<Compression>,
    pub driver_name: &'a str,
    /// The same on all the connections of one session, if its driver gives any.
    pub client_id: &'a str,
}

impl<'a> Startup<'a> {
    pub fn read(version: Version, body: &'a [u8]) -> Result<Self> {
        let (mut reader, mut startup, mut has_cql_version) = (Reader::new(body), Self::default(), false);
        for _ in 0..reader.short()? {
            match (reader.string()?.to_ascii_uppercase().as_str(), reader.string()?) {
                ("CQL_VERSION", _) => has_cql_version = true,
                ("DRIVER_NAME", name) => startup.driver_name = name,
                ("CLIENT_ID", id) => startup.client_id = id,
                ("COMPRESSION", name) => startup.compression = Some(compression_named(name, version)?),
                _ => {}
            }
        }
        if has_cql_version { Ok(startup) } else { Err(Malformed("Missing value CQL_VERSION in STARTUP message")) }
    }
}

fn compression_named(name: &str, version: Version) -> Result<Compression> {
    match name.to_ascii_lowercase().as_str() {
        "lz4" => Ok(Compression::Lz4),
        "snappy" if version < Version::V5 => Ok(Compression::Snappy),
        "snappy" => Err(Malformed("Snappy compression is not supported in protocol V5")),
        _ => Err(Malformed("Unknown compression algorithm")),
    }
}

/// The STARTUP that the proxy sends to nodes.
pub fn startup_body() -> Vec<u8> {
    let options = [
        ("CQL_VERSION", "3.0.0"),
        ("DRIVER_NAME", "Shotover"),
        ("DRIVER_VERSION", env!("CARGO_PKG_VERSION")),
        // Without this option an overloaded node stops reading the socket, and stalls every client that shares it.
        ("THROW_ON_OVERLOAD", "1"),
    ];
    let mut body = Writer::default();
    body.short(options.len() as u16);
    options.iter().fold(&mut body, |body, (key, value)| body.string(key).string(value)).finish()
}

/// The whole envelope that makes a driver try a lower version.
pub fn version_refusal(number: u8, stream: i16, highest: Version) -> Vec<u8> {
    let supported = version_names(highest).join(", ");
    let message = format!("Invalid or unsupported protocol version ({number}); supported versions are ({supported})");
    let reply = Reply::error(ErrorCode::PROTOCOL, message);
    let mut header = reply.header(highest, stream).to_bytes(reply.body.len()).to_vec();
    if let 1 | 2 = number {
        // v1 and v2 clients can only read their own header, whose stream is one byte.
        header[0] = 0x80 | number;
        header.remove(3);
    }
    [&header, &*reply.body].concat()
}
