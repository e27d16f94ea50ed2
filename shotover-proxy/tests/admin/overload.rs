//! What MergeReads, LoadShedding and limits for each key show an operator.

use crate::port::{self, application, in_front_of};
use crate::rules::query_rules;
use serde_json::{Value, json};
use test_helpers::browser::Browser;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::rig::read;
use test_helpers::scripted::{Capacity, ScriptedCluster};
use test_helpers::wait;
use test_helpers::wire::code;

const MARKUP: &str = "<b>flood</b>";

#[tokio::test]
async fn the_page_and_the_metrics_show_reads_saved_who_is_shed_and_which_keys_are_limited() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    Capacity::of(&cluster, 0, 1, 2);
    let limit = json!({"Limit": {"requests_per_second": 1, "per": "client"}});
    let rules = query_rules(json!([{"name": "deletes", "match": {"kind": "Delete"}, "action": limit}]));
    let chain = [rules, json!({"MergeReads": {"cache_ms": 60_000}}), json!("LoadShedding")];
    let plain = in_front_of(&cluster);
    let (mut proxy, port) = port::start(chain.into_iter().fold(plain.clone(), ProxyBuilder::transform)).await;
    let mut browser = Browser::open(&format!("http://{}/", port.0)).await;

    let mut client = application(&proxy, MARKUP, None).await;
    client.pipeline(["DELETE FROM shop.items WHERE key = 0x01"; 5]).await.unwrap();
    client.pipeline(vec![read("hot"); 50]).await.unwrap();
    client.call(read("hot")).await.unwrap();
    let metrics = port.metrics().await;
    let reads = ["sent", "merged", "cached"].map(|outcome| metrics.sum("shotover_merge_reads_total", outcome));
    assert!(reads[0] == cluster.count(|it| it.has_key("hot")) as f64 && reads.iter().sum::<f64>() == 51.0, "{reads:?}");
    assert!(metrics.sum("shotover_merge_cached_bytes", "chain=\"cassandra\"") > 0.0);

    let mut shed = 0;
    for round in 0..10 {
        let replies = client.pipeline((0..1500).map(|key| read(&format!("{round} {key}")))).await.unwrap();
        shed = replies.iter().filter(|reply| reply.error_code() == Some(code::OVERLOADED)).count();
        if shed > 0 {
            break;
        }
    }
    let metrics = port.metrics().await;
    assert!(shed > 0 && metrics.sum("shotover_shedding_requests_total", "\"shed\"") == shed as f64, "{shed}");
    assert!(metrics.sum("shotover_shedding_limit", "") < 128.0);

    for row in [&format!("{MARKUP}\t–\tshed"), "shop\titems\tmerged", "shop\titems\tcached", "deletes\tclient 127."] {
        browser.text_with("main", row).await;
    }
    assert_eq!(browser.complaints, [Value::Null; 0]);
    proxy.reload(|_| plain).await;
    port.status_when("the tables to go with their transforms", |status| status["transforms"] == json!([])).await;
    wait::until("the gauges to fall", async || port.metrics().await.sum("shotover_shedding_limit", "") == 0.0).await;
}

#[tokio::test]
async fn a_chain_in_which_they_could_not_work_is_refused_with_its_cause() {
    let cluster = ScriptedCluster::racks(&["rack1"]).start();
    let limit = |keys| query_rules(json!([{"name": "hot", "match": {"table": "items"}, "action": {"Limit": keys}}]));
    let per_partition = limit(json!({"in_flight": 1, "per": "partition"}));
    let single = ProxyBuilder::new(port::BINARY).single_sink(cluster.node(0).address);
    let merging = in_front_of(&cluster).transform(json!("MergeReads"));
    for (builder, transform, cause) in [
        (merging, per_partition.clone(), "move it before MergeReads"),
        (single, per_partition, "use CassandraSinkCluster"),
        (in_front_of(&cluster), limit(json!({"per": "role"})), "needs `requests_per_second` or `in_flight`"),
        (in_front_of(&cluster), json!({"MergeReads": {"tables": []}}), "`tables` is empty"),
        (in_front_of(&cluster), json!({"MergeReads": {"tables": ["shop.*"]}}), "not the name of a table"),
        (in_front_of(&cluster), json!({"LoadShedding": {"weights": {"shop": 0}}}), "a weight is between"),
    ] {
        let exit = builder.transform(transform).run_to_exit().await;
        assert!(exit.code == Some(1) && exit.output.contains(cause), "{exit:?}");
    }
}
