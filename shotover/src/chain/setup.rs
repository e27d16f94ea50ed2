//! What a transform is given while it is made.

use futures_util::future::BoxFuture;

/// The proxy's services to a transform, handed to [`Transform::new`](super::Transform::new).
pub struct Setup {
    pub(crate) name: Option<String>,
    /// Whether a Tee precedes the transform, which then sees writes with `now()` and the like already evaluated.
    pub(crate) follows_tee: bool,
    pub(crate) tasks: Vec<BoxFuture<'static, ()>>,
}

impl Setup {
    pub(crate) fn new(name: Option<String>) -> Self {
        Self { name, follows_tee: false, tasks: Vec::new() }
    }

    /// The `name` that the topology file gives this transform, if any.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Runs `task` on a Tokio runtime from when the chain is started until it is dropped.
    ///
    /// The task is never polled if the file is only being checked. It shares a thread with the rest of the proxy's
    /// housekeeping, and must not block.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(Box::pin(task));
    }
}
