//! The committed instruction counts, and the verdict on new ones.

use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

pub const TOLERANCE_PERCENT: u64 = 5;

#[derive(Debug, PartialEq, Eq)]
pub struct Counts {
    /// Everything besides the source and the pinned toolchain that decides which instructions run.
    pub platform: String,
    pub steps: BTreeMap<String, u64>,
}

/// Checksums and searches pick their code by these processor features.
pub fn platform() -> String {
    #[cfg(target_arch = "x86_64")]
    let features = [("avx2", is_x86_feature_detected!("avx2")), ("pclmulqdq", is_x86_feature_detected!("pclmulqdq"))];
    #[cfg(not(target_arch = "x86_64"))]
    let features: [(&str, bool); 0] = [];
    let present = features.into_iter().filter_map(|(name, is_present)| is_present.then_some(name));
    [std::env::consts::ARCH, std::env::consts::OS].into_iter().chain(present).collect::<Vec<_>>().join(" ")
}

impl Counts {
    /// The steps that rose too far, and those that only one side has.
    pub fn failures<'a>(&'a self, baseline: &'a Counts) -> Vec<&'a str> {
        let is_within = |name: &str, count: u64| {
            baseline.steps.get(name).is_some_and(|before| count * 100 <= before * (100 + TOLERANCE_PERCENT))
        };
        let risen = self.steps.iter().filter(|(name, count)| !is_within(name, **count)).map(|(name, _)| name);
        let gone = baseline.steps.keys().filter(|name| !self.steps.contains_key(*name));
        risen.chain(gone).map(String::as_str).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.platform)?;
        self.steps.iter().try_for_each(|(name, count)| writeln!(f, "{name:<24} {count:>9}"))
    }
}

impl FromStr for Counts {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        let platform = lines.next().context("it is empty")?.into();
        let step = |line: &str| {
            let (name, count) = line.split_once(' ')?;
            Some((name.into(), count.trim().parse().ok()?))
        };
        let steps = lines.map(|line| step(line).with_context(|| format!("{line:?} is not a name and a count")));
        Ok(Self { platform, steps: steps.collect::<Result<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fails_above_five_percent_and_on_a_changed_set_of_steps() {
        let baseline: Counts = "cpu\nat 100\nabove 100\nbelow 100\ngone 100".parse().unwrap();
        let now: Counts = "cpu\nat 105\nabove 106\nbelow 50\nnew 1".parse().unwrap();
        assert_eq!(now.failures(&baseline), ["above", "new", "gone"]);
        assert_eq!(now.to_string().parse::<Counts>().unwrap(), now);
    }
}
