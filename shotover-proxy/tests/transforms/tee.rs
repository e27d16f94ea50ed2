//! Tee when one of its two sides fails.

use crate::rig::{Switch, lost_writes, metric, proxy_for, tee_to, until_mirrored};
use scylla::routing::partitioner::Partitioner;
use serde_json::{Value as Json, json};
use test_helpers::proxy::{Proxy, ProxyBuilder, Signal};
use test_helpers::scripted::{Fault, Gate, READ, Received, ScriptedCluster, WRITE};
use test_helpers::wait;
use test_helpers::wire::{
    BatchKind, Client, Column, Event, Metadata, Prepared, Reply, Request, Rows, ServerError, Type, code, opcode,
};

const LOSS: &str = "lost a write";

struct Rig {
    primary: ScriptedCluster,
    mirror: ScriptedCluster,
    proxy: Proxy,
    client: Client,
    read: Prepared,
    write: Prepared,
}

fn cluster() -> ScriptedCluster {
    ScriptedCluster::racks(&["rack1"]).start()
}

fn builder(primary: &ScriptedCluster, mirror: &ScriptedCluster, keys: Json) -> ProxyBuilder {
    proxy_for(primary.node(0).address).transform(tee_to(mirror.node(0).address, keys))
}

fn ran(cluster: &ScriptedCluster, key: &str) -> usize {
    cluster.nodes_that_ran(key).len()
}

fn unavailable() -> Fault {
    let details = vec![0, 1, 0, 0, 0, 1, 0, 0, 0, 0];
    Fault::Refuse(ServerError { details, ..ServerError::new(code::UNAVAILABLE, "no replica") })
}

impl Rig {
    async fn with(keys: Json) -> Self {
        let (primary, mirror) = (cluster(), cluster());
        let proxy = builder(&primary, &mirror, keys).start().await;
        let mut client = Client::connect(proxy.address()).await.unwrap();
        let (read, write) = (client.prepare(READ).await.unwrap(), client.prepare(WRITE).await.unwrap());
        until_mirrored(&proxy).await;
        Self { primary, mirror, proxy, client, read, write }
    }

    async fn write(&mut self, key: &str) -> Reply {
        self.client.call(self.write.execute().value(key).value("v")).await.unwrap()
    }

    async fn read(&mut self, key: &str) -> Reply {
        self.client.call(self.read.execute().value(key).skip_metadata()).await.unwrap()
    }
}

#[tokio::test]
async fn a_stalled_mirror_holds_no_client_up_and_every_lost_write_is_counted() {
    let mut rig = Rig::with(json!({"max_queued_bytes": 100_000})).await;
    rig.proxy.allow(LOSS);
    let gate = Gate::default();
    rig.mirror.inject(gate.hold());
    for number in 0..200 {
        rig.write(&format!("key{number}")).await.void().unwrap();
    }
    assert!(metric(&rig.proxy, "shotover_tee_queued_bytes", "").await <= 100_000.0);
    gate.open();
    until_mirrored(&rig.proxy).await;

    let mirrored = rig.mirror.count(|it| it.ran && it.touches_items());
    assert!((10..100).contains(&mirrored), "{mirrored}");
    assert_eq!(metric(&rig.proxy, "shotover_tee_lost_writes_total", "queue_full").await, (200 - mirrored) as f64);
    assert_eq!(metric(&rig.proxy, "shotover_tee_dropped_messages_count", "").await, (200 - mirrored) as f64);
}

#[tokio::test]
async fn a_mirror_that_forgets_a_statement_is_reprepared() {
    let mut rig = Rig::with(json!({"writes_only": true})).await;
    rig.mirror.node(0).forget_statements();
    rig.write("written").await.void().unwrap();
    rig.read("read").await.rows().unwrap();
    until_mirrored(&rig.proxy).await;

    assert_eq!((ran(&rig.mirror, "written"), ran(&rig.mirror, "read")), (1, 0));
    let timestamp =
        |cluster: &ScriptedCluster| cluster.received(|it| it.has_key("written"))[0].request.parameters.timestamp;
    assert!(timestamp(&rig.primary).is_some());
    assert_eq!(timestamp(&rig.primary), timestamp(&rig.mirror));
    assert_eq!(lost_writes(&rig.proxy).await, 0.0);
}

#[tokio::test]
async fn what_the_primary_turns_away_is_not_mirrored() {
    let mut rig = Rig::with(json!({})).await;
    rig.proxy.allow(LOSS);
    rig.primary.inject(unavailable().on_key("refused"));
    rig.primary.inject(Fault::Fail(ServerError::new(code::SERVER_ERROR, "halfway")).on_key("unsure"));
    assert_eq!(rig.write("refused").await.error_code(), Some(code::UNAVAILABLE));
    assert_eq!(rig.write("unsure").await.error_code(), Some(code::WRITE_TIMEOUT));
    until_mirrored(&rig.proxy).await;
    assert_eq!((ran(&rig.mirror, "refused"), ran(&rig.mirror, "unsure")), (0, 1));
    assert_eq!(lost_writes(&rig.proxy).await, 1.0);
}

#[tokio::test]
async fn unavailable_is_unconfirmed_for_a_write_that_runs_in_steps() {
    for behavior in ["Ignore", "LogWarningOnMismatch"] {
        let mut rig = Rig::with(json!({"behavior": behavior})).await;
        rig.proxy.allow("Tee");
        rig.primary.inject(unavailable());
        for (count, (key, request, is_mirrored)) in (1..).zip([
            ("unlogged", Request::batch(BatchKind::Unlogged).statement(WRITE), true),
            ("counters", Request::batch(BatchKind::Counter).statement(WRITE), true),
            ("several", Request::query("DELETE FROM shop.items WHERE key IN (?, ?)"), true),
            ("conditional", Request::query(format!("{WRITE} IF NOT EXISTS")), false),
        ]) {
            let reply = rig.client.call(request.values([key, "v"])).await.unwrap();
            assert_eq!(reply.error_code(), Some(code::WRITE_TIMEOUT), "{key}");
            until_mirrored(&rig.proxy).await;
            assert_eq!(ran(&rig.mirror, key), usize::from(is_mirrored), "{key}");
            assert_eq!(
                metric(&rig.proxy, "shotover_tee_lost_writes_total", "unconfirmed").await,
                f64::from(count),
                "{key}"
            );
        }
    }
}

#[tokio::test]
async fn effects_keep_the_order_in_which_the_leader_applied_them() {
    let mut rig = Rig::with(json!({})).await;
    let claim = format!("{WRITE} IF NOT EXISTS");
    let prepared = rig.client.prepare(&claim).await.unwrap();
    let metadata = Metadata::of(vec![Column::new("shop", "items", "[applied]", Type::BOOLEAN)]);
    let applied = Fault::Forge(opcode::RESULT, Rows { metadata, rows: vec![vec![true.into()]] }.encode());

    // The first to arrive waits for its statement to be prepared again.
    let gate = Gate::default();
    rig.primary.inject(Fault::ForgetStatements.on_key("waits").times(1));
    rig.primary.inject(gate.hold().when(Received::is_prepare));
    rig.primary.inject(applied);
    rig.client.send(prepared.execute().values(["waits", "v"])).await.unwrap();
    rig.client.call(Request::query(claim).values(["overtakes", "v"])).await.unwrap().rows().unwrap();
    gate.open();
    rig.client.receive().await.unwrap().rows().unwrap();

    until_mirrored(&rig.proxy).await;
    let timestamp = |key| rig.mirror.received(|it| it.has_key(key))[0].request.parameters.timestamp.unwrap();
    assert!(timestamp("overtakes") < timestamp("waits"));
}

#[tokio::test]
async fn a_write_reaches_the_mirror_although_its_client_has_gone() {
    let rig = Rig::with(json!({})).await;
    let gate = Gate::default();
    rig.primary.inject(gate.hold().on_key("orphan"));
    let mut client = Client::to(rig.proxy.address()).resetting().connect().await.unwrap();
    client.send(rig.write.execute().values(["orphan", "v"])).await.unwrap();
    wait::until("the leader to run it", async || ran(&rig.primary, "orphan") == 1).await;
    let descriptors = rig.proxy.descriptors();
    drop(client);
    wait::until("the proxy to notice", async || rig.proxy.descriptors() < descriptors).await;
    gate.open();
    wait::until("the mirror to run it", async || ran(&rig.mirror, "orphan") == 1).await;
}

#[tokio::test]
async fn a_write_that_one_side_ran_never_invites_a_resend() {
    for (behavior, when_the_mirror_refuses) in
        [("LogWarningOnMismatch", None), ("FailOnMismatch", Some(code::WRITE_TIMEOUT))]
    {
        let mut rig = Rig::with(json!({"behavior": behavior})).await;
        rig.proxy.allow("Tee");
        rig.primary.inject(unavailable().on_key("primary"));
        rig.mirror.inject(unavailable().on_key("mirror").times(1));

        assert_eq!(rig.write("primary").await.error_code(), Some(code::UNAVAILABLE));
        assert_eq!(rig.write("mirror").await.error_code(), when_the_mirror_refuses);
        assert_eq!(rig.write("neither").await.error_code(), None);
        until_mirrored(&rig.proxy).await;
        assert_eq!(["primary", "mirror"].map(|key| ran(&rig.mirror, key)), [0, 1]);
        assert_eq!(lost_writes(&rig.proxy).await, 0.0);
    }
}

#[tokio::test]
async fn a_mismatch_is_logged_without_values_or_sent_down_its_own_chain() {
    let mut rig = Rig::with(json!({"behavior": "LogWarningOnMismatch"})).await;
    rig.mirror.inject(Fault::LargeRow(3).on_key("secret"));
    rig.read("secret").await.rows().unwrap();
    let line = rig.proxy.wait_for_complaint("Tee mismatch: row 1 differs in column \"value\"").await;
    let token = scylla::routing::partitioner::Murmur3Partitioner.hash_one(b"secret").value();
    assert!(line.message.contains(&format!("in table \"shop.items\" at token {token}")), "{}", line.message);
    assert!(!line.message.contains("secret"));

    let third = cluster();
    let chain = json!([{"CassandraSinkSingle": {"remote_address": third.node(0).address}}]);
    for (key, form) in [("list", chain.clone()), ("map", json!({"chain": chain}))] {
        let mut rig = Rig::with(json!({"behavior": {"SubchainOnMismatch": form}})).await;
        rig.mirror.inject(Fault::LargeRow(3).on_key(key));
        rig.read(key).await.rows().unwrap();
        rig.read("alike").await.rows().unwrap();
        assert_eq!((ran(&third, key), ran(&third, "alike")), (1, 0));
    }
}

#[tokio::test]
async fn the_switch_picks_whose_responses_and_schema_events_clients_get() {
    let switch = Switch::on_a_free_port();
    let mut rig = Rig::with(json!({"switch_port": switch.0.port(), "writes_only": true})).await;
    rig.client.call(Request::register(&["SCHEMA_CHANGE"])).await.unwrap().ok().unwrap();
    rig.mirror.inject(Fault::LargeRow(3).on_key("read"));
    assert_eq!((switch.get().await.as_str(), switch.put("sideways").await), ("regular-chain", 500));
    assert_eq!((switch.put("tee-chain").await, switch.get().await.as_str()), (200, "tee-chain"));

    assert_eq!(rig.read("read").await.rows().unwrap().rows[0][1].bytes().unwrap().len(), 3);
    rig.write("written").await.void().unwrap();
    until_mirrored(&rig.proxy).await;
    assert_eq!([ran(&rig.primary, "read"), ran(&rig.primary, "written"), ran(&rig.mirror, "written")], [0, 1, 1]);

    let change = |table: &str| Event::Schema {
        change: "UPDATED".into(),
        target: "TABLE".into(),
        keyspace: "shop".into(),
        name: Some(table.into()),
    };
    rig.primary.announce(&change("of_primary"));
    rig.mirror.announce(&change("of_mirror"));
    assert_eq!(rig.client.event().await.unwrap(), change("of_mirror"));
}

#[tokio::test]
async fn the_switch_stays_as_it_was_set_through_a_reload_and_an_upgrade() {
    let (primary, mirror, switch) = (cluster(), cluster(), Switch::on_a_free_port());
    let mut proxy = builder(&primary, &mirror, json!({"switch_port": switch.0.port()})).upgradable().start().await;
    switch.put("tee-chain").await;
    proxy.reload(|same| same).await;
    proxy.upgrade().await;
    assert_eq!(switch.get().await, "tee-chain");
}

#[tokio::test]
async fn a_leading_mirror_is_asked_whether_its_nodes_agree_on_a_new_schema() {
    let mut rig = Rig::with(json!({"result_source": "tee-chain"})).await;
    for side in [&rig.primary, &rig.mirror] {
        side.inject(Fault::Forge(opcode::RESULT, vec![0, 0, 0, 1]).when(|it| it.is_query_containing("shop.fresh")));
    }
    rig.client.call("CREATE TABLE shop.fresh (id int PRIMARY KEY)").await.unwrap().ok().unwrap();
    let requests = rig.mirror.take_received();
    let mut after_change = requests.iter().skip_while(|it| !it.is_query_containing("shop.fresh"));
    assert!(after_change.any(|it| it.is_query_containing("schema_version")));

    rig.proxy.allow("schema");
    rig.proxy.allow("Cannot reach the cluster");
    rig.mirror.inject(Fault::refuse(code::OVERLOADED, "busy").when(|it| it.is_query_containing("schema_version")));
    let poll = rig.client.call("SELECT schema_version FROM system.local").await.unwrap();
    assert_eq!(poll.error_code(), Some(code::READ_TIMEOUT));
}

#[tokio::test]
async fn a_mirror_uses_its_own_login_only_to_repeat_what_the_primary_accepted() {
    let primary = ScriptedCluster::racks(&["rack1"]).role("app", "one").role("unmoved", "one").start();
    let mirror = ScriptedCluster::racks(&["rack1"]).role("migrator", "two").role("app", "one").start();
    let (folder, switch) = (tempfile::tempdir().unwrap(), Switch::on_a_free_port());
    let file = folder.path().join("mirror.yaml");
    std::fs::write(&file, "username: migrator\npassword: two\n").unwrap();
    let keys = json!({"credentials_file": file, "behavior": "LogWarningOnMismatch", "switch_port": switch.0.port()});
    let proxy = builder(&primary, &mirror, keys).allow("Tee").start().await;
    let connect = async |role| Client::to(proxy.address()).login(role, "one").connect().await.unwrap();
    let roles =
        || Vec::from_iter(mirror.take_received().into_iter().filter(Received::touches_items).flat_map(|it| it.role));
    primary.inject(Fault::refuse(code::UNAUTHORIZED, "no grant").on_key("forbidden"));
    // What a role with UNMASK would read.
    mirror.inject(Fault::LargeRow(3).when(|it| it.touches_items() && it.role.as_deref() == Some("migrator")));

    let mut client = connect("app").await;
    let (read, write) = (client.prepare(READ).await.unwrap(), client.prepare(WRITE).await.unwrap());
    for request in [read.execute().value("forbidden"), write.execute().values(["forbidden", "v"])] {
        assert_eq!(client.call(request).await.unwrap().error_code(), Some(code::UNAUTHORIZED));
    }
    for (side, role) in [("regular-chain", "migrator"), ("tee-chain", "app")] {
        switch.put(side).await;
        client.call(write.execute().values(["allowed", "v"])).await.unwrap().void().unwrap();
        let rows = client.call(read.execute().value("allowed")).await.unwrap().rows().unwrap();
        assert_eq!(rows.rows[0][1].bytes(), Some(&[][..]), "{side}");
        assert_eq!(roles(), [role; 2]);
    }

    let refusal = Client::to(proxy.address()).login("unmoved", "one").connect().await.err().unwrap();
    assert!(refusal.to_string().contains("password are incorrect"), "{refusal}");
}

#[tokio::test]
async fn without_its_own_login_the_mirror_runs_requests_as_the_client() {
    let [primary, mirror] = [(); 2].map(|()| ScriptedCluster::racks(&["rack1"]).role("app", "one").start());
    let proxy = builder(&primary, &mirror, json!({"behavior": "FailOnMismatch"})).start().await;
    let mut client = Client::to(proxy.address()).login("app", "one").connect().await.unwrap();
    client.call(Request::query(WRITE).value("key").value("v")).await.unwrap().void().unwrap();
    assert_eq!(mirror.received(Received::touches_items)[0].role.as_deref(), Some("app"));
}

#[tokio::test]
async fn queued_writes_reach_the_mirror_before_the_proxy_exits() {
    let mut rig = Rig::with(json!({})).await;
    let gate = Gate::default();
    rig.mirror.node(0).forget_statements();
    rig.mirror.inject(gate.hold().when(Received::is_prepare));
    rig.write("last").await.void().unwrap();
    rig.proxy.signal(Signal::TERM);
    rig.client.until_closed().await.unwrap();
    assert_eq!(ran(&rig.mirror, "last"), 0);
    gate.open();
    assert!(rig.proxy.wait_for_exit().await.success());
    wait::until("the mirror to run it", async || ran(&rig.mirror, "last") == 1).await;
}

#[tokio::test]
async fn writes_that_an_upgrade_leaves_unfinished_are_counted_by_the_new_process() {
    let (primary, mirror) = (cluster(), cluster());
    let mut proxy = builder(&primary, &mirror, json!({})).upgradable().allow("Tee").start().await;
    mirror.inject(Fault::NeverAnswer);
    let mut client = Client::connect(proxy.address()).await.unwrap();
    for key in ["a", "b", "c"] {
        client.call(Request::query(WRITE).values([key, "v"])).await.unwrap().void().unwrap();
    }
    proxy.upgrade().await.wait_for_complaint("lost 3 queued writes").await;
    assert_eq!(metric(&proxy, "shotover_tee_lost_writes_total", "stopped").await, 3.0);
}

#[tokio::test]
async fn a_second_signal_still_says_what_it_loses() {
    let mut rig = Rig::with(json!({})).await;
    rig.proxy.allow("second signal");
    rig.mirror.inject(Fault::NeverAnswer);
    rig.write("last").await.void().unwrap();
    rig.proxy.signal(Signal::TERM);
    rig.client.until_closed().await.unwrap();
    rig.proxy.signal(Signal::TERM);
    rig.proxy.wait_for_exit().await;
    rig.proxy.wait_for_complaint("lost 1 queued writes").await;
}
