//! Puts a chain together from its list in the topology file.
//!
//! Checking a file and starting its chains are one walk, so that the two cannot disagree.

use super::launch::Launcher;
use super::sinks::{ClusterSinkConfig, SingleSinkConfig};
use crate::chain::{ChainFactory, NoSink, Setup, StageFactory, Transform};
use crate::cluster::{Scope, SinkSettings};
use crate::message::{Login, SinkFactory};
use crate::migrate::{Side, Sides};
use crate::net::Address;
use crate::yaml::{Mistake, YamlNode};

use std::mem::replace;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use tokio::task::JoinSet;

/// A few aliases can stand for thousands of sinks. A request also takes some stack for each transform that it passes.
const MAX_ENTRIES: usize = 1000;

pub(crate) struct Builder<'a> {
    find: Find,
    /// `None` while only checking, when nothing is started, bound or logged.
    pub(super) launcher: Option<&'a mut Launcher>,
    pub mistakes: Vec<Mistake>,
    /// The sinks that a check did not start, those of sub-chains included.
    pub unstarted_sinks: Vec<SinkSettings>,
    pub tees: Vec<TeeEntry>,
    pub(super) switch_ports: Vec<NonZeroU16>,
    /// Set if drivers can go round the source's chain.
    pub bypass: Option<Bypass>,
    pub(super) current: ChainContext,
    /// Where the source whose chain is being built listens.
    listen_addr: Address,
    entries: usize,
}

pub(crate) struct TeeEntry {
    pub label: String,
    pub configured: Side,
    /// `None` while only checking.
    pub(super) sides: Option<Arc<Sides>>,
    /// Where each side's sink is in `unstarted_sinks`.
    pub sinks: [Option<usize>; 2],
}

/// What is known of the chain being built.
#[derive(Default)]
pub(super) struct ChainContext {
    pub label: String,
    /// The login that the chain's sink uses for discovery, unless the sink has its own.
    pub login: Option<Login>,
    /// The Tees, as indices into `tees`, of which the chain's sink is a side.
    pub side_of: Vec<(usize, Side)>,
    /// 1 for a source's own chain, and more for a Tee's.
    depth: usize,
    /// The first transform that every request must meet.
    pub guard: Option<&'static str>,
    pub has_tee: bool,
    /// Whether the chain so far has a Tee whose mirror can get a request that later transforms have not accepted.
    pub has_free_mirror: bool,
    /// The first transform that shares responses, so that some requests go no further.
    sharer: Option<&'static str>,
    /// The first transform that cannot work without tokens.
    token_user: Option<&'static str>,
    /// Whether the chain has CassandraPeersRewrite, which sends drivers to a proxy beside each node.
    rewrites_peers: bool,
}

impl ChainContext {
    pub fn named(label: &str) -> Self {
        Self { label: label.into(), ..Self::default() }
    }
}

/// A warning that drivers can go round a chain: CassandraSinkSingle shows them the nodes' own addresses.
pub(crate) struct Bypass {
    pub finding: String,
    /// Whether drivers that go round the chain skip a guard, such as a Tee or QueryRules.
    pub skips_guard: bool,
}

impl Bypass {
    pub const ADVICE: &str = "Use CassandraSinkCluster, or put a proxy with CassandraPeersRewrite beside each node.";
}

/// One entry of a chain's list.
pub(super) struct Entry {
    /// The transform's type.
    pub kind: &'static str,
    pub name: Option<String>,
    /// The entry's keys, without `name`.
    pub keys: YamlNode,
}

/// What an entry adds to its chain. A part that has a sink ends the chain.
#[derive(Default)]
pub(super) struct Part {
    pub stages: Vec<(&'static str, StageFactory)>,
    pub sink: Option<SinkFactory>,
    pub background: Vec<Arc<JoinSet<()>>>,
}

pub(super) type Make = fn(&mut Builder, Entry) -> Result<Part, Mistake>;

/// Gives the transform that a name in the file stands for, or says why there is none.
pub(super) type Find = fn(&YamlNode) -> Result<(&'static str, Make), Mistake>;

impl<'a> Builder<'a> {
    pub(super) fn checking(find: Find) -> Self {
        let (mistakes, unstarted_sinks, tees, switch_ports, current) = Default::default();
        let listen_addr = Address::from(SocketAddr::from(([127, 0, 0, 1], 9042)));
        Self {
            find,
            listen_addr,
            launcher: None,
            mistakes,
            unstarted_sinks,
            tees,
            switch_ports,
            bypass: None,
            current,
            entries: 0,
        }
    }

    /// A builder that starts what it builds, on the current runtime. Each chain runs until it is dropped.
    pub(super) fn starting(find: Find, launcher: &'a mut Launcher) -> Self {
        Self { launcher: Some(launcher), ..Self::checking(find) }
    }

    pub(super) fn is_starting(&self) -> bool {
        self.launcher.is_some()
    }

    /// Builds a chain from the list under `owner`'s key `chain`, or from `owner` if that is a list. The result is
    /// only fit for use if `mistakes` stays empty.
    pub fn chain(&mut self, owner: &YamlNode, label: &str) -> ChainFactory {
        self.chain_with(owner, ChainContext::named(label))
    }

    /// Builds a source's chain. A mistake in the source's own keys is left to the caller.
    pub(super) fn source(&mut self, source: &YamlNode) -> ChainFactory {
        if let Some(Ok(address)) = source.get("listen_addr").map(YamlNode::read) {
            self.listen_addr = address;
        }
        self.chain(source, source.get("name").and_then(YamlNode::text).unwrap_or_default())
    }

    pub(super) fn chain_with(&mut self, owner: &YamlNode, context: ChainContext) -> ChainFactory {
        let inner = ChainContext { depth: self.current.depth + 1, sharer: self.current.sharer, ..context };
        let outer = replace(&mut self.current, inner);
        let chain = self.parts(owner);
        self.current = outer;
        chain
    }

    fn parts(&mut self, owner: &YamlNode) -> ChainFactory {
        let mut chain = ChainFactory { stages: Vec::new(), sink: NoSink::factory(), background: Vec::new() };
        let list = owner.get("chain").unwrap_or(owner);
        let Some(items @ [_, ..]) = list.items() else {
            self.mistakes.push(list.mistake("expected `chain`, a list of transforms that ends in a sink"));
            return chain;
        };
        for (index, item) in items.iter().enumerate() {
            match self.part(item, index + 1 == items.len()) {
                Ok(part) => {
                    chain.stages.extend(part.stages);
                    chain.background.extend(part.background);
                    chain.sink = part.sink.unwrap_or(chain.sink);
                }
                Err(mistake) => self.mistakes.push(mistake),
            }
        }
        chain
    }

    fn part(&mut self, item: &YamlNode, is_last: bool) -> Result<Part, Mistake> {
        let (heading, keys) = item.variant()?;
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(heading.mistake(format_args!("a file can have at most {MAX_ENTRIES} transforms and sinks")));
        }
        let (kind, make) = (self.find)(heading)?;
        if let Some(launcher) = &mut self.launcher {
            launcher.launched.entries.push((self.current.label.clone(), kind));
        }
        let name = keys.get("name").map(YamlNode::read).transpose()?.flatten();
        let part = make(self, Entry { kind, name, keys: keys.without("name") })?;
        self.current.rewrites_peers |= kind == "CassandraPeersRewrite";
        match (part.sink.is_some(), is_last) {
            (true, false) => Err(heading.mistake(format_args!("{kind} ends a chain, so it must come last"))),
            (false, true) => Err(heading.mistake(format_args!("{kind} cannot end a chain; add a sink after it"))),
            _ => Ok(part),
        }
    }

    fn sink(&mut self, entry: &Entry, settings: anyhow::Result<SinkSettings>) -> Result<Part, Mistake> {
        let mut settings = settings.map_err(|why| entry.keys.mistake(format_args!("{}: {why:#}", entry.kind)))?;
        let ChainContext { label, login, side_of, depth, guard, token_user, rewrites_peers, .. } = &self.current;
        if let (Scope::Single(_), Some(user)) = (&settings.cluster.scope, token_user) {
            let fault = "CassandraSinkSingle does not know the tables' keys; use CassandraSinkCluster";
            return Err(entry.keys.mistake(format_args!("{user} goes by partition, and {fault}")));
        }
        settings.policy.chain.clone_from(label);
        if login.is_some() && entry.keys.get("credentials_file").is_none() {
            settings.cluster.credentials.clone_from(login);
        }
        if matches!(settings.cluster.scope, Scope::Single(_)) && *depth == 1 && !rewrites_peers {
            let skipped = guard.map_or(String::new(), |guard| format!(", and so round its {guard}"));
            let finding = format!(
                "drivers can go round the chain of source {label:?}{skipped}: \
                 CassandraSinkSingle shows them the nodes' own addresses"
            );
            self.bypass = Some(Bypass { finding, skips_guard: guard.is_some() });
        }
        let sink = match &mut self.launcher {
            Some(launcher) => {
                if *depth == 1 {
                    settings.inherit_name(&launcher.memories);
                }
                let running = launcher.sink(settings);
                for (tee, side) in side_of {
                    self.tees[*tee].sides.iter().for_each(|sides| sides.set_cluster(*side, running.clone()));
                }
                running.into_sink()
            }
            None => {
                side_of
                    .iter()
                    .for_each(|(tee, side)| self.tees[*tee].sinks[*side as usize] = Some(self.unstarted_sinks.len()));
                self.unstarted_sinks.push(settings);
                NoSink::factory()
            }
        };
        Ok(Part { sink: Some(sink), ..Part::default() })
    }

    /// Builds the list under `owner`'s key `chain` as the rest of the current chain.
    pub(super) fn inline(&mut self, owner: &YamlNode) -> Part {
        let ChainFactory { stages, sink, background } = self.parts(owner);
        Part { stages, sink: Some(sink), background }
    }
}

pub(super) fn transform<T: Transform>(builder: &mut Builder, entry: Entry) -> Result<Part, Mistake> {
    if T::IS_GUARD && !T::IS_TERMINAL {
        if builder.current.has_free_mirror {
            let fault = "stands after a Tee whose mirror compares or can lead, so requests would go round it";
            return Err(entry.keys.mistake(format_args!("{} {fault}; move it before the Tee", entry.kind)));
        }
        if let Some(sharer) = builder.current.sharer {
            let fault = format!("stands after {sharer}, so some requests would go round it; move it before {sharer}");
            return Err(entry.keys.mistake(format_args!("{} {fault}", entry.kind)));
        }
        builder.current.guard.get_or_insert(entry.kind);
    }
    let mut setup = Setup::new(entry.name, &builder.current.label);
    setup.follows_tee = builder.current.has_tee;
    if let Some(launcher) = &builder.launcher {
        (setup.kept_earlier, setup.kept) = (launcher.earlier.kept.clone(), launcher.launched.kept.clone());
    }
    let made = T::new(entry.keys.read()?, &mut setup);
    if let Some(launcher) = &mut builder.launcher {
        launcher.launched.kept = setup.kept;
    }
    builder.current.sharer = builder.current.sharer.or(T::SHARES_RESPONSES.then_some(entry.kind));
    builder.current.token_user = builder.current.token_user.or(setup.needs_tokens.then_some(entry.kind));
    let transform = Arc::new(made.map_err(|why| entry.keys.mistake(format_args!("{}: {why}", entry.kind)))?);
    if let Some(launcher) = &mut builder.launcher {
        launcher.launched.transforms.push(transform.clone());
    }
    Ok(Part {
        stages: vec![(entry.kind, Arc::new(move |_| Box::new(transform.clone())))],
        sink: T::IS_TERMINAL.then(NoSink::factory),
        background: builder.is_starting().then(|| Arc::new(setup.tasks.into_iter().collect())).into_iter().collect(),
    })
}

pub(super) fn cluster_sink(builder: &mut Builder, entry: Entry) -> Result<Part, Mistake> {
    builder.sink(&entry, entry.keys.read::<ClusterSinkConfig>()?.settings(&builder.listen_addr))
}

pub(super) fn single_sink(builder: &mut Builder, entry: Entry) -> Result<Part, Mistake> {
    builder.sink(&entry, entry.keys.read::<SingleSinkConfig>()?.settings())
}
