//! Which name in a topology file stands for which transform.

use super::builder::{self, Make};
use super::compatibility::{self, Coalesce, ConnectionBalanceAndPool, ParallelMap};
use super::tee;
use crate::chain::Transform;
use crate::transforms::{
    AuditLog, ConsistencyOverride, DebugPrinter, DebugReturner, LoadShedding, MergeReads, NullSink, PeersRewrite,
    QueryCounter, QueryRules, QueryTypeFilter, RequestThrottling,
};
use crate::yaml::{self, Mistake, YamlNode};
use parking_lot::{Mutex, MutexGuard};
use std::sync::LazyLock;

fn built_in() -> Vec<(&'static str, Make)> {
    vec![
        ("AuditLog", builder::transform::<AuditLog>),
        ("CassandraPeersRewrite", builder::transform::<PeersRewrite>),
        ("CassandraSinkCluster", builder::cluster_sink),
        ("CassandraSinkSingle", builder::single_sink),
        ("Coalesce", builder::transform::<Coalesce>),
        ("ConnectionBalanceAndPool", compatibility::inline_chain::<ConnectionBalanceAndPool>),
        ("ConsistencyOverride", builder::transform::<ConsistencyOverride>),
        ("DebugPrinter", builder::transform::<DebugPrinter>),
        ("DebugReturner", builder::transform::<DebugReturner>),
        ("LoadShedding", builder::transform::<LoadShedding>),
        ("MergeReads", builder::transform::<MergeReads>),
        ("NullSink", builder::transform::<NullSink>),
        ("ParallelMap", compatibility::inline_chain::<ParallelMap>),
        ("QueryCounter", builder::transform::<QueryCounter>),
        ("QueryRules", builder::transform::<QueryRules>),
        ("QueryTypeFilter", builder::transform::<QueryTypeFilter>),
        ("RequestThrottling", builder::transform::<RequestThrottling>),
        ("Tee", tee::make),
    ]
}

fn registry() -> MutexGuard<'static, Vec<(&'static str, Make)>> {
    static REGISTRY: LazyLock<Mutex<Vec<(&'static str, Make)>>> = LazyLock::new(|| built_in().into());
    REGISTRY.lock()
}

/// Lets topology files use the transform `T` under `name`. Call it before [`run`](crate::run).
///
/// It takes the place of any transform that had the name, so a later release cannot break your files by
/// adding a built-in one.
pub fn register<T: Transform>(name: &'static str) {
    let mut registry = registry();
    registry.retain(|(known, _)| *known != name);
    registry.push((name, builder::transform::<T>));
}

pub(super) fn find(heading: &YamlNode) -> Result<(&'static str, Make), Mistake> {
    let (registry, name) = (registry(), heading.text().unwrap_or_default());
    registry.iter().find(|(known, _)| *known == name).copied().ok_or_else(|| {
        if compatibility::is_unsupported_transform(name) {
            return heading.mistake(format_args!("the transform {name} is not supported"));
        }
        heading.mistake(yaml::unknown("transform", name, &Vec::from_iter(registry.iter().map(|(known, _)| *known))))
    })
}
