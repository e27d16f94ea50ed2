//! Picks the requests whose statement and partition are recorded.
//!
//! Requests are sorted into strata by something cheap that goes with their statement. In each period, of about a
//! second, a thread takes the first 1,024 of a stratum. After that it takes half as many whenever the count doubles,
//! and a request that is taken stands for those that were not. So low rates are exact, even beside a busy statement,
//! and about 6,000 of a million requests are sampled.

use super::tally::{PerThread, Tally};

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

struct Seen([Tally; 2 * STRATA + 1]);

impl Default for Seen {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Tally::default()))
    }
}

#[derive(Default)]
pub(super) struct Sampler(PerThread<Seen>);

impl Sampler {
    /// How many requests the current one stands for, or `None` if it is not sampled.
    #[inline]
    pub(super) fn take(&self, stratum: Stratum) -> Option<u64> {
        let spread = |number: usize| ((number as u64).wrapping_mul(GOLDEN) >> (64 - STRATA.ilog2())) as usize;
        let seen = &self.0.own().0[match stratum {
            Stratum::Statement(number) => spread(number),
            Stratum::Partition(number) => STRATA + spread(number),
            Stratum::Sending => 2 * STRATA,
        }];
        let before = seen.get();
        seen.set(before + 1);
        weight(before)
    }

    /// Resets this thread's counts.
    pub(super) fn begin_period(&self) {
        self.0.own().0.iter().for_each(|count| count.set(0));
    }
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
