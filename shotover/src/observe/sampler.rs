//! Picks the requests whose statement and partition are recorded.
//!
//! Requests are sorted into strata by something cheap that goes with their statement. In each period, of about a
//! second, a thread takes the first 1,024 of a stratum. After that it takes half as many whenever the count doubles,
//! and a request that is taken stands for those that were not. So low rates are exact, even beside a busy statement,
//! and about 6,000 of a million requests are sampled.

use std::cell::Cell;

const STRATA: usize = 64;
const EXACT: u64 = 1024;
/// Multiples of the golden ratio spread evenly, and fall into step with no pattern in the traffic.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Clone, Copy)]
pub(super) enum Stratum {
    /// Holds a statement's `likeness`. Different ones seldom share a stratum.
    Statement(usize),
    Partition(usize),
    Sending,
}

thread_local! {
    /// How many requests each stratum has had in this period.
    static SEEN: [Cell<u64>; 2 * STRATA + 1] = const { [const { Cell::new(0) }; _] };
}

impl Stratum {
    /// How many requests the current one stands for, or `None` if it is not sampled.
    #[inline(always)]
    pub fn take(self) -> Option<u64> {
        let spread = |number: usize| ((number as u64).wrapping_mul(GOLDEN) >> (64 - STRATA.ilog2())) as usize;
        let index = match self {
            Self::Statement(number) => spread(number),
            Self::Partition(number) => STRATA + spread(number),
            Self::Sending => 2 * STRATA,
        };
        weight(SEEN.with(|seen| seen[index].replace(seen[index].get() + 1)))
    }
}

/// Resets this thread's counts.
pub(super) fn begin_period() {
    SEEN.with(|seen| seen.iter().for_each(|count| count.set(0)));
}

#[inline]
fn weight(before: u64) -> Option<u64> {
    let halvings = (before / EXACT * 2 + 1).ilog2();
    (before.wrapping_mul(GOLDEN).leading_zeros() >= halvings).then(|| 1 << halvings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_every_request_at_first_and_few_of_a_million() {
        assert!((0..EXACT).all(|before| weight(before) == Some(1)));
        assert!((0..1_000_000).filter_map(weight).count() < 6500);
    }

    #[test]
    fn estimates_each_part_of_a_repeating_pattern() {
        for period in [1, 2, 3, 4, 10, 16] {
            let estimate = (0..1_000_000).step_by(period).filter_map(weight).sum::<u64>() as f64;
            assert!((estimate * period as f64 / 1e6 - 1.0).abs() < 0.1, "every {period}: {estimate}");
        }
    }
}
