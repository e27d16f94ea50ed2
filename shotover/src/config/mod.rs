//! The two configuration files, and the chains that are built from them.

mod builder;
mod compatibility;
pub(crate) mod credentials;
mod launch;
mod registry;
mod sinks;
mod tee;
mod topology;

pub(crate) use builder::Bypass;
pub(crate) use launch::{Launched, Launcher};
pub use registry::register;
pub(crate) use topology::{ChainConfig, SourceConfig, TopologyFile};

use crate::yaml::Document;
use anyhow::Result;
use serde::Deserialize;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::Path;

/// `config.yaml`: what applies to the whole process.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    /// Comma-separated `tracing` directives.
    pub main_log_level: String,
    pub observability_interface: Option<SocketAddr>,
    #[serde(default)]
    pub limits: ProcessLimits,
    #[serde(default)]
    pub observability: crate::observe::Options,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            main_log_level: "info".into(),
            observability_interface: None,
            limits: ProcessLimits::default(),
            observability: Default::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ProcessLimits {
    /// The most bytes of requests in flight, partial requests and unsent replies, of all clients together.
    pub max_buffered_bytes: NonZeroUsize,
    pub max_prepared_statements: NonZeroUsize,
    pub max_prepared_bytes: NonZeroUsize,
}

impl Default for ProcessLimits {
    fn default() -> Self {
        Self {
            max_buffered_bytes: const { NonZeroUsize::new(256 << 20).unwrap() },
            max_prepared_statements: const { NonZeroUsize::new(50_000).unwrap() },
            max_prepared_bytes: const { NonZeroUsize::new(64 << 20).unwrap() },
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Document::open(path)?.read()
    }
}
