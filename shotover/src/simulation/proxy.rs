//! A proxy in the simulator: a server with no process around it.

use super::history;
use crate::admin::Log;
use crate::config::TopologyFile;
use crate::server::{Plan, Server, ServerSettings};
use crate::yaml::Document;
use anyhow::Result;
use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use test_helpers::proxy::{LogLine, ProxyBuilder, assert_no_complaints};
use test_helpers::rig::{Host, RunningProxy};
use tokio::sync::Mutex;

pub(super) struct Simulator;

/// Dropping it fails the test if it has logged a warning, an error or a panic that was not allowed.
pub(super) struct SimulatedProxy {
    pub server: Mutex<Server>,
    /// What it was started from.
    pub builder: ProxyBuilder,
    allowed: RefCell<Vec<String>>,
}

async fn plan(builder: &ProxyBuilder) -> Result<Plan> {
    let config = Document::new("config.yaml", &builder.config().to_string()).read()?;
    Plan::of(config, TopologyFile::read(Document::new("topology.yaml", &builder.topology().to_string()))?).await
}

/// A simulation's history has every line.
impl Log for Simulator {
    fn set_filter(&self, _: &str) -> Result<()> {
        anyhow::bail!("the simulator has no filter")
    }

    fn dropped_lines(&self) -> usize {
        0
    }
}

impl Host for Simulator {
    type Proxy = SimulatedProxy;

    const HAS_REAL_CLOCK: bool = false;

    fn builder() -> ProxyBuilder {
        ProxyBuilder::new("no binary is run")
    }

    async fn start(builder: ProxyBuilder) -> SimulatedProxy {
        let settings = ServerSettings { workers: builder.worker_count(), stack_size: 0, log: Arc::new(Simulator) };
        let server = Server::start(settings).await.unwrap().into();
        let proxy = SimulatedProxy { server, builder, allowed: RefCell::default() };
        proxy.reload(|same| same).await.unwrap();
        proxy
    }
}

impl SimulatedProxy {
    /// `edit` changes the files that it was started from.
    pub async fn reload(&self, edit: impl FnOnce(ProxyBuilder) -> ProxyBuilder) -> Result<()> {
        let mut server = self.server.lock().await;
        let built = server.prepare(&plan(&edit(self.builder.clone())).await?, None).await?;
        server.commit(built).await;
        Ok(())
    }
}

impl RunningProxy for SimulatedProxy {
    fn address(&self) -> SocketAddr {
        self.builder.address()
    }

    fn log(&self) -> Vec<LogLine> {
        history::proxy_log()
    }

    fn allow(&self, text: &str) {
        self.allowed.borrow_mut().push(text.into());
    }
}

impl Drop for SimulatedProxy {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_no_complaints(self.log(), &self.allowed.borrow());
        }
    }
}
