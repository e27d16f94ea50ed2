//! Tee's keys in the topology file.

use super::builder::{Builder, ChainContext, Entry, Part, TeeEntry};
use super::credentials;
use crate::migrate::{OnMismatch, Side, TeeSettings};
use crate::yaml::Mistake;
use serde::Deserialize;
use serde::de::IgnoredAny;

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use tracing::info;

const DEFAULT_QUEUE: usize = 64 << 20;

#[derive(Deserialize)]
struct Keys {
    #[serde(rename = "chain")]
    _chain: IgnoredAny,
    behavior: Option<Behavior>,
    #[serde(default)]
    writes_only: bool,
    credentials_file: Option<PathBuf>,
    max_queued_bytes: Option<NonZeroUsize>,
    switch_port: Option<NonZeroU16>,
    result_source: Option<Side>,
    buffer_size: Option<usize>,
    timeout_micros: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
enum Behavior {
    Ignore,
    LogWarningOnMismatch,
    FailOnMismatch,
    SubchainOnMismatch(IgnoredAny),
}

pub(super) fn make(builder: &mut Builder, Entry { kind, name, keys: node }: Entry) -> Result<Part, Mistake> {
    let blame = |key, why: String| node.get(key).unwrap_or(&node).mistake(why);
    let keys = node.read::<Keys>();
    let file = keys.as_ref().ok().and_then(|keys| keys.credentials_file.as_deref());
    let login = file.map_or(Ok(None), |file| credentials::load(Some(file)));

    let (label, number) = (name.as_deref().unwrap_or("tee_chain"), builder.tees.len());
    let configured = keys.as_ref().ok().and_then(|keys| keys.result_source).unwrap_or(Side::Regular);
    let port = keys.as_ref().ok().and_then(|keys| keys.switch_port);
    let sides = builder.launcher.as_mut().map(|launcher| launcher.tee(label, configured, port)).transpose();
    let sides = sides.map_err(|why| blame("switch_port", format!("cannot listen on the switch_port: {why}")))?;
    builder.tees.push(TeeEntry { label: label.into(), configured, sides: sides.clone(), sinks: [None; 2] });
    builder.current.side_of.push((number, Side::Regular));

    // The sub-chains come first, so that their mistakes are found whatever else is wrong.
    let mut context = ChainContext::named(label);
    (context.login, context.side_of) = (login.as_ref().ok().cloned().flatten(), vec![(number, Side::Tee)]);
    let chain = builder.chain_with(&node, context);
    let mismatch_label = name.as_ref().map_or("mismatch_chain".into(), |name| format!("{name}.mismatch"));
    let subchain = node.get("behavior").and_then(|behavior| behavior.get("SubchainOnMismatch"));
    let subchain = subchain.map(|list| builder.chain(list, &mismatch_label));

    let (keys, login) = (keys?, login.map_err(|why| blame("credentials_file", format!("{why:#}")))?);
    let on_mismatch = match keys.behavior {
        None | Some(Behavior::Ignore) => None,
        Some(Behavior::LogWarningOnMismatch) => Some(OnMismatch::Log),
        Some(Behavior::FailOnMismatch) => Some(OnMismatch::Fail),
        Some(Behavior::SubchainOnMismatch(_)) => Some(OnMismatch::Run(
            subchain.ok_or_else(|| blame("behavior", "SubchainOnMismatch needs a list of transforms".into()))?,
        )),
    };
    let can_lead = keys.switch_port.is_some() || keys.result_source == Some(Side::Tee);
    builder.current.has_free_mirror |= can_lead || on_mismatch.is_some();
    builder.current.has_tee = true;
    builder.current.guard.get_or_insert(kind);
    if let Some(port) = keys.switch_port {
        if builder.switch_ports.contains(&port) {
            return Err(blame("switch_port", format!("another Tee has the switch_port {port}")));
        }
        builder.switch_ports.push(port);
    }
    if builder.is_starting() && (keys.buffer_size.is_some() || keys.timeout_micros.is_some()) {
        info!(
            "Tee ignores buffer_size and timeout_micros: its queue is bounded by max_queued_bytes, and never waited for"
        );
    }
    let (writes_only, max_queued_bytes) =
        (keys.writes_only, keys.max_queued_bytes.map_or(DEFAULT_QUEUE, NonZeroUsize::get));
    let tee = sides.map(|sides| TeeSettings { sides, chain, on_mismatch, writes_only, login, max_queued_bytes });
    Ok(Part { stages: Vec::from_iter(tee.map(|tee| (kind, tee.into_stage()))), ..Part::default() })
}
