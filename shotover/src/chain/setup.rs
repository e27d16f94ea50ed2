//! What a transform is given while it is made.

use crate::observe::StatusTable;
use futures_util::future::BoxFuture;
use std::any::Any;
use std::sync::Arc;

/// The proxy's services to a transform, handed to [`Transform::new`](super::Transform::new).
pub struct Setup {
    name: Option<String>,
    chain: String,
    /// Whether a Tee precedes the transform, which then sees writes with `now()` and the like already evaluated.
    pub(crate) follows_tee: bool,
    pub(crate) needs_tokens: bool,
    pub(crate) tasks: Vec<BoxFuture<'static, ()>>,
    /// What the configuration in force keeps, and what the new one does so far.
    pub(crate) kept_earlier: Kept,
    pub(crate) kept: Kept,
}

impl Setup {
    pub(crate) fn new(name: Option<String>, chain: &str) -> Self {
        let (follows_tee, needs_tokens, tasks, kept_earlier, kept) = Default::default();
        Self { name, chain: chain.into(), follows_tee, needs_tokens, tasks, kept_earlier, kept }
    }

    /// The `name` that the topology file gives this transform, if any.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name of the transform's source, or of the Tee whose chain it is in. Metrics have it as `chain`.
    pub fn chain(&self) -> &str {
        &self.chain
    }

    /// Runs `task` on a Tokio runtime from when the chain is started until it is dropped.
    ///
    /// The task is never polled if the file is only being checked. It shares a thread with the rest of the proxy's
    /// housekeeping, and must not block.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(Box::pin(task));
    }

    /// The proxy's one `T` of this name, made if there is none. It lasts through every reload that asks for it again.
    ///
    /// Do not change it in `new`: the configuration in force is using it, and the reload may yet be refused.
    pub fn keep<T: Any + Send + Sync>(&mut self, name: &str, make: impl FnOnce() -> T) -> Arc<T> {
        self.kept.find(name).unwrap_or_else(|| {
            let value = self.kept_earlier.find(name).unwrap_or_else(|| Arc::new(make()));
            self.kept.0.push((name.into(), value.clone()));
            value
        })
    }

    /// A table for the status page. Transforms of one chain that give the same title and columns share it.
    pub fn status_table(&mut self, title: &str, columns: &[&str]) -> Arc<StatusTable> {
        let table = StatusTable::new(&self.chain, title, columns);
        self.keep(&format!("{:?}", table.heading), || table)
    }

    /// Has the file refused if the chain's sink could give [`Next::tokens`](super::Next::tokens) no token.
    pub fn require_tokens(&mut self) {
        self.needs_tokens = true;
    }
}

/// The values that one configuration's transforms have asked [`Setup::keep`] for.
#[derive(Clone, Default)]
pub(crate) struct Kept(Vec<(String, Arc<dyn Any + Send + Sync>)>);

impl Kept {
    fn find<T: Any + Send + Sync>(&self, name: &str) -> Option<Arc<T>> {
        self.0.iter().filter(|(known, _)| known == name).find_map(|(_, value)| value.clone().downcast().ok())
    }

    pub fn all<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        self.0.iter().filter_map(|(_, value)| value.clone().downcast().ok()).collect()
    }
}
