//! Which node gets a request.
//!
//! Among equally eligible replicas, the better of two random ones is taken. That spreads load almost as well as taking
//! the best, without every worker and proxy rushing to the same node at once.

use super::Load;
use smallvec::SmallVec;
use std::time::Instant;

/// A replica that takes this many times as long as its rival loses, however idle it is.
const SLOWER: f32 = 2.0;
/// A sluggish replica in the proxy's rack loses to one in another rack if it takes this many times as long.
const FAR_SLOWER: f32 = 4.0;

#[derive(Clone, Copy)]
pub struct NodeState<'a> {
    /// A node in doubt is used only when no other is as good a choice.
    pub is_in_doubt: bool,
    pub load: &'a Load,
}

/// What a request asks of the node that gets it. Nodes are indices, as in the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoutePreference<'a> {
    AnyNode,
    /// The quickest of these replicas, preferring the proxy's rack.
    Replica(&'a [u16]),
    /// The first of these nodes that can be used, in whichever rack, so that every proxy picks the same.
    FirstOf(&'a [u16]),
}

/// The nodes that may be used at all: those of the data center, and the proxy's rack among them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EligibleNodes {
    pub rack: Vec<u16>,
    pub data_center: Vec<u16>,
}

pub struct Chooser {
    random: fastrand::Rng,
    turn: usize,
    leave_slow_rack: bool,
}

impl Chooser {
    pub fn new(random: fastrand::Rng, leave_slow_rack: bool) -> Self {
        Self { random, turn: 0, leave_slow_rack }
    }

    /// Picks a node. `state_of` must give `None` for one that is down, or that the request has already been to.
    #[inline(always)]
    pub fn choose<'a>(
        &mut self,
        preference: RoutePreference,
        eligible: &EligibleNodes,
        now: Instant,
        is_in_rack: impl Fn(u16) -> bool,
        state_of: impl Fn(u16) -> Option<NodeState<'a>>,
    ) -> Option<u16> {
        let well = |node| state_of(node).filter(|state| !state.is_in_doubt);
        let preferred = match preference {
            RoutePreference::AnyNode => None,
            RoutePreference::Replica(replicas) => self.best_replica(replicas, now, is_in_rack, well),
            RoutePreference::FirstOf(nodes) => nodes.iter().copied().find(|&node| well(node).is_some()),
        };
        preferred.or_else(|| self.next_best(preference, eligible, &|node| state_of(node).map(|it| it.is_in_doubt)))
    }

    #[inline(never)]
    fn next_best(
        &mut self,
        preference: RoutePreference,
        eligible: &EligibleNodes,
        is_in_doubt: &dyn Fn(u16) -> Option<bool>,
    ) -> Option<u16> {
        let (is_well, is_usable) = (|node| is_in_doubt(node) == Some(false), |node| is_in_doubt(node).is_some());
        // Any other node would have to wait for a replica in doubt too, and would give up sooner.
        let preferred = match preference {
            RoutePreference::AnyNode => None,
            RoutePreference::Replica(nodes) | RoutePreference::FirstOf(nodes) => {
                nodes.iter().copied().find(|&node| is_usable(node))
            }
        };
        // Even with every replica out of our sight, another node may still reach one.
        preferred
            .or_else(|| self.next_in_turn(&eligible.rack, is_well))
            .or_else(|| self.next_in_turn(&eligible.data_center, is_well))
            .or_else(|| self.next_in_turn(&eligible.data_center, is_usable))
    }

    /// Picks the next node that passes `is_usable`, whatever its state.
    pub fn any_of(&mut self, eligible: &EligibleNodes, is_usable: impl Fn(u16) -> bool) -> Option<u16> {
        self.next_in_turn(&eligible.data_center, is_usable)
    }

    #[inline(always)]
    fn best_replica<'a>(
        &mut self,
        replicas: &[u16],
        now: Instant,
        is_in_rack: impl Fn(u16) -> bool,
        live: impl Fn(u16) -> Option<NodeState<'a>>,
    ) -> Option<u16> {
        // There is usually one replica in each rack, and nothing to compare.
        let mut near = replicas.iter().copied().filter(|&node| is_in_rack(node));
        if let (Some(only), None) = (near.next(), near.next())
            && live(only).is_some_and(|it| !it.load.is_sluggish(now))
        {
            return Some(only);
        }
        self.compare_replicas(replicas, now, is_in_rack, live)
    }

    #[inline(never)]
    fn compare_replicas<'a>(
        &mut self,
        replicas: &[u16],
        now: Instant,
        is_in_rack: impl Fn(u16) -> bool,
        live: impl Fn(u16) -> Option<NodeState<'a>>,
    ) -> Option<u16> {
        let live_where = |node, in_rack| (is_in_rack(node) == in_rack).then(|| live(node))?;
        let mut best = |in_rack: bool| {
            let eligible = |&node: &u16| live_where(node, in_rack).map(|it| (node, it.load));
            self.better_of_two(&replicas.iter().filter_map(eligible).collect::<SmallVec<[_; 4]>>(), now)
        };
        let Some((near, near_load)) = best(true) else { return best(false).map(|(far, _)| far) };
        let is_good_neighbour = |&node: &u16| live_where(node, true).is_some_and(|it| !it.load.is_sluggish(now));
        if !near_load.is_sluggish(now) || replicas.iter().any(is_good_neighbour) {
            return Some(near);
        }
        // A node in another rack whose latency is unknown is tried with one request at a time.
        let far = best(false).filter(|(_, load)| {
            near_load.is_slower_than(load, FAR_SLOWER, now) && (load.is_fresh(now) || load.in_flight() == 0)
        });
        Some(far.filter(|_| self.leave_slow_rack).map_or(near, |(far, _)| far))
    }

    #[inline]
    fn better_of_two<'a>(&mut self, eligible: &[(u16, &'a Load)], now: Instant) -> Option<(u16, &'a Load)> {
        let count = eligible.len();
        if count < 2 {
            return eligible.first().copied();
        }
        let index = self.random.usize(..count);
        let (first, second) = (eligible[index], eligible[(index + self.random.usize(1..count)) % count]);
        let second_wins = first.1.is_slower_than(second.1, SLOWER, now)
            || second.1.in_flight() < first.1.in_flight() && !second.1.is_slower_than(first.1, SLOWER, now);
        Some(if second_wins { second } else { first })
    }

    /// Picks the next usable node after the last one picked, so that a dead node's successor gets only its share.
    fn next_in_turn(&mut self, nodes: &[u16], usable: impl Fn(u16) -> bool) -> Option<u16> {
        let node_at = |turn: usize| nodes[turn % nodes.len()];
        self.turn = (1..=nodes.len()).map(|step| self.turn.wrapping_add(step)).find(|&turn| usable(node_at(turn)))?;
        Some(node_at(self.turn))
    }
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "an Instant can only be made from the clock")]
mod tests;
