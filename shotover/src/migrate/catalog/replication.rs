//! A keyspace's replication, for a cluster of another shape.

use std::collections::BTreeMap;

/// The replication for a cluster with these data centers. It keeps each factor where the names match and there are
/// nodes enough.
pub(super) fn fitted(
    replication: &BTreeMap<String, String>,
    sizes: &BTreeMap<String, usize>,
) -> BTreeMap<String, String> {
    let factor = |text: &String| text.split('/').next()?.parse::<usize>().ok();
    let highest = replication.values().filter_map(factor).max().unwrap_or(1);
    let names_match = replication.keys().any(|name| sizes.contains_key(name));
    let class = replication.get("class").cloned().unwrap_or_default();
    let factors = if class.ends_with("NetworkTopologyStrategy") {
        let wanted = |name| if names_match { replication.get(name).and_then(factor) } else { Some(highest) };
        sizes.iter().filter_map(|(name, size)| Some((name.clone(), wanted(name)?.min(*size)))).collect()
    } else {
        vec![("replication_factor".into(), highest.min(sizes.values().sum()))]
    };
    factors.into_iter().map(|(name, factor)| (name, factor.to_string())).chain([("class".into(), class)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::migrate::catalog::definitions::map_literal;

    #[test]
    fn replication_is_fitted_to_the_other_cluster() {
        let given = [("class", "NetworkTopologyStrategy"), ("east", "3"), ("west", "2")];
        let given = BTreeMap::from(given.map(|(key, value)| (key.into(), value.into())));
        for (sizes, expected) in [
            ([("east", 9), ("south", 9)], "'east': '3'"),
            ([("east", 2), ("west", 9)], "'east': '2', 'west': '2'"),
            ([("north", 9), ("south", 1)], "'north': '3', 'south': '1'"),
        ] {
            let fitted = fitted(&given, &BTreeMap::from(sizes.map(|(name, size)| (name.into(), size))));
            assert_eq!(map_literal(&fitted), format!("{{'class': 'NetworkTopologyStrategy', {expected}}}"));
        }
    }
}
