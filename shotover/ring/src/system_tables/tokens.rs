//! Deals the cluster's tokens out to the proxies.
//!
//! The proxies of a rack take its tokens in turn. A token of a rack with no proxy goes to whoever
//! has the next token clockwise. A driver walking the ring then meets the racks that have proxies
//! in the same order as Cassandra does, so its first choice is a rack that holds a replica
//! whenever there is one. It also follows that a lone proxy owns the whole ring.
//!
//! Each sibling deals the tokens by itself, so the result must not depend on the order of the input.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Proxy;
use crate::routing::NodeRow;

type Rack<'a> = (&'a str, &'a str);

/// One token of the ring. The fields are ordered so that entries sort in ring order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'a> {
    /// `None` under a partitioner whose tokens are not numbers.
    number: Option<i128>,
    token: Cow<'a, str>,
    rack: Rack<'a>,
}

/// The tokens of each of `proxies`: at least one each, and none shared.
pub(super) fn deal(node_rows: &[NodeRow], proxies: &[Proxy]) -> Vec<Vec<String>> {
    let mut racks: BTreeMap<Rack, Vec<usize>> = BTreeMap::new();
    for (index, proxy) in proxies.iter().enumerate() {
        racks.entry((&proxy.data_center, &proxy.rack)).or_default().push(index);
    }
    let mut ring = ring_of(node_rows);
    for (rack, siblings) in &mut racks {
        siblings.sort_by_key(|index| (proxies[*index].host_id, proxies[*index].address));
        let owned = ring.iter().filter(|entry| entry.rack == *rack).count();
        for _ in owned..siblings.len() {
            add_token(&mut ring, *rack);
        }
    }

    let mut turns: BTreeMap<Rack, _> =
        racks.iter().map(|(rack, siblings)| (*rack, siblings.iter().copied().cycle())).collect();
    let owners: Vec<_> = ring.iter().map(|entry| turns.get_mut(&entry.rack)?.next()).collect();
    let mut dealt = vec![Vec::new(); proxies.len()];
    let Some(mut next_owner) = owners.iter().find_map(|owner| *owner) else { return dealt };
    for (entry, owner) in ring.into_iter().zip(owners).rev() {
        next_owner = owner.unwrap_or(next_owner);
        dealt[next_owner].push(entry.token.into_owned());
    }
    dealt
}

fn ring_of(node_rows: &[NodeRow]) -> Vec<Entry<'_>> {
    let mut ring = Vec::new();
    for node_row in node_rows {
        ring.extend(node_row.tokens.iter().map(|token| Entry {
            number: token.parse().ok(),
            token: Cow::Borrowed(token),
            rack: (&node_row.data_center, &node_row.rack),
        }));
    }
    ring.sort_unstable();
    ring.dedup_by(|a, b| a.token == b.token);
    ring
}

/// Makes up a token for a rack that has more proxies than tokens: drivers ignore a node with none.
fn add_token<'a>(ring: &mut Vec<Entry<'a>>, rack: Rack<'a>) {
    let place = |number| ring.binary_search_by_key(&Some(number), |entry| entry.number).err();
    // Eighteen digits are a valid token under every partitioner, even read as hexadecimal.
    let candidates = middle_of_widest_range(ring, rack).into_iter().chain(10_i128.pow(17)..);
    if let Some((number, index)) = candidates.filter_map(|n| Some((n, place(n)?))).next() {
        ring.insert(index, Entry { number: Some(number), token: number.to_string().into(), rack });
    }
}

/// The middle of `rack`'s widest range. A new token there takes no keys from another rack.
fn middle_of_widest_range(ring: &[Entry], rack: Rack) -> Option<i128> {
    let ranges = ring.iter().enumerate().filter(|(_, entry)| entry.rack == rack);
    let bounds = ranges.filter_map(|(index, entry)| match index.checked_sub(1) {
        Some(previous) => Some((ring[previous].number?, entry.number?)),
        // The first range also covers what lies above the last token.
        None => Some((ring.last()?.number?, i64::MAX.into())),
    });
    let (start, end) = bounds.filter(|(start, end)| start < end).max_by_key(|(s, e)| e.abs_diff(*s))?;
    Some(start.midpoint(end))
}
