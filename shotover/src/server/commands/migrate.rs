//! `shotover-proxy migrate`

use super::{Cli, Plan};
use crate::migrate::{Migration, Scope, Side, TeeSinks};
use crate::server::cli::{Cluster, MigrateArguments, MigrateStep};
use anyhow::{Context, Result, ensure};

pub(super) async fn run(cli: &Cli, arguments: &MigrateArguments) -> Result<()> {
    let MigrateArguments { keyspaces, tables, tee, step } = arguments;
    let scope = Scope { keyspaces: keyspaces.clone(), tables: tables.clone() };
    let migration = Migration::connect(find_tee(&Plan::load(cli).await?, tee.as_deref())?, scope).await?;
    match *step {
        MigrateStep::Check { apply } => migration.check(apply).await,
        MigrateStep::Copy { rate, restart } => migration.copy(rate, restart).await,
        MigrateStep::Verify { repair, rate } => migration.verify(rate, repair).await,
        MigrateStep::Switch { to: Cluster::New, force } => migration.switch(Side::Tee, force).await,
        MigrateStep::Switch { to: Cluster::Old, force } => migration.switch(Side::Regular, force).await,
        MigrateStep::Status => migration.status().await,
    }
}

/// Several sources can each have a Tee between the same two clusters. Those are one migration.
fn find_tee(plan: &Plan, name: Option<&str>) -> Result<TeeSinks> {
    let mut tees = Vec::from_iter(plan.sources.iter().flat_map(|source| source.tees()));
    let labels = Vec::from_iter(tees.iter().map(|tee| tee.label.clone()));
    ensure!(
        !tees.is_empty(),
        "the topology has no Tee with a Cassandra sink on each side, so nothing says which two clusters are meant"
    );
    tees.retain(|tee| name.is_none_or(|name| tee.label == name));
    tees.dedup_by_key(|tee| tee.sinks.each_ref().map(|sink| sink.cluster.name()));
    ensure!(tees.len() <= 1, "there are Tees between different clusters. Give --tee one of {labels:?}");
    tees.pop().with_context(|| format!("there is no Tee {:?}; there are {labels:?}", name.unwrap_or_default()))
}
