//! A table that is dropped and made again with `v float` for `v int`. Both take four bytes.

use crate::support::*;
use anyhow::Result;
use serde_json::json;
use test_helpers::proxy::{Proxy, ProxyBuilder};
use test_helpers::wire::{BatchKind, Client, Event, Prepared, Request, code};

const INSERT: &str = "INSERT INTO rf3.retyped (k, v, at) VALUES (?, ?, now())";
const SELECT: &str = "SELECT v FROM rf3.retyped WHERE k = ?";

fn table(value_type: &str) -> String {
    format!("CREATE TABLE rf3.retyped (k int PRIMARY KEY, v {value_type}, at timeuuid)")
}

/// A proxy, and a client that prepared its statements while `v` was an int.
struct Old {
    proxy: Proxy,
    client: Client,
    insert: Prepared,
    select: Prepared,
}

impl Old {
    async fn start(builder: ProxyBuilder) -> Result<Self> {
        let proxy = builder.upgradable().start().await;
        let mut client = Client::connect(proxy.address()).await?;
        client.call(Request::register(&["SCHEMA_CHANGE"])).await?.ok()?;
        let (insert, select) = (client.prepare(INSERT).await?, client.prepare(SELECT).await?);
        client.call(insert.execute().value(1).value(7)).await?.void()?;
        Ok(Self { proxy, client, insert, select })
    }

    async fn is_told_to_prepare_again(&mut self, when: &str) -> Result<()> {
        let batch = Request::batch(BatchKind::Unlogged).statement(&self.insert);
        let writes = [self.insert.execute(), self.insert.execute(), batch].map(|it| it.value(2).value(7));
        for request in writes.into_iter().chain([self.select.execute().value(2).skip_metadata()]) {
            assert_eq!(
                self.client.call(request.clone()).await?.error_code(),
                Some(code::UNPREPARED),
                "{when}: {request:?}"
            );
        }
        Ok(())
    }
}

#[tokio::test]
async fn values_for_the_old_types_are_never_stored_as_the_new() -> Result<()> {
    let cluster = exclusive().await;
    define(&cluster, [table("int")]).await?;
    let plain = || proxy_in(&cluster, "rack1");
    // Tee gives `now()` a marker, and so runs another text than the client prepared.
    let tee = json!({"Tee": {"chain": [{"DebugReturner": {"Valkey": ""}}]}});
    let mut olds = Vec::new();
    for builder in [plain(), plain(), plain(), plain().transform(tee).allow("lost a write")] {
        olds.push(Old::start(builder).await?);
    }

    define(&cluster, ["DROP TABLE rf3.retyped".into(), table("float")]).await?;
    // Nodes now take the old ids again, and never say UNPREPARED.
    for node in DC1 {
        direct(&cluster, node).await?.prepare(INSERT).await?;
    }
    for old in &mut olds {
        while !matches!(old.client.event().await?, Event::Schema { change, .. } if change == "CREATED") {}
    }
    olds[1].proxy.reload(|it| it.sink_key("connect_timeout_ms", json!(9000))).await;
    olds[2].proxy.upgrade().await;
    olds[3].proxy.upgrade().await;

    for (old, when) in olds.iter_mut().zip(["unchanged", "reloaded", "upgraded", "upgraded, with Tee"]) {
        old.is_told_to_prepare_again(when).await?;
        let mut other = Client::connect(old.proxy.address()).await?;
        let insert = other.prepare(INSERT).await?;
        other.call(insert.execute().value(3).value(1.5_f32.to_be_bytes().to_vec())).await?.void()?;
        old.is_told_to_prepare_again(&format!("{when}, after another client has")).await?;

        let insert = old.client.prepare(INSERT).await?;
        old.client.call(insert.execute().value(3).value(1.5_f32.to_be_bytes().to_vec())).await?.void()?;
    }
    let stored = direct(&cluster, 0).await?.call("SELECT k FROM rf3.retyped").await?.rows()?;
    assert_eq!(stored.column::<i32>("k")?, [3]);
    Ok(())
}
