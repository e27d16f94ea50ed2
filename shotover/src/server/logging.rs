//! The log: lines on stdout, for people or as JSON.

use crate::admin::SetFilter;
use anyhow::{Context, Result, ensure};
use std::io::IsTerminal;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, reload};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Human,
    /// One object per line
    Json,
}

#[derive(Clone)]
pub(super) struct Logging(reload::Handle<EnvFilter, Registry>);

impl Logging {
    /// Starts at `info`, so that a fault in the file that sets the level can be logged.
    pub fn start(format: LogFormat) -> Self {
        let (filter, handle) = reload::Layer::new(EnvFilter::new("info"));
        let output = match format {
            LogFormat::Human => fmt::layer().with_ansi(std::io::stdout().is_terminal()).boxed(),
            LogFormat::Json => fmt::layer().json().boxed(),
        };
        tracing_subscriber::registry().with(filter).with(output).init();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{panic}\n{}", std::backtrace::Backtrace::capture());
        }));
        Self(handle)
    }

    /// The directives of `RUST_LOG` are applied after these, and so win.
    pub fn set_level(&self, directives: &str) -> Result<()> {
        let overrides = std::env::var("RUST_LOG").unwrap_or_default();
        self.set_filter(&[("main_log_level", directives), ("RUST_LOG", &overrides)])
    }

    /// For `PUT /filter`, which wins over both.
    pub fn filter_setter(&self) -> SetFilter {
        let logging = self.clone();
        std::sync::Arc::new(move |directives| {
            ensure!(directives.contains(char::is_alphanumeric), "the filter is empty; `off` silences the log");
            logging.set_filter(&[("the filter", directives)])
        })
    }

    fn set_filter(&self, lists: &[(&str, &str)]) -> Result<()> {
        Ok(self.0.reload(parse_filter(lists)?)?)
    }
}

/// Each list of directives comes with the name of its origin.
pub(super) fn parse_filter(lists: &[(&str, &str)]) -> Result<EnvFilter> {
    let mut filter = EnvFilter::default();
    for (origin, directives) in lists {
        for directive in directives.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
            let parsed = directive.parse().with_context(|| format!("{origin} has a bad directive, {directive:?}"));
            filter = filter.add_directive(parsed?);
        }
    }
    Ok(filter)
}
