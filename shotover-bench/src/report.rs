//! The samples of all rounds, as a table of medians and ranges.

use crate::contender::Kind;
use crate::machine;
use crate::meter::{Sample, Timing};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Default)]
pub struct Report {
    pub workloads: Vec<(&'static str, BTreeMap<Kind, Runs>)>,
}

#[derive(Default)]
pub struct Runs {
    /// By round.
    pub samples: BTreeMap<usize, Sample>,
    failed: usize,
    problems: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Spread> {
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Spread { least, median, most })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(rounded);
        write!(f, "{median} ({least}–{most})")
    }
}

/// To about three digits, which is already more than the noise allows.
pub fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

impl Runs {
    pub fn cpu(&self) -> Option<Spread> {
        self.spread(|sample| sample.cpu_micros_per_request)
    }

    fn spread(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.samples.values().filter_map(figure).collect())
    }

    fn cells(&self, our_cpu: Option<Spread>) -> [String; 9] {
        let cell = |spread: Option<Spread>| spread.map_or("–".into(), |it| it.to_string());
        let ratio = self.cpu().zip(our_cpu).map(|(theirs, ours)| theirs.median / ours.median);
        let errors: u64 = self.samples.values().map(|sample| sample.errors).sum();
        [
            cell(self.cpu()),
            ratio.map_or("–".into(), rounded),
            cell(self.spread(|sample| Some(sample.requests_per_second / 1000.0))),
            cell(self.spread(|sample| Some(sample.p50_micros))),
            cell(self.spread(|sample| Some(sample.p99_micros))),
            cell(self.spread(|sample| Some(sample.p999_micros))),
            cell(self.spread(|sample| sample.resident_mebibytes)),
            cell(self.spread(|sample| sample.private_mebibytes)),
            match self.failed {
                0 => errors.to_string(),
                failed => format!("{errors}; failed runs: {failed}"),
            },
        ]
    }
}

impl Report {
    /// Also prints a line of progress.
    pub fn add(&mut self, round: usize, workload: &'static str, kind: Kind, run: Result<Sample>) {
        let index = self.workloads.iter().position(|(name, _)| *name == workload);
        let index = index.unwrap_or_else(|| {
            self.workloads.push((workload, BTreeMap::new()));
            self.workloads.len() - 1
        });
        let runs = self.workloads[index].1.entry(kind).or_default();
        eprint!("round {}, {workload}, {}: ", round + 1, kind.label());
        match run {
            Ok(sample) => {
                eprintln!("{:.0} requests/s", sample.requests_per_second);
                runs.problems.extend(sample.first_error.clone());
                runs.samples.insert(round, sample);
            }
            Err(error) => {
                eprintln!("{error:#}");
                runs.problems.insert(format!("{error:#}"));
                runs.failed += 1;
            }
        }
    }

    pub fn runs(&self, workload: &str, kind: Kind) -> Option<&Runs> {
        self.workloads.iter().find(|(name, _)| *name == workload)?.1.get(&kind)
    }

    /// Another contender may lack a feature; that is reported and is no failure of ours.
    pub fn ours_was_faultless(&self) -> bool {
        let mut all = self.workloads.iter().flat_map(|(_, contenders)| contenders);
        all.all(|(kind, runs)| matches!(kind, Kind::Peer | Kind::Haproxy) || runs.problems.is_empty())
    }

    /// Markdown.
    pub fn table(&self, timing: Timing) -> String {
        let mut table = format!(
            "Median (least–most) of {} rounds of {:?}, on {}.\n\n\
            | Workload | Through | CPU per request, µs | ÷ ours | Thousand requests/s | p50, µs \
            | p99, µs | p99.9, µs | Resident MiB | Private MiB | Errors |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n",
            timing.rounds,
            timing.seconds,
            machine::description(),
        );
        let mut notes = String::new();
        for (workload, contenders) in &self.workloads {
            let our_cpu = contenders.get(&Kind::Ours).and_then(Runs::cpu);
            for (kind, runs) in contenders {
                let (label, cells) = (kind.label(), runs.cells(our_cpu).join(" | "));
                table += &format!("| {workload} | {label} | {cells} |\n");
                notes.extend(runs.problems.iter().map(|it| format!("\n- {workload}, {label}: {it}")));
            }
        }
        table + &notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_the_median_and_the_extremes() {
        let show = |values: &[f64]| Spread::of(values.to_vec()).map(|spread| spread.to_string());
        assert_eq!(show(&[250.4, 0.5, 12.34]).as_deref(), Some("12.3 (0.50–250)"));
        assert_eq!(show(&[4.0, 1.0, 2.0, 3.0]).as_deref(), Some("2.50 (1.00–4.00)"));
        assert_eq!(show(&[]), None);
    }
}
