//! Sends the follower its copies, in order, and again if it misses one and that is harmless.
//!
//! The queue is bounded in bytes. What does not fit is dropped, reads first: they may only fill half of it.

use super::markers::Markers;
use super::outcome::{Outcome, may_pass};
use super::route::SideRoute;
use crate::cluster::Backoff;
use crate::migrate::mirror::{Fate, Loss, Mirror, Write};
use crate::{Kind, Request, Response};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// The bytes charged to each queued request for the futures that wait on it.
const OVERHEAD: usize = 2048;
/// Long enough for a cluster that stands still for a minute.
const RESEND_FOR: Duration = Duration::from_secs(90);
const MAX_RESEND_PAUSE: Duration = Duration::from_secs(5);
/// How long after the leader's answer a client waits for the follower's, if a mismatch would not fail the request.
pub(super) const COMPARE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Queue {
    pub mirror: Arc<Mirror>,
    pub limit: usize,
    pub markers: Rc<Markers>,
}

/// What the follower is to get.
pub(super) struct Job {
    pub request: Request,
    /// `None` for a read or a PREPARE.
    pub write: Option<Write>,
    pub leader: SideRoute,
    pub follower: SideRoute,
    /// Whether the leader must get the write again, because it did not confirm it.
    pub confirms: bool,
}

impl Queue {
    /// Returns the follower's first response. None comes if the request is not sent.
    pub fn push(&self, job: Job) -> oneshot::Receiver<Response> {
        let (mirror, markers, (first, response)) = (self.mirror.clone(), self.markers.clone(), oneshot::channel());
        let request = &job.request;
        let weight = request.inner.footprint() + OVERHEAD;
        let room = if job.write.is_some() { self.limit } else { self.limit / 2 };
        let take = |bytes: usize| Some(bytes + weight).filter(|total| *total <= room);
        // Clients come first when the process is short of memory.
        if request.inner.session().account.is_short()
            || mirror.queued_bytes.fetch_update(Relaxed, Relaxed, take).is_err()
        {
            mirror.meters.dropped.increment();
            let cause = "no room in max_queued_bytes or max_buffered_bytes";
            job.write.inspect(|write| write.lose(Loss::QueueFull, format_args!("{cause}, for {request:?}")));
            return response;
        }
        mirror.meters.queued_bytes.add(weight as i64);
        let partitions = job.write.as_ref().map_or(&[][..], |write| &write.partitions);
        let turn = mirror.order.enter(partitions, job.write.is_some() && request.kind() == Kind::SchemaChange);
        let charge = request.inner.disown();
        job.follower.chain.clone().detach(async move {
            let queued_at = Instant::now();
            turn.wait().await;
            if !job.run(&mirror, &markers, first, queued_at).await {
                mirror.meters.dropped.increment();
            }
            drop((job, turn, charge));
            mirror.queued_bytes.fetch_sub(weight, Relaxed);
            mirror.meters.queued_bytes.add(-(weight as i64));
        });
        response
    }
}

impl Job {
    /// Returns whether the follower took the request.
    async fn run(
        &self,
        mirror: &Mirror,
        markers: &Markers,
        first: oneshot::Sender<Response>,
        queued_at: Instant,
    ) -> bool {
        let Self { request, leader, follower, .. } = self;
        let mut first = Some(first);
        let mut send = async |request: Request| {
            let response = match markers.refusal(&request, leader, follower).await {
                Some(refusal) => refusal,
                None => follower.follow(request).await,
            };
            if queued_at.elapsed() < COMPARE_TIMEOUT && response.error().is_none() {
                mirror.is_lagging.store(false, Relaxed);
            }
            first.take().map(|first| first.send(response.clone()));
            response
        };
        let Some(write) = &self.write else { return send(request.clone()).await.error().is_none() };
        let outcome = self.insist(mirror, follower, queued_at, send).await;
        if let Err(response) = outcome {
            write.lose(Loss::Failed, format_args!("{response:?}, for {request:?}"));
            return false;
        }
        mirror.note_lag(queued_at.elapsed());
        if self.confirms
            && let Err(response) = self.insist(mirror, leader, queued_at, async |it| leader.answer(it).await).await
        {
            write.lose(Loss::Unconfirmed, format_args!("{response:?}, for {request:?}"));
        }
        write.end(Fate::Mirrored);
        true
    }

    /// Sends the write until `side` takes it, for as long as that is harmless and may help.
    async fn insist(
        &self,
        mirror: &Mirror,
        side: &SideRoute,
        queued_at: Instant,
        mut send: impl AsyncFnMut(Request) -> Response,
    ) -> Result<(), Response> {
        let mut backoff = Backoff::up_to(MAX_RESEND_PAUSE);
        loop {
            let mut request = self.request.clone();
            // Each try has the sink's whole deadline.
            request.inner.terms_mut().received = Instant::now();
            let response = send(request).await;
            let is_harmless = match Outcome::of(&self.request, &response) {
                Outcome::Took => return Ok(()),
                Outcome::Refused => true,
                Outcome::Unknown => side.may_resend(&self.request),
            };
            if !is_harmless || !may_pass(&response) || queued_at.elapsed() > RESEND_FOR {
                return Err(response);
            }
            sleep(backoff.next_pause()).await;
            mirror.meters.resent_writes.increment();
        }
    }
}
