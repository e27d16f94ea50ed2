//! The cache of prepared statements, keyed by the ids that clients hold.
//!
//! The cache is bounded in count and in bytes. When it is full the statements least recently used are dropped, and a
//! client that executes one is told to prepare it again.

use super::{ClusterId, Id, Prepared, PreparedRef};
use crate::seam::{HashMap, HashSet};
use crate::throttle::warn_throttled;
use parking_lot::RwLock;
use shotover_cql::text::StatementKind;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use uuid::Uuid;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CacheLimits {
    pub statements: usize,
    pub bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Cache {
    limits: RwLock<CacheLimits>,
    entries: RwLock<Entries>,
    /// Ticks once per new statement, which is all the resolution that eviction needs.
    clock: AtomicU64,
    evictions: AtomicU64,
    /// Ticks when an id stops leading to the statement that it led to.
    generation: AtomicU64,
    clusters: AtomicU32,
}

#[derive(Debug, Default)]
struct Entries {
    by_id: HashMap<Vec<u8>, Arc<Prepared>>,
    bytes: usize,
    /// The ids that were prepared since the journal was last read. `None` while none is kept.
    journal: Option<HashSet<Vec<u8>>>,
}

impl Entries {
    fn note(&mut self, id: &[u8]) {
        if let Some(journal) = &mut self.journal {
            journal.insert(id.into());
        }
    }
}

/// Estimates the bytes that a statement takes: its text, its outline, one form and the maps' entries.
fn weight(text: &str) -> usize {
    text.len() + 1024
}

impl Cache {
    pub fn new(limits: CacheLimits) -> Self {
        Self {
            limits: limits.into(),
            entries: RwLock::default(),
            clock: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            generation: AtomicU64::new(0),
            clusters: AtomicU32::new(0),
        }
    }

    /// Allocates the id under which a cluster keeps its forms of the cached statements.
    pub fn new_cluster_id(&self) -> ClusterId {
        ClusterId(self.clusters.fetch_add(1, Relaxed))
    }

    pub fn limits(&self) -> CacheLimits {
        *self.limits.read()
    }

    pub fn set_limits(&self, limits: CacheLimits) {
        *self.limits.write() = limits;
        self.make_room(&mut self.entries.write(), 0, 0);
    }

    /// How many times the cache has reached a limit and dropped statements.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    pub fn could_hold(&self, text: &str) -> bool {
        weight(text) <= self.limits().bytes
    }

    /// Remembers a statement that has just been prepared. Returns the id for the client, which is the
    /// node's unless that already stands for another statement, and the entry that the id leads to.
    pub fn insert(&self, node_id: &[u8], new: &Arc<Prepared>) -> (Vec<u8>, Arc<Prepared>) {
        let definition = &new.definition;
        let mut entries = self.entries.write();
        let mut id = node_id.to_vec();
        while let Some(known) = entries.by_id.get_mut(&id) {
            if known.definition.means_the_same_as(definition) {
                if known.markers() != new.markers() {
                    new.mark_retyped();
                    *known = new.clone();
                    self.generation.fetch_add(1, Relaxed);
                }
                new.forms.load().iter().for_each(|form| known.learn(form));
                self.touch(known);
                let known = known.clone();
                entries.note(&id);
                return (id, known);
            }
            let keyspace = definition.keyspace.as_deref().unwrap_or_default();
            let name = [&id, keyspace.as_bytes(), b"\0", definition.text.as_bytes()].concat();
            id = Uuid::new_v5(&Uuid::nil(), &name).as_bytes().to_vec();
        }
        self.make_room(&mut entries, 1, weight(&definition.text));
        self.touch(new);
        self.clock.fetch_add(1, Relaxed);
        entries.bytes += weight(&definition.text);
        entries.by_id.insert(id.clone(), new.clone());
        entries.note(&id);
        (id, new.clone())
    }

    /// Forgets `cluster`'s forms of batches and of statements on `tables`, which may have been recreated: once anybody
    /// reprepares one, a node reads old values as the new types. A table of `None` means the whole keyspace.
    pub fn forget_forms<'a>(&self, cluster: ClusterId, tables: impl Iterator<Item = (&'a str, Option<&'a str>)>) {
        let tables = HashSet::from_iter(tables);
        if tables.is_empty() {
            return;
        }
        for statement in self.entries.read().by_id.values() {
            let definition = &statement.definition;
            let keyspace = definition.keyspace.as_deref().unwrap_or_default();
            let is_named = [None, definition.table.as_deref()].iter().any(|&table| tables.contains(&(keyspace, table)));
            if is_named || definition.outline.kind() == StatementKind::Batch {
                statement.forget_form(cluster);
            }
        }
    }

    /// Frees the forms of a cluster that is no longer followed.
    pub fn forget_cluster(&self, cluster: ClusterId) {
        self.entries.read().by_id.values().for_each(|statement| statement.forget_form(cluster));
    }

    pub fn journal(&self) -> Journal<'_> {
        Journal(self)
    }

    pub fn most_recently_used(&self) -> Vec<Arc<Prepared>> {
        let entries = self.entries.read();
        let mut statements: Vec<_> = entries.by_id.values().cloned().collect();
        drop(entries);
        statements.sort_by_cached_key(|statement| Reverse(statement.last_used.load(Relaxed)));
        statements
    }

    #[inline]
    fn touch(&self, statement: &Prepared) {
        let now = self.clock.load(Relaxed);
        // Reading first keeps the cache line shared between cores.
        if statement.last_used.load(Relaxed) != now {
            statement.last_used.store(now, Relaxed);
        }
    }

    /// Makes room for `more` statements of `needed` bytes. An eviction frees a tenth extra, so that the sort is rare.
    fn make_room(&self, entries: &mut Entries, more: usize, needed: usize) {
        let CacheLimits { statements, bytes } = self.limits();
        let fits =
            |entries: &Entries, count, size| entries.by_id.len() + more <= count && entries.bytes + needed <= size;
        if fits(entries, statements, bytes) {
            return;
        }
        warn_throttled!(
            "Dropping the least used prepared statements to stay within max_prepared_statements ({statements}) \
             and max_prepared_bytes ({bytes}); clients will prepare them again"
        );
        let mut by_age: Vec<_> =
            entries.by_id.iter().map(|(id, it)| (it.last_used.load(Relaxed), id.clone())).collect();
        by_age.sort_unstable();
        for (_, id) in by_age {
            if fits(entries, statements - statements / 10, bytes - bytes / 10) {
                break;
            }
            entries.bytes -= entries.by_id.remove(&id).map_or(0, |dropped| weight(&dropped.definition.text));
        }
        self.evictions.fetch_add(1, Relaxed);
        self.generation.fetch_add(1, Relaxed);
    }
}

/// Tells which statements another process has yet to be sent. Only one is kept at a time.
pub(crate) struct Journal<'a>(&'a Cache);

impl Journal<'_> {
    /// At first every statement, and then those prepared since the last call. Each is with the id that clients hold.
    pub fn take(&mut self) -> Vec<(Vec<u8>, Arc<Prepared>)> {
        let Entries { by_id, journal, .. } = &mut *self.0.entries.write();
        match journal.replace(HashSet::default()) {
            Some(ids) => ids.into_iter().filter_map(|id| by_id.get(&id).cloned().map(|it| (id, it))).collect(),
            None => by_id.iter().map(|(id, statement)| (id.clone(), statement.clone())).collect(),
        }
    }
}

impl Drop for Journal<'_> {
    fn drop(&mut self) {
        self.0.entries.write().journal = None;
    }
}

/// One worker's copy of the entries that it has used, so that a lookup takes no lock.
#[derive(Debug)]
pub(crate) struct WorkerCache {
    pub shared: Arc<Cache>,
    by_id: RefCell<HashMap<Id, PreparedRef>>,
    /// The last one looked up, since a batch mostly names one statement many times.
    last: RefCell<Option<([u8; 16], PreparedRef)>>,
    generation: Cell<u64>,
}

impl WorkerCache {
    pub fn new(shared: Arc<Cache>) -> Self {
        Self { shared, by_id: RefCell::default(), last: RefCell::default(), generation: Cell::new(0) }
    }

    /// Lets go of what the shared cache has dropped or replaced.
    #[inline(always)]
    pub fn catch_up(&self) {
        let generation = self.shared.generation.load(Relaxed);
        if self.generation.get() != generation {
            self.generation.set(generation);
            self.last.take();
            self.by_id.borrow_mut().clear();
        }
    }

    #[inline(always)]
    pub fn get(&self, id: &[u8]) -> Option<PreparedRef> {
        self.catch_up();
        let last =
            self.last.borrow().as_ref().filter(|(last, _)| id.as_array() == Some(last)).map(|(_, it)| it.clone());
        last.or_else(|| self.find(id)).inspect(|statement| self.shared.touch(statement))
    }

    #[inline(never)]
    fn find(&self, id: &[u8]) -> Option<PreparedRef> {
        let known = self.by_id.borrow().get(id).cloned();
        let statement = known.or_else(|| self.fetch(id))?;
        self.last.replace(id.as_array().map(|id| (*id, statement.clone())));
        Some(statement)
    }

    #[cold]
    fn fetch(&self, id: &[u8]) -> Option<PreparedRef> {
        let statement = PreparedRef::from(self.shared.entries.read().by_id.get(id)?.clone());
        self.by_id.borrow_mut().insert(id.into(), statement.clone());
        Some(statement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prepared::Definition;

    fn statement(text: &str, keyspace: &str) -> Arc<Prepared> {
        Arc::new(Prepared::new(Definition::new(text, Some(keyspace))))
    }

    fn cache(statements: usize, bytes: usize) -> WorkerCache {
        WorkerCache::new(Arc::new(Cache::new(CacheLimits { statements, bytes })))
    }

    #[test]
    fn one_id_never_stands_for_two_statements() {
        let cache = cache(10, 1 << 20);
        let (first, _) = cache.shared.insert(b"id", &statement("SELECT v FROM t", "a"));
        let (second, _) = cache.shared.insert(b"id", &statement("SELECT v FROM t", "b"));
        assert_eq!(first, b"id");
        assert_eq!(cache.get(&first).unwrap().definition.keyspace.as_deref(), Some("a"));
        assert_eq!(cache.get(&second).unwrap().definition.keyspace.as_deref(), Some("b"));
        assert_eq!(cache.shared.insert(b"id", &statement("SELECT v FROM t", "b")).0, second);
    }

    #[test]
    fn a_qualified_statement_is_the_same_from_any_keyspace() {
        let cache = cache(10, 1 << 20);
        cache.shared.insert(b"id", &statement("SELECT v FROM k.t", "a"));
        assert_eq!(cache.shared.insert(b"id", &statement("SELECT v FROM k.t", "b")).0, b"id");
    }

    #[test]
    fn a_journal_gives_each_statement_once_until_it_is_prepared_again() {
        let cache = cache(10, 1 << 20).shared;
        let insert = |id: u8| cache.insert(&[id], &statement(&format!("SELECT {id}"), "k"));
        (0..5).for_each(|id| drop(insert(id)));
        let mut journal = cache.journal();
        assert_eq!([journal.take().len(), journal.take().len()], [5, 0]);
        [4, 5].into_iter().for_each(|id| drop(insert(id)));
        assert_eq!(journal.take().len(), 2);
    }

    #[test]
    fn either_limit_evicts_the_least_recently_used() {
        for cache in [cache(3, 1 << 20), cache(100, 3 * weight("SELECT 0") + 500)] {
            for id in 0..4 {
                cache.shared.insert(&[id], &statement(&format!("SELECT {id}"), "k"));
                cache.get(&[0]);
            }
            assert_eq!([0, 1, 2, 3].map(|id| cache.get(&[id]).is_some()), [true, false, true, true]);
        }
    }
}
