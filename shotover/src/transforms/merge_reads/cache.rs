//! Keeps responses for `cache_ms`, or until a write to their partition passes.
//!
//! A write does not search for the responses that it outdates. It raises the version of its partition, as it begins and
//! as it ends, and a response is good only while the versions are as they were when its read was sent. So a read that
//! races with a write is never served afterwards.

use crate::seam::{HashMap, HashSeed};
use crate::{Gauge, Kind, ReadKey, Response, Setup, Target};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::time::Instant;

/// Scopes share this many versions. Two that share one only drop each other's responses.
const VERSIONS: usize = 1 << 16;
/// Roughly the memory of an entry's places in the two indices.
const INDEX_BYTES: usize = 192;
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Cache {
    lifetime: Duration,
    max_bytes: usize,
    /// One set for the whole proxy, so that a write counts whichever chain or configuration it went through.
    versions: Arc<Versions>,
    entries: Mutex<Entries>,
}

struct Versions {
    hashes: HashSeed,
    numbers: Vec<AtomicU32>,
}

type Table<'a> = (&'a str, &'a str);

/// What a write changes, and a read depends on.
#[derive(Hash)]
enum Scope<'a> {
    Everything,
    Partition(Table<'a>, i64),
    /// Raised by the writes whose partition is not known.
    EveryPartition(Table<'a>),
    /// Raised by all writes, for the reads whose partition is not known.
    SomePartition(Table<'a>),
}

struct Entries {
    /// By a hash of the key.
    by_key: HashMap<u64, (Read, Arc<Response>)>,
    by_expiry: BTreeSet<(Instant, u64)>,
    bytes: usize,
    gauge: Gauge,
}

/// A read as it was sent.
struct Read {
    key: ReadKey<'static>,
    expires: Instant,
    /// The index and the number of each version that it depends on.
    versions: Vec<(usize, u32)>,
}

pub(super) struct PendingRead<'a>(&'a Cache, Read);

/// Holds the indices of the versions that a write raises, and raises them again when it is dropped.
pub(super) struct PendingWrite<'a>(&'a Versions, Vec<usize>);

impl Cache {
    pub fn start(lifetime: Duration, max_bytes: usize, setup: &mut Setup) -> Arc<Self> {
        let gauge =
            Gauge::new("shotover_merge_cached_bytes", "Held by MergeReads' cache.", &[("chain", setup.chain())]);
        let entries = Entries { by_key: HashMap::default(), by_expiry: BTreeSet::new(), bytes: 0, gauge }.into();
        let cache = Arc::new(Self { lifetime, max_bytes, versions: setup.keep("", Versions::new), entries });
        let swept = cache.clone();
        setup.spawn(async move {
            loop {
                tokio::time::sleep(SWEEP).await;
                swept.entries.lock().shrink_to(max_bytes, Instant::now());
            }
        });
        cache
    }

    pub fn get(&self, key: &ReadKey) -> Option<Arc<Response>> {
        let (hash, now) = (self.versions.hashes.hash_one(key), Instant::now());
        let entries = self.entries.lock();
        let (read, response) = entries.by_key.get(&hash)?;
        (read.key == *key && self.is_good(read, now)).then(|| response.clone())
    }

    /// Call it just before the read is sent.
    pub fn begin_read(&self, key: &ReadKey, targets: &[(Target, Option<i64>)]) -> PendingRead<'_> {
        let scopes = targets.iter().flat_map(|(target, token)| match (table_of(target), *token) {
            (Some(table), Some(token)) => [Scope::Partition(table, token), Scope::EveryPartition(table)],
            (Some(table), None) => [Scope::SomePartition(table), Scope::EveryPartition(table)],
            (None, _) => [Scope::Everything, Scope::Everything],
        });
        let indices = scopes.chain([Scope::Everything]).map(|scope| self.versions.index(scope));
        let versions = indices.map(|index| (index, self.versions.numbers[index].load(SeqCst))).collect();
        PendingRead(self, Read { key: key.to_owned(), expires: Instant::now() + self.lifetime, versions })
    }

    pub fn begin_write(&self, targets: &[(Target, Option<i64>)]) -> PendingWrite<'_> {
        let scopes = targets.iter().flat_map(|(target, token)| match (table_of(target), *token) {
            (Some(table), Some(token)) => [Scope::Partition(table, token), Scope::SomePartition(table)],
            (Some(table), None) => [Scope::EveryPartition(table), Scope::SomePartition(table)],
            (None, _) => [Scope::Everything, Scope::Everything],
        });
        let write = PendingWrite(&self.versions, scopes.map(|scope| self.versions.index(scope)).collect());
        self.versions.raise(&write.1);
        write
    }

    pub fn drop_all(&self) {
        self.versions.raise(&[self.versions.index(Scope::Everything)]);
    }

    fn is_good(&self, read: &Read, now: Instant) -> bool {
        now < read.expires
            && read.versions.iter().all(|&(index, number)| self.versions.numbers[index].load(SeqCst) == number)
    }
}

/// `None` for a statement that may reach further than one table's rows, such as DROP or REVOKE.
fn table_of<'a>(target: &'a Target) -> Option<Table<'a>> {
    let is_on_rows = matches!(target.kind, Kind::Select | Kind::Insert | Kind::Update | Kind::Delete | Kind::Truncate);
    target.keyspace.as_deref().zip(target.table.as_deref()).filter(|_| is_on_rows)
}

impl PendingRead<'_> {
    /// When the cache is full, the responses that would expire first make way.
    pub fn store(self, response: &Response) {
        let (Self(cache, read), now) = (self, Instant::now());
        let bytes = size(&read, response);
        if bytes > cache.max_bytes || !cache.is_good(&read, now) {
            return;
        }
        let (hash, response) = (cache.versions.hashes.hash_one(&read.key), Arc::new(response.clone()));
        let mut entries = cache.entries.lock();
        entries.remove(hash);
        entries.shrink_to(cache.max_bytes - bytes, now);
        entries.by_expiry.insert((read.expires, hash));
        entries.by_key.insert(hash, (read, response));
        entries.bytes += bytes;
        entries.gauge.add(bytes as i64);
    }
}

fn size(read: &Read, response: &Response) -> usize {
    INDEX_BYTES + size_of::<Read>() + read.key.size() + response.size()
}

impl Entries {
    /// Drops whatever has expired too.
    fn shrink_to(&mut self, bytes: usize, now: Instant) {
        while let Some(&(expires, hash)) = self.by_expiry.first()
            && (self.bytes > bytes || expires <= now)
        {
            self.remove(hash);
        }
    }

    fn remove(&mut self, hash: u64) {
        let Some((read, response)) = self.by_key.remove(&hash) else { return };
        self.by_expiry.remove(&(read.expires, hash));
        self.bytes -= size(&read, &response);
        self.gauge.add(-(size(&read, &response) as i64));
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        self.gauge.add(-(self.bytes as i64));
    }
}

impl Versions {
    fn new() -> Self {
        Self { hashes: HashSeed::default(), numbers: (0..VERSIONS).map(|_| AtomicU32::new(0)).collect() }
    }

    /// The first index is for `Everything` alone, or a busy partition that shared it would empty the cache.
    fn index(&self, scope: Scope) -> usize {
        match scope {
            Scope::Everything => 0,
            _ => 1 + self.hashes.hash_one(scope) as usize % (VERSIONS - 1),
        }
    }

    fn raise(&self, indices: &[usize]) {
        for &index in indices {
            self.numbers[index].fetch_add(1, SeqCst);
        }
    }
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        self.0.raise(&self.1);
    }
}
