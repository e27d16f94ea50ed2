//! Logs slow requests, without their values.

use super::lock;
use super::statements::{self, Sample};
use crate::message::Statement;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const LINES_PER_SECOND: u32 = 10;

static THRESHOLD_MS: AtomicU64 = AtomicU64::new(u64::MAX);
static ALLOWANCE: Mutex<Allowance> = Mutex::new(Allowance { since: None, used: 0, left_out: 0 });

pub(super) fn set_threshold(threshold: Option<Duration>) {
    THRESHOLD_MS.store(threshold.map_or(u64::MAX, |it| it.as_millis() as u64), Relaxed);
}

#[inline]
pub(super) fn wants(took: Duration) -> bool {
    took.as_millis() as u64 >= THRESHOLD_MS.load(Relaxed)
}

pub(super) fn consider(statement: Statement, sample: &Sample, now: Instant) {
    let Some(left_out) = wants(sample.took).then(|| lock(&ALLOWANCE).take(now)).flatten() else { return };
    let (who, outcome) = (sample.who, sample.error.map_or("ok", |code| code.name()));
    // Quoting keeps a client's line breaks and escape codes out of the log.
    let named = |what, name: &Option<Box<str>>| name.as_ref().map_or(String::new(), |it| format!(", {what} {it:?}"));
    tracing::warn!(
        "Slow request: {} ms, {outcome}, {} bytes, client {}{}{}, fingerprint {}: {:?}{}",
        sample.took.as_millis(),
        sample.bytes,
        who.address,
        named("role", &who.role),
        named("application", &who.introduction.application),
        statement.fingerprint(),
        statements::describe(statement).text,
        if left_out > 0 { format!(" ({left_out} more were not logged)") } else { String::new() },
    );
}

struct Allowance {
    since: Option<Instant>,
    used: u32,
    left_out: u64,
}

impl Allowance {
    /// If a line may be logged: how many were left out before it.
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
        let (mut allowance, start) = (Allowance { since: None, used: 0, left_out: 0 }, Instant::now());
        assert_eq!((0..25).filter_map(|_| allowance.take(start)).count(), 10);
        assert_eq!(allowance.take(start + Duration::from_secs(1)), Some(15));
    }
}
