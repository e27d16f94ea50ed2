//! The figures of each fault, as Markdown, and the targets that they are held to.

use crate::fault::Fault;
use crate::workload::Kind;
use shotover_bench::report::rounded;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};
use test_helpers::drivers::Sample;

/// Something of the driver that connects directly, and of the one behind the proxy.
pub struct Pair<T> {
    pub direct: T,
    pub proxied: T,
}

impl<T> Pair<T> {
    fn labelled(&self) -> [(&'static str, &T); 2] {
        [("no proxy", &self.direct), ("this proxy", &self.proxied)]
    }
}

/// Sorted.
struct Latencies(Vec<Duration>);

impl Latencies {
    fn of<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let mut latencies: Vec<_> = samples.map(|sample| sample.latency).collect();
        latencies.sort();
        Self(latencies)
    }

    /// The least latency that so many in a thousand do not exceed.
    fn permille(&self, permille: usize) -> Duration {
        self.0[(self.0.len() * permille).div_ceil(1000) - 1]
    }
}

pub struct Figures {
    requests: usize,
    /// Of reads, harmless writes and list appends.
    errors: [usize; 3],
    /// How often each class of the driver's errors came, with its first message.
    causes: BTreeMap<String, (usize, String)>,
    /// Of reads and harmless writes.
    latencies: Latencies,
    append_latencies: Latencies,
}

impl Figures {
    /// Errors count whenever they came. Latencies are of the requests due in `period`, failed or not.
    pub fn of(samples: &[Sample], period: &Range<SystemTime>) -> Self {
        let (mut errors, mut causes) = ([0; 3], BTreeMap::new());
        for sample in samples {
            if let Some(error) = &sample.error {
                errors[Kind::of(sample) as usize] += 1;
                let class = error.split(':').next().unwrap_or_default();
                causes.entry(class.to_owned()).or_insert_with(|| (0, error.clone())).0 += 1;
            }
        }
        let timed = || samples.iter().filter(|sample| period.contains(&sample.due));
        Self {
            requests: samples.len(),
            errors,
            causes,
            latencies: Latencies::of(timed().filter(|sample| Kind::of(sample) != Kind::ListAppend)),
            append_latencies: Latencies::of(timed().filter(|sample| Kind::of(sample) == Kind::ListAppend)),
        }
    }

    fn cells(&self) -> Vec<String> {
        let counts = [self.requests].into_iter().chain(self.errors).map(|count| count.to_string());
        let times = [500, 990, 999, 1000].map(|permille| self.latencies.permille(permille));
        counts.chain(times.into_iter().chain([self.append_latencies.permille(1000)]).map(millis)).collect()
    }
}

fn millis(time: Duration) -> String {
    rounded(time.as_secs_f64() * 1000.0)
}

pub struct Target {
    text: String,
    pub is_met: bool,
}

#[derive(Default)]
pub struct Report(Vec<(Fault, Pair<Figures>)>);

impl Report {
    pub fn add(&mut self, fault: Fault, figures: Pair<Figures>) {
        self.0.push((fault, figures));
    }

    pub fn targets(&self) -> Vec<Target> {
        let mut targets = Vec::new();
        for (fault, Pair { direct, proxied }) in &self.0 {
            let mut add = |is_met, text| targets.push(Target { is_met, text: format!("{}: {text}", fault.label()) });
            let [ours, theirs] = [proxied, direct].map(|figures| figures.errors.iter().sum::<usize>());
            add(ours <= theirs, format!("no more errors than with no proxy ({ours} against {theirs})"));
            let avoidable = ours - proxied.errors[Kind::ListAppend as usize];
            add(avoidable == 0, format!("no read or harmless write fails ({avoidable} did)"));
            if *fault == Fault::Frozen {
                let [ours, theirs] = [proxied, direct].map(|figures| figures.latencies.permille(999));
                let figures = format!("{} ms against {} ms", millis(ours), millis(theirs));
                add(ours * 5 <= theirs, format!("p99.9 is at most a fifth of that with no proxy ({figures})"));
            }
        }
        targets
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "| Fault | Through | Requests | Failed reads | Failed harmless writes | Failed list appends \
            | p50, ms | p99, ms | p99.9, ms | Max, ms | Max of list appends, ms |\n|---|---|{}",
            "--:|".repeat(9)
        )?;
        let mut notes = String::new();
        for (fault, pair) in &self.0 {
            for (route, figures) in pair.labelled() {
                writeln!(f, "| {} | {route} | {} |", fault.label(), figures.cells().join(" | "))?;
                for (count, example) in figures.causes.values() {
                    notes += &format!("\n- {}, {route}: {count} like `{example}`", fault.label());
                }
            }
        }
        writeln!(f, "\n| Target | Met |\n|---|---|")?;
        for Target { text, is_met } in self.targets() {
            writeln!(f, "| {text} | {} |", if is_met { "yes" } else { "**no**" })?;
        }
        f.write_str(&notes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::MIX;

    /// One request of each kind that takes `millis`, and then a slow failure of each of `failed`, after the period.
    fn figures(millis: u64, failed: &[Kind]) -> Figures {
        let period = SystemTime::UNIX_EPOCH..SystemTime::now();
        let sample = |kind, due, millis, error: Option<&str>| Sample {
            statement: MIX.iter().position(|&other| other == kind).unwrap(),
            due,
            latency: Duration::from_millis(millis),
            error: error.map(String::from),
        };
        let fine = MIX.iter().map(|&kind| sample(kind, period.start, millis, None));
        let failed = failed.iter().map(|&kind| sample(kind, period.end, 9000, Some("timeout")));
        Figures::of(&fine.chain(failed).collect::<Vec<_>>(), &period)
    }

    #[test]
    fn each_target_is_missed_for_its_own_reason() {
        let verdicts = |proxied| {
            let report = Report(vec![(Fault::Frozen, Pair { direct: figures(2000, &[Kind::Read]), proxied })]);
            report.targets().iter().map(|target| target.is_met).collect::<Vec<_>>()
        };
        assert_eq!(verdicts(figures(400, &[Kind::ListAppend])), [true, true, true]);
        assert_eq!(verdicts(figures(400, &[Kind::ListAppend; 2])), [false, true, true]);
        assert_eq!(verdicts(figures(400, &[Kind::Read])), [true, false, true]);
        assert_eq!(verdicts(figures(400, &[Kind::HarmlessWrite])), [true, false, true]);
        assert_eq!(verdicts(figures(401, &[])), [true, true, false]);
    }

    #[test]
    fn a_percentile_is_a_latency_that_was_seen() {
        let latencies = Latencies((1..=1350).map(Duration::from_millis).collect());
        assert_eq!([500, 999, 1000].map(|permille| latencies.permille(permille).as_millis()), [675, 1349, 1350]);
    }
}
