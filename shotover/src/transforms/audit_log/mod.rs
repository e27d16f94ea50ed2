//! AuditLog: records who logged in, who failed to, and what each ran.

mod line;
mod output;
mod queue;

use crate::{Counter, Error, LoginAttempt, Next, Request, Response, Setup, Transform};
use line::{Filter, Lines, RecordKind};
use queue::{Entry, Queue, Unwritable};
use serde::Deserialize;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    path: PathBuf,
    kinds: Option<Vec<RecordKind>>,
    keyspaces: Option<Vec<String>>,
    #[serde(default)]
    on_failure: OnFailure,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum OnFailure {
    #[default]
    Refuse,
    Drop,
}

pub(crate) struct AuditLog {
    source: String,
    filter: Filter,
    queue: Arc<Queue>,
    on_failure: OnFailure,
    failures: Counter,
}

impl Transform for AuditLog {
    type Config = Config;

    fn new(Config { path, kinds, keyspaces, on_failure }: Config, setup: &mut Setup) -> Result<Self, Error> {
        if kinds.as_ref().is_some_and(Vec::is_empty) || keyspaces.as_ref().is_some_and(Vec::is_empty) {
            return Err("`kinds` or `keyspaces` is empty; leave it out to record everything".into());
        }
        output::check(&path).map_err(|why| format!("cannot write to {}: {why}", path.display()))?;
        let queue = setup.keep(&path.to_string_lossy(), || Queue::new(path.clone()));
        let started = queue.clone();
        setup.spawn(async move { started.start() });
        let outcome = if on_failure == OnFailure::Drop { "dropped" } else { "refused" };
        let help = "Requests and logins that the audit log could not take.";
        let failures =
            Counter::new("shotover_audit_failures_total", help, &[("chain", setup.chain()), ("outcome", outcome)]);
        Ok(Self { source: setup.chain().into(), filter: Filter { kinds, keyspaces }, queue, on_failure, failures })
    }

    fn wants(&self, request: &Request) -> bool {
        self.filter.may_match(request)
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let mut entry = match self.begin(Lines::of_request(&self.source, &request, &self.filter, queue::MAX_BYTES)) {
            Ok(Some(entry)) => entry,
            Ok(None) => return next.run(request).await,
            Err(cause) => return Ok(Response::overloaded(cause)),
        };
        let response = next.run(request).await?;
        entry.outcome = response.error_name().unwrap_or("ok");
        Ok(response)
    }

    fn on_login(&self, attempt: &LoginAttempt) -> Result<(), Error> {
        if let Some(mut entry) = self.begin(Lines::of_login(&self.source, attempt, &self.filter))? {
            entry.outcome = attempt.error_name.unwrap_or("ok");
        }
        Ok(())
    }

    fn on_exit(&self) {
        self.queue.finish();
    }
}

impl AuditLog {
    /// `None` if what `lines` describe is to go on unrecorded.
    fn begin(&self, lines: Lines) -> Result<Option<Entry<'_>>, Unwritable> {
        let entry = (!lines.is_empty()).then(|| self.queue.begin(lines)).transpose();
        match entry.inspect_err(|_| self.failures.increment()) {
            Err(_) if self.on_failure == OnFailure::Drop => Ok(None),
            entry => entry,
        }
    }
}
