//! Finds how many requests the cluster can have in flight without queueing.
//!
//! High latency alone does not tell a queue from requests that are simply slow, so the controller tries it out with a
//! `Probe`. If the latency falls, there was a queue, and Little's law says how many requests were in it. If not, that
//! latency is the new normal. Only a probe lowers the limit, and nothing is refused unless one has found a queue.
//! Between probes the limit grows, in *rounds*, while the latency allows.
//!
//! One proxy alone would hardly shorten a queue that several feed. So probes are made at multiples of a period on the
//! wall clock, when the other proxies make theirs. Only a sudden slowdown, with no queue found yet, is probed at once.
//!
//! The constants are judgements, which `simulation/scenarios/shedding.rs` puts to the test.

use super::latencies::{Latencies, SLACK, Summary};
use super::probe::{Cause, Probe};
use std::ops::RangeInclusive;
use std::time::Duration;
use tokio::time::Instant;
use tracing::debug;

const FIRST_LIMIT: f64 = 128.0;
const MIN_LIMIT: f64 = 8.0;
const MAX_LIMIT: f64 = 1e7;
/// With fewer requests in flight there is nothing to probe.
const MIN_PROBED: f64 = 6.0;

/// Slowdowns. Below the first there is no queue, the limit grows up to the second, and the third calls for a probe.
const CALM: f64 = 1.15;
const TARGET: f64 = 1.5;
const SUSPECT: f64 = 2.0;

/// A probe has found a queue if it leaves less than this share of the latency.
const QUEUED: f64 = 0.8;
/// With less than this share, some of the queue may be left.
const DEEPLY_QUEUED: f64 = 0.6;
/// Only a change within this range clearly shows that there is none.
const UNCHANGED: RangeInclusive<f64> = 0.9..=1.15;
/// After a probe the limit is this much above what the cluster was found to work on at once.
const HEADROOM: f64 = 1.25;

const MIN_SAMPLES: usize = 8;
const MIN_ROUND: Duration = Duration::from_millis(50);
/// How long a round waits for its samples.
const MIN_SILENCE: Duration = Duration::from_millis(250);
/// A queue that was found is forgotten once no request has had to wait for this long.
const FORGET_AFTER: Duration = Duration::from_secs(1);
const MIN_PERIOD: Duration = Duration::from_secs(2);
const MAX_PERIOD: Duration = Duration::from_secs(128);

pub(super) struct Controller {
    limit: f64,
    latencies: Latencies,
    round: Round,
    last: Option<Measure>,
    probe: Option<Probe>,
    period: Duration,
    next_probe: Instant,
    /// When a probe found the queue that the limit now holds off.
    queue_found: Option<Instant>,
    /// The most slowdown that the limit explains.
    expected: f64,
    last_waiter: Instant,
    /// How many rounds in a row have had a suspect slowdown.
    suspect_rounds: u32,
    /// How many scheduled probes have clearly found no queue, since there was last a sign of one.
    clear_probes: u32,
}

/// A request's being let through.
#[derive(Clone, Copy)]
pub(super) struct Admission {
    pub at: Instant,
    in_flight: usize,
    /// When the probe began that waits for its response.
    probe: Option<Instant>,
}

struct Round {
    began: Instant,
    samples: usize,
    /// The sum over the samples of the requests in flight when each was sent.
    in_flight: usize,
}

/// A finished round.
#[derive(Clone, Copy)]
struct Measure {
    latency: Summary,
    in_flight: f64,
}

impl Default for Controller {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            limit: FIRST_LIMIT,
            latencies: Latencies::default(),
            round: Round::new(now),
            last: None,
            probe: None,
            period: MIN_PERIOD,
            next_probe: next_multiple_of(MIN_PERIOD, now),
            queue_found: None,
            expected: SUSPECT,
            last_waiter: now,
            suspect_rounds: 0,
            clear_probes: 0,
        }
    }
}

impl Controller {
    pub fn limit(&self) -> usize {
        self.probe.as_ref().map_or(self.usual_limit(), Probe::limit)
    }

    /// The limit between probes.
    pub fn usual_limit(&self) -> usize {
        self.limit as usize
    }

    /// `None` unless a probe has found a queue, and the latency still agrees. If it is lower the limit is about to
    /// grow, and if it is much higher the requests may have changed.
    pub fn overloaded_since(&self) -> Option<Instant> {
        self.queue_found
            .filter(|_| self.last.is_some_and(|last| (CALM..=self.expected).contains(&last.latency.slowdown)))
    }

    /// `in_flight` includes the request.
    pub fn admit(&mut self, in_flight: usize, now: Instant) -> Admission {
        let is_counted = self.probe.as_mut().is_some_and(|probe| probe.count_in(in_flight, now));
        Admission { at: now, in_flight, probe: is_counted.then_some(self.round.began) }
    }

    /// `application` is `None` if the request's time says nothing of the cluster.
    pub fn release(&mut self, admission: Admission, application: Option<u64>, now: Instant) {
        match &mut self.probe {
            Some(probe) if admission.probe == Some(self.round.began) => probe.count_out(),
            Some(_) => return,
            None => {}
        }
        if let Some(application) = application {
            self.latencies.record(application, now - admission.at);
            self.round.samples += 1;
            self.round.in_flight += admission.in_flight;
        }
    }

    pub fn advance(&mut self, in_flight: usize, has_waiters: bool, now: Instant) {
        if let Some(probe) = self.probe.take_if(|probe| probe.is_over(now)) {
            return self.end_probe(&probe, in_flight, now);
        } else if self.probe.is_some() {
            return;
        }
        if has_waiters {
            self.last_waiter = now;
        }
        if self.next_probe <= now {
            self.next_probe = next_multiple_of(self.period, now);
            self.begin(self.plan_probe(Cause::Schedule, in_flight, now), now);
        } else if self.round.is_over(self.typical(), now) {
            self.end_round(in_flight, now);
        }
    }

    fn end_round(&mut self, in_flight: usize, now: Instant) {
        let had_waiters = self.last_waiter > self.round.began;
        self.queue_found.take_if(|_| self.last_waiter + FORGET_AFTER <= now);
        let slowdown = self.measure(now).map(|latency| latency.slowdown);
        self.suspect_rounds = if slowdown > Some(SUSPECT) { self.suspect_rounds.saturating_add(1) } else { 0 };
        // One slow round may be a node's pause.
        if self.suspect_rounds >= 2 {
            self.look_into_slowdown(in_flight, now);
        }
        if had_waiters {
            self.limit = (self.limit + self.growth(slowdown)).min(MAX_LIMIT);
        }
    }

    fn growth(&self, slowdown: Option<f64>) -> f64 {
        match (slowdown, self.queue_found) {
            // The places may be held by requests that will never be answered.
            (None, _) => self.limit,
            (Some(..CALM), None) => self.limit,
            (Some(..CALM), Some(_)) | (Some(..=SUSPECT), None) => self.limit / 4.0,
            // A proxy with few places gains more, for its size, than one with many. So their shares even out.
            (Some(..TARGET), Some(_)) => self.limit.sqrt() / 2.0,
            _ => 0.0,
        }
    }

    fn look_into_slowdown(&mut self, in_flight: usize, now: Instant) {
        self.clear_probes = 0;
        self.schedule(MIN_PERIOD, now);
        match self.plan_probe(Cause::Slowdown, in_flight, now) {
            Some(probe) if self.queue_found.is_none() && probe.deadline() < self.next_probe => {
                self.begin(Some(probe), now)
            }
            Some(_) => {}
            None => self.latencies.rebase(),
        }
    }

    /// `None` if no queue could be worth finding.
    fn plan_probe(&self, cause: Cause, in_flight: usize, now: Instant) -> Option<Probe> {
        let last = self.last.filter(|last| last.latency.typical > SLACK && last.in_flight >= MIN_PROBED)?;
        Some(Probe::new(cause, last.latency.typical, last.in_flight, in_flight, now))
    }

    fn begin(&mut self, probe: Option<Probe>, now: Instant) {
        if probe.is_some() {
            self.probe = probe;
            self.discard_round(now);
        }
    }

    fn end_probe(&mut self, probe: &Probe, in_flight: usize, now: Instant) {
        let change = if probe.is_conclusive() { self.measure(now).map_or(1.0, |it| it.change) } else { 1.0 };
        let (cause, before, latency) = (probe.cause, probe.before, self.typical());
        debug!(
            "A probe ({cause:?}) of {before:.0} in flight left {change:.2} of the latency, which is now {latency:.1?}"
        );
        self.discard_round(now);
        self.suspect_rounds = 0;
        self.last_waiter = now;
        let is_clear = UNCHANGED.contains(&change);
        match cause {
            _ if change < QUEUED => self.hold_off_queue(probe, change, in_flight, now),
            // The probe before it had left no queue, so the limit that it set is right.
            Cause::FollowUp => self.schedule(MIN_PERIOD, now),
            _ if !is_clear && self.queue_found.is_some() => self.schedule(MIN_PERIOD, now),
            _ => self.accept_latency(is_clear && cause == Cause::Schedule, now),
        }
    }

    /// `change` is the share of the latency that `probe` has left.
    fn hold_off_queue(&mut self, probe: &Probe, change: f64, in_flight: usize, now: Instant) {
        let wanted = probe.before * change * HEADROOM;
        self.limit = wanted.max(MIN_LIMIT);
        self.expected = SUSPECT.max(TARGET * self.limit / wanted);
        self.clear_probes = 0;
        self.latencies.rebase();
        let may_be_left = change < DEEPLY_QUEUED || probe.cause == Cause::FollowUp;
        let is_settled = self.queue_found.is_some() && !may_be_left;
        self.queue_found.get_or_insert(now);
        self.schedule(if is_settled { self.settled_period() } else { MIN_PERIOD }, now);
        if may_be_left {
            self.begin(self.plan_probe(Cause::FollowUp, in_flight, now), now);
        }
    }

    /// A probe can miss a queue that other proxies feed, so it takes two clear ones to make them rarer.
    fn accept_latency(&mut self, is_clear: bool, now: Instant) {
        self.latencies.rebase();
        self.queue_found = None;
        self.clear_probes = (self.clear_probes + u32::from(is_clear)).min(4);
        let period = match self.clear_probes {
            clear @ 2.. if is_clear => self.settled_period().max(MIN_PERIOD * 4_u32.pow(clear - 1)),
            _ => MIN_PERIOD,
        };
        self.schedule(period, now);
    }

    /// A probe takes about three latencies, and should take little of the time.
    fn settled_period(&self) -> Duration {
        MIN_PERIOD.max(16 * self.typical())
    }

    /// Periods are powers of two, so a proxy with a long one still probes together with those that have shorter ones.
    fn schedule(&mut self, period: Duration, now: Instant) {
        self.period = Duration::from_secs(period.as_secs().next_power_of_two()).min(MAX_PERIOD);
        self.next_probe = next_multiple_of(self.period, now);
    }

    /// Begins a new round, and returns the latency of the old one.
    fn measure(&mut self, now: Instant) -> Option<Summary> {
        let Round { samples, in_flight, .. } = std::mem::replace(&mut self.round, Round::new(now));
        let latency = self.latencies.end_round();
        self.last = latency.map(|latency| Measure { latency, in_flight: in_flight as f64 / samples as f64 });
        latency
    }

    fn discard_round(&mut self, now: Instant) {
        self.latencies.discard_round();
        self.round = Round::new(now);
    }

    fn typical(&self) -> Duration {
        self.last.map_or(Duration::ZERO, |last| last.latency.typical)
    }
}

fn next_multiple_of(period: Duration, now: Instant) -> Instant {
    let past = crate::seam::system_time().as_microsecond().rem_euclid(period.as_micros() as i64);
    now + period - Duration::from_micros(past as u64)
}

impl Round {
    fn new(began: Instant) -> Self {
        Self { began, samples: 0, in_flight: 0 }
    }

    fn is_over(&self, typical: Duration, now: Instant) -> bool {
        let length = if self.samples >= MIN_SAMPLES { typical.max(MIN_ROUND) } else { (2 * typical).max(MIN_SILENCE) };
        now - self.began >= length
    }
}
