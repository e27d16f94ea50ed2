//! Tee: sends requests down a second chain too, so that two clusters come to hold the same data.
//!
//! The *leader* is the side that the result source names, and the *follower* the other. A write is first
//! made to mean the same on both (`pin`). Under `Ignore` the follower gets it from a bounded queue
//! (`backlog`) once the leader has; otherwise both are awaited and their answers compared (`outcome`).

mod backlog;
mod config;
mod outcome;
mod pin;
mod switch;

pub(crate) use backlog::finish_mirroring;
pub(super) use config::make;
pub(crate) use switch::{flip_switches, flipped_switches};

use crate::chain::{Onward, Sink, Stage, relay};
use crate::cluster::Notice;
use crate::message::{Identity, Login, Session};
use crate::protocol::envelope::Opcode;
use crate::protocol::event::EventKind;
use crate::{Counter, Error, Kind, Next, Request, Response};
use backlog::{Backlog, Loss};
use futures_util::future::{LocalBoxFuture, join};
use outcome::Outcome;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use switch::{Side, Switch};
use tokio::sync::broadcast::Receiver;
use tracing::warn;

/// What all workers share.
struct Shared {
    writes_only: bool,
    /// The mirror's own. It may do more than the client's, so the regular chain is always asked first.
    login: Option<Login>,
    switch: Switch,
    backlog: Arc<Backlog>,
    mismatches: Counter,
    conditional_writes: Counter,
    counter_writes: Counter,
}

enum OnMismatch {
    Log,
    Fail,
    Run(Onward),
}

struct Tee {
    shared: Arc<Shared>,
    mirror: Way,
    /// `None` under `Ignore`.
    on_mismatch: Option<OnMismatch>,
}

/// The way to one of the two sides.
#[derive(Clone)]
struct Way {
    chain: Onward,
    login: Option<Login>,
    /// Set until the side's sink has been shown a login, which its discovery may need to borrow.
    needs_introduction: Option<Rc<Cell<bool>>>,
}

impl Way {
    async fn answer(&self, mut request: Request) -> Response {
        let identity = &request.inner.session.identity;
        if let Some(login) = &self.login {
            let identity = Identity::new(identity.version(), Some(login.clone()), identity.keyspace().map(Arc::from));
            request.inner.session = Session::new(identity);
        } else if let Some((needed, login)) =
            self.needs_introduction.as_ref().filter(|it| it.get()).zip(identity.login())
            && let Ok(greeting) = self.chain.greeting().await
            && (greeting.authenticator.is_none()
                || self.chain.check_login(login.clone()).await.opcode == Opcode::AUTH_SUCCESS)
        {
            needed.set(false);
        }
        self.chain.answer(request).await
    }

    /// A driver waits for the regular chain's nodes to agree on a new schema. For the others, this does.
    async fn follow(&self, request: Request) -> Response {
        let changes_schema = request.kind() == Kind::SchemaChange && !request.is_prepare();
        let poll =
            changes_schema.then(|| request.new_query("SELECT schema_version FROM system.local WHERE key='local'", []));
        let response = self.answer(request).await;
        if let Some(Ok(poll)) = poll.filter(|_| response.error().is_none()) {
            self.answer(poll).await;
        }
        response
    }
}

impl Stage for Tee {
    /// Drivers must keep seeing one cluster: the Java driver shuns a node whose `cluster_name` changes.
    /// A USE needs no copy, since each request carries its keyspace.
    fn wants(&self, request: &Request) -> bool {
        match request.kind() {
            Kind::Use => false,
            Kind::Select if request.keyspace().as_deref() == Some("system") => false,
            _ => self.is_for_both(request) || self.shared.switch.leader() == Side::Tee,
        }
    }

    fn reads_rows(&self) -> bool {
        self.on_mismatch.is_some()
    }

    fn call<'a>(&'a self, request: Request, next: Next<'a>) -> LocalBoxFuture<'a, Result<Response, Error>> {
        Box::pin(async move {
            let request = self.made_repeatable(request)?;
            let regular = Way { chain: next.into_onward(), login: None, needs_introduction: None };
            Ok(self.answer(&request, &regular).await)
        })
    }

    fn notices(&self, from_below: Receiver<Notice>) -> Receiver<Notice> {
        let shared = self.shared.clone();
        relay([from_below, self.mirror.chain.notices()], move |origin, notice| {
            let side = [Side::Regular, Side::Tee][origin];
            let leads = side == shared.switch.leader();
            let is_for_clients = match &notice {
                Notice::Event(event) if event.kind == EventKind::Schema => leads,
                Notice::StaleLogin(_) if side == Side::Tee => leads && shared.login.is_none(),
                _ => side == Side::Regular,
            };
            is_for_clients.then_some(notice)
        })
    }
}

impl Tee {
    /// What a cluster says of itself is no other cluster's to repeat.
    fn is_for_both(&self, request: &Request) -> bool {
        const OWN: [&str; 6] = [
            "system_schema",
            "system_virtual_schema",
            "system_views",
            "system_traces",
            "system_auth",
            "system_distributed",
        ];
        match request.kind() {
            Kind::Describe | Kind::List => false,
            Kind::Select => !self.shared.writes_only && !request.keyspace().is_some_and(|name| OWN.contains(&&*name)),
            _ => true,
        }
    }

    fn made_repeatable(&self, mut request: Request) -> Result<Request, Error> {
        if request.may_write() && matches!(request.kind(), Kind::Insert | Kind::Update | Kind::Delete | Kind::Batch) {
            if request.statements().any(|statement| statement.is_conditional()) {
                self.shared.conditional_writes.increment();
            } else if request.statements().any(pin::updates_a_counter) {
                self.shared.counter_writes.increment();
            }
            pin::to_this_moment(&mut request)?;
        }
        Ok(request)
    }

    async fn answer(&self, request: &Request, regular: &Way) -> Response {
        let (shared, mirror_leads) = (&self.shared, self.shared.switch.leader() == Side::Tee);
        let (leader, follower) = if mirror_leads { (&self.mirror, regular) } else { (regular, &self.mirror) };
        let is_awaited = self.on_mismatch.is_some() && !request.is_prepare();
        let lead = async || match mirror_leads {
            true => leader.follow(request.clone()).await,
            false => leader.answer(request.clone()).await,
        };
        if shared.login.is_some() {
            let permit = regular.answer(request.clone()).await;
            return match Outcome::of(&permit) {
                // What a LIST shows depends on who asks.
                Outcome::Took if request.kind() == Kind::List => permit,
                Outcome::Took if mirror_leads => self.settle(request, lead().await, permit).await,
                Outcome::Took if is_awaited => {
                    self.settle(request, permit, follower.follow(request.clone()).await).await
                }
                Outcome::Took => self.queue(request, follower, permit),
                Outcome::Refused => permit,
                Outcome::Unknown => {
                    shared.backlog.note_loss(request, Loss::Unconfirmed, &permit);
                    outcome::without_inviting_a_resend(request, permit)
                }
            };
        }
        if !self.is_for_both(request) {
            lead().await
        } else if is_awaited {
            let (response, other) = join(lead(), follower.follow(request.clone())).await;
            self.settle(request, response, other).await
        } else {
            let response = lead().await;
            match Outcome::of(&response) {
                // It goes no further, so the clusters stay alike and a resend is safe.
                Outcome::Refused => return response,
                Outcome::Unknown => shared.backlog.note_loss(request, Loss::Unconfirmed, &response),
                Outcome::Took => {}
            }
            self.queue(request, follower, response)
        }
    }

    fn queue(&self, request: &Request, follower: &Way, response: Response) -> Response {
        if self.is_for_both(request) {
            self.shared.backlog.push(request, follower);
        }
        outcome::without_inviting_a_resend(request, response)
    }

    /// What the client gets, now that both sides have answered.
    async fn settle(&self, request: &Request, mut response: Response, other: Response) -> Response {
        let outcomes = [Outcome::of(&response), Outcome::of(&other)];
        let may_have_run = outcomes != [Outcome::Refused; 2];
        if may_have_run && let Some(failed) = outcomes.iter().position(|outcome| *outcome != Outcome::Took) {
            self.shared.backlog.note_loss(request, Loss::Failed, [&response, &other][failed]);
        }
        let on_mismatch = self.on_mismatch.as_ref().filter(|_| self.is_for_both(request) && !request.is_prepare());
        if let Some((on_mismatch, difference)) =
            on_mismatch.and_then(|it| Some((it, outcome::difference(&response, &other)?)))
        {
            self.shared.mismatches.increment();
            match on_mismatch {
                OnMismatch::Log => warn!("Tee mismatch: {difference}, for {request:?}"),
                OnMismatch::Fail if may_have_run => {
                    response = Response::server_error(format_args!("Tee mismatch: {difference}"));
                }
                OnMismatch::Fail => {}
                OnMismatch::Run(chain) => drop(chain.answer(request.clone()).await),
            }
        }
        if may_have_run { outcome::without_inviting_a_resend(request, response) } else { response }
    }
}
