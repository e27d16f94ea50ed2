//! The log: lines on stdout, for people or as JSON.

use super::log_rate::WarningRate;
use crate::admin::Log;
use crate::net::http;
use anyhow::{Context, Result, ensure};
use std::io::IsTerminal;
use tracing::field::Field;
use tracing::field::Visit;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::VisitOutput;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, reload};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Human,
    /// One object per line
    Json,
}

/// Lines beyond this many are dropped and counted, so that a stalled reader of stdout never holds up a worker.
const MAX_QUEUED_LINES: usize = 16_384;

#[derive(Clone)]
pub(super) struct Logging {
    filter: reload::Handle<EnvFilter, Registry>,
    dropped: ErrorCounter,
    rate: WarningRate,
}

impl Logging {
    /// Starts at `info`, so that a fault in the file that sets the level can be logged. Dropping the guard writes
    /// out the last lines.
    pub fn start(format: LogFormat) -> (Self, Flush) {
        let (filter, handle) = reload::Layer::new(EnvFilter::new("info"));
        let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).thread_name("log");
        let (writer, guard) = queue.finish(std::io::stdout());
        let logging = Self { filter: handle, dropped: writer.error_counter(), rate: WarningRate::default() };
        let layer = || fmt::layer().with_writer(writer.clone());
        let output = match format {
            LogFormat::Human => {
                let human = || layer().with_ansi(std::io::stdout().is_terminal());
                let is_own = |line: &tracing::Metadata| line.target().starts_with("shotover::");
                let own = human().fmt_fields(debug_fn(message_only)).with_filter(filter_fn(is_own));
                own.and_then(human().with_filter(filter_fn(move |line| !is_own(line)))).boxed()
            }
            LogFormat::Json => layer().json().boxed(),
        };
        tracing_subscriber::registry().with(filter).with(logging.rate.clone()).with(output).init();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{panic}\n{}", std::backtrace::Backtrace::capture());
        }));
        (logging, Flush(Some(guard)))
    }

    /// Applies `main_log_level`. The directives of `RUST_LOG` are applied after it, and so win.
    pub fn set_level(&self, directives: &str) -> Result<()> {
        let overrides = std::env::var("RUST_LOG").unwrap_or_default();
        self.replace_filter(&[("main_log_level", directives), ("RUST_LOG", &overrides)])
    }

    fn replace_filter(&self, lists: &[(&str, &str)]) -> Result<()> {
        Ok(self.filter.reload(parse_filter(lists)?)?)
    }
}

/// Writes out the last lines when it is dropped, unless the log's reader has stalled.
pub(super) struct Flush(Option<WorkerGuard>);

impl Drop for Flush {
    #[expect(clippy::disallowed_methods, reason = "the process is ending, and has no runtime left")]
    fn drop(&mut self) {
        // When the queue is full, the library's guard prints to the same stalled stdout, and so never returns.
        let (guard, (done, is_done)) = (self.0.take(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || drop((guard, done)));
        let _ = is_done.recv_timeout(std::time::Duration::from_secs(2));
    }
}

impl Log for Logging {
    fn set_filter(&self, directives: &str) -> Result<()> {
        ensure!(directives.contains(char::is_alphanumeric), "the filter is empty; `off` silences the log");
        self.replace_filter(&[("the filter", directives)])
    }

    fn dropped_lines(&self) -> usize {
        self.dropped.dropped_lines() + self.rate.dropped_lines()
    }
}

/// Prints only a line's message. The proxy's own messages repeat their fields, which exist for the JSON log.
fn message_only(writer: &mut Writer, field: &Field, value: &dyn std::fmt::Debug) -> std::fmt::Result {
    let mut visitor = DefaultVisitor::new(writer.by_ref(), true);
    if field.name() == "message" {
        visitor.record_debug(field, value);
    }
    visitor.finish()
}

/// Parses `(origin, directives)` pairs, in order. An error names the origin of the bad directive.
pub(super) fn parse_filter(lists: &[(&str, &str)]) -> Result<EnvFilter> {
    // No filter may hide who changed it.
    let mut filter = EnvFilter::default().add_directive(format!("{}=info", http::CHANGES).parse()?);
    let is_heeded = |directive: &&str| !directive.is_empty() && !directive.contains(http::CHANGES);
    for (origin, directives) in lists {
        for directive in directives.split(',').map(str::trim).filter(is_heeded) {
            let parsed = directive.parse().with_context(|| format!("{origin} has a bad directive, {directive:?}"));
            filter = filter.add_directive(parsed?);
        }
    }
    Ok(filter)
}
