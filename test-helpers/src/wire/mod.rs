//! The CQL native protocol, versions 3 to 5, and a raw client that speaks it.
//!
//! This shares no code with the proxy, so that the two cannot agree on a mistake.
//!
//! ```no_run
//! # use test_helpers::wire::{Client, Compression, Request, Version};
//! # async fn example(address: std::net::SocketAddr) -> anyhow::Result<()> {
//! let mut client =
//!     Client::to(address).version(Version::V5).compression(Compression::Lz4).connect().await?;
//! let insert = client.prepare("INSERT INTO shop.items (id, name) VALUES (?, ?)").await?;
//! client.call(insert.execute().value(7).value("kettle").tracing()).await?.ok()?;
//!
//! let rows = client.call(Request::query("SELECT name FROM shop.items")).await?.rows()?;
//! assert_eq!(rows.get::<String>(0, "name")?, "kettle");
//! # Ok(())
//! # }
//! ```

mod client;
mod envelope;
mod framing;
mod parameters;
mod primitives;
mod reply;
mod request;
mod results;
pub mod segment;
mod value;

pub use client::{Client, Connector, Socket};
pub use envelope::{Envelope, HEADER_LEN, Header, Version, flag, opcode};
pub use framing::{Compression, Decoder, Encoder};
pub use parameters::{Parameters, consistency};
pub use primitives::{Put, Reader};
pub use reply::{Event, Reply, ServerError, code};
pub use request::{BatchEntry, BatchKind, Message, Request};
pub use results::{Column, Metadata, Prepared, Rows, Type};
pub use value::{FromCell, Value};
