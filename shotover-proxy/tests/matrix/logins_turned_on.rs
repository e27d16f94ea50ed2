//! Cassandra's documented way to turn logins on: clients get their passwords, `system_auth` is replicated, and then
//! each node is restarted with `PasswordAuthenticator`. As our manual adds, drivers have two connections, and the last
//! node waits until they have logged in.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use serde_json::{Value, json};
use test_helpers::cluster::{Cluster, ClusterSpec, SUPERUSER};
use test_helpers::drivers::{Driver, Load, Login, Options, Session};
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wire::{Client, ServerError, code};
use test_helpers::{http, wait};

use crate::backend::builder;

const READ: &str = "SELECT value FROM shop.items WHERE key = ?";
const WRITE: &str = "UPDATE shop.items SET value = 1 WHERE key = ?";
const ADMIN_PORT: u16 = 9001;
const REQUESTS_PER_SECOND: u32 = 50;
const NEW_CLIENT_INTERVAL: Duration = Duration::from_millis(200);

/// A proxy, and a driver that has had a password from the start and keeps sending through it.
struct Application {
    name: &'static str,
    proxy: Proxy,
    session: Session,
}

impl Application {
    async fn start(name: &'static str, proxy: ProxyBuilder) -> Result<Self> {
        // It warns of each node that restarts.
        let admin = SocketAddr::new(proxy.address().ip(), ADMIN_PORT);
        let proxy = proxy.allow("").config_key("observability_interface", json!(admin)).start().await;
        let login = Some(Login::new(SUPERUSER, SUPERUSER));
        let options = Options { login, pool_size: Some(2), ..Options::new(proxy.address()) };
        let mut session = Session::connect(Driver::Java, &options).await?;
        let keys: Vec<_> = (0..50).map(|key| key.to_string()).collect();
        assert_eq!(session.write_each(WRITE, &keys, 4).await?, [""; 0]);
        let statements = vec![READ.into(), WRITE.into()];
        session.start_load(&Load { statements, keys, rate: REQUESTS_PER_SECOND }).await?;
        Ok(Self { name, proxy, session })
    }

    async fn control_node(&self) -> Result<String> {
        let read = "SELECT value FROM system_views.settings WHERE name = 'listen_address'";
        Client::connect(self.proxy.address()).await?.call(read).await?.rows()?.get(0, "value")
    }

    async fn have_all_clients_logged_in(&self) -> Result<bool> {
        let (_, page) = http::get(SocketAddr::new(self.proxy.address().ip(), ADMIN_PORT), "/status.json").await?;
        let clients = serde_json::from_str::<Value>(&page)?["clients"].as_array().cloned().unwrap_or_default();
        let connections =
            |role: Value| clients.iter().filter(move |it| it["role"] == role).flat_map(|it| it["connections"].as_u64());
        // The third is the driver's control connection.
        Ok(connections(json!(SUPERUSER)).sum::<u64>() >= 3 && connections(Value::Null).sum::<u64>() == 0)
    }

    async fn connect_and_read(&self, password: &str) -> Result<()> {
        let mut client = Client::to(self.proxy.address()).login(SUPERUSER, password).connect().await?;
        client.call(READ.replace('?', "'0'")).await?.rows().map(drop)
    }

    async fn failures_of_new_clients(&self, is_done: &Cell<bool>) -> Vec<String> {
        let mut failures = Vec::new();
        while !is_done.get() {
            if let Err(error) = self.connect_and_read(SUPERUSER).await {
                failures.push(format!("{}, a new client: {error:#}", self.name));
            }
            tokio::time::sleep(NEW_CLIENT_INTERVAL).await;
        }
        failures
    }

    async fn failures_of_the_load(&mut self) -> Result<Vec<String>> {
        let samples = self.session.stop_load().await?;
        println!("{}: {} requests", self.name, samples.len());
        let errors = samples.into_iter().filter_map(|sample| sample.error);
        Ok(errors.map(|error| format!("{}, the load: {error}", self.name)).collect())
    }
}

async fn cluster_without_logins() -> Cluster {
    let cluster = ClusterSpec::racks(&["rack1", "rack2", "rack3"]).start().await;
    let replication = "{'class': 'NetworkTopologyStrategy', 'dc1': 3}";
    cluster.execute(&format!("ALTER KEYSPACE system_auth WITH replication = {replication}")).await;
    cluster.execute(&format!("CREATE KEYSPACE shop WITH replication = {replication}")).await;
    cluster.execute("CREATE TABLE shop.items (key text PRIMARY KEY, value int)").await;
    let mut node = Client::connect(cluster.node(0).address).await.unwrap();
    wait::until("the superuser to be created", async || {
        node.call("SELECT role FROM system_auth.roles").await.unwrap().rows().is_ok_and(|roles| !roles.is_empty())
    })
    .await;
    cluster
}

#[tokio::test]
#[ignore = "restarts three nodes in turn; run by `./dev test --full`"]
async fn no_request_and_no_new_client_fails_while_logins_are_turned_on() -> Result<()> {
    let cluster = cluster_without_logins().await;
    let mut credentials = tempfile::NamedTempFile::new()?;
    write!(credentials, "username: {SUPERUSER}\npassword: {SUPERUSER}\n")?;
    let proxy = || builder().cluster_sink(&cluster.addresses(), "dc1", "rack1");
    let mut applications = [
        Application::start("without a credentials file", proxy()).await?,
        Application::start("with one", proxy().sink_key("credentials_file", json!(credentials.path()))).await?,
    ];
    for application in &applications {
        assert_eq!(application.control_node().await?, cluster.node(0).address.ip().to_string());
    }

    let is_done = Cell::new(false);
    let new_clients = join_all(applications.iter().map(|application| application.failures_of_new_clients(&is_done)));
    let (of_new_clients, ()) = tokio::join!(new_clients, async {
        let turn_on = async |node| cluster.restart_with(node, "authenticator", json!("PasswordAuthenticator")).await;
        turn_on(0).await;
        turn_on(1).await;
        for application in &applications {
            wait::until("clients to log in", async || application.have_all_clients_logged_in().await.unwrap()).await;
        }
        turn_on(2).await;
        is_done.set(true);
    });

    let mut errors = of_new_clients.concat();
    for application in &mut applications {
        errors.extend(application.failures_of_the_load().await?);
        let refusal = application.connect_and_read("wrong").await.expect_err("a wrong password got in");
        assert_eq!(refusal.downcast::<ServerError>()?.code, code::BAD_CREDENTIALS);
    }
    let mut counts = BTreeMap::new();
    errors.into_iter().for_each(|error| *counts.entry(error).or_insert(0) += 1);
    assert!(counts.is_empty(), "these errors came, each so many times: {counts:#?}");
    Ok(())
}
