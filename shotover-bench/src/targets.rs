//! What this proxy must achieve, and whether a run did.

use crate::contender::Kind::{self, Haproxy, Ours, Peer, ThreeCalls, Watched};
use crate::meter::Sample;
use crate::report::{Report, Spread};
use Figure::{Cpu, Memory, Tail};

#[derive(Clone, Copy)]
enum Figure {
    Cpu,
    Memory,
    Tail,
}

/// A workload through a contender.
type Run = (&'static str, Kind);

/// A figure of one run, the run that it is divided by, and the most that it may then be.
struct Target(Figure, Run, Option<Run>, f64);

const TARGETS: [Target; 14] = [
    Target(Cpu, ("8x32", Ours), Some(("8x32", Haproxy)), 1.3),
    Target(Cpu, ("8x32", Ours), Some(("8x32", Peer)), 1.0 / 7.0),
    Target(Cpu, ("1x256", Ours), Some(("1x256", Haproxy)), 2.0),
    Target(Cpu, ("500x1", Ours), Some(("500x1", Haproxy)), 0.55),
    Target(Memory, ("500x1", Ours), None, 12.0),
    Target(Cpu, ("1x1", Ours), Some(("1x1", Haproxy)), 1.0),
    Target(Cpu, ("8x4-64KiB", Ours), Some(("8x4-64KiB", Haproxy)), 0.75),
    Target(Cpu, ("8x32", ThreeCalls), Some(("8x32", Ours)), 1.4),
    Target(Cpu, ("unprepared", Ours), Some(("8x32", Ours)), 1.3),
    Target(Cpu, ("v5", Ours), Some(("8x32", Ours)), 1.3),
    Target(Cpu, ("tls", Ours), Some(("8x32", Ours)), 1.3),
    Target(Cpu, ("batch", Ours), Some(("8x32", Ours)), 1.3),
    Target(Tail, ("fixed-rate", Ours), Some(("fixed-rate", Haproxy)), 1.5),
    Target(Tail, ("fixed-rate", Watched), Some(("fixed-rate", Haproxy)), 1.5),
];

impl Figure {
    fn label(self) -> &'static str {
        match self {
            Cpu => "CPU",
            Memory => "Resident MiB",
            Tail => "p99.9",
        }
    }

    fn of(self, sample: &Sample) -> Option<f64> {
        match self {
            Cpu => sample.cpu_micros_per_request,
            Memory => sample.resident_mebibytes,
            Tail => Some(sample.p999_micros),
        }
    }
}

impl Target {
    /// Ratios are taken within each round, since a shared host changes speed between rounds.
    fn measured(&self, report: &Report) -> Option<Spread> {
        let &Self(figure, run, divisor, _) = self;
        let in_round = |(workload, kind), round| figure.of(report.runs(workload, kind)?.samples.get(round)?);
        let ratio = |round| Some(in_round(run, round)? / divisor.map_or(Some(1.0), |it| in_round(it, round))?);
        Spread::of(report.runs(run.0, run.1)?.samples.keys().filter_map(ratio).collect())
    }
}

/// A Markdown table of the targets that the run measured, and how many of them it missed.
pub fn judge(report: &Report) -> (String, usize) {
    let mut table = String::from("| Figure | Of | Divided by | Measured | At most | |\n|---|---|---|--:|--:|---|\n");
    let (name, mut missed) = (|(workload, kind): Run| format!("{workload}, {}", kind.label()), 0);
    for target @ &Target(figure, run, divisor, limit) in &TARGETS {
        let Some(measured) = target.measured(report) else { continue };
        let is_met = measured.median <= limit;
        missed += usize::from(!is_met);
        let (figure, run, divisor) = (figure.label(), name(run), divisor.map_or("–".into(), name));
        let verdict = if is_met { "met" } else { "MISSED" };
        table += &format!("| {figure} | {run} | {divisor} | {measured} | {limit:.2} | {verdict} |\n");
    }
    (table, missed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_ratio_of_the_rounds_that_both_runs_finished() {
        let missed = |ours: [f64; 4]| {
            let mut report = Report::default();
            let sample = |cpu| Ok(Sample { cpu_micros_per_request: Some(cpu), ..Sample::default() });
            for (round, haproxy) in
                [Err(anyhow::anyhow!("it failed")), sample(1.0), sample(10.0), sample(1.0)].into_iter().enumerate()
            {
                report.add(round, "8x32", Ours, sample(ours[round]));
                report.add(round, "8x32", Haproxy, haproxy);
            }
            judge(&report).1
        };
        assert_eq!([missed([99.0, 1.2, 12.0, 5.0]), missed([0.1, 1.4, 14.0, 1.0])], [0, 1]);
    }
}
