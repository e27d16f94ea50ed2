//! What is done to the node.

use std::ops::Range;
use std::time::{Duration, SystemTime};
use test_helpers::cluster::Cluster;
use tokio::time::sleep;

const FREEZE: Duration = Duration::from_secs(3);
/// How long the other faults are watched, once they are done.
const WATCH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Fault {
    None,
    Frozen,
    Killed,
    Drained,
}

impl Fault {
    pub fn label(self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Frozen => "Frozen for 3 s",
            Self::Killed => "Killed",
            Self::Drained => "Drained",
        }
    }

    /// Returns the period whose latencies are reported. A killed or drained node is left down.
    pub async fn inflict(self, cluster: &Cluster, node: usize) -> Range<SystemTime> {
        let start = SystemTime::now();
        match self {
            Self::None => {}
            Self::Frozen => {
                cluster.freeze(node).await;
                sleep(FREEZE).await;
                let end = SystemTime::now();
                cluster.thaw(node).await;
                // The node now works through its backlog, which may fail requests too.
                sleep(WATCH).await;
                return start..end;
            }
            Self::Killed => cluster.kill(node).await,
            Self::Drained => cluster.drain(node).await,
        }
        sleep(WATCH).await;
        start..SystemTime::now()
    }
}
