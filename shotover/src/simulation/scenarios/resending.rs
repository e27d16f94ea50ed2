//! Writes that may have run, and may run again.

use crate::simulation::{Rig, simulate};
use serde_json::json;
use std::time::Duration;
use test_helpers::rig::{is_error, three_racks, write};
use test_helpers::scripted::{Fault, WRITE};
use test_helpers::wire::{BatchKind, Request, ServerError, code};
use tokio::time::Instant;

#[test]
fn an_idempotent_write_outlasts_its_node() {
    let (broken, hints) = (ServerError::new(code::SERVER_ERROR, "broken"), ServerError::new(code::OVERLOADED, "hints"));
    for fault in [Fault::HangUp, Fault::Fail(broken), Fault::Fail(hints)] {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client().await?;
            let prepared = client.prepare(WRITE).await?;
            let batch = Request::batch(BatchKind::Logged).statement(&prepared);
            for (key, request) in [("text", Request::query(WRITE)), ("prepared", prepared.execute()), ("batch", batch)]
            {
                rig.wait_until_routed_to(0, &mut client).await;
                rig.cluster.inject(fault.clone().on_key(key).on_node(0));
                client.call(request.value(key).value("value").timestamp(7)).await?.void()?;
                assert!(matches!(rig.cluster.nodes_that_ran(key)[..], [0, 1 | 2]), "{key}");
            }
            Ok(())
        });
    }
}

#[test]
fn an_idempotent_write_does_not_wait_for_a_quiet_node() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await;
        let mut client = rig.client().await?;
        rig.cluster.node(0).freeze();
        let began = Instant::now();
        client.call(write("key").timestamp(7)).await?.void()?;
        assert!(began.elapsed() < Duration::from_millis(250));
        Ok(())
    });
}

#[test]
fn it_can_be_turned_off() {
    simulate(async || {
        let off = json!(false);
        let rig =
            Rig::start_with(three_racks(), |it| it.sink_key("resend_idempotent_writes", off)).await.expecting_trouble();
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::HangUp.on_key("key").on_node(0));
        is_error(&client.call(write("key").timestamp(7)).await?, code::WRITE_TIMEOUT, "may or may not")?;
        assert_eq!(rig.cluster.nodes_that_received("key"), [0]);
        Ok(())
    });
}

#[test]
fn a_write_that_may_have_run_is_never_reported_as_not_run() {
    for first in [Fault::HangUp, Fault::Fail(ServerError::new(code::SERVER_ERROR, "broken"))] {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            let mut client = rig.client().await?;
            rig.cluster.inject(first.on_key("key").on_node(0));
            rig.cluster.inject(Fault::unavailable());
            let batch = Request::batch(BatchKind::Unlogged).statement(WRITE).value("key").value("value");
            for request in [write("key"), batch] {
                tokio::time::sleep(Duration::from_secs(1)).await;
                is_error(&client.call(request.timestamp(7)).await?, code::WRITE_TIMEOUT, "may have run")?;
            }
            Ok(())
        });
    }
}

#[test]
fn no_write_is_sent_again_while_the_schema_is_unknown() {
    simulate(async || {
        let rig = Rig::start(three_racks()).await.expecting_trouble();
        let mut client = rig.client().await?;
        rig.cluster.inject(Fault::refuse(code::READ_TIMEOUT, "").when(|it| it.is_query_containing("system_schema")));
        rig.cluster.announce(&test_helpers::rig::table_created("items"));
        rig.wait_for_log_about(0, "Cannot read the schema").await;
        rig.cluster.inject(Fault::HangUp.on_key("key"));
        is_error(&client.call(write("key").timestamp(7)).await?, code::WRITE_TIMEOUT, "may or may not")?;
        assert_eq!(rig.cluster.nodes_that_received("key").len(), 1);
        Ok(())
    });
}
