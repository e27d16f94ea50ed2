//! Reads that both sides get, and the comparison of any two responses.

use super::outcome::{self, Outcome};
use super::queue::{COMPARE_TIMEOUT, Job};
use super::{OnMismatch, Tee, outliving_client};
use crate::{Next, Request, Response};
use futures_util::FutureExt;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::warn;

impl Tee {
    /// A follower that has stalled must not stall the clients, unless they are to fail without it.
    pub(super) fn waits_for_follower(&self) -> bool {
        match self.on_mismatch {
            None => false,
            Some(OnMismatch::Fail) => true,
            Some(_) => !self.mirror().is_lagging.load(Relaxed),
        }
    }

    pub(super) async fn read(&self, request: Request, next: Next<'_>) -> Response {
        let (leader, follower) = self.routes(&request, next);
        let (copy, is_compared) =
            (outliving_client(request.clone()), self.waits_for_follower() && !request.is_prepare());
        if is_compared && follower.login.is_none() {
            let (sender, other) = oneshot::channel();
            let mut compared =
                Box::pin(async { self.compare(&request, leader.answer(request.clone()).await, other).await });
            let following = follower.answer(copy).map(|response| drop(sender.send(response)));
            return tokio::select! {
                biased;
                response = &mut compared => response,
                () = following => compared.await,
            };
        }
        let response = leader.answer(request.clone()).await;
        if response.error().is_some() {
            return response;
        }
        let other = self.queue.push(Job { request: copy, write: None, leader, follower, confirms: false });
        if is_compared { self.compare(&request, response, other).await } else { response }
    }

    /// What the client gets, now that the leader has given `response`.
    pub(super) async fn compare(
        &self,
        request: &Request,
        response: Response,
        other: oneshot::Receiver<Response>,
    ) -> Response {
        let Some(on_mismatch) = &self.on_mismatch else { return response };
        let other = match on_mismatch {
            OnMismatch::Fail => other.await,
            _ => match timeout(COMPARE_TIMEOUT, other).await {
                Ok(other) => other,
                Err(_) => {
                    self.mirror().is_lagging.store(true, Relaxed);
                    // The follower's copy lives on, and must not count against the client.
                    drop(request.inner.disown());
                    return response;
                }
            },
        };
        let other = other.unwrap_or_else(|_| Response::overloaded("The Tee's queue has no room"));
        let Some(difference) = outcome::difference(&response, &other) else { return response };
        self.mirror().meters.mismatches.increment();
        let snapshot = self.sides.snapshot();
        let mismatch =
            format!("Tee mismatch: {}{}", difference.what, difference.place(request, &snapshot).unwrap_or_default());
        match on_mismatch {
            OnMismatch::Log => warn!("{mismatch}, for {request:?}"),
            OnMismatch::Fail if [&response, &other].iter().all(|it| Outcome::of(request, it) == Outcome::Refused) => {}
            OnMismatch::Fail => return Response::server_error(mismatch),
            OnMismatch::Run(chain) => drop(chain.answer(outliving_client(request.clone())).await),
        }
        response
    }
}
