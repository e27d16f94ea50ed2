//! Workers and tasks that die.

use crate::simulation::{Rig, history, simulate};
use crate::supervisor::Supervisor;
use anyhow::Result;
use serde_json::json;
use std::net::SocketAddr;
use std::time::Duration;
use test_helpers::network::Network;
use test_helpers::rig::one_node;
use test_helpers::{loopback, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut stream, mut response) = (Network::current().unwrap().connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

#[test]
fn a_dead_worker_gets_no_client_and_fails_both_health_checks() {
    simulate(async || {
        let admin = loopback::cql_address();
        let configure = |proxy: test_helpers::proxy::ProxyBuilder| {
            proxy.workers(2).config_key("observability_interface", json!(admin))
        };
        let rig = Rig::start_with(one_node(), configure).await;
        rig.client().await?;
        assert!(get(admin, "/healthz").await?.starts_with("HTTP/1.0 200"));

        rig.proxy.server.lock().await.kill_a_worker().await;
        rig.proxy.server.lock().await.until_a_worker_dies().await;
        // It has the fewest clients by far, so it would get every one of these.
        let mut clients = Vec::new();
        for _ in 0..10 {
            clients.push(rig.client().await?);
        }
        for path in ["/healthz", "/readyz"] {
            let response = get(admin, path).await?;
            assert!(response.starts_with("HTTP/1.0 503") && response.contains("worker-0 has died"), "{response}");
        }
        history::forget("killed");
        Ok(())
    });
}

#[test]
fn a_task_that_panics_counts_as_dead_until_it_is_started_again() {
    simulate(async || {
        let (supervisor, mut starts) = (Supervisor::default(), 0);
        let task = supervisor.restarting("counts", async || {
            starts += 1;
            assert!(starts == 3, "planted");
        });
        let observer = async {
            wait::until("the task to die", async || supervisor.check().is_err()).await;
            assert_eq!(supervisor.check().unwrap_err().to_string(), "the task that counts has died");
        };
        tokio::time::timeout(Duration::from_secs(3), async { tokio::join!(task, observer) }).await?;
        Ok(supervisor.check()?)
    });
}
