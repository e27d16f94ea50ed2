//! Roles and their grants.

use super::scope::Scope;
use crate::cluster::Client;
use anyhow::{Context, Result};
use shotover_cql::protocol::parameters::ConsistencyCode;
use shotover_cql::text::{cql_name, string_literal};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Role {
    pub can_log_in: bool,
    pub is_superuser: bool,
    pub hash: Option<String>,
    /// Each is the CQL that gives it. One that has none is only a description, in brackets.
    pub grants: BTreeSet<String>,
}

impl Role {
    /// With `hash` in place of the password's.
    pub fn create(&self, name: &str, hash: impl Fn(&str) -> &str) -> String {
        let password = self.hash.as_ref().map(|own| format!(" AND HASHED PASSWORD = {}", string_literal(hash(own))));
        let (name, Self { can_log_in, is_superuser, .. }) = (cql_name(name), self);
        format!(
            "CREATE ROLE {name} WITH LOGIN = {can_log_in} AND SUPERUSER = {is_superuser}{}",
            password.unwrap_or_default()
        )
    }
}

/// The roles by name. Of the grants on data, only those within `scope` are read.
pub(super) async fn read(client: &Client, scope: &Scope) -> Result<BTreeMap<String, Role>> {
    let select = async |table: &str| {
        let rows = client.query(&format!("SELECT * FROM system_auth.{table}"), &[], ConsistencyCode::LOCAL_ONE).await;
        rows.context("cannot read the roles, which needs SELECT on the keyspace system_auth")
    };
    let mut roles = BTreeMap::new();
    for row in select("roles").await?.records() {
        let (name, is) = (row.text("role").unwrap_or_default(), |column| row.boolean(column) == Some(true));
        let parents = row.text_set("member_of").into_iter().flatten();
        let grants = parents.map(|parent| format!("GRANT {} TO {}", cql_name(&parent), cql_name(name))).collect();
        let hash = row.text("salted_hash").map(String::from);
        roles.insert(
            name.to_owned(),
            Role { can_log_in: is("can_login"), is_superuser: is("is_superuser"), hash, grants },
        );
    }
    for row in select("role_permissions").await?.records() {
        let (name, path) = (row.text("role").unwrap_or_default(), row.text("resource").unwrap_or_default());
        let Some(role) = roles.get_mut(name).filter(|role| !role.is_superuser && is_within(path, scope)) else {
            continue;
        };
        role.grants.extend(row.text_set("permissions").into_iter().flatten().map(|permission| match resource(path) {
            Some(resource) => format!("GRANT {permission} ON {resource} TO {}", cql_name(name)),
            None => format!("({permission} on {path:?} for {name:?})"),
        }));
    }
    if client.cluster().has_table("system_auth", "network_permissions") == Some(true) {
        for row in select("network_permissions").await?.records() {
            let name = row.text("role").unwrap_or_default();
            if let Some(role) = roles.get_mut(name).filter(|_| row.bytes("dcs").is_some()) {
                role.grants.insert(format!("(a limit on the data centers of {name:?})"));
            }
        }
    }
    Ok(roles)
}

fn is_within(path: &str, scope: &Scope) -> bool {
    match *Vec::from_iter(path.splitn(3, '/')) {
        ["data", keyspace, table] if table != "*" => scope.has_table(&format!("{keyspace}.{table}")),
        ["data" | "functions", keyspace, ..] => scope.has_keyspace(keyspace),
        _ => true,
    }
}

fn resource(path: &str) -> Option<String> {
    Some(match *Vec::from_iter(path.splitn(3, '/')) {
        ["data"] => "ALL KEYSPACES".into(),
        ["data", keyspace] => format!("KEYSPACE {}", cql_name(keyspace)),
        ["data", keyspace, "*"] => format!("ALL TABLES IN KEYSPACE {}", cql_name(keyspace)),
        ["data", keyspace, table] => format!("TABLE {}.{}", cql_name(keyspace), cql_name(table)),
        ["roles"] => "ALL ROLES".into(),
        ["roles", ..] => format!("ROLE {}", cql_name(path.strip_prefix("roles/")?)),
        ["functions"] => "ALL FUNCTIONS".into(),
        ["functions", keyspace] => format!("ALL FUNCTIONS IN KEYSPACE {}", cql_name(keyspace)),
        ["mbean"] => "ALL MBEANS".into(),
        _ => return None,
    })
}

/// Whether the client reads the table's masked columns as they are.
pub(super) async fn can_unmask(client: &Client, table: &str) -> Result<bool> {
    let Some(role) = client.role().filter(|_| client.cluster().asks_for_login() == Some(true)).map(cql_name) else {
        return Ok(true);
    };
    let roles = client.query(&format!("LIST ROLES OF {role}"), &[], ConsistencyCode::ONE).await?;
    if roles.records().any(|row| row.boolean("super") == Some(true)) {
        return Ok(true);
    }
    let grants = client.query(&format!("LIST UNMASK PERMISSION ON {table} OF {role}"), &[], ConsistencyCode::ONE).await;
    Ok(!grants.context("cannot tell whether the login has UNMASK")?.rows.is_empty())
}
