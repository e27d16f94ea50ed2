//! The write times that the proxy gives.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

const MAX_MICROS_AHEAD: i64 = 100_000;

/// Microseconds since 1970. The result rises with each call, so that writes keep the order that they came in.
pub(super) fn unique_micros() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let mut micros = 0;
    LAST.update(Relaxed, Relaxed, |last| {
        micros = next_micros(last, crate::seam::system_time().as_microsecond());
        micros
    });
    micros
}

/// Stays ahead of `last`, unless the clock was set back by more than `MAX_MICROS_AHEAD`. The clock was then wrong
/// before, and staying ahead would make each write hide the later ones of every other writer.
fn next_micros(last: i64, now: i64) -> i64 {
    if (now..now + MAX_MICROS_AHEAD).contains(&last) { last + 1 } else { now }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_rise_through_a_small_step_back_and_follow_a_large_one() {
        const HOUR: i64 = 3_600_000_000;
        let mut last = 0;
        let stamps = [5_000, 5_000, 4_000, 6_000, HOUR, 7_000, 7_000].map(|clock| {
            last = next_micros(last, clock);
            last
        });
        assert_eq!(stamps, [5_000, 5_001, 5_002, 6_000, HOUR, 7_000, 7_001]);
    }
}
