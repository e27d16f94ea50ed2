//! Prepared statements: what a client means by an id, and the form that each cluster knows it in.

mod cache;
mod form;
mod held;

pub(crate) use cache::{Cache, CacheLimits, Journal, WorkerCache};
pub(crate) use form::{ClusterId, Form, NodeId};
pub(crate) use held::{PreparedRef, Routing};

use arc_swap::ArcSwap;
use shotover_cql::protocol::envelope::Version;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::result::Shape;
use shotover_cql::protocol::wire::Malformed;
use shotover_cql::text::{Fingerprint, Gist, Outline, StatementKind, may_call_changing_function};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

/// A prepared id. Nodes make them of 16 bytes.
pub(crate) type Id = SmallVec<[u8; 16]>;

/// A statement's CQL text and what was parsed from it.
#[derive(Debug)]
pub(crate) struct Definition {
    pub text: String,
    pub outline: Outline,
    pub gist: Gist,
    /// The keyspace that was current when the statement was prepared, which repreparing it may need again.
    pub prepared_in: Option<Arc<str>>,
    /// The keyspace that the statement acts on: the one that it names, else `prepared_in`.
    pub keyspace: Option<String>,
    pub table: Option<String>,
    pub fingerprint: Fingerprint,
    /// Always true of anything but a SELECT.
    pub may_call_changing_function: bool,
    /// The text as the audit log gives it, kept from its first execution.
    pub audited_text: OnceLock<String>,
}

impl Definition {
    pub fn new(text: &str, prepared_in: Option<&str>) -> Self {
        let outline = Outline::of(text);
        let keyspace = outline.keyspace(text).as_deref().or(prepared_in).map(String::from);
        Self {
            gist: outline.gist(text, prepared_in),
            fingerprint: shotover_cql::text::fingerprint(text, outline.kind(), keyspace.as_deref()),
            may_call_changing_function: outline.kind() != StatementKind::Select || may_call_changing_function(text),
            keyspace,
            table: outline.table(text).map(String::from),
            prepared_in: prepared_in.map(Arc::from),
            text: text.into(),
            audited_text: OnceLock::new(),
            outline,
        }
    }

    /// Whether the statement means the same in any keyspace, and so outlasts the one that it was prepared in.
    pub fn stands_alone(&self) -> bool {
        use StatementKind::{Delete, Insert, Select, Update};
        matches!(self.outline.kind(), Select | Insert | Update | Delete) && self.outline.keyspace(&self.text).is_some()
    }

    pub fn means_the_same_as(&self, other: &Self) -> bool {
        self.text == other.text && self.keyspace == other.keyspace
    }
}

/// A statement as a client prepared it. Shared by all workers.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub definition: Arc<Definition>,
    forms: ArcSwap<Vec<Arc<Form>>>,
    /// Ticks after each change to `forms`, or to one of them.
    forms_generation: AtomicU64,
    /// The digest of the types that clients encode the values for. It is set once: if the table is recreated with other
    /// types, a node could misread the same bytes, so the whole statement is replaced.
    markers: OnceLock<Option<u64>>,
    /// Whether this statement replaced one with other marker types, under the same id.
    retyped: AtomicBool,
    /// The number of result columns that a client was last told of. 0 stands for unknown, as in `columns_digest`.
    column_count: AtomicUsize,
    columns_digest: AtomicU64,
    reshaped: AtomicBool,
    /// The client's statement, if this is what a transform made of it.
    pub origin: Weak<Prepared>,
    /// The statements that transforms have made of this one, oldest first. Each has forms of its own.
    rewrites: ArcSwap<Vec<Arc<Prepared>>>,
    /// When the statement was last used, on the cache's clock.
    last_used: AtomicU64,
}

impl Prepared {
    pub fn new(definition: Definition) -> Self {
        Self {
            definition: Arc::new(definition),
            forms: ArcSwap::default(),
            forms_generation: AtomicU64::new(0),
            markers: OnceLock::new(),
            retyped: AtomicBool::new(false),
            origin: Weak::new(),
            columns_digest: AtomicU64::new(0),
            column_count: AtomicUsize::new(0),
            reshaped: AtomicBool::new(false),
            rewrites: ArcSwap::default(),
            last_used: AtomicU64::new(0),
        }
    }

    /// Lends `cluster`'s form to `read`, without touching a reference count that other cores share.
    pub fn with_form<T>(&self, cluster: ClusterId, read: impl FnOnce(&Arc<Form>) -> T) -> Option<T> {
        self.forms.load().iter().find(|form| form.cluster == cluster).map(read)
    }

    pub fn form(&self, cluster: ClusterId) -> Option<Arc<Form>> {
        self.with_form(cluster, Arc::clone)
    }

    #[cfg(test)]
    pub fn form_count(&self) -> usize {
        self.forms.load().len()
    }

    /// Takes in the answer to a PREPARE, from `node` if that is known. Returns the digest of the markers' types.
    pub fn learn_from(
        &self,
        (cluster, node): (ClusterId, Option<NodeId>),
        reply: &Reply,
        version: Version,
    ) -> Result<Option<u64>, Malformed> {
        let form = Form::new(cluster, self.definition.clone(), reply.as_prepared(version)?);
        self.learn(&form);
        if node.and_then(|node| self.with_form(cluster, |known| known.note_id_on(node, &form.id))) == Some(true) {
            self.forms_generation.fetch_add(1, Release);
        }
        Ok(form.markers_digest)
    }

    fn learn(&self, form: &Arc<Form>) {
        let known = self.form(form.cluster);
        if known.as_ref().is_some_and(|known| known.is_like(form)) {
            return;
        }
        // After a reload or an upgrade there is no earlier form, only what clients were told.
        let earlier = known.map(|known| known.shape).or(Some(self.shape()).filter(|told| told.digest.is_some()));
        if earlier.is_some_and(|earlier| earlier != form.shape) {
            self.mark_reshaped();
        }
        self.replace_form(form.cluster, Some(form));
    }

    /// Drops `cluster`'s form of the statement and its rewrites, so that each is reprepared before it is next executed.
    pub fn forget_form(&self, cluster: ClusterId) {
        if self.with_form(cluster, |_| ()).is_some() {
            self.replace_form(cluster, None);
        }
        self.rewrites.load().iter().for_each(|rewrite| rewrite.forget_form(cluster));
    }

    fn replace_form(&self, cluster: ClusterId, form: Option<&Arc<Form>>) {
        self.forms.rcu(|forms| Vec::from_iter(forms.iter().filter(|it| it.cluster != cluster).chain(form).cloned()));
        self.forms_generation.fetch_add(1, Release);
    }

    /// The digest of the types that clients encode the values for. `None` until `settle_markers` is called.
    #[inline]
    pub fn markers(&self) -> Option<Option<u64>> {
        self.markers.get().copied()
    }

    /// Sets the digest of the markers' types, unless it is set already.
    pub fn settle_markers(&self, digest: Option<u64>) {
        self.markers.get_or_init(|| digest);
    }

    /// Whether a cluster that knows the statement as `form` reads its values as the types that clients meant.
    #[inline]
    pub fn fits(&self, form: &Form) -> bool {
        self.markers() == Some(form.markers_digest)
    }

    #[inline]
    pub fn is_retyped(&self) -> bool {
        self.retyped.load(Relaxed)
    }

    pub fn mark_retyped(&self) {
        self.retyped.store(true, Relaxed);
        self.mark_reshaped();
    }

    /// Whether the statement's result columns have ever changed, so that clients may disagree about them.
    #[inline]
    pub fn is_reshaped(&self) -> bool {
        self.reshaped.load(Relaxed)
    }

    pub fn mark_reshaped(&self) {
        self.reshaped.store(true, Relaxed);
    }

    /// The number of result columns that a client was last told of. `None` if that is unknown.
    #[inline]
    pub fn column_count(&self) -> Option<usize> {
        Some(self.column_count.load(Relaxed)).filter(|&count| count > 0)
    }

    pub fn shape(&self) -> Shape {
        let digest = Some(self.columns_digest.load(Relaxed)).filter(|&digest| digest != 0);
        Shape { column_count: self.column_count.load(Relaxed), digest }
    }

    pub fn set_shape(&self, shape: Shape) {
        self.columns_digest.store(shape.digest.unwrap_or(0), Relaxed);
        self.column_count.store(shape.column_count, Relaxed);
    }
}
