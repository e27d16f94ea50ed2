//! Logs slow requests, without their values.

use super::description::Description;
use super::statements::Sample;
use crate::message::CheckedRequest;
use parking_lot::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::Instant;

const LINES_PER_SECOND: u32 = 10;

pub(super) struct SlowLog {
    threshold_ms: AtomicU64,
    allowance: Mutex<Allowance>,
}

impl Default for SlowLog {
    fn default() -> Self {
        Self { threshold_ms: u64::MAX.into(), allowance: Mutex::default() }
    }
}

impl SlowLog {
    pub fn set_threshold(&self, threshold: Option<Duration>) {
        self.threshold_ms.store(threshold.map_or(u64::MAX, |it| it.as_millis() as u64), Relaxed);
    }

    #[inline]
    pub fn wants(&self, millis: u64) -> bool {
        millis >= self.threshold_ms.load(Relaxed)
    }

    pub fn consider(&self, request: &CheckedRequest, sample: &Sample, now: Instant) {
        let Some(left_out) =
            self.wants(sample.took.as_millis() as u64).then(|| self.allowance.lock().take(now)).flatten()
        else {
            return;
        };
        let (who, outcome) = (sample.who, sample.error.map_or("ok", |code| code.name()));
        // Quoting keeps a client's line breaks and escape codes out of the log.
        let named = |what, name: Option<&str>| name.map_or(String::new(), |it| format!(", {what} {it:?}"));
        let (Description { text, fingerprint, .. }, trace) = (Description::of(request), request.trace_ids());
        tracing::warn!(
            client = %who.address,
            role = who.role.as_deref(),
            fingerprint,
            traceparent = trace.traceparent,
            request_id = trace.request_id,
            "Slow request: {} ms, {outcome}, {} bytes, client {}{}{}{}{}, fingerprint {fingerprint}: {text:?}{}",
            sample.took.as_millis(),
            sample.bytes,
            who.address,
            named("role", who.role.as_deref()),
            named("application", who.introduction.application.as_deref()),
            named("traceparent", trace.traceparent.as_deref()),
            named("request-id", trace.request_id.as_deref()),
            if left_out > 0 { format!(" ({left_out} more were not logged)") } else { String::new() },
        );
    }
}

#[derive(Default)]
struct Allowance {
    since: Option<Instant>,
    used: u32,
    left_out: u64,
}

impl Allowance {
    /// `None` if no more lines may be logged this second. Otherwise, how many were left out since the last line.
    fn take(&mut self, now: Instant) -> Option<u64> {
        if self.since.is_none_or(|since| now.duration_since(since) >= Duration::from_secs(1)) {
            (self.since, self.used) = (Some(now), 0);
        }
        if self.used == LINES_PER_SECOND {
            self.left_out += 1;
            return None;
        }
        self.used += 1;
        Some(std::mem::take(&mut self.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_ten_a_second_and_then_says_how_many_it_left_out() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        assert_eq!((0..25).filter_map(|_| allowance.take(start)).count(), 10);
        assert_eq!(allowance.take(start + Duration::from_secs(1)), Some(15));
    }
}
