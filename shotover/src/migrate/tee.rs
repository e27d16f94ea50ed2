//! Tee: sends requests down a second chain too, so that two clusters come to hold the same data.
//!
//! The *leader* is the side that the result source names, and the *follower* the other. A write is first made to mean
//! the same on both (`pin`). Under `Ignore` the follower gets it from a bounded queue (`queue`) once the leader has
//! answered; otherwise both are awaited and their answers compared (`outcome`). Only the leader judges a conditional
//! write (`effect`).

use super::outcome::{self, Outcome};
use super::queue::{Loss, MirrorQueue, UnfinishedWrites};
use super::route::SideRoute;
use super::switch::{Side, Switch};
use super::{effect, pin};
use crate::chain::{ChainFactory, ChainTail, Stage, StageFactory, relay};
use crate::message::{Login, Notice, Outage, Sink};
use crate::{Counter, Error, Kind, Next, Request, Response};
use futures_util::future::{LocalBoxFuture, join};
use shotover_cql::protocol::error::WriteType;
use shotover_cql::protocol::event::EventKind;
use shotover_cql::text::SystemKeyspace;
use shotover_ring::system_tables::{gocql, polls_schema_version};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast::Receiver;
use tracing::warn;

pub(crate) struct TeeSettings<'a> {
    /// Names the Tee in metrics and in the log.
    pub label: &'a str,
    pub mirror: ChainFactory,
    /// What to do when the two sides answer differently. `None` under `Ignore`.
    pub on_mismatch: Option<OnMismatch<ChainFactory>>,
    pub writes_only: bool,
    pub login: Option<Login>,
    pub switch: Switch,
    pub max_queued_bytes: usize,
}

impl TeeSettings<'_> {
    pub fn into_stage(self, unfinished_writes: UnfinishedWrites) -> StageFactory {
        let Self { label, mirror, on_mismatch, writes_only, login, switch, max_queued_bytes } = self;
        let inexact = |reason| {
            let help = "Writes whose effect can differ between the two clusters.";
            Counter::new("shotover_tee_inexact_writes_total", help, &[("chain", label), ("reason", reason)])
        };
        let help = "Requests that the two sides answered differently.";
        let shared = Arc::new(Shared {
            writes_only,
            login,
            switch,
            queue: Arc::new(MirrorQueue::new(label, max_queued_bytes, unfinished_writes)),
            mismatches: Counter::new("shotover_tee_mismatches_total", help, &[("chain", label)]),
            conditional_writes: inexact("conditional"),
            counter_writes: inexact("counter"),
        });
        Arc::new(move |sinks| {
            let on_mismatch = on_mismatch.as_ref().map(|action| match action {
                OnMismatch::Log => OnMismatch::Log,
                OnMismatch::Fail => OnMismatch::Fail,
                OnMismatch::Run(chain) => OnMismatch::Run(chain.start(sinks)),
            });
            let needs_first_login = Some(Rc::new(Cell::new(true)));
            let mirror = SideRoute { chain: mirror.start(sinks), login: shared.login.clone(), needs_first_login };
            Box::new(Tee { shared: shared.clone(), mirror, on_mismatch })
        })
    }
}

/// What all workers share.
struct Shared {
    writes_only: bool,
    /// The mirror's own login. It may have more rights than the client, so it only repeats what the regular chain took.
    login: Option<Login>,
    switch: Switch,
    queue: Arc<MirrorQueue>,
    mismatches: Counter,
    conditional_writes: Counter,
    counter_writes: Counter,
}

pub(crate) enum OnMismatch<Chain> {
    Log,
    Fail,
    Run(Chain),
}

struct Tee {
    shared: Arc<Shared>,
    mirror: SideRoute,
    /// What to do when the two sides answer differently. `None` under `Ignore`.
    on_mismatch: Option<OnMismatch<ChainTail>>,
}

impl Stage for Tee {
    /// Drivers must keep seeing one cluster: the Java driver shuns a node whose `cluster_name` changes.
    /// A USE needs no copy, since each request carries its keyspace.
    fn wants(&self, request: &Request) -> bool {
        match request.kind() {
            Kind::Use => false,
            Kind::Select if request.keyspace().as_deref() == Some("system") => {
                self.shared.switch.leader() == Side::Tee && polls_for_agreement(request)
            }
            // gocql compares a keyspace's data centers with those of the nodes that it sees.
            Kind::Select if gocql::is_keyspace_query(request.text()) => false,
            _ => self.is_for_both(request) || self.shared.switch.leader() == Side::Tee,
        }
    }

    fn reads_rows(&self) -> bool {
        self.on_mismatch.is_some()
    }

    fn call<'a>(&'a self, request: Request, next: Next<'a>) -> LocalBoxFuture<'a, Result<Response, Error>> {
        Box::pin(async move {
            let request = self.made_repeatable(request)?;
            let regular = SideRoute { chain: next.into_tail(), login: None, needs_first_login: None };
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
                Notice::StaleLogin(_) if side == Side::Tee => leads,
                _ => side == Side::Regular,
            };
            is_for_clients.then_some(notice)
        })
    }

    fn outage(&self, below: Option<Outage>) -> Option<Outage> {
        if self.shared.switch.leader() == Side::Tee { self.mirror.chain.outage() } else { below }
    }
}

fn polls_for_agreement(request: &Request) -> bool {
    request.kind() == Kind::Select
        && !request.is_prepare()
        && (request.keyspace().as_deref(), request.table().as_deref()) == (Some("system"), Some("local"))
        && polls_schema_version(request.text())
}

/// Once one side may have run a write, the other must get it whatever becomes of the client.
fn outliving_client(mut request: Request) -> Request {
    request.inner.outlives_client = true;
    request
}

impl Tee {
    /// Whether both sides get `request`. Reads of a cluster's own metadata go to the leader alone.
    fn is_for_both(&self, request: &Request) -> bool {
        let is_own = |name: &str| SystemKeyspace::named(name).is_some_and(|it| it.is_never_mirrored);
        match request.kind() {
            Kind::Describe | Kind::List => false,
            Kind::Select => !self.shared.writes_only && !request.keyspace().is_some_and(|name| is_own(&name)),
            _ => true,
        }
    }

    fn made_repeatable(&self, mut request: Request) -> Result<Request, Error> {
        if request.may_write() && matches!(request.kind(), Kind::Insert | Kind::Update | Kind::Delete | Kind::Batch) {
            if request.inner.write_type() == WriteType::Counter {
                self.shared.counter_writes.increment();
            }
            pin::pin_time_and_functions(&mut request)?;
            if effect::needs_judging(&request) {
                request.inner.ask_for_metadata();
            }
        }
        Ok(request)
    }

    async fn answer(&self, request: &Request, regular: &SideRoute) -> Response {
        let mirror_leads = self.shared.switch.leader() == Side::Tee;
        // What the leader answers reaches the client, and so must be read with the client's own rights.
        let is_own_login_needed = mirror_leads && request.inner.session.identity.login().is_some();
        let mirror =
            &SideRoute { login: self.mirror.login.clone().filter(|_| !is_own_login_needed), ..self.mirror.clone() };
        let (leader, follower) = if mirror_leads { (mirror, regular) } else { (regular, mirror) };
        let lead =
            async |request| if mirror_leads { leader.follow(request).await } else { leader.answer(request).await };

        if polls_for_agreement(request) {
            let verdict = mirror.answer(request.clone()).await;
            return if verdict.error().is_some() { verdict } else { regular.answer(request.clone()).await };
        }
        if !self.is_for_both(request) {
            return lead(request.clone()).await;
        }
        let is_awaited = self.on_mismatch.is_some() && !request.is_prepare();
        let judged_at = effect::needs_judging(request).then(pin::unique_micros);
        let needs_consent = judged_at.is_some() || !mirror_leads && mirror.login.is_some();
        let mut copy = outliving_client(request.clone());
        if is_awaited && !needs_consent {
            let (response, other) = join(lead(copy.clone()), follower.follow(copy.clone())).await;
            return self.settle(request, response, &copy, other).await;
        }

        let response = lead(request.clone()).await;
        match Outcome::of(request, &response) {
            // It goes no further, so the clusters stay alike and a resend is safe.
            Outcome::Refused => return response,
            Outcome::Unknown => self.shared.queue.note_loss(request, Loss::Unconfirmed, &response),
            Outcome::Took => {}
        }
        if needs_consent && response.error().is_some() {
            return outcome::without_inviting_a_resend(request, response);
        }
        if let Some(asked_at) = judged_at {
            let Some(effect) = self.effect(&copy, &response, asked_at) else { return response };
            copy = effect;
        }
        if is_awaited {
            let other = follower.follow(copy.clone()).await;
            return self.settle(request, response, &copy, other).await;
        }
        self.shared.queue.push(&copy, follower);
        outcome::without_inviting_a_resend(request, response)
    }

    fn effect(&self, request: &Request, verdict: &Response, asked_at: i64) -> Option<Request> {
        let note_loss = |cause: &Error| self.shared.queue.note_loss(request, Loss::Unconfirmed, cause);
        let effect = effect::of(request, verdict, asked_at).inspect_err(note_loss).ok()??;
        self.shared.conditional_writes.increment();
        Some(effect)
    }

    /// What the client gets, now that the leader has answered `request` and the follower `copy`.
    async fn settle(&self, request: &Request, mut response: Response, copy: &Request, other: Response) -> Response {
        let outcomes = [Outcome::of(request, &response), Outcome::of(copy, &other)];
        let may_have_run = outcomes != [Outcome::Refused; 2];
        match outcomes {
            [Outcome::Took, Outcome::Took] | [Outcome::Refused, Outcome::Refused] => {}
            [Outcome::Unknown, _] => self.shared.queue.note_loss(request, Loss::Unconfirmed, &response),
            [Outcome::Refused, _] => self.shared.queue.note_loss(request, Loss::Failed, &response),
            [Outcome::Took, _] => self.shared.queue.note_loss(request, Loss::Failed, &other),
        }
        let difference = match effect::needs_judging(request) {
            true => outcome::difference(&Response::void(), &other),
            false => outcome::difference(&response, &other),
        };
        if let Some((on_mismatch, difference)) = self.on_mismatch.as_ref().zip(difference) {
            self.shared.mismatches.increment();
            match on_mismatch {
                OnMismatch::Log => warn!("Tee mismatch: {difference}, for {request:?}"),
                OnMismatch::Fail if may_have_run => {
                    response = Response::server_error(format_args!("Tee mismatch: {difference}"));
                }
                OnMismatch::Fail => {}
                OnMismatch::Run(chain) => drop(chain.answer(copy.clone()).await),
            }
        }
        if may_have_run { outcome::without_inviting_a_resend(request, response) } else { response }
    }
}
