//! A write's way to the leader, and from there to the follower.

use super::outcome::{Outcome, without_inviting_a_resend};
use super::queue::Job;
use super::{Tee, effect, outliving_client, pin, unavailable};
use crate::migrate::clock::unique_micros;
use crate::migrate::mirror::{Fate, Loss, Write};
use crate::migrate::side::Side;
use crate::{Consistency, Error, Kind, Next, Request, Response};
use shotover_cql::protocol::error::WriteType;

impl Tee {
    pub(super) fn made_repeatable(&self, mut request: Request) -> Result<Request, Error> {
        if matches!(request.kind(), Kind::Insert | Kind::Update | Kind::Delete | Kind::Batch) {
            if request.inner.write_type() == WriteType::Counter {
                self.mirror().meters.counter_writes.increment();
            }
            pin::pin_time_and_functions(&mut request)?;
            if effect::needs_judging(&request) {
                request.inner.ask_for_metadata();
            }
        }
        Ok(request)
    }

    pub(super) async fn write(&self, request: Request, next: Next<'_>) -> Response {
        let (mirror, is_conditional) = (self.mirror(), effect::needs_judging(&request));
        let partitions = self.sides.snapshot().partitions(&request.inner);
        let timestamp = request.inner.layout().options(request.inner.body()).ok().and_then(|options| options.timestamp);
        let Some(write) = mirror.admit(partitions, is_conditional, timestamp).await else {
            return unavailable(&request, "The proxy cannot tell how a switch to the other cluster has ended");
        };
        let ((leader, follower), asked_at) = (self.routes(&request, next), unique_micros());
        let response = match mirror.leader() {
            Side::Regular => leader.answer(request.clone()).await,
            Side::Tee => leader.follow(request.clone()).await,
        };
        let (copy, confirms) = match Outcome::of(&request, &response) {
            Outcome::Refused => {
                // It goes no further, so the clusters stay alike and a resend is safe.
                write.end(Fate::Unrun);
                return response;
            }
            Outcome::Unknown if is_conditional => {
                write.lose(Loss::Unconfirmed, format_args!("{response:?}, for {request:?}"));
                if let Some(read) = self.deciding_read(&write, &request) {
                    self.queue.push(Job {
                        request: read,
                        write: Some(write),
                        follower: leader.clone(),
                        leader,
                        confirms: false,
                    });
                }
                return without_inviting_a_resend(&request, response);
            }
            Outcome::Unknown => {
                let needs_consent = follower.login.is_some();
                let confirms = mirror.is_recording() && !needs_consent && leader.may_resend(&request);
                if !confirms {
                    write.lose(Loss::Unconfirmed, format_args!("{response:?}, for {request:?}"));
                }
                ((!needs_consent).then(|| request.clone()), confirms)
            }
            Outcome::Took if is_conditional => (self.effect(&write, &request, &response, asked_at), false),
            Outcome::Took => (Some(request.clone()), false),
        };
        let Some(copy) = copy.map(outliving_client) else { return without_inviting_a_resend(&request, response) };
        let other = self.queue.push(Job { request: copy.clone(), write: Some(write), leader, follower, confirms });
        if !self.waits_for_follower() {
            return without_inviting_a_resend(&request, response);
        }
        // The follower has no verdict to give on a conditional write.
        let expected = if is_conditional { Response::void() } else { response.clone() };
        let compared = self.compare(&copy, expected, other).await;
        without_inviting_a_resend(&request, if compared.error().is_some() { compared } else { response })
    }

    /// A proposal that the leader has accepted may be committed much later, by any round of Paxos. A serial read
    /// decides it now, so that the repair which follows sees the outcome.
    fn deciding_read(&self, write: &Write, request: &Request) -> Option<Request> {
        let (text, values) =
            self.sides.snapshot().read_of(write.partitions.first().filter(|_| self.mirror().is_recording())?)?;
        let mut read = request.new_query(&text, values.into_iter().map(Into::into)).ok()?;
        let level = if request.inner.is_local_serial() { Consistency::LocalSerial } else { Consistency::Serial };
        read.edit(|draft| draft.consistency = level).ok().map(|()| outliving_client(read))
    }

    /// What the follower gets of a conditional write, if anything.
    fn effect(&self, write: &Write, request: &Request, verdict: &Response, asked_at: i64) -> Option<Request> {
        let timestamp = if self.mirror().is_recording() { effect::early_timestamp } else { effect::ordered_timestamp };
        let effect = effect::of(request, verdict, || timestamp(asked_at));
        match &effect {
            Ok(Some(_)) => self.mirror().meters.conditional_writes.increment(),
            Ok(None) => write.end(Fate::Unrun),
            Err(why) => write.lose(Loss::Unconfirmed, format_args!("{why}, for {request:?}")),
        }
        effect.ok().flatten()
    }
}
