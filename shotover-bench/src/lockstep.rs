//! Whole requests through a real proxy, in lock step.
//!
//! A round is one write of many requests, which the node answers with one write. So the proxy sees
//! the same reads in every round, however busy the machine is.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::net::SocketAddr;
use tempfile::NamedTempFile;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::scripted::{DATA_CENTER, KEYSPACE, READ, ScriptedCluster, WRITE, item_row};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Header, Prepared, Request, Version, opcode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

pub const IN_FLIGHT: i16 = 32;

const KEY: &str = "c0ffee00c0ffee00";
/// The key of a row too large for a proxy to copy as it passes through a transform.
const LARGE_KEY: &str = "1a26e0001a26e000";
const VALUE: &[u8] = &[7; 100];

#[derive(Clone, Copy)]
pub struct Traffic {
    pub name: &'static str,
    version: Version,
    prepares: &'static str,
    key: &'static str,
    request: fn(&Prepared) -> Request,
}

pub const EXECUTE: Traffic = Traffic {
    name: "request/execute_v4",
    version: Version::V4,
    prepares: READ,
    key: KEY,
    request: |read| read.execute().value(KEY).skip_metadata().page_size(5000),
};

pub const LARGE_ROWS: Traffic = Traffic {
    name: "request/large_rows",
    key: LARGE_KEY,
    request: |read| read.execute().value(LARGE_KEY).skip_metadata(),
    ..EXECUTE
};

pub const TRAFFIC: [Traffic; 4] = [
    EXECUTE,
    Traffic { name: "request/execute_v5", version: Version::V5, ..EXECUTE },
    Traffic { name: "request/query", request: |_| Request::query(READ.replace('?', &format!("0x{KEY}"))), ..EXECUTE },
    Traffic {
        name: "request/batch",
        prepares: WRITE,
        request: |write| {
            (0..5).fold(Request::batch(BatchKind::Unlogged), |it, _| it.statement(write).value(KEY).value(VALUE))
        },
        ..EXECUTE
    },
];

/// The answer to every request that holds `key`.
fn answer(key: &str) -> Vec<u8> {
    let mut row = item_row(KEYSPACE, key.as_bytes(), &VALUE.repeat(if key == LARGE_KEY { 10 } else { 1 }));
    row.metadata.columns.clear();
    row.encode()
}

/// One scripted node, on a thread of its own.
pub struct Rig {
    cluster: ScriptedCluster,
    pub runtime: Runtime,
    on_thread_start: fn(),
}

impl Rig {
    /// `on_thread_start` runs on each thread that the rig starts, which the proxy's worker is not.
    pub fn start(on_thread_start: fn()) -> Self {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).on_thread_start(on_thread_start).enable_all().build();
        let (runtime, answers) = (runtime.expect("a runtime"), [KEY, LARGE_KEY].map(|key| (key, answer(key))));
        let spec = ScriptedCluster::racks(&["rack1"]).shortcut(move |request, replies| {
            let Ok(version) = request.header.version() else { return false };
            let holds = |key: &str| request.body.windows(key.len()).any(|window| window == key.as_bytes());
            let Some((_, answer)) = answers.iter().find(|(key, _)| holds(key)) else { return false };
            replies.push(Header::response(version, request.header.stream, opcode::RESULT), answer);
            true
        });
        Self { cluster: runtime.block_on(async { spec.start() }), runtime, on_thread_start }
    }

    pub fn node(&self) -> SocketAddr {
        self.cluster.node(0).address
    }

    /// Runs a proxy with one worker inside this process, until the process ends. Once only. It has a source for each of
    /// `chains`, which are lists of transforms.
    pub fn host_proxy<const N: usize>(&self, chains: [&[Value]; N]) -> [SocketAddr; N] {
        let builders = chains.map(|transforms| {
            let builder = ProxyBuilder::new("").cluster_sink(&[self.node()], DATA_CENTER, "rack1");
            transforms.iter().cloned().fold(builder, ProxyBuilder::transform)
        });
        let sources = builders.each_ref().map(|builder| {
            let mut source = builder.topology()["sources"][0].take();
            source["Cassandra"]["name"] = json!(builder.address());
            source
        });
        let files = [&json!({"sources": &sources[..]}), builders[0].config()].map(|content| {
            let file = NamedTempFile::new().expect("a temporary file");
            serde_json::to_writer(&file, content).expect("writing a temporary file");
            file
        });
        let [topology, config] = files.each_ref().map(|file| file.path().display().to_string());
        let on_thread_start = self.on_thread_start;
        std::thread::spawn(move || {
            on_thread_start();
            shotover::internals::run_proxy(&["-t", &topology, "-c", &config, "--core-threads", "1"])
        });
        builders.map(|builder| {
            let address = builder.address();
            self.runtime.block_on(wait::until_ok("the proxy to start", async || Client::connect(address).await));
            address
        })
    }

    /// Connects. Each call of the result makes one round, and panics on a wrong reply.
    pub fn rounds(&self, proxy: SocketAddr, traffic: Traffic) -> impl FnMut() {
        let mut round = self.runtime.block_on(connect(proxy, traffic)).expect("connecting to the proxy");
        move || self.runtime.block_on(round()).expect("a round of requests")
    }
}

async fn connect(proxy: SocketAddr, traffic: Traffic) -> Result<impl AsyncFnMut() -> Result<()>> {
    let mut client = Client::to(proxy).version(traffic.version).connect().await?;
    let request = (traffic.request)(&client.prepare(traffic.prepares).await?).timestamp(1 << 50);
    for _ in 0..IN_FLIGHT {
        client.queue(request.clone());
    }
    let (mut socket, mut encoder, mut decoder) = client.into_parts();
    let (requests, answer) = (std::mem::take(encoder.output()), answer(traffic.key));
    Ok(async move || {
        socket.write_all(&requests).await?;
        let mut awaited = IN_FLIGHT;
        while awaited > 0 {
            decoder.input().reserve(16 << 10);
            ensure!(tokio::time::timeout(wait::TIMEOUT, socket.read_buf(decoder.input())).await?? > 0, "it hung up");
            while let Some(reply) = decoder.next_envelope()? {
                ensure!(reply.body == answer, "a wrong reply: {}", reply.body.escape_ascii());
                awaited -= 1;
            }
        }
        Ok(())
    })
}
