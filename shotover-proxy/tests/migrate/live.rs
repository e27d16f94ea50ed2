//! A whole migration under live writes, with everything going wrong on the way.

use crate::rig::{Rig, all_rows, connect, ends_with, run, run_all};
use crate::writers::{READS, Writers, create_and_fill};
use futures_util::future::join_all;
use serde_json::json;
use std::time::{Duration, UNIX_EPOCH};
use test_helpers::cluster::{ClusterSpec, Version};
use test_helpers::drivers::{Driver, Login, Options, Session};
use test_helpers::proxy::Proxy;
use test_helpers::traffic::setting;
use test_helpers::wait;
use test_helpers::wire::Client;

const FREEZE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_cluster_moves_from_4_1_to_5_0_and_the_old_one_is_retired() {
    let rig = Rig::shared(2).await;
    run_all(
        &rig.old,
        ["CREATE ROLE app WITH PASSWORD = 'secret' AND LOGIN = true", "GRANT SELECT ON ALL KEYSPACES TO app"],
    )
    .await;
    let mut proxies = migrate_under_load(&rig, FREEZE).await;
    retire_the_old_cluster(&rig, &mut proxies).await;
}

#[tokio::test]
#[ignore = "starts five nodes"]
async fn two_data_centers_of_3_11_move_to_one_of_another_name() {
    let old = ClusterSpec::racks(&["rack1", "rack2"]).version(Version::V3_11).data_center("dc2", &["rack1"]);
    migrate_under_load(
        &Rig::own(old, ClusterSpec::racks(&[]).data_center("east", &["rack1", "rack1"]), 2).await,
        FREEZE / 4,
    )
    .await;
}

async fn migrate_under_load(rig: &Rig, freeze: Duration) -> Vec<Proxy> {
    create_and_fill(rig).await;
    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    // The second proxy's queue soon overflows.
    let builders = [rig.proxy(0), rig.proxy_with(1, json!({"writes_only": true, "max_queued_bytes": 500_000}))];
    let mut proxies = join_all(builders.map(|builder| builder.workers(2).allow("").start())).await;
    let conditional_turn = (rig.old.nodes().len() > 1).then(Default::default);
    let (writers, seed) = (Writers { conditional_turn, ..Writers::default() }, setting("SEED").unwrap_or(0));
    let writes_began = now_in_micros();
    let writing = join_all((0..4).map(|number| writers.run(rig.proxies[number % 2].address, seed + number as u64)));
    let migrating = async {
        let recording_began = copy_through_faults(rig, freeze).await;
        rig.succeeds("migrate verify", "The clusters are equal").await;

        writers.doomed.set(Some(proxies[1].address()));
        proxies[1].kill();
        proxies[1].restart().await;
        rig.fails("migrate switch new", "was killed").await;
        writers.doomed.set(None);
        rig.succeeds("migrate status", "killed").await;
        rig.succeeds("migrate verify --repair", "The clusters are equal").await;
        for side in ["new", "old", "new"] {
            rig.succeeds(&format!("migrate switch {side}"), &format!("The {side} cluster leads")).await;
        }
        rig.succeeds("migrate verify", "The clusters are equal").await;
        writers.should_stop.set(true);
        writes_began..recording_began
    };
    let (_, unrecorded) = tokio::join!(writing, migrating);
    assert_eq!(writers.errors.take(), [""; 0]);
    println!("{} writes", writers.writes.get());

    rig.succeeds("migrate verify", "The clusters are equal").await;
    let brief = "SELECT k FROM shop.sessions WHERE k < 0 ALLOW FILTERING";
    wait::until("the short TTLs to pass", async || {
        all_rows(&rig.old, brief).await.is_empty() && all_rows(&rig.new, brief).await.is_empty()
    })
    .await;
    for query in READS {
        assert!(rig.assert_same(query).await > 0, "{query}");
    }
    // Before there is a migration, a proxy cannot learn a conditional write's time, and may give the copy a later one.
    let times = async |cluster| all_rows(cluster, "SELECT writetime(turn) FROM shop.claims").await.concat();
    for (old, new) in times(&rig.old).await.iter().zip(times(&rig.new).await) {
        let [old, new] = [old, &new].map(|time| time.get::<i64>().unwrap());
        assert!(old == new || old < new && unrecorded.contains(&old), "{old} and {new}, beside {unrecorded:?}");
    }
    proxies
}

fn now_in_micros() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
}

/// Returns a time by which every proxy was recording.
async fn copy_through_faults(rig: &Rig, freeze: Duration) -> i64 {
    rig.fails("migrate switch new", "no verify").await;
    let mut doomed = rig.spawn("migrate copy --rate 300");
    doomed.until_it_says("cannot tell the write times").await;
    let recording_began = now_in_micros();
    doomed.until_it_says("shop.events: ").await;
    drop(doomed);
    rig.succeeds("migrate status", "copying").await;

    let mut copiers = [(); 2].map(|()| rig.spawn("migrate copy --rate 300"));
    copiers[0].until_it_says("shop.events: ").await;
    copiers[1].until_it_says("shop.events: ").await;
    let nodes = rig.new.nodes();
    join_all(nodes.iter().map(|node| rig.new.freeze(node.index))).await;
    tokio::time::sleep(freeze).await;
    rig.succeeds("migrate status", "cannot use the new cluster").await;
    join_all(nodes.iter().map(|node| rig.new.thaw(node.index))).await;
    for copier in copiers {
        let output = ends_with(copier, 0, "The copy is complete").await;
        assert!(output.contains("shop.carts: already copied") && output.contains(" left"));
    }
    rig.fails("migrate switch new", "no verify of shop.carts has passed").await;
    recording_began
}

async fn retire_the_old_cluster(rig: &Rig, proxies: &mut [Proxy]) {
    let options = Options { login: Some(Login::new("app", "secret")), ..Options::new(proxies[0].address()) };
    let mut java = Session::connect(Driver::Java, &options).await.unwrap();
    rig.old.kill(0).await;
    run(&mut connect(rig.new.node(0).address).await, "INSERT INTO shop.claims (k, owner) VALUES (-1, 7)").await;
    let mut is_served = async |proxies: &[Proxy]| {
        for (index, proxy) in proxies.iter().enumerate() {
            let mut client = Client::to(proxy.address()).login("app", "secret").connect().await.unwrap();
            let local = client.call("SELECT cluster_name FROM system.local").await.unwrap().rows().unwrap();
            assert_eq!(local.column::<String>("cluster_name").unwrap(), ["Old Cluster"]);
            assert_eq!(rig.page(index, "/readyz").await.0, 200);
            assert!(rig.page(index, "/metrics").await.1.contains("shotover_source_nodes_up{source=\"cassandra\"} 1"));
        }
        let read = async || java.execute("SELECT owner FROM shop.claims WHERE k = -1").await;
        assert_eq!(wait::until_ok("the Java driver to read", read).await.rows, [json!([7])]);
        assert!(java.take_log().iter().all(|line| !line.contains("cluster name")));
    };
    is_served(proxies).await;
    // The driver must connect anew, to proxies whose files still name the old cluster as the leader.
    for proxy in &mut *proxies {
        proxy.restart().await;
    }
    is_served(proxies).await;
    rig.fails("migrate switch old", "only --force").await;

    for (index, proxy) in proxies.iter_mut().enumerate() {
        proxy.reload(|_| rig.plain_proxy(index, &rig.new)).await;
        proxy.wait_for_complaint("cluster_name: \"Old Cluster\"").await;
    }
    is_served(proxies).await;
    for proxy in &mut *proxies {
        proxy.rewrite(|builder| builder.sink_key("cluster_name", json!("Old Cluster")));
        proxy.restart().await;
    }
    is_served(proxies).await;
}
