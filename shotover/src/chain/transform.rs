//! The trait that a transform implements, and the form that a chain holds it in.

use super::{BoxedFuture, Boxes, Next, NodeEvent, Request, Response, Setup, events};
use crate::message::{LoginAttempt, Notice, Outage, Recipient, Sink, Undiscovered, WorkerSinks};
use crate::seam::HashMap;
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use tokio::sync::broadcast::Receiver;

/// Why a transform could not be set up, or could not handle a request.
///
/// Any error converts to it with `?`, and text with `.into()`. The client and the log both see its
/// message, so keep bound values out of it.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// One step of a chain. It meets each request on its way to Cassandra, and the response on its way back.
///
/// - **Threads.** One value serves every client on every worker, so shared state is a field that is an
///   atomic or behind a lock. A call stays on one thread and need not be `Send`. It must not block.
/// - **Order.** A client's requests reach the sink in the order they came, unless a transform awaits
///   something before [`Next::run`]. Responses come back in any order.
/// - **Failure.** An `Err` or a panic fails that one request with a server error. If a write has
///   already been passed on, the error is a write timeout, which no driver answers by resending.
/// - **Scope.** A transform sees QUERY, PREPARE, EXECUTE and BATCH. The proxy itself answers handshakes,
///   logins and heartbeats, and has the client prepare again any statement that it does not know.
/// - **Lifetime.** A reload makes a new value. The old one is dropped when its last call has ended. State that must
///   last longer comes from [`Setup::keep`].
#[allow(async_fn_in_trait, reason = "a call stays on its worker, so nobody needs a `Send` bound")]
pub trait Transform: Sized + Send + Sync + 'static {
    /// The transform's keys in the topology file: often `Self`, or `()` for none.
    ///
    /// Unknown keys are refused. `name` belongs to the proxy ([`Setup::name`]), and a key that ends in
    /// `_path` or `_file` names a file to watch for changes.
    type Config: DeserializeOwned;

    /// Whether the transform answers every request itself, and so stands last in a chain, in place of a sink.
    const IS_TERMINAL: bool = false;

    /// Whether the transform may refuse requests or hide data, and so must see all that a client does. A file is
    /// refused if it puts such a transform after a Tee whose mirror compares or can lead, or after one that
    /// [shares responses](Self::SHARES_RESPONSES).
    const IS_GUARD: bool = true;

    /// Whether the transform may answer a request with the response to another, so that later ones never see it.
    const SHARES_RESPONSES: bool = false;

    /// Checks the configuration and makes the transform.
    ///
    /// `new` also runs when a file is only being checked, so it must change nothing outside the value that it returns.
    /// Leave such work to [`Setup::spawn`].
    fn new(config: Self::Config, setup: &mut Setup) -> Result<Self, Error>;

    /// Whether [`call`](Self::call) should get this request. One that no transform wants costs nothing more.
    ///
    /// `wants` is called once for each request that gets this far. So a transform that only looks, say to count, can do
    /// that here and return `false`, which is several times cheaper than a call.
    fn wants(&self, _request: &Request) -> bool {
        true
    }

    /// Whether `call` may use [`Response::rows`].
    ///
    /// Drivers ask for a prepared statement's rows without their column names, and the proxy overrules
    /// them for a transform that may read rows. Returning `false` saves the node that work.
    fn reads_rows(&self) -> bool {
        true
    }

    /// Answers the request, usually by way of `next.run(request).await`.
    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error>;

    /// May change the address in a STATUS_CHANGE or TOPOLOGY_CHANGE event on its way to the clients.
    /// Each worker calls it once for each event.
    fn on_node_event(&self, _event: &mut NodeEvent) {}

    /// Says that the schema has changed, so what the transform remembers of it may be wrong.
    /// Each worker calls it once for each SCHEMA_CHANGE event.
    fn on_schema_change(&self) {}

    /// Hears the cluster's verdict on a login before the client does. The transforms of a source's own chain hear it,
    /// from the last to the first. After an `Err` the client is told OVERLOADED, whatever the verdict was.
    fn on_login(&self, _attempt: &LoginAttempt) -> Result<(), Error> {
        Ok(())
    }

    /// Says that the process is about to exit. Every client has gone, though calls for them may still be running.
    /// This alone may block, and the process waits up to 5 s for it.
    fn on_exit(&self) {}
}

/// What the server itself asks of a transform.
pub(crate) trait ExitHook: Send + Sync {
    fn on_exit(&self);
}

impl<T: Transform> ExitHook for T {
    fn on_exit(&self) {
        Transform::on_exit(self);
    }
}

/// A transform on one worker.
pub(crate) trait Stage {
    fn wants(&self, request: &Request) -> bool;

    fn reads_rows(&self) -> bool;

    /// `None` unless the stage wants `request`, and otherwise whether it reads rows. It saves a virtual call.
    fn interest(&self, request: &Request) -> Option<bool> {
        self.wants(request).then(|| self.reads_rows())
    }

    /// Puts the future of the response in `place`.
    fn call<'a>(&'a self, request: Request, next: Next<'a>, boxes: &Boxes, place: &mut Option<StageFuture<'a>>);

    /// The chain that greets clients and checks their logins, if that may be another than the rest of this one.
    fn greeter(&self) -> Option<Greeter> {
        None
    }

    fn on_login(&self, _attempt: &LoginAttempt) -> Result<(), Error> {
        Ok(())
    }

    /// The notices to pass towards clients, given those that come from the rest of the chain.
    fn notices(&self, from_below: Receiver<Notice>) -> Receiver<Notice>;

    /// The outage that clients suffer, given that of the rest of the chain.
    fn outage(&self, below: Option<Outage>) -> Option<Outage> {
        below
    }
}

pub(crate) type StageFuture<'a> = BoxedFuture<'a, Result<Response, Error>>;

/// Gives `None` for the rest of the chain.
pub(crate) type Greeter = LocalBoxFuture<'static, Result<Option<Rc<dyn Sink>>, Undiscovered>>;

pub(crate) type StageFactory = Arc<dyn Fn(&mut WorkerSinks) -> Box<dyn Stage> + Send + Sync>;

impl<T: Transform> Stage for Arc<T> {
    fn wants(&self, request: &Request) -> bool {
        T::wants(self, request)
    }

    fn reads_rows(&self) -> bool {
        T::reads_rows(self)
    }

    fn call<'a>(&'a self, request: Request, next: Next<'a>, boxes: &Boxes, place: &mut Option<StageFuture<'a>>) {
        boxes.pin(place, || T::call(self, request, next))
    }

    fn on_login(&self, attempt: &LoginAttempt) -> Result<(), Error> {
        T::on_login(self, attempt)
    }

    fn notices(&self, from_below: Receiver<Notice>) -> Receiver<Notice> {
        let transform = self.clone();
        events::relay([from_below], move |_, notice| Some(events::show(notice, &*transform)))
    }
}

/// A `T` for each client connection, made at its first use.
///
/// A connection stays on one thread, so `T` can hold a `Cell` or a `RefCell`. A value is dropped some time
/// after its connection has closed or its transform has been dropped.
pub struct PerClient<T> {
    identity: Arc<()>,
    made: PhantomData<fn() -> T>,
}

/// One client's value of a `PerClient`. The weak handles keep both addresses of its map key from being reused.
struct Kept {
    owner: std::sync::Weak<()>,
    client: Option<Weak<dyn Recipient>>,
    state: Rc<dyn Any>,
}

impl Kept {
    fn is_abandoned(&self) -> bool {
        self.owner.strong_count() == 0 || self.client.as_ref().is_some_and(|client| client.strong_count() == 0)
    }
}

thread_local! {
    static KEPT: RefCell<HashMap<(*const (), *const ()), Kept>> = RefCell::default();
}

impl<T: Default + 'static> PerClient<T> {
    /// The value of the connection that sent `request`.
    pub fn get(&self, request: &Request) -> Rc<T> {
        let client = &request.inner.session().client;
        let key = (Arc::as_ptr(&self.identity), client.as_ref().map_or(std::ptr::null(), |it| it.as_ptr().cast()));
        let known = KEPT.with_borrow(|kept| kept.get(&key)?.state.clone().downcast().ok());
        known.unwrap_or_else(|| {
            let state = Rc::new(T::default());
            let (owner, client) = (Arc::downgrade(&self.identity), client.clone());
            // Abandoned values are dropped outside the borrow, since dropping one runs a transform's code.
            let mut abandoned = Vec::new();
            KEPT.with_borrow_mut(|kept| {
                if kept.len() == kept.capacity() {
                    abandoned.extend(kept.extract_if(|_, it| it.is_abandoned()));
                    kept.reserve(kept.len());
                }
                kept.insert(key, Kept { owner, client, state: state.clone() });
            });
            state
        })
    }
}

impl<T> Default for PerClient<T> {
    fn default() -> Self {
        Self { identity: Arc::default(), made: PhantomData }
    }
}
