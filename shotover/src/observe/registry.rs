//! Metrics by name and labels. Asking twice gives the same series, so counts survive a reload.

use super::histogram::{Buckets, Histogram};
use super::shortened;
use super::tally::{Own, PerThread, Tally};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How many series one name may have. Further ones are counted together, with every label set to `other`.
const MAX_SERIES: usize = 1000;
const MAX_LABEL_BYTES: usize = 200;

pub(crate) type Labels = Vec<(String, String)>;

/// A count that only goes up, served on `/metrics`.
///
/// Making one takes a lock, so keep it. Counting takes none, and clones count together.
#[derive(Debug, Clone, Default)]
pub struct Counter(Arc<PerThread<Tally>>);

impl Counter {
    /// The series with this name and these labels, which starts at zero unless it exists.
    ///
    /// Characters that Prometheus forbids in names become `_`. A name has at most 1,000 series; further
    /// ones are counted together, with every label set to `other`.
    pub fn new(name: &str, help: &str, labels: &[(&str, &str)]) -> Self {
        COUNTERS.series(name, help, labels)
    }

    /// Adds one.
    #[inline]
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.own().add(amount);
    }

    pub(super) fn keep_own(&self) -> Own<Tally> {
        self.0.keep_own()
    }

    /// The total of all threads.
    pub fn get(&self) -> u64 {
        self.0.sum(|tally| tally)
    }
}

/// A level that goes up and down, served on `/metrics`. All threads share the one value.
#[derive(Debug, Clone, Default)]
pub struct Gauge(Arc<AtomicI64>);

impl Gauge {
    /// The series with this name and these labels, under the rules of [`Counter::new`].
    pub fn new(name: &str, help: &str, labels: &[(&str, &str)]) -> Self {
        GAUGES.series(name, help, labels)
    }

    /// Replaces the level.
    pub fn set(&self, level: i64) {
        self.0.store(level, Relaxed);
    }

    /// Raises the level, or lowers it if `amount` is negative.
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// The level now.
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

/// Durations, served as a Prometheus summary.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timing(Arc<PerThread<Buckets>>);

impl Timing {
    pub fn new(name: &str, help: &str, labels: &[(&str, &str)]) -> Self {
        TIMINGS.series(name, help, labels)
    }

    #[inline]
    pub fn record(&self, took: Duration, times: u64) {
        self.0.own().record(took.into(), times);
    }

    pub(super) fn keep_own(&self) -> Own<Buckets> {
        self.0.keep_own()
    }

    pub fn get(&self) -> Histogram {
        Histogram::of(self.0.iter())
    }
}

pub(crate) static COUNTERS: Registry<Counter> = Registry(Mutex::new(BTreeMap::new()));
pub(crate) static GAUGES: Registry<Gauge> = Registry(Mutex::new(BTreeMap::new()));
pub(crate) static TIMINGS: Registry<Timing> = Registry(Mutex::new(BTreeMap::new()));

pub(crate) struct Registry<T>(Mutex<BTreeMap<String, Family<T>>>);

#[derive(Clone)]
struct Family<T> {
    help: String,
    series: BTreeMap<Labels, T>,
}

impl<T: Clone + Default> Registry<T> {
    fn series(&self, name: &str, help: &str, labels: &[(&str, &str)]) -> T {
        let label = |(name, value): &(&str, &str)| (legal(name), shortened(value, MAX_LABEL_BYTES).to_owned());
        let mut labels: Labels = labels.iter().map(label).collect::<BTreeMap<_, _>>().into_iter().collect();
        let mut families = self.0.lock();
        let new_family = || Family { help: help.into(), series: BTreeMap::new() };
        let series = &mut families.entry(legal(name)).or_insert_with(new_family).series;
        if series.len() >= MAX_SERIES && !series.contains_key(&labels) {
            labels.iter_mut().for_each(|(_, value)| *value = "other".into());
        }
        series.entry(labels).or_default().clone()
    }

    /// Calls `visit` with the name, help text, labels and value of each series.
    pub fn each(&self, mut visit: impl FnMut(&str, &str, &[(&str, &str)], &T)) {
        let families = self.0.lock().clone();
        for (name, family) in &families {
            for (labels, series) in &family.series {
                let labels: Vec<_> = labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                visit(name, &family.help, &labels, series);
            }
        }
    }

    /// The series of one name.
    pub fn named(&self, name: &str) -> BTreeMap<Labels, T> {
        self.0.lock().get(name).map(|family| family.series.clone()).unwrap_or_default()
    }
}

fn legal(name: &str) -> String {
    let prefix = if name.starts_with(|first: char| !first.is_ascii_digit()) { "" } else { "_" };
    prefix.to_owned() + &name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_ask_for_one_series_count_together() {
        let counter = |labels: &[(&str, &str)]| Counter::new("test_shared", "", labels);
        std::thread::scope(|scope| {
            scope.spawn(|| counter(&[("a", "1"), ("b", "2")]).add(3));
            scope.spawn(|| counter(&[("b", "2"), ("a", "1")]).add(4));
        });
        assert_eq!(counter(&[("a", "1"), ("b", "2")]).get(), 7);
    }

    #[test]
    fn series_beyond_the_bound_are_counted_as_other() {
        for key in 0..MAX_SERIES + 50 {
            Counter::new("test bounded", "", &[("key", &key.to_string())]).increment();
        }
        let series = COUNTERS.named("test_bounded");
        assert_eq!(series.len(), MAX_SERIES + 1);
        assert_eq!(series[&vec![("key".into(), "other".into())]].get(), 50);
    }
}
