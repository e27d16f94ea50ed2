//! Tee: sends requests down a second chain too, so that two clusters come to hold the same data.
//!
//! The *leader* is the side that the result source names, and the *follower* the other. A write is first made to mean
//! the same on both (`pin`). The follower gets it from a bounded queue (`queue`) once the leader has answered, and the
//! two answers may be compared (`compare`). Only the leader judges a conditional write (`effect`).

mod audience;
mod compare;
mod effect;
mod markers;
mod outcome;
mod pin;
mod queue;
mod route;
mod write;

use super::mirror::Mirror;
use super::side::Side;
use super::sides::Sides;
use crate::chain::{Boxes, ChainFactory, ChainTail, Greeter, Stage, StageFactory, StageFuture, relay};
use crate::message::{Login, Notice, Outage, Sink, Undiscovered};
use crate::{Next, Request, Response};
use audience::Audience;
use queue::Queue;
use route::SideRoute;
use shotover_cql::protocol::event::EventKind;
use shotover_cql::protocol::reply::Reply;
use shotover_ring::system_tables::gocql;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast::Receiver;

pub(crate) struct TeeSettings {
    pub sides: Arc<Sides>,
    pub chain: ChainFactory,
    /// What to do when the two sides answer differently. `None` under `Ignore`.
    pub on_mismatch: Option<OnMismatch<ChainFactory>>,
    pub writes_only: bool,
    /// The mirror's own login. It may have more rights than the client, so it only repeats what the regular chain took.
    pub login: Option<Login>,
    pub max_queued_bytes: usize,
}

impl TeeSettings {
    pub fn into_stage(self) -> StageFactory {
        let Self { sides, chain, on_mismatch, writes_only, login, max_queued_bytes } = self;
        Arc::new(move |sinks| {
            let on_mismatch = on_mismatch.as_ref().map(|action| match action {
                OnMismatch::Log => OnMismatch::Log,
                OnMismatch::Fail => OnMismatch::Fail,
                OnMismatch::Run(chain) => OnMismatch::Run(chain.start(sinks)),
            });
            let own_side = SideRoute {
                chain: chain.start(sinks),
                cluster: sides.cluster(Side::Tee).cloned(),
                login: login.clone(),
                needs_first_login: Some(Rc::new(Cell::new(true))),
            };
            let queue = Queue { mirror: sides.mirror.clone(), limit: max_queued_bytes, markers: Rc::default() };
            Box::new(Tee { sides: sides.clone(), own_side, queue, on_mismatch, writes_only })
        })
    }
}

pub(crate) enum OnMismatch<Chain> {
    Log,
    Fail,
    Run(Chain),
}

struct Tee {
    sides: Arc<Sides>,
    own_side: SideRoute,
    queue: Queue,
    on_mismatch: Option<OnMismatch<ChainTail>>,
    writes_only: bool,
}

impl Stage for Tee {
    fn wants(&self, request: &Request) -> bool {
        matches!(Audience::of(request, self.writes_only), Audience::Both | Audience::Write)
            || !self.mirror().knows_leader()
            || self.mirror().leader() == Side::Tee
    }

    fn reads_rows(&self) -> bool {
        self.on_mismatch.is_some()
    }

    fn call<'a>(&'a self, request: Request, next: Next<'a>, boxes: &Boxes, place: &mut Option<StageFuture<'a>>) {
        boxes.pin(place, async move || {
            if let Err(why) = self.mirror().until_leader_is_known().await {
                return Ok(unavailable(&request, format_args!("The proxy cannot tell which cluster leads: {why}")));
            }
            Ok(match Audience::of(&request, self.writes_only) {
                Audience::Discovery => self.discover(request, next).await,
                Audience::Leader => self.routes(&request, next).0.answer(request).await,
                Audience::Both => self.read(request, next).await,
                Audience::Write => self.write(self.made_repeatable(request)?, next).await,
            })
        })
    }

    fn greeter(&self) -> Option<Greeter> {
        let (sides, own_chain) = (self.sides.clone(), self.own_side.chain.clone());
        Some(Box::pin(async move {
            sides.mirror.until_leader_is_known().await.map_err(|why| Undiscovered(Some(why)))?;
            let Some(new) = sides.cluster(Side::Tee).filter(|_| sides.mirror.leader() == Side::Tee) else {
                return Ok(None);
            };
            // Clients may lack a login that only the mirror asks for, and must not be spared one that it does not.
            if let Some(old) = sides.cluster(Side::Regular) {
                if old.failure().is_none() {
                    drop(old.greeting().await);
                }
                let asks_for_login = new.greeting().await?.authenticator.is_some();
                if old.asks_for_login().is_some_and(|asks| asks != asks_for_login) {
                    return Ok(None);
                }
            }
            Ok(Some(Rc::new(own_chain) as Rc<dyn Sink>))
        }))
    }

    fn notices(&self, from_below: Receiver<Notice>) -> Receiver<Notice> {
        let mirror = self.mirror().clone();
        relay([from_below, self.own_side.chain.notices()], move |origin, notice| {
            let side = Side::BOTH[origin];
            let is_for_clients = match &notice {
                // These are about the proxies, which drivers know by the regular chain's list.
                Notice::Event(event) if event.kind != EventKind::Schema => side == Side::Regular,
                _ => side == mirror.leader(),
            };
            is_for_clients.then_some(notice)
        })
    }

    fn outage(&self, below: Option<Outage>) -> Option<Outage> {
        if self.mirror().leader() == Side::Tee { self.own_side.chain.outage() } else { below }
    }
}

fn unavailable(request: &Request, why: impl std::fmt::Display) -> Response {
    Response::new(Reply::unavailable(request.inner.consistency(), why))
}

/// Once one side may have run a write, the other must get it whatever becomes of the client.
fn outliving_client(mut request: Request) -> Request {
    request.inner.outlive_client();
    request
}

impl Tee {
    fn mirror(&self) -> &Arc<Mirror> {
        &self.sides.mirror
    }

    /// The leader and the follower.
    fn routes(&self, request: &Request, next: Next) -> (SideRoute, SideRoute) {
        let cluster = self.sides.cluster(Side::Regular).cloned();
        let regular = SideRoute { chain: next.into_tail(), cluster, login: None, needs_first_login: None };
        if self.mirror().leader() == Side::Regular {
            return (regular, self.own_side.clone());
        }
        // What the leader answers reaches the client, and so must be read with the client's own rights.
        let login = self.own_side.login.clone().filter(|_| request.inner.session().identity.login().is_none());
        (SideRoute { login, ..self.own_side.clone() }, regular)
    }

    async fn discover(&self, mut request: Request, next: Next<'_>) -> Response {
        let (leader, follower) = self.routes(&request, next);
        let [old, new] = match (self.mirror().leader(), self.sides.clusters()) {
            (Side::Regular, _) => return leader.answer(request).await,
            // Only CassandraSinkCluster can stand in for another cluster.
            (Side::Tee, None) => return follower.answer(request).await,
            (Side::Tee, Some(clusters)) => clusters,
        };
        if gocql::is_keyspace_query(request.text()) {
            request.inner.ask_for_metadata();
            return Response::new(new.safe_for_gocql(leader.answer(request).await.into_reply(), old));
        }
        match new.evaluate(&request.inner, old).await {
            Some(reply) => Response::new(reply),
            None => leader.answer(request).await,
        }
    }
}
