//! A prepared statement as one worker holds it, with what the worker has worked out about it.

use super::{ClusterId, Definition, Form, Id, Prepared};
use shotover_cql::text::{Gist, KeyPlan};
use shotover_ring::routing::Destination;
use smallvec::SmallVec;
use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// One worker's hold on a statement. Requests clone this, so cores do not fight over the `Arc`'s count.
#[derive(Debug, Clone)]
pub(crate) struct PreparedRef(Rc<Held>);

#[derive(Debug)]
struct Held {
    shared: Arc<Prepared>,
    gist: Gist,
    routings: RefCell<SmallVec<[(Basis, Routing); 1]>>,
}

/// All that routing a statement on one cluster takes, but for its values.
#[derive(Debug)]
pub(crate) struct Routing {
    pub destination: Destination,
    pub key_plan: Option<KeyPlan>,
    /// The statement's id on the cluster. `None` if its nodes disagree.
    pub id: Option<Id>,
}

/// What a `Routing` was worked out from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Basis {
    cluster: ClusterId,
    cluster_generation: u64,
    forms_generation: u64,
}

impl PreparedRef {
    #[inline]
    pub fn gist(&self) -> Gist {
        self.0.gist
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// The statement's routing, which `work_out` gives once for each generation of the cluster and of the statement's
    /// forms. `None` if the statement has yet to be prepared on the cluster, or had other types there.
    #[inline(always)]
    pub fn routing(
        &self,
        (cluster, cluster_generation): (ClusterId, u64),
        work_out: impl FnOnce(&Form) -> Routing,
    ) -> Option<Ref<'_, Routing>> {
        let basis = Basis { cluster, cluster_generation, forms_generation: self.forms_generation.load(Acquire) };
        let known = || {
            Ref::filter_map(self.0.routings.borrow(), |all| all.iter().find(|it| it.0 == basis).map(|it| &it.1)).ok()
        };
        known().or_else(|| self.renew_routing(basis, work_out).and_then(|()| known()))
    }

    #[cold]
    fn renew_routing(&self, basis: Basis, work_out: impl FnOnce(&Form) -> Routing) -> Option<()> {
        let routing = self.with_form(basis.cluster, |form| self.fits(form).then(|| work_out(form)))??;
        let mut routings = self.0.routings.borrow_mut();
        routings.retain(|(old, _)| old.cluster != basis.cluster && old.forms_generation == basis.forms_generation);
        routings.push((basis, routing));
        Some(())
    }

    /// The statement that has this text instead, in the same keyspace.
    pub fn with_text(&self, text: &str) -> Self {
        /// Rewrites kept per statement. One that is dropped only has to be prepared again.
        const MAX_REWRITES: usize = 8;
        if self.definition.text == text {
            return self.clone();
        }
        if let Some(known) = self.rewrites.load().iter().find(|known| known.definition.text == text) {
            return known.clone().into();
        }
        let origin = Arc::downgrade(self.origin.upgrade().as_ref().unwrap_or(self));
        let definition = Definition::new(text, self.definition.prepared_in.as_deref());
        let new = Arc::new(Prepared { origin, ..Prepared::new(definition) });
        self.rewrites.rcu(|known| {
            let kept = &known[known.len().saturating_sub(MAX_REWRITES - 1)..];
            kept.iter().chain([&new]).cloned().collect::<Vec<_>>()
        });
        new.into()
    }
}

impl From<Arc<Prepared>> for PreparedRef {
    fn from(shared: Arc<Prepared>) -> Self {
        Self(Rc::new(Held { gist: shared.definition.gist, shared, routings: RefCell::default() }))
    }
}

impl std::ops::Deref for PreparedRef {
    type Target = Arc<Prepared>;

    #[inline]
    fn deref(&self) -> &Arc<Prepared> {
        &self.0.shared
    }
}
