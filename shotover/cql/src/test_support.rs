//! What the tests of this crate share with those of the crates above it.

use crate::text::{Bound, KeyColumn, KeyPlan, KeyType, Outline};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Makes proptest try the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(9042), ..config },
        RngSeed::Fixed(_) => config,
    }
}

pub struct Positional<'a>(pub &'a [&'a [u8]]);

impl Bound for Positional<'_> {
    fn value(&self, position: usize, _: &str) -> Option<&[u8]> {
        self.0.get(position).copied()
    }
}

pub struct Named<'a>(pub &'a [(&'a str, &'a [u8])]);

impl Bound for Named<'_> {
    fn value(&self, _: usize, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(given, _)| *given == name).map(|(_, value)| *value)
    }
}

/// The partition key of an unprepared statement. Panics if preparing the statement would give another.
pub fn key(text: &str, columns: &[(&str, &str)], values: &impl Bound) -> Option<Vec<u8>> {
    let column =
        |(name, cql_type): &(&str, &str)| KeyColumn { name: (*name).into(), key_type: KeyType::parse(cql_type) };
    let columns: Vec<_> = columns.iter().map(column).collect();
    let outline = Outline::of(text);
    let (mut direct, mut planned) = (b"stale".to_vec(), b"stale".to_vec());
    let direct = outline.partition_key(text, &columns, values, &mut direct).then_some(direct);
    let plan = KeyPlan::from_outline(&outline, text, &columns);
    let planned = plan.and_then(|plan| plan.partition_key(values, &mut planned).map(Vec::from));
    assert_eq!(direct, planned, "{text}");
    direct
}

/// Text that is nearly CQL reaches further into a parser than random characters do.
pub fn token_soup() -> impl Strategy<Value = String> {
    let pieces = "select insert into update delete begin use create from where and in if values json as count limit \
        k peer t system . , ; ( ) [ ] { } < > = ? : * ' \" $$ -- /* */ \n - 1 0x 1e é µs -P 'a' '2024-01-01 true";
    let piece = (select(pieces.split(' ').collect::<Vec<_>>()), select(vec!["", " ", " "]));
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.into_iter().flat_map(|(a, b)| [a, b]).collect())
}
