//! The order of writes on a follower that falls behind, with no migration to repair it.

use crate::rig::{Rig, all_rows, connect, keyspace, run};
use serde_json::json;
use test_helpers::wait;
use test_helpers::wire::{Request, Value};

#[tokio::test]
async fn successive_writes_keep_it_across_a_reload_and_nothing_is_created() {
    let rig = Rig::shared(1).await;
    let mut proxy = rig.proxy(0).allow("").start().await;
    let mut client = connect(proxy.address()).await;
    run(&mut client, keyspace(&rig.old, "shop")).await;
    run(&mut client, "CREATE TABLE shop.carts (k int PRIMARY KEY, items list<int>)").await;
    let is_idle = async || rig.page(0, "/metrics").await.1.contains("shotover_tee_queued_bytes{chain=\"tee_chain\"} 0");
    wait::until("the mirror to have the table", is_idle).await;

    rig.new.freeze(0).await;
    for n in 0..300 {
        // Each new statement must first be prepared on the follower, and a plain one behind it need not.
        let text = format!("UPDATE shop.carts SET items = items + ? WHERE k = {} /* {n} */", n % 3);
        let request = if n % 2 == 0 { client.prepare(&text).await.unwrap().execute() } else { Request::query(text) };
        run(&mut client, request.value(Value::list([n]))).await;
        match n {
            100 => run(&mut client, "TRUNCATE shop.carts").await,
            101 | 200 => proxy.reload(|it| it.sink_key("connect_timeout_ms", json!(9000 + n))).await,
            _ => {}
        }
    }
    rig.new.thaw(0).await;
    wait::until("the mirror to catch up", is_idle).await;
    assert_eq!(rig.assert_same("SELECT * FROM shop.carts").await, 3);

    rig.succeeds("migrate check", "Nothing to fix").await;
    rig.succeeds("migrate status", "not begun").await;
    for cluster in [&rig.old, &rig.new] {
        let state = "SELECT * FROM system_schema.keyspaces WHERE keyspace_name = 'shotover_migration'";
        assert!(all_rows(cluster, state).await.is_empty());
    }
}
