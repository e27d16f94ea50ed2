//! Asks every proxy to finish its writes, or to delay new ones, so that both clusters can be read at rest.

use super::proxies::Proxies;
use super::store::{LEASE, kind};
use crate::cluster::Transient;
use crate::migrate::clock::unique_micros;
use crate::migrate::records::{Demand, HoldRecord, MAX_HOLD, Tokens};
use crate::migrate::side::Side;
use crate::migrate::state::State;
use crate::seam::random_uuid;
use anyhow::{Result, bail};
use futures_util::future::try_join;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// Longer than a lease, so that a killed proxy is waited out.
pub(in crate::migrate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

pub(in crate::migrate) struct Holder {
    state: Rc<State>,
    leader: Side,
    /// The names of entries to use again. A new name for each hold would leave a tombstone for each.
    free_names: RefCell<Vec<String>>,
    /// Whether the last hold was granted in time. If not, a drain goes first, which delays no client.
    are_proxies_prompt: Cell<bool>,
    /// All the holds of a process share their polls, which would otherwise be most of its requests.
    last_poll: Mutex<Option<Poll>>,
}

#[derive(Clone)]
struct Poll {
    began: Instant,
    holds: Rc<[HoldRecord]>,
    proxies: Rc<Proxies>,
}

/// Writes to some tokens have finished on both sides, and no proxy lets new ones through.
pub(in crate::migrate) struct Hold {
    /// In microseconds since 1970.
    pub began: i64,
    lapses: Instant,
    /// The held tokens that some proxy has yet to repair, if the demand asked for them.
    pub waiting_for_repair: Vec<Tokens>,
    pub longest_lag: u32,
}

impl Hold {
    pub fn ensure_in_force(&self) -> Result<()> {
        if Instant::now() >= self.lapses {
            bail!(Transient("the clusters were too slow for the time that writes may be held".into()));
        }
        Ok(())
    }
}

impl Demand {
    fn overlaps(&self, other: &Self) -> bool {
        let (Self::Hold { table, tokens, .. }, Self::Hold { table: other_table, tokens: others, .. }) = (self, other)
        else {
            return false;
        };
        table == other_table
            && tokens.iter().any(|a| others.iter().any(|b| a.start() <= b.end() && b.start() <= a.end()))
    }
}

impl Holder {
    pub fn new(state: Rc<State>, leader: Side) -> Self {
        Self {
            state,
            leader,
            free_names: RefCell::default(),
            are_proxies_prompt: Cell::new(false),
            last_poll: Mutex::default(),
        }
    }

    /// Waits until both sides are done with every write so far.
    pub async fn drain(&self) -> Result<()> {
        self.with(Demand::Drain, Instant::now() + DRAIN_TIMEOUT, async |_, _| Ok(())).await
    }

    /// Waits until every write so far is on both sides, or has been repaired. Returns the proxies as they were then.
    pub async fn settle(&self, limit: Duration) -> Result<Rc<Proxies>> {
        // A proxy can stop, and hand its repairs over, while the others settle.
        self.state.ensure_no_handover().await?;
        let proxies = self.with(Demand::Settle, Instant::now() + limit, async |_, proxies| Ok(proxies)).await?;
        self.state.ensure_no_handover().await.map(|()| proxies)
    }

    /// Runs `work` while the tokens of `demand` are held, and no other holder has any of them.
    pub async fn hold<T>(&self, demand: Demand, work: impl AsyncFnOnce(&Hold) -> Result<T>) -> Result<T> {
        if !self.are_proxies_prompt.get() {
            self.drain().await?;
        }
        let (lapses, was_granted) = (Instant::now() + MAX_HOLD, Cell::new(false));
        let work = async |record: &HoldRecord, proxies: Rc<Proxies>| {
            was_granted.set(true);
            let waiting_for_repair =
                proxies.live().filter_map(|it| it.granted.get(&record.id)).flatten().cloned().collect();
            let hold = Hold { began: record.began, lapses, waiting_for_repair, longest_lag: proxies.longest_lag() };
            let outcome = work(&hold).await?;
            hold.ensure_in_force().map(|()| outcome)
        };
        let outcome = self.with(demand, lapses - MAX_HOLD / 3, work).await;
        self.are_proxies_prompt.set(was_granted.get());
        outcome
    }

    async fn with<T>(
        &self,
        demand: Demand,
        deadline: Instant,
        work: impl AsyncFnOnce(&HoldRecord, Rc<Proxies>) -> Result<T>,
    ) -> Result<T> {
        let name = self.free_names.borrow_mut().pop().unwrap_or_else(|| random_uuid().to_string());
        let record = HoldRecord { id: random_uuid(), began: unique_micros(), demand };
        let outcome = async { work(&record, self.until_granted(&name, &record, deadline).await?).await }.await;
        // If this fails, the hold lapses by itself.
        drop(self.state.main().remove(kind::HOLD, &name).await);
        self.free_names.borrow_mut().push(name);
        outcome
    }

    /// What the state says, according to reads that begin after this call does.
    async fn poll(&self) -> Result<Poll> {
        let asked = Instant::now();
        let mut last = self.last_poll.lock().await;
        if let Some(poll) = last.as_ref().filter(|poll| poll.began > asked) {
            return Ok(poll.clone());
        }
        sleep(POLL_EVERY).await;
        let began = Instant::now();
        let ((_, holds), proxies) = try_join(self.state.main().orders(), self.state.proxies()).await?;
        Ok(last.insert(Poll { began, holds: holds.into(), proxies: proxies.into() }).clone())
    }

    async fn until_granted(&self, name: &str, record: &HoldRecord, deadline: Instant) -> Result<Rc<Proxies>> {
        let (store, mut renewal) = (self.state.main(), Instant::now());
        loop {
            if Instant::now() >= renewal {
                store.put_briefly(kind::HOLD, name, record).await?;
                renewal += LEASE / 3;
            }
            // Each holder writes and then reads, so of two that overlap, at least one sees the other.
            let Poll { holds, proxies, .. } = self.poll().await?;
            if holds.iter().any(|other| other.id != record.id && other.demand.overlaps(&record.demand)) {
                bail!(Transient("another process is holding the same partitions".into()));
            }
            let late = proxies.live().find(|proxy| !proxy.granted.contains_key(&record.id));
            if let Some(late) = late.filter(|_| Instant::now() >= deadline) {
                let (address, writes, tables) = (late.address, late.unfinished_writes, late.to_repair.len());
                bail!(Transient(format!(
                    "proxy {address} has yet to finish {writes} writes, and to repair {tables} tables"
                )));
            }
            if late.is_none() {
                if proxies.leader()?.is_some_and(|leader| leader != self.leader) {
                    bail!("the {} cluster has become the leader", self.leader.other().name());
                }
                return Ok(proxies);
            }
        }
    }
}
