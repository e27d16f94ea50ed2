//! The tables, and the three loads that the `scylla` driver puts on them.

use anyhow::{Result, ensure};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use scylla::client::SelfIdentity;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;
use shotover_bench::meter::{Meter, Sample, Timing};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

const SMALL_PARTITIONS: i32 = 20_000;
const WIDE_PARTITIONS: i32 = 20;
const WIDE_ROWS: usize = 1000;
const HOT_IN_FLIGHT: usize = 256;
const FLOOD_IN_FLIGHT: usize = 512;
const UNIFORM_IN_FLIGHT: usize = 64;
const SMALL_READ_EVERY: Duration = Duration::from_millis(10);

/// Where a driver connects.
#[derive(Clone, Copy)]
pub struct Front {
    pub address: SocketAddr,
    /// `None` for the node itself.
    pub pid: Option<u32>,
}

#[derive(Clone, Copy)]
enum Read {
    Small,
    Wide(i32),
}

struct Application {
    session: Session,
    small: PreparedStatement,
    wide: PreparedStatement,
    meter: Meter,
    /// Of the warm-up too.
    wide_reads: AtomicU64,
}

pub async fn fill(session: &Session) -> Result<()> {
    for ddl in [
        "CREATE KEYSPACE chat WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}",
        "CREATE TABLE chat.users (id int PRIMARY KEY, name text)",
        "CREATE TABLE chat.messages (channel int, id int, text text, PRIMARY KEY (channel, id))",
    ] {
        session.query_unpaged(ddl, ()).await?;
    }
    let user = session.prepare("INSERT INTO chat.users (id, name) VALUES (?, ?)").await?;
    let users = (0..SMALL_PARTITIONS).map(|id| session.execute_unpaged(&user, (id, format!("{id:0100}"))));
    stream::iter(users).buffer_unordered(64).try_for_each(async |_| Ok(())).await?;

    let message = &session.prepare("INSERT INTO chat.messages (channel, id, text) VALUES (?, ?, ?)").await?;
    let keys = (0..WIDE_PARTITIONS).flat_map(|channel| (0..WIDE_ROWS as i32).map(move |id| (channel, id)));
    let messages = keys.map(|(channel, id)| session.execute_unpaged(message, (channel, id, format!("{id:040}"))));
    Ok(stream::iter(messages).buffer_unordered(64).try_for_each(async |_| Ok(())).await?)
}

/// How many reads of wide partitions the node has run, by its own count.
pub async fn wide_reads_run(node: &Session) -> Result<i64> {
    let count =
        "SELECT count FROM system_views.local_read_latency WHERE keyspace_name = 'chat' AND table_name = 'messages'";
    Ok(node.query_unpaged(count, ()).await?.into_rows_result()?.single_row::<(i64,)>()?.0)
}

/// Also returns how many reads of the hot partition were answered.
pub async fn hot_partition(front: Front, timing: Timing) -> Result<(Sample, u64)> {
    let chat = Application::connect(front, "chat").await?;
    let readers =
        chat.keep_in_flight(HOT_IN_FLIGHT, || if fastrand::u8(..10) == 0 { Read::Small } else { Read::Wide(0) });
    Ok((chat.meter.measure(front.pid, timing, readers).await?, chat.wide_reads.load(Relaxed)))
}

/// The figures of the flood, and of the application beside it.
pub async fn flood(front: Front, timing: Timing) -> Result<(Sample, Sample)> {
    let (export, chat) = (Application::connect(front, "export").await?, Application::connect(front, "chat").await?);
    let flood = export.keep_in_flight(FLOOD_IN_FLIGHT, || Read::Wide(fastrand::i32(0..WIDE_PARTITIONS)));
    let steady = JoinSet::from_iter([chat.clone().read_steadily()]);
    tokio::try_join!(export.meter.measure(front.pid, timing, flood), chat.meter.measure(front.pid, timing, steady))
}

pub async fn uniform(front: Front, timing: Timing) -> Result<Sample> {
    let chat = Application::connect(front, "chat").await?;
    chat.meter.measure(front.pid, timing, chat.keep_in_flight(UNIFORM_IN_FLIGHT, || Read::Small)).await
}

impl Application {
    async fn connect(front: Front, name: &'static str) -> Result<Arc<Self>> {
        let builder = SessionBuilder::new().known_node_addr(front.address).fetch_schema_metadata(false);
        let session = builder.custom_identity(SelfIdentity::new().with_application_name(name)).build().await?;
        let small = session.prepare("SELECT name FROM chat.users WHERE id = ?").await?;
        let wide = session.prepare("SELECT id, text FROM chat.messages WHERE channel = ?").await?;
        Ok(Arc::new(Self { session, small, wide, meter: Meter::default(), wide_reads: AtomicU64::new(0) }))
    }

    fn keep_in_flight(self: &Arc<Self>, count: usize, choose: fn() -> Read) -> JoinSet<Result<()>> {
        let reader = |application: Arc<Self>| async move {
            while !application.meter.has_stopped() {
                application.read(choose(), Instant::now()).await?;
            }
            Ok(())
        };
        (0..count).map(|_| reader(self.clone())).collect()
    }

    /// Each read is timed from when it was due, whatever has become of those before it.
    async fn read_steadily(self: Arc<Self>) -> Result<()> {
        let (mut times, mut reads) = (interval(SMALL_READ_EVERY), JoinSet::new());
        while !self.meter.has_stopped() {
            let (due, application) = (times.tick().await, self.clone());
            reads.spawn(async move { application.read(Read::Small, due).await });
        }
        reads.join_all().await.into_iter().collect()
    }

    async fn read(&self, read: Read, since: Instant) -> Result<()> {
        let (statement, key, rows) = match read {
            Read::Small => (&self.small, fastrand::i32(0..SMALL_PARTITIONS), 1),
            Read::Wide(channel) => (&self.wide, channel, WIDE_ROWS),
        };
        match self.session.execute_unpaged(statement, (key,)).await {
            Ok(result) => {
                ensure!(result.into_rows_result()?.rows_num() == rows, "key {key} has the wrong number of rows");
                self.wide_reads.fetch_add(matches!(read, Read::Wide(_)).into(), Relaxed);
                self.meter.tally().success(since.elapsed());
            }
            Err(error) => self.meter.tally().error(|| error.to_string()),
        }
        Ok(())
    }
}
