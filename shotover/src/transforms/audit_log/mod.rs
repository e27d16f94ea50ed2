//! AuditLog: records who logged in, who failed to, and what each ran.

mod filter;
mod line;
mod output;
mod queue;
mod statements;

use crate::{Counter, Error, LoginAttempt, Next, Request, Response, Setup, Transform};
use filter::{Filter, RecordKind};
use line::Lines;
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
        let statements = statements::describe(&request, &self.filter);
        let lines = (!statements.is_empty()).then(|| Lines::of_request(&self.source, &request, &statements));
        drop(statements);
        let mut entry = match self.unless_dropping(lines.map(|lines| self.queue.begin(lines)).transpose()) {
            Ok(Some(entry)) => entry,
            Ok(None) => return next.run(request).await,
            Err(cause) => return Ok(Response::overloaded(cause)),
        };
        let response = next.run(request.clone()).await?;
        entry.outcome = response.error_name().unwrap_or("ok");
        if statements::is_garbled(&request, entry.outcome) {
            entry.replace(Lines::of_request(&self.source, &request, &[(statements::describe_garbled(&request), 1)]));
        }
        Ok(response)
    }

    fn on_login(&self, attempt: &LoginAttempt) -> Result<(), Error> {
        if !self.filter.has_kind(RecordKind::FailedLogin) {
            return Ok(());
        }
        let kind = if attempt.error_name.is_some() { RecordKind::FailedLogin } else { RecordKind::Login };
        // A success that is not recorded must be refused along with the failures, or guesses would leave no trace.
        let begun = self.queue.begin(Lines::of_login(&self.source, kind, attempt));
        if let Some(mut entry) = self.unless_dropping(begun.map(Some))? {
            entry.outcome = attempt.error_name.unwrap_or("ok");
            if !self.filter.has_kind(kind) {
                entry.replace(Lines::default());
            }
        }
        Ok(())
    }

    fn on_exit(&self) {
        self.queue.finish();
    }
}

impl AuditLog {
    /// `None` stands for what is to go on unrecorded.
    fn unless_dropping<'a>(
        &self,
        entry: Result<Option<Entry<'a>>, Unwritable>,
    ) -> Result<Option<Entry<'a>>, Unwritable> {
        match entry.inspect_err(|_| self.failures.increment()) {
            Err(_) if self.on_failure == OnFailure::Drop => Ok(None),
            entry => entry,
        }
    }
}
