//! The duty to account for one write.

use super::Mirror;
use super::meters::Loss;
use crate::cluster::Partition;
use crate::migrate::side::Side;
use crate::throttle::warn_throttled;
use std::cell::Cell;
use std::fmt::Arguments;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long a conditional write waits for the outcome of a switch.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A write, from its arrival until both sides are done with it. What it leaves to repair is recorded when it is dropped.
pub(in crate::migrate) struct Write {
    mirror: Arc<Mirror>,
    number: u64,
    leader: Side,
    pub partitions: Arc<[Partition]>,
    /// Whether the sides may differ even if both take the write.
    is_inexact: bool,
    fate: Cell<Fate>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::migrate) enum Fate {
    Open,
    /// Neither side ran the write.
    Unrun,
    /// Both sides took it.
    Mirrored,
    Lost,
}

impl Mirror {
    /// Waits for any switch or hold that concerns the write. `None` if it is conditional and the switch did not end:
    /// two proxies must never judge conditions on different sides.
    pub(in crate::migrate) async fn admit(
        self: &Arc<Self>,
        partitions: Vec<Partition>,
        is_conditional: bool,
        timestamp: Option<i64>,
    ) -> Option<Write> {
        let partitions = Arc::<[_]>::from(partitions);
        let (number, holds) = loop {
            let pause = {
                let mut traffic = self.traffic.lock();
                match traffic.pause.clone().filter(|pause| is_conditional || pause.lapses > Instant::now()) {
                    Some(pause) => pause,
                    None => break traffic.begin_write(partitions.clone()),
                }
            };
            let deadline = if is_conditional { Instant::now() + SWITCH_TIMEOUT } else { pause.lapses };
            if !pause.wait_until(deadline).await && is_conditional {
                return None;
            }
        };
        // A repair may write with the time at which its hold began, and would hide an earlier write on the follower.
        let may_be_hidden = holds.iter().any(|(_, began)| timestamp.is_some_and(|own| own <= *began));
        let is_inexact = may_be_hidden || is_conditional;
        let (mirror, fate) = (self.clone(), Cell::new(Fate::Open));
        let write = Write { mirror, number, leader: self.leader(), partitions, is_inexact, fate };
        for (gate, _) in holds {
            gate.wait_until(gate.lapses).await;
        }
        Some(write)
    }
}

impl Write {
    /// Of several calls, only the first counts.
    pub fn end(&self, fate: Fate) {
        if self.fate.get() == Fate::Open {
            self.fate.set(fate);
        }
    }

    /// Counts and logs the write as lost, unless that has been done.
    pub fn lose(&self, loss: Loss, cause: Arguments) {
        let mirror = &self.mirror;
        if self.fate.replace(Fate::Lost) != Fate::Lost && mirror.traffic.lock().is_under_way(self.number) {
            mirror.meters.lost_writes[loss as usize].increment();
            let outlook = if mirror.is_recording() { "and will repair it" } else { "so its clusters may differ" };
            warn_throttled!("Tee {:?} lost a write, {outlook}: {cause}", mirror.label);
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.fate.get() == Fate::Open {
            self.lose(Loss::Stopped, format_args!("its worker dropped it"));
        }
        // Two proxies' writes can come in another order on each side, and the copy makes every row as an INSERT would.
        let is_inexact = self.is_inexact || self.partitions.iter().any(|it| it.depends_on_order || it.may_empty_row);
        if self.fate.get() == Fate::Lost || self.fate.get() == Fate::Mirrored && is_inexact {
            self.mirror.record(&self.partitions, self.number, self.leader);
        }
        self.mirror.traffic.lock().end_write(self.number);
    }
}
