//! Lines on their way to the file. A thread of its own writes them, so that a slow disk holds up no worker.
//!
//! A request takes room for its lines before it runs, and they are kept until they have been written. So whatever was
//! let through is recorded in the end, however long the disk is full.

use super::line::Lines;
use super::output::Output;
use parking_lot::{Condvar, Mutex, MutexGuard};
use slab::Slab;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;
use tokio::time::Instant;
use tracing::{error, info};

const MAX_BYTES: usize = 32 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);
/// Lines gather for this long, so that a busy log makes few writes.
const GATHER_FOR: Duration = Duration::from_millis(5);
/// How often a failed write is tried again, and an idle file is checked for rotation.
const RETRY_EVERY: Duration = Duration::from_millis(200);
const UNKNOWN: &str = "unknown";

#[derive(Debug, thiserror::Error)]
pub(super) enum Unwritable {
    #[error("The proxy cannot write its audit log")]
    Failing,
    #[error("The proxy's audit log is too far behind")]
    Full,
}

/// The thread ends when this is dropped, once it has written the last lines.
pub(super) struct Queue {
    shared: Arc<Shared>,
    started: Once,
}

struct Shared {
    path: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The lines of requests that have no outcome yet, and their size.
    running: Slab<Lines>,
    running_bytes: usize,
    ended: Vec<u8>,
    /// What the thread has taken from `ended` and not yet written.
    taken_bytes: usize,
    writing_since: Option<Instant>,
    is_failing: bool,
    is_closed: bool,
}

/// Its lines are queued when it is dropped, so a request that is cancelled or fails is recorded too.
pub(super) struct Entry<'a> {
    shared: &'a Shared,
    key: usize,
    pub outcome: &'static str,
}

impl Entry<'_> {
    /// Records these lines in place of those that it began with.
    pub fn replace(&mut self, lines: Lines) {
        let State { running, running_bytes, .. } = &mut *self.shared.state.lock();
        if let Some(earlier) = running.get_mut(self.key) {
            *running_bytes = *running_bytes + lines.size() - earlier.size();
            *earlier = lines;
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.shared.state.lock().end(self.key, self.outcome);
        self.shared.changed.notify_all();
    }
}

impl State {
    fn end(&mut self, key: usize, outcome: &str) {
        if let Some(lines) = self.running.try_remove(key) {
            self.running_bytes -= lines.size();
            lines.end(outcome, &mut self.ended);
        }
    }

    fn unwritten_bytes(&self) -> usize {
        self.ended.len() + self.taken_bytes
    }
}

impl Queue {
    pub fn new(path: PathBuf) -> Self {
        Self { shared: Shared { path, state: Mutex::default(), changed: Condvar::new() }.into(), started: Once::new() }
    }

    pub fn start(&self) {
        self.started.call_once(|| {
            let shared = self.shared.clone();
            if let Err(error) = std::thread::Builder::new().name("audit".into()).spawn(move || shared.keep_writing()) {
                self.shared.report(&mut self.shared.state.lock(), Err(error));
            }
        });
    }

    pub fn begin(&self, lines: Lines) -> Result<Entry<'_>, Unwritable> {
        let mut state = self.shared.state.lock();
        if state.is_failing || state.is_closed || state.writing_since.is_some_and(|it| it.elapsed() > WRITE_TIMEOUT) {
            return Err(Unwritable::Failing);
        }
        if state.running_bytes + state.unwritten_bytes() + lines.size() > MAX_BYTES {
            return Err(Unwritable::Full);
        }
        state.running_bytes += lines.size();
        Ok(Entry { shared: &self.shared, key: state.running.insert(lines), outcome: UNKNOWN })
    }

    /// Blocks until every line is written, those of requests that are still running included.
    pub fn finish(&self) {
        let mut state = self.shared.state.lock();
        if std::mem::replace(&mut state.is_closed, true) {
            return;
        }
        Vec::from_iter(state.running.iter().map(|(key, _)| key)).into_iter().for_each(|key| state.end(key, UNKNOWN));
        self.shared.changed.notify_all();
        self.shared.changed.wait_while_for(&mut state, |it| it.unwritten_bytes() > 0, WRITE_TIMEOUT);
        if let lost @ 1.. = state.unwritten_bytes() {
            error!("{lost} bytes of the audit log {} could not be written, and are lost", self.shared.path.display());
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
    }
}

impl Shared {
    #[expect(clippy::disallowed_methods, reason = "this thread serves no client")]
    fn keep_writing(&self) {
        let (mut output, mut state) = (Output::new(&self.path), self.state.lock());
        while !(state.is_closed && state.unwritten_bytes() == 0) {
            output.lines.append(&mut state.ended);
            (state.taken_bytes, state.writing_since) = (output.lines.len(), Some(Instant::now()));
            let outcome = MutexGuard::unlocked(&mut state, || output.write());
            (state.taken_bytes, state.writing_since) = (output.lines.len(), None);
            self.report(&mut state, outcome);
            self.changed.notify_all();
            MutexGuard::unlocked(&mut state, || std::thread::sleep(GATHER_FOR));
            self.changed.wait_while_for(&mut state, |it| it.ended.is_empty(), RETRY_EVERY);
        }
    }

    fn report(&self, state: &mut State, outcome: std::io::Result<()>) {
        let path = self.path.display();
        match (std::mem::replace(&mut state.is_failing, outcome.is_err()), outcome) {
            (false, Err(error)) => error!("Cannot write the audit log {path}: {error}"),
            (true, Ok(())) => info!("The audit log {path} can be written again"),
            _ => {}
        }
    }
}
