//! `shotover-proxy explain`

use super::{Cli, primary_settings, say, survey};
use crate::cluster::{Dispatcher, Explanation, NodeReport, RouteKind, RunningCluster, Scope, Services};
use crate::message::{CheckedRequest, Session, SessionIdentity, StatementRef};
use crate::prepared::{Cache, CacheLimits};
use crate::server::cli::ExplainArguments;
use anyhow::{Result, anyhow};
use shotover_cql::protocol::envelope::{Header, Opcode, Version};
use shotover_cql::protocol::request::query_body;
use shotover_cql::text::{StatementKind, without_values};
use shotover_ring::system_tables::SystemTable;
use std::fmt::Display;

use tokio::time::Instant;

pub(super) async fn run(cli: &Cli, arguments: &ExplainArguments) -> Result<()> {
    let settings = primary_settings(cli, arguments.source.as_deref()).await?;
    let survey = survey(&settings.cluster).await?;
    let own = match &settings.cluster.scope {
        Scope::Cluster { location, .. } => Some(survey.placement(location)?),
        Scope::Single(_) => None,
    };
    let identity = SessionIdentity::new(Version::V4, None, arguments.keyspace.as_deref().map(Into::into));
    let session = Session::new(identity, Default::default());
    let (header, body) =
        (Header::request(Version::V4, 0, Opcode::QUERY), query_body(Version::V4, &arguments.statement));
    let request =
        CheckedRequest::read(header, &body, session, Instant::now(), |_| None).map_err(|why| anyhow!("{why:?}"))?;
    let running =
        RunningCluster::start(settings, Services::new(Cache::new(CacheLimits { statements: 1, bytes: 1 })), &[]);
    let explanation = Dispatcher::new(running.cluster.clone()).explain(request.clone()).await?;

    let statement = request.executed().expect("a QUERY has a statement");
    let (text, kind, keyspace) = (statement.text(), statement.kind(), statement.keyspace());
    row("statement", without_values(text, kind));
    row("fingerprint", statement.fingerprint());
    let Some(own) = own else {
        rows("goes to", &explanation.chosen);
        row("because", "a CassandraSinkSingle has one node");
        return Ok(());
    };
    row("proxy's rack", format_args!("{} of {}", own.rack, own.data_center));
    let table = keyspace.as_deref().zip(statement.table());
    if kind == StatementKind::Select
        && table.is_some_and(|(keyspace, table)| SystemTable::named(keyspace, &table).is_some())
    {
        row("goes to", "no node");
        row("because", "the proxy answers this table itself, so that drivers see proxies and not nodes");
        return Ok(());
    }
    row("token", explanation.token.map_or("none".into(), |token| token.to_string()));
    rows("replicas", &explanation.replicas);
    rows("goes to", &explanation.chosen);
    row("because", reason(&explanation, statement));
    Ok(())
}

fn row(label: &str, value: impl Display) {
    say(format_args!("{label:14}{value}"));
}

fn rows(label: &str, nodes: &[NodeReport]) {
    if nodes.is_empty() {
        row(label, "none");
    }
    for (index, node) in nodes.iter().enumerate() {
        let (rack, state) = (node.rack.as_deref().unwrap_or_default(), if node.is_up { "up" } else { "down" });
        row(if index == 0 { label } else { "" }, format_args!("{}  {rack}  {state}", node.address));
    }
}

fn reason(
    Explanation { route, key_columns, token, replicas, chosen }: &Explanation,
    statement: StatementRef,
) -> String {
    let Some(first) = chosen.first() else { return "no node is up".into() };
    let in_turn = if first.in_own_rack {
        "the nodes of the proxy's rack take turns"
    } else {
        "the nodes of other racks take turns, with none up in the proxy's"
    };
    match route {
        RouteKind::ControlNode => {
            "schema changes and system tables stay on one node, so that a client sees one schema".into()
        }
        RouteKind::AnyNode => {
            let lack = match (key_columns, token, statement.table(), statement.keyspace()) {
                (_, Some(_), _, _) => "the keyspace has no known replica in this data center".into(),
                (Some(columns), None, _, _) => {
                    format!("it does not write out one value for the partition key ({})", columns.join(", "))
                }
                (None, _, Some(table), Some(keyspace)) => format!("the cluster has no table {keyspace}.{table}"),
                (None, _, Some(_), None) => "it names no keyspace (give --keyspace)".into(),
                (None, _, None, _) => "it names no table".into(),
            };
            format!("{lack}, so {in_turn}")
        }
        _ if replicas.iter().all(|replica| !replica.is_up) => format!("every replica is down, so {in_turn}"),
        RouteKind::FirstReplica => {
            "every proxy sends a conditional write to the first live replica, so that rounds of Paxos do not compete"
                .into()
        }
        RouteKind::QuickestReplica | RouteKind::ReplicaOfRange => {
            let scan = match route {
                RouteKind::ReplicaOfRange => "a token range is read from a replica of its first token; ",
                _ => "",
            };
            let which = if first.in_own_rack {
                "a live replica in the proxy's rack comes first"
            } else {
                "the proxy's rack has no live replica"
            };
            let among = if chosen.len() > 1 { "; each request takes the quicker of two of these" } else { "" };
            format!("{scan}{which}{among}")
        }
    }
}
