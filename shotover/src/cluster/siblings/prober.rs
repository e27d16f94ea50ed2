//! Asks one sibling, again and again, whether it is serving.

use crate::cluster::Settings;
use crate::cluster::link::{Link, LinkError};
use shotover_cql::protocol::presence::ProbeAnswer;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::time::timeout;

pub(super) const POLL_EVERY: Duration = Duration::from_millis(200);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Prober {
    pub address: SocketAddr,
    link: Option<Link>,
}

impl Prober {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, link: None }
    }

    /// An upgrade closes the link, so a failure is retried on a fresh one.
    pub async fn ask(&mut self, settings: &Settings) -> Result<ProbeAnswer, LinkError> {
        let asking = async {
            if let Some(mut link) = self.link.take()
                && let Ok(answer) = link.probe().await
            {
                return Ok((answer, link));
            }
            let mut link = Link::to_sibling(self.address, settings).await?;
            link.probe().await.map(|answer| (answer, link))
        };
        let (answer, link) = timeout(PROBE_TIMEOUT, asking).await.unwrap_or(Err(LinkError::Silent))?;
        self.link = Some(link);
        Ok(answer)
    }
}
