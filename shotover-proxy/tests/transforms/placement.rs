//! Chains that requests could go round: past a transform by way of a mirror, or past the proxy altogether.

use crate::configuration::with_chain;
use crate::real::{client_with, nodes, rows_at};
use crate::rig::{Switch, proxy_for, tee_to};
use serde_json::{Value, json};
use test_helpers::drivers::{Driver, Options, Session};
use test_helpers::scripted::{Received, ScriptedCluster, WRITE};
use test_helpers::wait;
use test_helpers::wire::{Client, Request, code};

fn guards() -> [Value; 2] {
    let rule = json!({"name": "stop", "match": {"keyspace": "shop"}, "action": {"Deny": {}}});
    [json!({"QueryRules": {"rules": [rule]}}), json!({"QueryTypeFilter": {"DenyList": ["Write"]}})]
}

#[tokio::test]
async fn a_rule_or_a_filter_holds_in_every_mode_or_its_file_is_refused() {
    let [primary, mirror] = [(); 2].map(|()| ScriptedCluster::racks(&["rack1"]).start());
    let (base, tee) = (|| proxy_for(primary.node(0).address), |keys| tee_to(mirror.node(0).address, keys));
    let free = [
        json!({"behavior": "LogWarningOnMismatch"}),
        json!({"result_source": "tee-chain"}),
        json!({"switch_port": Switch::on_a_free_port().0.port()}),
    ];
    for guard in guards() {
        let mut valid = vec![base().transform(tee(json!({}))).transform(guard.clone())];
        for keys in free.clone() {
            let exit = base().transform(tee(keys.clone())).transform(guard.clone()).run_to_exit().await;
            assert!(exit.code == Some(1) && exit.output.contains("move it before the Tee"), "{keys}: {exit:?}");
            valid.push(
                base().transform(guard.clone()).transform(tee(keys)).transform(json!({"QueryCounter": {"name": "n"}})),
            );
        }
        for builder in valid {
            let proxy = builder.start().await;
            let reply =
                Client::connect(proxy.address()).await.unwrap().call(Request::query(WRITE).values(["k", "v"])).await;
            assert_eq!(reply.unwrap().error_code(), Some(code::INVALID));
            proxy.shutdown().await;
        }
    }
    let by_fingerprint = json!({"name": "stop", "match": {"fingerprint": "q3718697c48f7"}, "action": {"Deny": {}}});
    let exit = base()
        .transform(tee(json!({})))
        .transform(json!({"QueryRules": {"rules": [by_fingerprint]}}))
        .run_to_exit()
        .await;
    assert!(exit.code == Some(1) && exit.output.contains("move it before the Tee"), "{exit:?}");
    assert_eq!([primary, mirror].map(|side| side.count(Received::touches_items)), [0, 0]);
}

#[tokio::test]
async fn start_up_and_check_say_when_drivers_can_go_round_a_chain() {
    const FINDING: &str = "drivers can go round the chain of source \"main\", and so round its Tee";
    let clusters = [(); 2].map(|()| ScriptedCluster::racks(&["rack1"]).start());
    let [old, new] =
        clusters.each_ref().map(|it| json!({"CassandraSinkSingle": {"remote_address": it.node(0).address}}));
    let (_folder, builder) = with_chain(&json!([{"Tee": {"chain": [new]}}, old]));
    let check = builder.clone().args(["check", "--connect"]).run_to_exit().await;
    assert!(check.output.contains(&format!("warning  {FINDING}")), "{check:?}");
    builder.start().await.wait_for_complaint(FINDING).await;

    // Drivers never see a mirror's addresses.
    let mirrored = proxy_for(clusters[0].node(0).address).transform(json!({"Tee": {"chain": [new]}}));
    assert!(!mirrored.args(["check", "--connect"]).run_to_exit().await.output.contains("go round"));
}

/// The guide's example, with the addresses of these tests' own nodes.
#[tokio::test]
async fn no_write_of_a_real_driver_goes_round_the_guides_first_example() {
    let [old, new] = nodes().await;
    for node in [old, new] {
        client_with(node, "guide", &["t (k int PRIMARY KEY)"]).await;
    }
    let guide = std::fs::read_to_string("../docs/tee.md").unwrap();
    let example = guide.split("```").nth(1).unwrap().trim_start_matches("yaml");
    let example = example.replace("10.0.1.1:9042", &old.to_string()).replace("10.1.1.1:9042", &new.to_string());
    let (_folder, builder) =
        crate::configuration::with_topology(example.replace("10.0.1.100:9042", "${LISTEN}").as_bytes());
    let proxy = builder.start().await;

    let mut session = Session::connect(Driver::Gocql, &Options::new(proxy.address())).await.unwrap();
    for k in 0..20 {
        session.execute(format!("INSERT INTO guide.t (k) VALUES ({k})")).await.unwrap();
    }
    assert_eq!(session.hosts().await.unwrap(), [proxy.address()]);
    wait::until("the mirror to have them all", async || rows_at(new, "SELECT k FROM guide.t").await.len() == 20).await;
}
