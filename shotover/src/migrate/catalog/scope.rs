//! Which keyspaces and tables a command is about.

use crate::migrate::state::KEYSPACE;
use shotover_cql::text::SystemKeyspace;

/// Besides those that `SystemKeyspace` knows. A user's keyspace can start with `system_` too.
const INTERNAL: &str = "system_accord system_cluster_metadata system_distributed_everywhere system_replicated_keys \
    system_backups system_auth_v2 dse_analytics dse_insights dse_insights_local dse_leases dse_perf dse_security \
    dse_system dse_system_local solr_admin";

/// An empty list stands for all.
#[derive(Debug, Default, Clone)]
pub(crate) struct Scope {
    pub keyspaces: Vec<String>,
    /// Each is `table` or `keyspace.table`.
    pub tables: Vec<String>,
}

impl Scope {
    pub(in crate::migrate) fn of_table(table: &str) -> Self {
        Self { keyspaces: Vec::new(), tables: vec![table.into()] }
    }

    pub(in crate::migrate) fn is_narrowed(&self) -> bool {
        !(self.keyspaces.is_empty() && self.tables.is_empty())
    }

    pub(in crate::migrate) fn has_keyspace(&self, name: &str) -> bool {
        let is_internal =
            name == KEYSPACE || SystemKeyspace::named(name).is_some() || INTERNAL.split(' ').any(|it| it == name);
        let may_hold = |table: &String| table.split_once('.').is_none_or(|(keyspace, _)| keyspace == name);
        !is_internal
            && (self.keyspaces.is_empty() || self.keyspaces.iter().any(|it| it == name))
            && (self.tables.is_empty() || self.tables.iter().any(may_hold))
    }

    /// `name` is `keyspace.table`.
    pub(in crate::migrate) fn has_table(&self, name: &str) -> bool {
        let Some((keyspace, _)) = name.split_once('.') else { return false };
        self.has_keyspace(keyspace) && (self.tables.is_empty() || self.tables.iter().any(|it| Self::names(it, name)))
    }

    pub(super) fn names(given: &str, table: &str) -> bool {
        given == table || table.split_once('.').is_some_and(|(_, bare)| given == bare)
    }
}
