//! The process as a whole: signals, file descriptors and the cost of idle clients.

use crate::rig::{MIB, Rig, is_row_of, one_node, read, served, write};
use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use test_helpers::proxy::Signal;
use test_helpers::scripted::{Fault, Gate};
use test_helpers::wait;
use test_helpers::wire::Version;

#[tokio::test]
async fn a_signal_stops_accepting_answers_what_is_in_flight_and_exits_0() -> Result<()> {
    for signal in [Signal::TERM, Signal::INT] {
        let mut rig = Rig::start_with(one_node(), |proxy| proxy.workers(2)).await;
        let gate = Gate::default();
        rig.cluster.inject(gate.hold().on_key("held"));
        let (mut idle, mut busy) = (rig.client().await?, Vec::new());
        for version in Version::ALL {
            let mut client = rig.client_of(version).await?;
            client.queue(read("held"));
            client.send(write("held")).await?;
            busy.push(client);
        }
        rig.wait_until_received("held", 6).await;

        rig.proxy.signal(signal);
        wait::until("the port to close", async || rig.connector().open().await.is_err()).await;
        gate.open();
        for client in &mut busy {
            let mut replies = client.until_closed().await?;
            replies.sort_by_key(|reply| reply.stream());
            assert_eq!(replies.len(), 2, "{replies:?}");
            is_row_of(&replies[0], "held").and(replies[1].void())?;
        }
        assert_eq!(idle.until_closed().await?, []);
        assert_eq!(rig.proxy.wait_for_exit().await.code(), Some(0));
    }
    Ok(())
}

#[tokio::test]
async fn replies_that_are_still_unsent_at_sigterm_are_delivered() -> Result<()> {
    let mut rig = Rig::start(one_node()).await;
    let mut client = rig.client().await?;
    rig.cluster.inject(Fault::LargeRow(MIB).on_key("large"));
    rig.send_reads(&mut client, "large", 20).await?;

    rig.proxy.signal(Signal::TERM);
    rig.proxy.wait_for_log("received SIGTERM").await;
    assert_eq!(client.until_closed().await?.len(), 20);
    assert_eq!(rig.proxy.wait_for_exit().await.code(), Some(0));
    Ok(())
}

#[tokio::test]
async fn running_out_of_descriptors_is_reported_and_survived() -> Result<()> {
    let rig = Rig::start_with(one_node(), |proxy| proxy.descriptor_limit(64)).await;
    let mut established = rig.client().await?;
    let mut established_v5 = rig.connector().version(Version::V5).connect().await?;
    let mut crowd = Vec::new();
    for _ in 0..100 {
        crowd.push(rig.connector().open().await?);
    }

    rig.proxy.wait_for_log("Too many open files").await;
    served(&mut established).await?;
    // This one needs a new connection to the node, which is not the node's fault.
    established_v5.call(read("no descriptor")).await?.error()?;
    assert_eq!(rig.log_about(0, "is down"), [""; 0]);

    drop(crowd);
    wait::until_ok("descriptors to come free", async || served(&mut established_v5).await).await;
    rig.client().await.map(drop)
}

#[tokio::test]
async fn ten_thousand_idle_clients_cost_under_100_mebibytes() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|limit| limit > 12_000), "this test needs `ulimit -Hn` above 12000");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let rig = Rig::start(one_node()).await;
    let mut clients = Vec::new();
    for version in Version::ALL.into_iter().cycle().take(10_000) {
        clients.push(rig.client_of(version).await?);
    }
    let resident = rig.proxy.resident_bytes() as usize / MIB;
    println!("10,000 idle clients: {resident} MiB resident");
    assert!(resident < 100);
    served(&mut clients[0]).await.map(drop)
}

#[tokio::test]
async fn the_json_log_has_fields_for_the_node_the_client_and_the_role() -> Result<()> {
    let limits = serde_json::json!({"max_unsent_reply_bytes": 2 * MIB});
    let rig = Rig::start_with(one_node().role("ann", "secret"), |proxy| proxy.source_key("limits", limits)).await;
    let rig = rig.expecting_trouble();
    let mut client = rig.connector().login("ann", "secret").connect().await?;
    rig.cluster.inject(Fault::LargeRow(MIB));
    rig.send_reads(&mut client, "large", 20).await?;
    let fields = rig.proxy.wait_for_complaint("Closing client").await.fields;
    assert_eq!(fields["role"], "ann");
    assert!(fields["client"].as_str().is_some_and(|client| client.parse::<std::net::SocketAddr>().is_ok()), "{fields}");

    rig.cluster.stop(0).await;
    assert_eq!(rig.proxy.wait_for_complaint("is down").await.fields["node"], rig.cluster.node(0).address.to_string());
    Ok(())
}

#[tokio::test]
async fn a_second_signal_ends_the_process_at_once() -> Result<()> {
    for signal in [Signal::TERM, Signal::INT] {
        let mut rig = Rig::start(one_node()).await;
        rig.cluster.inject(Fault::NeverAnswer.on_key("held"));
        let mut client = rig.client().await?;
        rig.send_reads(&mut client, "held", 1).await?;
        rig.proxy.signal(Signal::TERM);
        rig.proxy.wait_for_log("received SIGTERM").await;
        rig.proxy.signal(signal);
        rig.proxy.wait_for_complaint("Exiting at once").await;
        assert_eq!(rig.proxy.wait_for_exit().await.code(), Some(1));
        assert_eq!(client.until_closed().await?, []);
    }
    Ok(())
}
