//! What exists only so that Shotover 0.7's files load, or are refused with a plain reason.

use super::builder::{Builder, Entry, Part};
use crate::yaml::{Mistake, YamlNode};
use crate::{Error, Next, Request, Response, Setup, Transform};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::num::NonZeroUsize;

/// Shotover 0.7's other protocols. Each is a kind of source, and begins the names of that source's transforms.
pub(super) const OTHER_PROTOCOLS: [&str; 4] = ["Valkey", "Redis", "Kafka", "OpenSearch"];

/// Whether Shotover 0.7 has a transform of this name that this proxy lacks.
pub(super) fn is_unsupported_transform(name: &str) -> bool {
    ["Protect", "DebugForceEncode", "DebugForceParse", "DebugLogToFile"].contains(&name)
        || OTHER_PROTOCOLS.iter().any(|protocol| name.starts_with(protocol))
}

/// Explains what has changed, if the topology is laid out as in Shotover's early releases.
pub(super) fn older_layout(topology: &YamlNode) -> Option<Mistake> {
    let is_old = |key: &&YamlNode| matches!(key.text(), Some("chain_config" | "source_to_chain_mapping"));
    Some(topology.entries().iter().map(|(key, _)| key).find(is_old)?.mistake(
        "this is Shotover's older layout. `sources` is now a list, and each source has its own `name` and `chain`: \
         `sources: [Cassandra: {name: NAME, listen_addr: ADDRESS, chain: [TRANSFORMS]}]`. Move each chain of \
         `chain_config` into its source, then delete `chain_config` and `source_to_chain_mapping`",
    ))
}

#[derive(Debug, Clone, Deserialize)]
pub(super) enum Transport {
    Tcp,
    WebSocket,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the keys are only checked")]
pub(super) struct ParallelMap {
    parallelism: NonZeroUsize,
    ordered_results: bool,
    chain: IgnoredAny,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the keys are only checked")]
pub(super) struct ConnectionBalanceAndPool {
    max_connections: NonZeroUsize,
    chain: IgnoredAny,
}

/// Builds `ParallelMap` or `ConnectionBalanceAndPool` as one copy of its sub-chain, since sinks already pool.
pub(super) fn inline_chain<Keys: DeserializeOwned>(builder: &mut Builder, entry: Entry) -> Result<Part, Mistake> {
    if builder.is_starting() {
        tracing::info!("{} runs its chain once: connections to nodes are already pooled and shared", entry.kind);
    }
    let part = builder.inline(&entry.keys);
    entry.keys.read::<Keys>().map(|_| part)
}

/// A transform that does nothing: one write to a node already carries all the requests that are ready for it.
#[derive(Deserialize)]
pub(super) struct Coalesce {
    flush_when_buffered_message_count: Option<usize>,
    flush_when_millis_since_last_flush: Option<u64>,
}

impl Transform for Coalesce {
    type Config = Self;
    const IS_GUARD: bool = false;

    fn new(config: Self, setup: &mut Setup) -> Result<Self, Error> {
        if config.flush_when_buffered_message_count.is_none() && config.flush_when_millis_since_last_flush.is_none() {
            return Err("give flush_when_buffered_message_count or flush_when_millis_since_last_flush".into());
        }
        setup.spawn(async { tracing::info!("Coalesce holds nothing back: requests to a node already share writes") });
        Ok(config)
    }

    fn wants(&self, _: &Request) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        next.run(request).await
    }
}
