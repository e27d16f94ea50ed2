//! The timers of a shared connection: a quick tick while the node owes a reply, and a slow sweep at all times.
//!
//! So a request needs no timer of its own. A tick acts on those that have waited long, and most never do.

use super::SharedConnection;
use crate::cluster::dispatch::Attempt;
use crate::cluster::link::LinkError;
use crate::cluster::liveness::{DEAD_AFTER, Silence};
use crate::cluster::node::Health;
use crate::message::Call;
use shotover_cql::protocol::envelope::{Header, Opcode};
use std::mem::replace;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;
use tokio::time::{Instant, Sleep, sleep};

pub(super) const TICK: Duration = Duration::from_millis(10);
const SWEEP: Duration = Duration::from_millis(250);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(30);
const IDLE_LIFETIME: Duration = Duration::from_secs(120);
/// A connection with this many timed-out streams is retired, which is the only way to get their ids back.
const MAX_ORPHANS: usize = 256;
/// A connection is retired after this much more quiet, if the node is heard on others. A firewall may have dropped it.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// How many awaited requests make a backlog.
const BACKLOG: usize = 3;
/// How many requests of a quiet connection are copied at a time, until a copy shows that another node is quicker.
const TRIAL_RESCUES: usize = 3;

pub(super) struct Timers {
    /// Set for the next tick if `is_ticking`, and otherwise for the next sweep.
    alarm: Pin<Box<Sleep>>,
    is_ticking: bool,
    next_sweep: Instant,
    round_trip: Duration,
    /// How long the connection has been stuck in the middle of an envelope.
    torn: Silence,
    /// Whether the connection was quiet at the last tick.
    was_quiet: bool,
    /// Whether it was also known by then that others are quicker.
    was_outrun: bool,
}

impl Timers {
    pub fn new(round_trip: Duration) -> Self {
        let alarm = Box::pin(sleep(SWEEP));
        Self {
            next_sweep: alarm.deadline(),
            alarm,
            is_ticking: false,
            round_trip,
            torn: Silence::default(),
            was_quiet: false,
            was_outrun: false,
        }
    }

    fn set_alarm(&mut self, is_ticking: bool, now: Instant) {
        self.is_ticking = is_ticking;
        self.alarm.as_mut().reset(if is_ticking { now + TICK } else { self.next_sweep });
    }
}

impl SharedConnection {
    #[inline]
    pub(super) fn poll_timers(&self, cx: &mut Context, timers: &mut Timers) -> Result<(), LinkError> {
        if !timers.is_ticking && self.is_owed_a_reply() {
            timers.set_alarm(true, Instant::now());
        }
        while timers.alarm.as_mut().poll(cx).is_ready() {
            self.on_alarm(timers)?;
        }
        Ok(())
    }

    #[inline]
    fn is_owed_a_reply(&self) -> bool {
        self.streams.borrow().is_owed_a_reply() || !self.waiting.borrow().is_empty()
    }

    #[cold]
    fn on_alarm(&self, timers: &mut Timers) -> Result<(), LinkError> {
        let now = Instant::now();
        let is_sweep = now >= timers.next_sweep;
        if is_sweep {
            timers.next_sweep = now + SWEEP;
            self.sweep(now);
        }
        let is_owed_a_reply = self.is_owed_a_reply();
        if is_owed_a_reply {
            self.tick(timers, is_sweep, now)?;
        } else {
            self.silence.take();
        }
        timers.set_alarm(is_owed_a_reply, now);
        Ok(())
    }

    fn tick(&self, timers: &mut Timers, is_sweep: bool, now: Instant) -> Result<(), LinkError> {
        let node_view = &self.node_view;
        let silence = self.silence.borrow_mut().extend(TICK, now);
        if silence > DEAD_AFTER {
            return Err(LinkError::Broken(format!("it has answered nothing for {} s", DEAD_AFTER.as_secs())));
        }
        // A distant node needs longer to answer the heartbeat that tells a slow query from a pause.
        let quiet_after = self.dispatcher.policy().quiet_after + 2 * timers.round_trip;
        let stuck_after = quiet_after + STUCK_AFTER.max(node_view.hedge_delay());
        let is_stuck = silence > stuck_after && node_view.node.health() == Health::Well;
        self.watch_unfinished_reply(timers, is_stuck, now)?;
        if silence >= quiet_after / 3 {
            self.send_heartbeat();
        }
        if silence <= quiet_after {
            (timers.was_quiet, timers.was_outrun) = (false, false);
            self.watch_backlog(silence, now);
            self.hedge_slow_reads(now);
            return Ok(());
        }

        let has_gone_quiet = !replace(&mut timers.was_quiet, true);
        if has_gone_quiet {
            node_view.node.mark_quiet();
        }
        if is_stuck {
            self.dispatcher.retire(self);
        }
        let is_outrun = is_stuck || node_view.standing.is_outrun();
        let is_newly_outrun = !replace(&mut timers.was_outrun, is_outrun) && is_outrun;
        // Each sweep goes over the requests again, because some may have had nowhere to go.
        if has_gone_quiet || is_newly_outrun || is_sweep {
            self.rescue(if is_outrun { usize::MAX } else { TRIAL_RESCUES }, now);
            self.divert_waiting(now);
        }
        Ok(())
    }

    /// A reply whose length is corrupt swallows those behind it, and looks alive for as long as they come. So a
    /// connection that is long at one reply gets no more requests. If the reply then stops, it will never end.
    fn watch_unfinished_reply(&self, timers: &mut Timers, is_stuck: bool, now: Instant) -> Result<(), LinkError> {
        let mut unfinished = self.unfinished.get();
        if unfinished.as_mut().is_some_and(|unfinished| unfinished.extend(TICK, now) > STUCK_AFTER) {
            self.dispatcher.retire(self);
        }
        self.unfinished.set(unfinished);
        if !is_stuck || unfinished.is_none() {
            timers.torn = Silence::default();
        } else if timers.torn.extend(TICK, now) > STUCK_AFTER {
            return Err(LinkError::Inconclusive("it sent part of a reply, and never the rest".into()));
        }
        Ok(())
    }

    /// Long before it is quiet, a node with a backlog gets a heartbeat, and is avoided while that goes unanswered.
    /// This spares the writes that could not be rescued.
    fn watch_backlog(&self, silence: Duration, now: Instant) {
        let has_backlog = self.streams.borrow().awaited() >= BACKLOG;
        let Some(overdue_by) = silence.checked_sub(self.node_view.hedge_delay()) else { return };
        if has_backlog && self.dispatcher.policy().leave_slow_rack {
            self.send_heartbeat();
            if overdue_by >= TICK {
                self.node_view.standing.avoid_until(now + 2 * TICK);
            }
        }
    }

    fn hedge_slow_reads(&self, now: Instant) {
        let Some(cutoff) = now.checked_sub(self.node_view.hedge_delay()) else { return };
        let mut hedges = Vec::new();
        self.streams
            .borrow_mut()
            .visit_due(cutoff, |it| hedges.extend(self.dispatcher.hedge(it, &self.node_view, now)));
        hedges.into_iter().for_each(|hedge| self.dispatcher.send_duplicate(hedge));
    }

    fn rescue(&self, at_most: usize, now: Instant) {
        let rescue = |attempt: &mut Attempt| self.dispatcher.rescue(attempt, &self.node_view, now);
        let rescues = Vec::from_iter(self.streams.borrow_mut().attempts_mut().filter_map(rescue).take(at_most));
        rescues.into_iter().for_each(|rescue| self.dispatcher.send_duplicate(rescue));
    }

    fn sweep(&self, now: Instant) {
        // A reload may have changed the deadline, and no new request may come to notice that.
        self.dispatcher.view();
        self.expire_overdue(now);
        self.streams.borrow_mut().shrink();
        self.idleness.set(if self.is_idle() { self.idleness.get() + SWEEP } else { Duration::ZERO });
        let (idleness, node) = (self.idleness.get(), &self.node_view.node);
        let idle_beat = !idleness.is_zero() && idleness.as_millis().is_multiple_of(IDLE_HEARTBEAT.as_millis());
        // A quiet node gets no requests, and so needs something else to answer.
        if idle_beat || matches!(node.health(), Health::Quiet | Health::Silent) {
            self.send_heartbeat();
        }
        let is_unwanted = node.has_left() || self.dispatcher.is_closed.get();
        if is_unwanted || idleness >= IDLE_LIFETIME || self.streams.borrow().orphans() >= MAX_ORPHANS {
            self.dispatcher.retire(self);
        }
    }

    fn show_requests_in_flight(&self, now: Instant) {
        let in_flight = &self.dispatcher.cluster.services.meters.samples.in_flight;
        let show = |attempt: &Attempt| in_flight.note(&attempt.call.request, &self.node_view.node.address, now);
        self.waiting.borrow().iter().for_each(|(attempt, _)| show(attempt));
        self.streams.borrow_mut().attempts_mut().for_each(|attempt| show(attempt));
    }

    fn send_heartbeat(&self) {
        if let Some(stream) = self.streams.borrow_mut().reserve_heartbeat() {
            self.out.borrow_mut().push(Header::request(self.version.get(), stream, Opcode::OPTIONS), &[]);
        }
    }

    /// Moves the requests that are still unsent to other nodes, whatever they are.
    pub(super) fn divert_waiting(&self, now: Instant) {
        for (attempt, rewritten) in self.waiting.take() {
            match self.dispatcher.divert(attempt, &self.node_view, now) {
                Some(attempt) => self.waiting.borrow_mut().push_back((attempt, rewritten)),
                None => self.withdraw(),
            }
        }
    }

    pub(super) fn expire_overdue(&self, now: Instant) {
        let (unwanted, wanted) =
            self.waiting.take().into_iter().partition(|(attempt, _)| self.dispatcher.is_unwanted(attempt, now));
        self.waiting.replace(wanted);
        unwanted.into_iter().for_each(|(attempt, _)| self.drop_unsent(attempt, now));

        // A request is kept so that it can be sent again, which one whose client has gone never is.
        let is_in_the_way = |call: &Call| call.request.session().account.is_short() && call.is_abandoned();
        let is_given_up = |attempt: &Attempt| self.dispatcher.is_overdue(attempt, now) || is_in_the_way(&attempt.call);
        let given_up = self.streams.borrow_mut().orphan(is_given_up);
        self.show_requests_in_flight(now);
        for attempt in given_up {
            if !self.dispatcher.is_overdue(&attempt, now) {
                self.withdraw();
                let reply = attempt.call.request.outcome_unknown("The client left before its reply came");
                attempt.call.answer(reply);
                continue;
            }
            self.node_view.load.end();
            self.node_view.load.record(now.duration_since(attempt.sent_at), now.into_std());
            self.node_view.meter.timed_out(now.duration_since(attempt.sent_at));
            self.dispatcher.time_out(attempt);
        }
    }
}
