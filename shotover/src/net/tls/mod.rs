//! TLS towards clients and towards nodes.
//!
//! rustls does every handshake and carries all traffic. OpenSSL reads what rustls cannot: PKCS#12 files, and the
//! certificates of `trust.rs`.

mod error;
mod files;
mod names;
mod pkcs12;
mod signature;
mod sink;
mod source;
mod trust;

pub(crate) use error::{TlsError, explain};
pub(crate) use files::{CertificateFile, Expiry};
pub(crate) use sink::{Certificate, Connector, SinkTls};
pub(crate) use source::{Acceptor, SourceTls};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use std::sync::Arc;

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
