//! Finds the range of the ring that holds a token.
//!
//! A binary search of a large ring misses the cache at most of its steps. Tokens are spread about evenly, so their
//! top bits lead to a short stretch, and only that is searched.

const WINDOW: usize = 8;

#[derive(Debug)]
pub(super) struct Ranges {
    /// The last token of each range, ascending, and then `WINDOW` times the highest token. A range starts just after the
    /// end of the one before.
    ends: Box<[i64]>,
    /// Where each stretch starts in `ends`, and then where the last one stops.
    starts: Box<[u32]>,
    bits: u32,
}

impl Ranges {
    pub fn ending_at(mut ends: Vec<i64>) -> Self {
        let bits = (ends.len() / 2).max(2).ilog2();
        let start = |stretch| ends.partition_point(|end| stretch_of(*end, bits) < stretch) as u32;
        let starts = (0..=1 << bits).map(start).collect();
        ends.extend([i64::MAX; WINDOW]);
        Self { starts, ends: ends.into(), bits }
    }

    /// The index of the range that holds `token`. Past the last end, the ring wraps round to the first range.
    #[inline]
    pub fn holding(&self, token: i64) -> usize {
        let stretch = stretch_of(token, self.bits);
        let (start, stop) = (self.starts[stretch] as usize, self.starts[stretch + 1] as usize);
        // A window of fixed length is counted with no branch, where a search would guess wrong about once.
        let range = start
            + match self.ends[start..].first_chunk::<WINDOW>().filter(|_| stop - start <= WINDOW) {
                Some(window) => window.iter().filter(|end| **end < token).count(),
                None => self.ends[start..stop].partition_point(|end| *end < token),
            };
        if range == self.ends.len() - WINDOW { 0 } else { range }
    }
}

impl Default for Ranges {
    fn default() -> Self {
        Self::ending_at(Vec::new())
    }
}

#[inline]
fn stretch_of(token: i64, bits: u32) -> usize {
    (token.abs_diff(i64::MIN) >> (64 - bits)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_search_however_the_tokens_lie() {
        let mut random = fastrand::Rng::with_seed(1);
        let spread = (0..1000).map(|_| random.i64(..)).collect();
        for mut ends in [vec![], vec![0], vec![i64::MIN, i64::MAX], (-50..50).collect(), spread] {
            ends.sort_unstable();
            let ranges = Ranges::ending_at(ends.clone());
            let near_ends = ends.iter().flat_map(|end| [end.wrapping_sub(1), *end, end.wrapping_add(1)]);
            for token in near_ends.chain([i64::MIN, 0, i64::MAX]) {
                assert_eq!(ranges.holding(token), ends.iter().position(|end| *end >= token).unwrap_or(0), "{token}");
            }
        }
    }
}
