//! Prometheus's text format.

use crate::observe::Histogram;
use std::collections::BTreeMap;
use std::fmt::Write;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const QUANTILES: [f64; 8] = [0.0, 0.1, 0.5, 0.9, 0.95, 0.99, 0.999, 1.0];

type Labels<'a> = &'a [(&'a str, &'a str)];

/// A `/metrics` page. Series may be added in any order: those of one name are written together, as the format demands.
#[derive(Default)]
pub(super) struct Exposition(BTreeMap<String, String>);

impl Exposition {
    pub fn counter(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        sample(self.family(name, help, "counter"), name, "", labels, None, value);
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        sample(self.family(name, help, "gauge"), name, "", labels, None, value);
    }

    pub fn histogram(&mut self, name: &str, help: &str, labels: Labels, histogram: &Histogram) {
        let out = self.family(name, help, "histogram");
        for (end, count) in histogram.cumulative() {
            sample(out, name, "_bucket", labels, Some(("le", &end.to_string())), count);
        }
        sample(out, name, "_bucket", labels, Some(("le", "+Inf")), histogram.count());
        sample(out, name, "_sum", labels, None, histogram.seconds);
        sample(out, name, "_count", labels, None, histogram.count());
    }

    /// `totals` are the sum and the count.
    pub fn summary(
        &mut self,
        name: &str,
        help: &str,
        labels: Labels,
        totals: [f64; 2],
        at: impl Fn(f64) -> Option<f64>,
    ) {
        let out = self.family(name, help, "summary");
        for quantile in QUANTILES {
            sample(out, name, "", labels, Some(("quantile", &quantile.to_string())), at(quantile).unwrap_or(0.0));
        }
        sample(out, name, "_sum", labels, None, totals[0]);
        sample(out, name, "_count", labels, None, totals[1]);
    }

    pub fn finish(self) -> String {
        self.0.into_values().collect()
    }

    fn family(&mut self, name: &str, help: &str, kind: &str) -> &mut String {
        self.0.entry(name.into()).or_insert_with(|| format!("# HELP {name} {}\n# TYPE {name} {kind}\n", escaped(help)))
    }
}

fn sample(out: &mut String, name: &str, suffix: &str, labels: Labels, extra: Option<(&str, &str)>, value: f64) {
    let pair = |(name, value): &(&str, &str)| format!("{name}=\"{}\"", escaped(value).replace('"', "\\\""));
    let labels = labels.iter().chain(&extra).map(pair).collect::<Vec<_>>().join(",");
    let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
    writeln!(out, "{name}{suffix}{open}{labels}{close} {value}").expect("a String takes any text");
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_a_name_together_and_a_label_on_its_line() {
        let mut exposition = Exposition::default();
        exposition.counter("a", "A.", &[("l", "\"} 1\n\\")], 1.0);
        exposition.gauge("b", "B.", &[], 0.5);
        exposition.counter("a", "A.", &[("l", "x")], 2.0);
        let a = "# HELP a A.\n# TYPE a counter\na{l=\"\\\"} 1\\n\\\\\"} 1\na{l=\"x\"} 2\n";
        assert_eq!(exposition.finish(), format!("{a}# HELP b B.\n# TYPE b gauge\nb 0.5\n"));
    }
}
