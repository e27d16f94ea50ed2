//! The requests that the follower has yet to answer and no client waits for, and the count of lost writes.
//!
//! The queue is bounded in bytes. What does not fit is dropped, reads first: they may only fill half of it.

use super::outcome::Outcome;
use super::route::SideRoute;

use crate::throttle::warn_throttled;
use crate::{Counter, Gauge, Kind, Request, Response};

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::RwLock;
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tracing::warn;

/// The bytes charged to each queued request for the futures that wait on it.
const OVERHEAD: usize = 2048;
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// Counts the queued writes of all the server's Tees, including Tees that a reload has replaced.
#[derive(Clone, Default)]
pub(crate) struct UnfinishedWrites(Arc<AtomicUsize>);

impl UnfinishedWrites {
    /// Waits up to `FINISH_TIMEOUT` for the queued writes before the server stops, and logs how many are left.
    pub async fn finish(&self) {
        let began = Instant::now();
        while let count @ 1.. = self.0.load(Relaxed) {
            if began.elapsed() > FINISH_TIMEOUT {
                return warn!("Tee lost {count} queued writes: the proxy is stopping");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Loss {
    QueueFull,
    /// One side may have run the write, and the other answered with an error.
    Failed,
    /// The leader may have run the write, but did not confirm it.
    Unconfirmed,
}

pub(super) struct MirrorQueue {
    label: String,
    limit: usize,
    bytes: AtomicUsize,
    unfinished_writes: UnfinishedWrites,
    /// A fair lock, which DDL and TRUNCATE hold exclusively so that no write overtakes the table that it needs.
    order: RwLock<()>,
    queued: Gauge,
    dropped: Counter,
    /// Indexed by [`Loss`].
    lost_writes: [Counter; 3],
}

impl MirrorQueue {
    pub fn new(label: &str, limit: usize, unfinished_writes: UnfinishedWrites) -> Self {
        let lost = |reason| {
            let help = "Writes that one side may have run and the other did not confirm.";
            Counter::new("shotover_tee_lost_writes_total", help, &[("chain", label), ("reason", reason)])
        };
        let help = "Requests dropped or failed by the side that clients do not wait for.";
        Self {
            label: label.into(),
            limit,
            bytes: AtomicUsize::new(0),
            unfinished_writes,
            order: RwLock::new(()),
            queued: Gauge::new("shotover_tee_queued_bytes", "What the mirror has yet to answer.", &[("chain", label)]),
            dropped: Counter::new("shotover_tee_dropped_messages_count", help, &[("chain", "Tee")]),
            lost_writes: ["queue_full", "failed", "unconfirmed"].map(lost),
        }
    }

    pub fn push(self: &Arc<Self>, request: &Request, follower: &SideRoute) {
        let (is_write, weight) = (request.may_write(), request.inner.footprint() + OVERHEAD);
        let room = if is_write { self.limit } else { self.limit / 2 };
        let take = |bytes: usize| Some(bytes + weight).filter(|total| *total <= room);
        // Clients come first when the process is short of memory.
        if request.inner.session.account.is_short() || self.bytes.fetch_update(Relaxed, Relaxed, take).is_err() {
            self.dropped.increment();
            return self.note_loss(
                request,
                Loss::QueueFull,
                &format_args!("no room in max_queued_bytes or max_buffered_bytes"),
            );
        }
        self.queued.add(weight as i64);
        self.unfinished_writes.0.fetch_add(is_write.into(), Relaxed);
        let (queue, route, request) = (self.clone(), follower.clone(), request.clone());
        let charge = request.inner.disown();
        follower.chain.detach(async move {
            let response = queue.in_turn(&request, &route).await;
            if Outcome::of(&request, &response) != Outcome::Took {
                queue.dropped.increment();
                queue.note_loss(&request, Loss::Failed, &response);
            }
            drop(charge);
            queue.bytes.fetch_sub(weight, Relaxed);
            queue.queued.add(-(weight as i64));
            queue.unfinished_writes.0.fetch_sub(is_write.into(), Relaxed);
        });
    }

    /// Sends `request` in its turn. Locking is `unconstrained`, or Tokio's budget could let a later request go first.
    async fn in_turn(&self, request: &Request, follower: &SideRoute) -> Response {
        let goes_alone = request.may_write() && matches!(request.kind(), Kind::SchemaChange | Kind::Truncate);
        let _turn = match goes_alone {
            true => (Some(unconstrained(self.order.write()).await), None),
            false => (None, Some(unconstrained(self.order.read()).await)),
        };
        follower.follow(request.clone()).await
    }

    /// Counts and logs `request` as lost, if it is a write.
    pub fn note_loss(&self, request: &Request, loss: Loss, cause: &dyn Debug) {
        if request.may_write() {
            self.lost_writes[loss as usize].increment();
            warn_throttled!(
                "Tee {:?} lost a write, so its clusters may differ: {cause:?}, for {request:?}",
                self.label
            );
        }
    }
}
