//! `migrate check`

use super::Migration;
use crate::migrate::catalog::{Comparison, Finding, Severity};
use crate::migrate::side::Side;
use crate::report::{Report, plural, say};
use anyhow::{Context, Result};

impl Migration {
    pub async fn check(&self, applies: bool) -> Result<()> {
        self.ensure_both_answer()?;
        let leader = self.leader().await?;
        let mut comparison = self.compare_all(leader).await?;
        if applies {
            for Finding { cql, advice: shown, .. } in &comparison.findings {
                let Some(cql) = cql else { continue };
                say(format_args!("running  {shown}"));
                self.state.client(leader.other()).change_schema(cql).await.context("that failed")?;
            }
            comparison = self.compare_all(leader).await?;
        }
        let mut report = Report::default();
        report.ok(format_args!(
            "the {} cluster leads, and has {} to migrate",
            leader.name(),
            plural(comparison.tables.len() as u64, "table")
        ));
        for Finding { severity, what, advice, .. } in &comparison.findings {
            if *severity == Severity::Warning { report.warning(what, advice) } else { report.problem(what, advice) }
        }
        if comparison.findings.iter().any(|finding| finding.cql.is_some()) {
            say(format_args!("Add --apply to run that CQL on the {} cluster.", leader.other().name()));
        }
        report.verdict().map(say)
    }

    /// The part of `check --connect` that concerns the two sides together.
    pub async fn check_briefly(&self, label: &str, report: &mut Report) -> Result<()> {
        self.ensure_both_answer()?;
        let comparison = self.compare_schemas(self.leader().await?).await?;
        let problems = Vec::from_iter(comparison.findings.iter().filter(|it| it.severity > Severity::Warning));
        match problems.first() {
            None => report.ok(format_args!("both sides of Tee {label:?} have the same schema")),
            Some(first) => report.problem(
                format_args!(
                    "the sides of Tee {label:?} differ in {}: {}",
                    plural(problems.len() as u64, "way"),
                    first.what
                ),
                "Run `migrate check`, which prints the CQL that is missing.",
            ),
        }
        Ok(())
    }

    pub(super) async fn compare_all(&self, leader: Side) -> Result<Comparison> {
        let mut comparison = self.compare_schemas(leader).await?;
        comparison.add_roles(&self.state, leader, &self.scope).await.map(|()| comparison)
    }
}
