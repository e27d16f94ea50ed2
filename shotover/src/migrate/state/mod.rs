//! A migration's state, which lives in the two clusters themselves.
//!
//! The new cluster has all of it, and decides what needs a conditional write. The old one has a copy of who leads and
//! of each proxy's record, so that either can be lost.

mod hold;
mod proxies;
mod store;

pub(super) use hold::{DRAIN_TIMEOUT, Hold, Holder};
pub(super) use proxies::Proxies;
pub(super) use store::{KEYSPACE, LEASE, NewerFormat, Store, kind};

use super::clock::unique_micros;
use super::records::{Control, FORMAT, Handover, ProxyRecord};
use super::side::Side;
use crate::cluster::{Client, Cluster, Transient};
use anyhow::{Context, Result, ensure};
use futures_util::future::join;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use store::Entry;

pub(super) struct State([Store; 2]);

impl State {
    pub fn new(clusters: [&Arc<Cluster>; 2]) -> Rc<Self> {
        Rc::new(Self(clusters.map(|cluster| Store { client: Client::new(cluster.clone()) })))
    }

    pub fn store(&self, side: Side) -> &Store {
        side.of(&self.0)
    }

    /// The store that has everything.
    pub fn main(&self) -> &Store {
        self.store(Side::Tee)
    }

    pub fn client(&self, side: Side) -> &Rc<Client> {
        &self.store(side).client
    }

    /// Asks each store that exists. It fails only if none answers, or with a newer format.
    async fn ask_both<T>(&self, ask: impl AsyncFn(&Store) -> Result<T>) -> Result<Vec<T>> {
        let ask = async |store: &Store| if store.exists() == Some(true) { Some(ask(store).await) } else { None };
        let (old, new) = join(ask(&self.0[0]), ask(&self.0[1])).await;
        let has_answer = [&old, &new].iter().any(|it| matches!(it, Some(Ok(_))));
        let matters = |it: &Result<T>| !has_answer || it.as_ref().err().is_none_or(|error| error.is::<NewerFormat>());
        old.into_iter().chain(new).filter(matters).collect()
    }

    /// `None` if no migration has been set up.
    pub async fn control(&self) -> Result<Option<Control>> {
        let found = self.ask_both(async |store| Ok(store.orders().await?.0)).await?;
        Ok(found.into_iter().flatten().map(|entry| entry.value).max_by_key(|control| control.version))
    }

    /// The entries of both stores, so that most come twice.
    async fn read_both<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<Entry<T>>> {
        Ok(self.ask_both(async |store| store.read(kind).await).await?.into_iter().flatten().collect())
    }

    pub async fn proxies(&self) -> Result<Proxies> {
        let entries = self.read_both::<ProxyRecord>(kind::PROXY).await?;
        Ok(Proxies::of(entries.into_iter().map(|entry| (entry.value, entry.is_leased))))
    }

    /// By name.
    pub async fn handovers(&self) -> Result<BTreeMap<String, Handover>> {
        Ok(self.read_both(kind::HANDOVER).await?.into_iter().map(|entry| (entry.name, entry.value)).collect())
    }

    pub async fn ensure_no_handover(&self) -> Result<()> {
        let why = "a proxy that stopped has left repairs, which no other has taken over yet";
        ensure!(self.handovers().await?.is_empty(), Transient(why.into()));
        Ok(())
    }

    /// Creates what there is not yet of the state.
    pub async fn set_up(&self) -> Result<Control> {
        for store in self.0.iter().filter(|store| store.exists() != Some(true)) {
            store.create().await.with_context(|| format!("cannot create the keyspace {KEYSPACE}"))?;
        }
        loop {
            if let Some(entry) = self.main().orders().await?.0 {
                self.store(Side::Regular).put_control(&entry.value).await?;
                return Ok(self.control().await?.unwrap_or(entry.value));
            }
            let (started, old_cluster_name) = (unique_micros(), self.client(Side::Regular).cluster().shown_name());
            let old_cluster_name = old_cluster_name.context("the old cluster has not told its name")?;
            let control =
                Control { format: FORMAT, started, old_cluster_name, version: started, leader: None, is_paused: false };
            self.main().replace(kind::CONTROL, "", None, &control).await?;
        }
    }

    /// Stores the version after `seen`, with this leader and pause. `None` if another process changed it first.
    pub async fn advance(&self, seen: &Control, leader: Option<Side>, is_paused: bool) -> Result<Option<Control>> {
        let next = Control { version: seen.version + 1, leader, is_paused, ..seen.clone() };
        let stored = self.main().orders().await?.0.filter(|stored| stored.value.version <= seen.version);
        Ok((stored.is_some() && self.main().replace(kind::CONTROL, "", stored.as_ref(), &next).await?).then_some(next))
    }
}
