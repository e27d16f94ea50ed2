//! Clients' logins, and the login that the proxy discovers the cluster with.

use std::cell::Cell;
use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use test_helpers::cluster::SUPERUSER;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wait;
use test_helpers::wire::{Client, Compression, Connector, Event, Request, ServerError, Version, code, opcode};

use crate::backend::{Backend, builder, unique};
use crate::schema::run;

const READ: &str = "SELECT id FROM matrix.items WHERE owner = 'nobody'";
const WRITE: &str = "DELETE FROM matrix.items WHERE owner = 'nobody'";

/// A new role that may read `matrix.items`, and no more.
#[derive(Clone)]
struct Role {
    name: String,
    password: String,
}

impl Role {
    async fn create(backend: &Backend) -> Self {
        let role = Self { name: unique("role"), password: unique("secret") };
        let (Self { name, password }, mut node) = (&role, backend.direct().await);
        run(&mut node, &format!("CREATE ROLE {name} WITH LOGIN = true AND PASSWORD = '{password}'")).await;
        run(&mut node, &format!("GRANT SELECT ON matrix.items TO {name}")).await;
        role
    }

    fn at(&self, address: SocketAddr) -> Connector {
        Client::to(address).login(&self.name, &self.password)
    }

    /// Returns once the node's own cache has let go of the old password.
    async fn with_new_password(&self, backend: &Backend) -> Self {
        let changed = Self { password: unique("secret"), ..self.clone() };
        let alter = format!("ALTER ROLE {} WITH PASSWORD = '{}'", self.name, changed.password);
        let mut node = backend.direct().await;
        wait::until_ok("the node to allow a change of password", async || node.call(&*alter).await?.ok()).await;
        let direct = self.at(backend.cluster.node(0).direct_address);
        wait::until("the old password to expire", async || direct.connect().await.is_err()).await;
        changed
    }

    /// Roles whose logins are each as slow to check as in production, unlike those whose hash the test nodes make.
    async fn crowd(backend: &Backend, count: usize) -> Vec<Self> {
        let (password, hash) = ("crowd", "$2a$10$o6hAh3l0e8JShoC/OwIItOJMmBhoAYsY84Gt0rRY6l1th.22prYES");
        let mut node = backend.direct().await;
        let crowd: Vec<_> = (0..count).map(|_| Self { name: unique("role"), password: password.into() }).collect();
        for Self { name, .. } in &crowd {
            run(&mut node, &format!("CREATE ROLE {name} WITH LOGIN = true AND HASHED PASSWORD = '{hash}'")).await;
        }
        crowd
    }

    fn write_to_file(&self) -> tempfile::NamedTempFile {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "username: {}\npassword: {}\n", self.name, self.password).unwrap();
        file
    }
}

async fn superuser(proxy: &Proxy) -> Client {
    Client::to(proxy.address()).login(SUPERUSER, SUPERUSER).connect().await.unwrap()
}

async fn refusal(connector: Connector) -> ServerError {
    let error = connector.connect().await.err().expect("the login succeeded");
    error.downcast().expect("an ERROR reply")
}

fn both_sinks(backend: &Backend) -> [ProxyBuilder; 2] {
    [backend.proxy(), builder().single_sink(backend.cluster.node(0).address)]
}

fn assert_log_lacks(proxy: &Proxy, secret: &str) {
    assert!(proxy.log().iter().all(|line| !line.message.contains(secret)), "a password is in the log");
}

/// The superuser comes first, so that its login is the one that discovery borrows.
#[tokio::test]
async fn each_client_runs_under_its_own_role() {
    let backend = Backend::with_logins().await;
    let role = Role::create(backend).await;
    for builder in both_sinks(backend) {
        let proxy = builder.config_key("main_log_level", json!("info, shotover=trace")).start().await;
        let mut superuser = superuser(&proxy).await;
        let prepared_write = superuser.prepare(WRITE).await.unwrap();
        for version in Version::ALL {
            let mut reader = role.at(proxy.address()).version(version).connect().await.unwrap();
            reader.prepare(WRITE).await.unwrap();
            for write in [Request::query(WRITE), prepared_write.execute()] {
                superuser.call(write.clone()).await.unwrap().void().unwrap();
                let error = reader.call(write).await.unwrap().error().unwrap();
                assert!(error.code == code::UNAUTHORIZED && error.message.contains(&role.name), "{error}");
            }
            reader.call(READ).await.unwrap().rows().unwrap();
        }
        assert_log_lacks(&proxy, &role.password);
    }
}

/// A node would switch the role of the connection, and with it of every client that shares it.
#[tokio::test]
async fn a_second_login_changes_no_other_clients_role() {
    let backend = Backend::with_logins().await;
    let (proxy, role) = (backend.proxy().start().await, Role::create(backend).await);
    let mut clients = join_all([(); 2].map(async |()| role.at(proxy.address()).connect().await.unwrap())).await;
    run(&mut clients[0], READ).await;

    clients[0].call(Request::login(SUPERUSER, SUPERUSER)).await.unwrap();

    assert_eq!(clients[1].call(WRITE).await.unwrap().error_code(), Some(code::UNAUTHORIZED));
}

#[tokio::test]
async fn a_warm_pool_lets_no_wrong_password_in() {
    let backend = Backend::with_logins().await;
    let role = Role::create(backend).await;
    let guess = Role { password: "guess".into(), ..role.clone() };
    let from_node = refusal(guess.at(backend.cluster.node(0).direct_address)).await;
    for builder in both_sinks(backend) {
        let proxy = builder.start().await;
        let mut established = role.at(proxy.address()).connect().await.unwrap();
        run(&mut established, READ).await;

        let mut client = Client::to(proxy.address()).open().await.unwrap();
        client.startup(Compression::None).await.unwrap();
        let error = client.call(Request::login(&role.name, &guess.password)).await.unwrap().error().unwrap();
        assert_eq!((error.code, &error.message), (code::BAD_CREDENTIALS, &from_node.message));
        assert_eq!(client.call(READ).await.unwrap().error_code(), Some(code::PROTOCOL_ERROR));

        let retry = client.call(Request::login(&role.name, &role.password)).await.unwrap();
        assert_eq!(retry.opcode(), opcode::AUTH_SUCCESS);
        run(&mut client, READ).await;
        run(&mut established, READ).await;
    }
}

#[tokio::test]
async fn nothing_is_served_before_a_login() {
    let backend = Backend::with_logins().await;
    let local = "SELECT * FROM system.local";
    for builder in both_sinks(backend) {
        let proxy = builder.start().await;
        let prepared = superuser(&proxy).await.prepare(local).await.unwrap();
        let events = Request::register(&["SCHEMA_CHANGE"]);
        for request in [local.into(), Request::prepare(local), prepared.execute(), "USE matrix".into(), events] {
            for after_startup in [false, true] {
                let mut client = Client::to(proxy.address()).open().await.unwrap();
                if after_startup {
                    let class = client.startup(Compression::None).await.unwrap().authenticator().unwrap();
                    assert_eq!(class, "org.apache.cassandra.auth.PasswordAuthenticator");
                }
                let reply = client.call(request.clone()).await.unwrap();
                assert_eq!(reply.error_code(), Some(code::PROTOCOL_ERROR), "{request:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_changed_password_stops_new_logins() {
    let backend = Backend::with_logins().await;
    let (proxy, role) = (backend.proxy().start().await, Role::create(backend).await);
    let mut established = role.at(proxy.address()).connect().await.unwrap();
    run(&mut established, READ).await;

    let changed = role.with_new_password(backend).await;

    assert_eq!(refusal(role.at(proxy.address())).await.code, code::BAD_CREDENTIALS);
    run(&mut changed.at(proxy.address()).connect().await.unwrap(), READ).await;
}

/// Any warning about the node would fail this test when the proxy is dropped.
#[tokio::test]
async fn a_stale_password_closes_its_clients_and_spares_the_node() {
    let backend = Backend::with_logins().await;
    let (proxy, role) = (backend.proxy().allow("login").start().await, Role::create(backend).await);
    let mut stale = role.at(proxy.address()).connect().await.unwrap();
    let mut idle = role.at(proxy.address()).connect().await.unwrap();
    let mut neighbour = superuser(&proxy).await;
    role.with_new_password(backend).await;

    // Another keyspace needs another connection to the node, and so another login.
    stale.send("USE matrix").await.unwrap();

    assert!(stale.until_closed().await.unwrap().iter().all(|reply| reply.error_code().is_some()));
    idle.until_closed().await.unwrap();
    run(&mut neighbour, READ).await;
    assert_log_lacks(&proxy, &role.password);
}

#[tokio::test]
async fn discovery_replaces_a_borrowed_login_that_has_gone_stale() {
    let backend = Backend::with_logins().await;
    let ((relay, address), role) = (backend.private_relay(), Role::create(backend).await);
    let proxy = builder().contact_point(address).allow("login").allow(&address.to_string()).start().await;
    run(&mut role.at(proxy.address()).connect().await.unwrap(), READ).await;
    role.with_new_password(backend).await;

    relay.cut();

    let connector = Client::to(proxy.address()).login(SUPERUSER, SUPERUSER);
    let mut client = wait::until_ok("a login", async || connector.connect().await).await;
    run(&mut client, "SELECT * FROM system.local").await;
    client.call(Request::register(&["SCHEMA_CHANGE"])).await.unwrap().ok().unwrap();
    // Events come over the control connection, which may still be on its way back.
    wait::until("an event", async || {
        backend.change_schema(&format!("ALTER TABLE matrix.growing WITH comment = '{}'", unique("now"))).await;
        run(&mut client, READ).await;
        client.take_events().iter().any(|event| matches!(event, Event::Schema { .. }))
    })
    .await;
}

#[tokio::test]
async fn discovery_uses_credentials_of_its_own_when_given() {
    let backend = Backend::with_logins().await;
    let (node, role) = (backend.cluster.node(0).address, Role::create(backend).await);
    let file = role.write_to_file();
    for builder in [
        backend.proxy().sink_key("credentials_file", json!(file.path())),
        builder().contact_point(node).args(["--credentials-file"]).args([file.path()]),
        builder().contact_point(node).env("SHOTOVER_USERNAME", &role.name).env("SHOTOVER_PASSWORD", &role.password),
    ] {
        let tap = backend.cluster.tap();
        let proxy = builder.start().await;
        wait::until("the role to read the peers, with no client there", async || {
            let requests = tap.requests();
            let mut logins = requests.iter().filter(|request| request.contains(role.password.as_bytes()));
            logins.any(|login| {
                requests.iter().any(|read| read.connection == login.connection && read.contains(b"system.peers"))
            })
        })
        .await;

        assert!(Client::connect(proxy.address()).await.is_err(), "a client got in on the proxy's credentials");
        run(&mut superuser(&proxy).await, WRITE).await;
        assert_log_lacks(&proxy, &role.password);
    }
}

#[tokio::test]
async fn wrong_discovery_credentials_are_reported_without_the_password() {
    let backend = Backend::with_logins().await;
    let stranger = Role { name: unique("stranger"), password: unique("secret") };
    let file = stranger.write_to_file();
    let proxy = backend.proxy().sink_key("credentials_file", json!(file.path())).start().await;

    let line = proxy.wait_for_log(&stranger.name).await;

    assert!(line.is_complaint() && line.message.contains("incorrect"), "{line}");
    assert_log_lacks(&proxy, &stranger.password);
}

#[tokio::test]
async fn two_hundred_logins_at_once_do_not_stall_an_established_client() {
    let backend = Backend::with_logins().await;
    let proxy = backend.proxy().start().await;
    let mut established = superuser(&proxy).await;
    run(&mut established, READ).await;
    let roles = Role::crowd(backend, 200).await;
    let (started, all_are_in) = (Instant::now(), Cell::new(false));

    let logins = async {
        let log_in = async |role: &Role| role.at(proxy.address()).max_wait(wait::TIMEOUT).connect().await.unwrap();
        join_all(roles.iter().map(log_in)).await;
        all_are_in.set(true);
    };
    let longest_wait = async {
        let mut longest = Duration::ZERO;
        while !all_are_in.get() {
            let sent = Instant::now();
            run(&mut established, READ).await;
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    let ((), longest_wait) = tokio::join!(logins, longest_wait);

    // A client stuck behind the logins would wait for about as long as they all take.
    let storm = started.elapsed();
    assert!(longest_wait < (storm / 2).max(Duration::from_secs(2)), "it waited {longest_wait:?} of {storm:?}");
}
