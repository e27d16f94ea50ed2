//! What the follower lacks of the leader's schema and roles, and what else stands in a migration's way.

use super::definitions::{Definitions, map_literal};
use super::replication::fitted;
use super::roles;
use super::scope::Scope;
use super::table::{Column, Form, Table};
use crate::cluster::Snapshot;
use crate::migrate::side::Side;
use crate::migrate::state::State;
use anyhow::{Result, bail};
use futures_util::future::try_join;
use shotover_cql::text::{Cursor, cql_name};
use std::collections::BTreeMap;
use uuid::Uuid;

const SHORT_GC_GRACE_SECONDS: i32 = 86_400;
/// From this release on, a node tells the write time and TTL of each element of a collection.
const TELLS_ELEMENT_TIMES: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::migrate) enum Severity {
    Warning,
    StopsSwitch,
    StopsCopy,
}

pub(in crate::migrate) struct Finding {
    pub severity: Severity,
    pub what: String,
    /// What to do about it: prose, or `cql` without any secret.
    pub advice: String,
    /// The statement that mends it on the follower.
    pub cql: Option<String>,
}

pub(in crate::migrate) struct Comparison {
    /// The leader's tables. Each has the XOR of its ids on the two sides, which is the same whichever leads.
    pub tables: Vec<Table>,
    /// Those with `cql` are in an order in which it can be run.
    pub findings: Vec<Finding>,
    /// For the leader and the follower.
    pub tell_element_times: [bool; 2],
    /// Each cluster as messages name it, the leader first.
    names: [&'static str; 2],
}

impl Comparison {
    pub async fn of_schemas(state: &State, leader: Side, scope: &Scope) -> Result<Self> {
        let clients = [leader, leader.other()].map(|side| state.client(side));
        let snapshots = [clients[0].cluster().snapshot(None).await?, clients[1].cluster().snapshot(None).await?];
        let (own, other) = try_join(Definitions::read(clients[0], scope), Definitions::read(clients[1], scope)).await?;
        let mut comparison = Self {
            tables: Vec::new(),
            findings: Vec::new(),
            tell_element_times: snapshots.each_ref().map(|it| it.major_version() >= Some(TELLS_ELEMENT_TIMES)),
            names: [leader.name(), leader.other().name()],
        };
        let keyspaces = own
            .keyspaces
            .iter()
            .filter(|(name, _)| scope.tables.is_empty() || own.tables.values().any(|it| it.keyspace == **name));
        for (name, replication) in keyspaces {
            comparison.keyspace(name, replication, other.keyspaces.contains_key(name), [&snapshots[0], &snapshots[1]]);
            comparison.types(name, &own, &other);
        }
        own.tables.iter().for_each(|(name, table)| comparison.table(table, other.tables.get(name)));
        for accessory in own.accessories.iter().filter(|it| other.accessories.iter().all(|other| other.what != it.what))
        {
            comparison.missing(Severity::StopsSwitch, &accessory.what, accessory.create.clone());
        }
        for ((client, definitions), side) in clients.into_iter().zip([&own, &other]).zip(comparison.names) {
            for (table, column) in &definitions.masked {
                let Some(table) = own.tables.get(table) else { continue };
                let what = format!("column {column} of {} is masked on the {side} cluster", table.name());
                match roles::can_unmask(client, &table.cql_name()).await? {
                    true => comparison.warn(what, "This login reads it unmasked. The proxies' must too."),
                    false => {
                        comparison.stop(what, "This login would read the mask in place of the data. Grant it UNMASK.")
                    }
                }
            }
            for table in definitions.tables_with_triggers.iter().filter(|it| own.tables.contains_key(*it)) {
                comparison.warn(
                    format!("{table} has a trigger on the {side} cluster"),
                    "The copy's writes would fire it. Create it after the copy.",
                );
            }
        }
        Ok(comparison)
    }

    /// Fails if `scope` names something that the leader does not have.
    pub fn ensure_covers(&self, scope: &Scope) -> Result<()> {
        let has_table = |given: &&String| self.tables.iter().any(|table| Scope::names(given, &table.name()));
        if let Some(name) = scope.tables.iter().find(|given| !has_table(given)) {
            bail!("the {} cluster has no table {name:?} to migrate", self.names[0]);
        }
        if let Some(name) = scope.keyspaces.iter().find(|name| self.tables.iter().all(|it| it.keyspace != **name)) {
            bail!("the {} cluster has no table to migrate in a keyspace {name:?}", self.names[0]);
        }
        Ok(())
    }

    /// Fails with the first finding that is at least this severe.
    pub fn ensure_none(&self, severity: Severity) -> Result<()> {
        match self.findings.iter().find(|finding| finding.severity >= severity) {
            Some(finding) => bail!("{}. See `migrate check`", finding.what),
            None => Ok(()),
        }
    }

    pub async fn add_roles(&mut self, state: &State, leader: Side, scope: &Scope) -> Result<()> {
        let clients = [leader, leader.other()].map(|side| state.client(side));
        match clients.map(|client| client.cluster().asks_for_login() == Some(true)) {
            [true, true] => {}
            [false, false] => return Ok(()),
            [asks, _] => {
                let what = format!("only the {} cluster asks for logins", self.names[usize::from(!asks)]);
                self.warn(what, "Clients go on logging in as the old cluster wants, until the Tee is removed.");
                return Ok(());
            }
        }
        let (own, other) = try_join(roles::read(clients[0], scope), roles::read(clients[1], scope)).await?;
        for (name, role) in &own {
            match other.get(name) {
                None => {
                    let (what, cql) = (
                        format!("the {} cluster lacks role {name:?}", self.names[1]),
                        Some(role.create(name, |hash| hash)),
                    );
                    self.findings.push(Finding {
                        severity: Severity::StopsSwitch,
                        what,
                        advice: role.create(name, |_| "…") + ";",
                        cql,
                    });
                }
                Some(other) if (other.can_log_in, other.is_superuser) != (role.can_log_in, role.is_superuser) => self
                    .warn(
                        format!("role {name:?} differs in LOGIN or SUPERUSER"),
                        "Use ALTER ROLE, unless that is meant.",
                    ),
                Some(_) => {}
            }
        }
        for (name, role) in &own {
            for grant in role.grants.iter().filter(|it| other.get(name).is_none_or(|role| !role.grants.contains(*it))) {
                match grant.strip_prefix('(').and_then(|it| it.strip_suffix(')')) {
                    Some(what) => self.warn(format!("the {} cluster lacks {what}", self.names[1]), "Give it by hand."),
                    None => self.missing(Severity::StopsSwitch, &format!("a grant of role {name:?}"), grant.clone()),
                }
            }
        }
        Ok(())
    }

    fn warn(&mut self, what: String, advice: &str) {
        self.findings.push(Finding { severity: Severity::Warning, what, advice: advice.into(), cql: None });
    }

    fn stop(&mut self, what: String, advice: &str) {
        self.findings.push(Finding { severity: Severity::StopsCopy, what, advice: advice.into(), cql: None });
    }

    fn missing(&mut self, severity: Severity, what: &str, cql: String) {
        let what = format!("the {} cluster lacks {what}", self.names[1]);
        self.findings.push(Finding { severity, what, advice: format!("{cql};"), cql: Some(cql) });
    }

    fn differ(&mut self, what: String, [own, other]: [String; 2]) {
        let what = format!("{what} is {own} on the {} cluster, and {other} on the {}", self.names[0], self.names[1]);
        self.stop(what, "Values are copied as bytes, so make it anew as the leader has it.");
    }

    fn keyspace(
        &mut self,
        name: &str,
        replication: &BTreeMap<String, String>,
        exists: bool,
        snapshots: [&Snapshot; 2],
    ) {
        if !exists {
            let replication = map_literal(&fitted(replication, &snapshots[1].data_centers()));
            let cql = format!("CREATE KEYSPACE {} WITH replication = {replication}", cql_name(name));
            self.missing(Severity::StopsCopy, &format!("keyspace {name}"), cql);
        }
        for (snapshot, side) in snapshots.into_iter().zip(self.names) {
            if !snapshot.is_murmur3() {
                self.stop(format!("the {side} cluster does not use Murmur3Partitioner"), "No other can be migrated.");
            } else if snapshot.lacks_local_replicas(name) {
                let what = format!("keyspace {name} has no replica in the proxy's data center of the {side} cluster");
                self.stop(what, "Migrate it with the files of a proxy in a data center that has one.");
            }
        }
    }

    fn types(&mut self, keyspace: &str, own: &Definitions, other: &Definitions) {
        let mut left = Vec::from_iter(own.types.iter().filter(|((within, _), _)| within == keyspace));
        let is_ready = |fields: &[(String, String)], left: &[(&(String, String), _)]| {
            fields.iter().all(|(_, cql_type)| left.iter().all(|((_, name), _)| !mentions(cql_type, name)))
        };
        while !left.is_empty() {
            // A type must come after those that it is made of.
            let (key, fields) = left.remove(left.iter().position(|(_, fields)| is_ready(fields, &left)).unwrap_or(0));
            let name = format!("{}.{}", cql_name(keyspace), cql_name(&key.1));
            let list = |fields: &[(String, String)]| {
                format!("({})", Vec::from_iter(fields.iter().map(|(name, of)| format!("{name} {of}"))).join(", "))
            };
            match other.types.get(key).map(|others| (others, fields.strip_prefix(others.as_slice()))) {
                None => self.missing(
                    Severity::StopsCopy,
                    &format!("type {name}"),
                    format!("CREATE TYPE {name} {}", list(fields)),
                ),
                Some((others, None)) => self.differ(format!("type {name}"), [list(fields), list(others)]),
                Some((_, Some(lacking))) => lacking.iter().for_each(|(field, of)| {
                    self.missing(
                        Severity::StopsCopy,
                        &format!("field {field} of {name}"),
                        format!("ALTER TYPE {name} ADD {field} {of}"),
                    )
                }),
            }
        }
    }

    fn table(&mut self, own: &Table, other: Option<&Table>) {
        let name = own.name();
        let id = Uuid::from_u128(own.id.as_u128() ^ other.map_or(0, |it| it.id.as_u128()));
        self.tables.push(Table { id, ..own.clone() });
        if own.is_compact {
            return self.stop(format!("{name} has COMPACT STORAGE"), "Run ALTER TABLE … DROP COMPACT STORAGE first.");
        }
        self.warn_of_copying(own, other.unwrap_or(own));
        let Some(other) = other else {
            return self.missing(Severity::StopsCopy, &format!("table {name}"), own.create());
        };
        let keys = [own, other].map(|it| {
            let types = Vec::from_iter(it.key().map(Column::definition)).join(", ");
            format!("({types}, {}) {}", it.primary_key(), it.clustering_order().unwrap_or_default())
                .trim_end()
                .to_owned()
        });
        if keys[0] != keys[1] {
            return self.differ(format!("the key of {name}"), keys);
        }
        for column in &own.columns {
            let what = format!("column {} of {name}", column.name);
            match other.columns.iter().find(|it| it.name == column.name).map(|it| [column, it].map(Column::definition))
            {
                None => self.missing(
                    Severity::StopsCopy,
                    &what,
                    format!("ALTER TABLE {} ADD {}", own.cql_name(), column.definition()),
                ),
                Some(both) if both[0] != both[1] => {
                    self.differ(what, both.map(|it| it[column.name.len() + 1..].into()))
                }
                Some(_) => {}
            }
        }
        for extra in other.columns.iter().filter(|it| own.columns.iter().all(|own| own.name != it.name)) {
            self.warn(
                format!("only the {} cluster has column {} of {name}", self.names[1], extra.name),
                "It is not compared.",
            );
        }
        if own.default_ttl != other.default_ttl {
            let cql = format!("ALTER TABLE {} WITH default_time_to_live = {}", own.cql_name(), own.default_ttl);
            self.missing(Severity::StopsCopy, &format!("the default TTL of {name}"), cql);
        }
    }

    fn warn_of_copying(&mut self, own: &Table, other: &Table) {
        let name = own.name();
        if other.gc_grace_seconds < SHORT_GC_GRACE_SECONDS {
            let what = format!("{name} has a gc_grace_seconds of only {}", other.gc_grace_seconds);
            self.warn(what, "A row that is deleted while it is being copied can come back. Raise it until `migrate verify` has passed.");
        }
        let of_elements =
            Column::names(own.columns.iter().filter(|it| !matches!(it.form, Form::Single | Form::Counter)));
        let untold = match own.columns.iter().all(|column| column.is_static) {
            true => "the rows",
            false if self.tell_element_times[0] || of_elements.is_empty() => return,
            false => &of_elements,
        };
        let ttl = if own.default_ttl > 0 { "a TTL of at least the table's default" } else { "no TTL" };
        self.warn(
            format!("the {} cluster cannot tell the write times and TTLs of {untold} in {name}", self.names[0]),
            &format!(
                "They are copied with a time that hides no live write, and with {ttl}, so that none expires early."
            ),
        );
    }
}

fn mentions(cql_type: &str, name: &str) -> bool {
    let mut cursor = Cursor::new(cql_type);
    std::iter::from_fn(|| (!cursor.at_end()).then(|| cursor.advance())).any(|word| word.names(cql_type, name))
}
