//! What happened in a simulation, in order: the proxy's log, the faults, each request's steps, and any panic.

use std::cell::RefCell;
use std::fmt::{self, Debug};
use std::sync::Once;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::proxy::LogLine;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// A failure shows this many of the last entries that are about no particular request.
const MAX_SHOWN: usize = 200;

thread_local! {
    static RECORDING: RefCell<Option<Vec<Entry>>> = const { RefCell::new(None) };
}

#[derive(Debug, PartialEq)]
pub(super) struct History(Vec<Entry>);

#[derive(Debug, PartialEq)]
struct Entry {
    at: Duration,
    /// `None` unless it is from the proxy's log.
    level: Option<Level>,
    /// The key of the request that it is about.
    key: Option<String>,
    message: String,
}

/// Records what is logged on this thread from now on.
pub(super) fn begin() {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        tracing_subscriber::registry().with(Recorder).init();
        let usual = std::panic::take_hook();
        // Tokio swallows the panic of a task, so this is how a test learns of it.
        std::panic::set_hook(Box::new(move |panic| {
            record(Some(Level::ERROR), None, panic.to_string());
            usual(panic);
        }));
    });
    RECORDING.set(Some(Vec::new()));
}

pub(super) fn end() -> History {
    History(RECORDING.take().unwrap_or_default())
}

/// The proxy's log so far, at its usual level.
pub(super) fn proxy_log() -> Vec<LogLine> {
    let line = |entry: &Entry| {
        let level = entry.level.filter(|level| *level <= Level::INFO)?;
        Some(LogLine { level: level.to_string(), message: entry.message.clone(), fields: Default::default() })
    };
    RECORDING.with_borrow(|entries| entries.iter().flatten().filter_map(line).collect())
}

/// Whether anything so far contains `text`, at any level.
pub(super) fn has(text: &str) -> bool {
    RECORDING.with_borrow(|entries| entries.iter().flatten().any(|entry| entry.message.contains(text)))
}

/// For a test that causes a panic on purpose.
pub(super) fn forget(text: &str) {
    RECORDING.with_borrow_mut(|entries| entries.iter_mut().for_each(|it| it.retain(|it| !it.message.contains(text))));
}

fn record(level: Option<Level>, key: Option<String>, message: String) {
    let Some(network) = Network::current() else { return };
    let entry = Entry { at: network.age(), level, key, message };
    RECORDING.with_borrow_mut(|entries| entries.as_mut().map(|entries| entries.push(entry)));
}

impl History {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The steps of the requests that `failure` names, among what else happened up to the last of those.
    pub fn story_of(&self, failure: &str) -> String {
        let is_named = |entry: &Entry| entry.key.as_ref().is_some_and(|key| failure.contains(&format!("[{key}]")));
        let end = self.0.iter().rposition(is_named).map_or(self.0.len(), |last| last + 1);
        let mut general = 0;
        let is_shown = |entry: &&Entry| {
            general += usize::from(entry.key.is_none());
            is_named(entry) || entry.key.is_none() && general <= MAX_SHOWN
        };
        let shown = Vec::from_iter(self.0[..end].iter().rev().filter(is_shown));
        shown.iter().rev().map(|entry| format!("{entry}\n")).collect()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:8.3} s  ", self.at.as_secs_f64())?;
        match (&self.key, self.level) {
            (Some(key), _) => write!(f, "[{key}] {}", self.message),
            (None, Some(level)) => write!(f, "proxy {level}: {}", self.message),
            (None, None) => f.write_str(&self.message),
        }
    }
}

struct Recorder;

#[derive(Default)]
struct Fields {
    key: Option<String>,
    message: String,
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Recorder {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let (mut fields, target) = (Fields::default(), event.metadata().target());
        event.record(&mut fields);
        let is_proxy = target.starts_with("shotover") && !target.contains("simulation");
        record(is_proxy.then(|| *event.metadata().level()), fields.key, fields.message);
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        if field.name() == "key" {
            self.key = Some(text.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
