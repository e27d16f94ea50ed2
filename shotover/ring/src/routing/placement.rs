//! Works out the replicas of every range of the ring, as Cassandra places them.
//!
//! Cassandra walks clockwise from each range, which is slow when one rack is small. But a range's
//! replicas are always found among its own node and the replicas of the next range, in that
//! order. So one real walk is enough, and the other ranges follow counter-clockwise, each in time
//! proportional to the replication factor.

use super::replication::{Factor, Replication};

/// More replicas than this would widen every row of the table without improving the choice.
const MAX_LISTED_REPLICAS: usize = 32;

/// What placement needs to know about a node.
pub(super) struct NodePlace {
    /// Whether the node is in the local data center and owns at least one token.
    pub is_local: bool,
    /// A number below the count of nodes, shared by the nodes of one rack.
    pub rack: usize,
}

/// The part of a keyspace's replication that decides its replicas in the local data center.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    factor: Factor,
    by_rack: bool,
}

impl Rule {
    pub fn of(replication: &Replication, data_center: &str) -> Option<Rule> {
        match replication {
            Replication::Simple(factor) => Some(Rule { factor: *factor, by_rack: false }),
            Replication::NetworkTopology(factors) => Some(Rule { factor: *factors.get(data_center)?, by_rack: true }),
            Replication::Unknown => None,
        }
    }
}

/// One row per range: the number of replicas, then the replicas, then padding.
#[derive(Debug)]
pub(super) struct Placement {
    row_length: usize,
    rows: Box<[u16]>,
}

impl Placement {
    /// `owners` holds, in ring order, the index in `places` of each token's owner.
    pub fn build(rule: Rule, owners: &[u16], places: &[NodePlace]) -> Placement {
        let local_nodes = places.iter().filter(|place| place.is_local).count();
        let row_length = 1 + rule.factor.full.min(local_nodes).min(MAX_LISTED_REPLICAS);
        let mut rows = vec![0; owners.len() * row_length].into_boxed_slice();

        let mut walker = Walker::new(rule, places);
        let (mut replicas, mut next) = (Vec::new(), Vec::new());
        walker.walk(owners.iter().copied(), &mut next);
        for (owner, row) in owners.iter().zip(rows.chunks_exact_mut(row_length)).rev() {
            walker.walk([*owner].into_iter().chain(next.iter().copied()), &mut replicas);
            let full = replicas.iter().take(rule.factor.full);
            let listed = full.filter(|node| places[usize::from(**node)].is_local);
            for (slot, node) in (1..row_length).zip(listed) {
                row[slot] = *node;
                row[0] += 1;
            }
            std::mem::swap(&mut replicas, &mut next);
        }
        Placement { row_length, rows }
    }

    pub fn replicas(&self, range: usize) -> Option<&[u16]> {
        let (count, nodes) = self.rows.get(range * self.row_length..)?.split_first()?;
        nodes.get(..usize::from(*count))
    }
}

struct Walker<'s> {
    rule: Rule,
    places: &'s [NodePlace],
    /// How many replicas have to share a rack with another.
    repeats: usize,
    node_taken: Vec<bool>,
    rack_taken: Vec<bool>,
}

impl<'s> Walker<'s> {
    fn new(rule: Rule, places: &'s [NodePlace]) -> Self {
        let mut racks: Vec<_> = places.iter().filter(|s| s.is_local).map(|s| s.rack).collect();
        racks.sort_unstable();
        racks.dedup();
        Walker {
            rule,
            places,
            repeats: rule.factor.all.saturating_sub(racks.len()),
            node_taken: vec![false; places.len()],
            rack_taken: vec![false; places.len()],
        }
    }

    /// Picks replicas from `nodes`, which are in clockwise order.
    fn walk(&mut self, nodes: impl Iterator<Item = u16>, replicas: &mut Vec<u16>) {
        replicas.clear();
        let mut repeats = self.repeats;
        for node in nodes {
            if replicas.len() == self.rule.factor.all {
                break;
            }
            let place = &self.places[usize::from(node)];
            if self.node_taken[usize::from(node)] || (self.rule.by_rack && !place.is_local) {
                continue;
            }
            if self.rule.by_rack && self.rack_taken[place.rack] {
                if repeats == 0 {
                    continue;
                }
                repeats -= 1;
            }
            self.node_taken[usize::from(node)] = true;
            self.rack_taken[place.rack] = true;
            replicas.push(node);
        }
        for node in replicas.iter().map(|node| usize::from(*node)) {
            self.node_taken[node] = false;
            self.rack_taken[self.places[node].rack] = false;
        }
    }
}
