//! The combinations that are run. Any two values of two axes meet in some cell, if they can.

use std::collections::BTreeSet;

use test_helpers::cluster::Version::{self, V3_11, V4_0, V4_1, V5_0, V6_0};
use test_helpers::drivers::Compression::{self, Lz4, Snappy};
use test_helpers::drivers::Driver;

use crate::backend::Backend;
use crate::front::Front;
use crate::scenarios;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sink {
    Cluster,
    Single,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub driver: Driver,
    pub protocol: u8,
    pub compression: Option<Compression>,
    pub login: bool,
    /// On both sides of the proxy.
    pub tls: bool,
    pub sink: Sink,
    pub proxies: usize,
    pub cassandra: Version,
}

/// Defines a list of cells, and for each cell a test through the proxy and one without it. `$run` is an attribute
/// of the first test, which says when it runs.
macro_rules! cells {
    ($list:ident, $run:meta, $($(#[$built:meta])? $name:ident: $driver:ident, $protocol:literal, $compression:expr, $login:literal, $tls:literal,
        $sink:ident, $proxies:literal, $cassandra:ident;)*) => {
        pub const $list: &[Cell] = &[$($name::CELL),*];

        $(mod $name {
            use super::*;

            pub const CELL: Cell = Cell {
                driver: Driver::$driver,
                protocol: $protocol,
                compression: $compression,
                login: $login,
                tls: $tls,
                sink: Sink::$sink,
                proxies: $proxies,
                cassandra: $cassandra,
            };

            $(#[$built])?
            #[tokio::test]
            #[$run]
            async fn through_the_proxy() {
                CELL.run_through_the_proxy().await;
            }

            $(#[$built])?
            #[tokio::test]
            #[ignore = "checks the scenarios' expected values, not the proxy; run by `./dev test --full`"]
            async fn direct() {
                CELL.run_direct().await;
            }
        })*
    };
}

cells! {
    CELLS, cfg(test),
    //         driver   v  compression   login  TLS    sink  proxies
    scylla_1:  Scylla,  4, None,         false, false, Cluster, 1, V5_0;
    scylla_2:  Scylla,  4, Some(Snappy), false, false, Single,  1, V4_1;
    scylla_3:  Scylla,  4, Some(Lz4),    true,  true,  Cluster, 3, V4_1;
    cdrs_1:    Cdrs,    4, None,         false, true,  Cluster, 3, V5_0;
    cdrs_2:    Cdrs,    3, Some(Snappy), true,  false, Cluster, 3, V5_0;
    cdrs_3:    Cdrs,    5, Some(Lz4),    false, true,  Single,  1, V4_1;
    gocql_1:   Gocql,   4, Some(Lz4),    false, false, Cluster, 1, V5_0;
    gocql_2:   Gocql,   3, Some(Snappy), true,  true,  Cluster, 3, V4_1;
    gocql_3:   Gocql,   3, None,         true,  false, Single,  1, V5_0;
    java_1:    Java,    4, Some(Snappy), true,  false, Cluster, 3, V4_1;
    java_2:    Java,    5, None,         true,  false, Single,  1, V5_0;
    java_3:    Java,    3, Some(Lz4),    false, false, Cluster, 1, V4_1;
    java_4:    Java,    5, Some(Lz4),    false, true,  Cluster, 3, V5_0;
    python_1:  Python,  5, Some(Lz4),    true,  false, Cluster, 3, V5_0;
    python_2:  Python,  4, None,         false, true,  Cluster, 1, V5_0;
    python_3:  Python,  3, Some(Snappy), false, false, Single,  1, V4_1;
    node_1:    Node,    4, None,         false, true,  Single,  3, V5_0;
    node_2:    Node,    3, None,         true,  false, Cluster, 1, V4_1;
    node_3:    Node,    4, None,         false, false, Cluster, 3, V5_0;
    acsylla_1: Acsylla, 4, None,         true,  true,  Single,  1, V4_1;
    acsylla_2: Acsylla, 3, None,         false, false, Cluster, 3, V5_0;
    #[cfg(feature = "cassandra-cpp")]
    cpp_1: CassandraCpp, 3, None,        true,  false, Single,  1, V4_1;
    #[cfg(feature = "cassandra-cpp")]
    cpp_2: CassandraCpp, 4, None,        false, true,  Cluster, 3, V5_0;
}

// gocql 1 cannot have a cell on 3.11: its `direct` test, through a relay, fails now and then when it reconnects.
cells! {
    OTHER_RELEASES, ignore = "another release of Cassandra or of a driver; run by `./dev test --full`",
    gocql2_1:         Gocql2, 5, Some(Lz4),    false, true,  Cluster, 3, V5_0;
    gocql2_2:         Gocql2, 4, Some(Snappy), true,  false, Cluster, 1, V5_0;
    java3_1:          Java3,  5, Some(Lz4),    false, false, Cluster, 3, V5_0;
    java3_2:          Java3,  4, Some(Snappy), true,  false, Cluster, 1, V5_0;
    cassandra_3_11_1: Java,   4, None,         false, false, Cluster, 3, V3_11;
    cassandra_3_11_2: Python, 4, None,         true,  false, Cluster, 1, V3_11;
    cassandra_4_0:    Python, 5, Some(Lz4),    false, false, Cluster, 1, V4_0;
    cassandra_6_0:    Java,   5, None,         false, true,  Cluster, 3, V6_0;
}

impl Cell {
    async fn run_through_the_proxy(self) {
        Backend::with(self.cassandra, self.login, async |backend| {
            scenarios::run_all(self, backend, Front::proxies(&self, backend).await).await;
        })
        .await;
    }

    /// Uses the release's one-node cluster, whose TLS wants a certificate that drivers lack.
    async fn run_direct(self) {
        Backend::with(self.cassandra, true, async |backend| {
            let (relay, address) = backend.private_relay();
            scenarios::run_all(Self { login: true, tls: false, ..self }, backend, Front::Direct(relay, address)).await;
        })
        .await;
    }

    fn is_possible(&self) -> bool {
        let speaks = self.driver.protocol_versions().contains(&self.protocol)
            && self.compression.is_none_or(|compression| self.driver.compressions().contains(&compression));
        speaks && (self.protocol, self.compression) != (5, Some(Snappy))
    }

    /// The value of each axis, as the compatibility table shows it.
    pub fn axes(&self) -> [String; 8] {
        let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
        [
            self.driver.to_string(),
            format!("v{}", self.protocol),
            match self.compression {
                None => "none".to_owned(),
                Some(Lz4) => "LZ4".to_owned(),
                Some(Snappy) => "Snappy".to_owned(),
            },
            yes_or_no(self.login),
            yes_or_no(self.tls),
            format!("{:?}", self.sink).to_lowercase(),
            self.proxies.to_string(),
            self.cassandra.release().to_owned(),
        ]
    }
}

pub const AXES: [&str; 8] = ["Driver", "Protocol", "Compression", "Login", "TLS", "Sink", "Proxies", "Cassandra"];

fn every_combination() -> Vec<Cell> {
    fn vary<T: Copy>(cells: Vec<Cell>, values: &[T], set: fn(Cell, T) -> Cell) -> Vec<Cell> {
        cells.into_iter().flat_map(|cell| values.iter().map(move |&value| set(cell, value))).collect()
    }
    let cells = vary(vec![CELLS[0]], Driver::ALL, |cell, driver| Cell { driver, ..cell });
    let cells = vary(cells, &[3, 4, 5], |cell, protocol| Cell { protocol, ..cell });
    let cells = vary(cells, &[None, Some(Lz4), Some(Snappy)], |cell, compression| Cell { compression, ..cell });
    let cells = vary(cells, &[false, true], |cell, login| Cell { login, ..cell });
    let cells = vary(cells, &[false, true], |cell, tls| Cell { tls, ..cell });
    let cells = vary(cells, &[Sink::Cluster, Sink::Single], |cell, sink| Cell { sink, ..cell });
    let cells = vary(cells, &[1, 3], |cell, proxies| Cell { proxies, ..cell });
    vary(cells, &[V4_1, V5_0], |cell, cassandra| Cell { cassandra, ..cell })
}

fn pairs<'a>(cells: impl Iterator<Item = &'a Cell>) -> BTreeSet<String> {
    let mut pairs = BTreeSet::new();
    for cell in cells {
        let values: Vec<_> = AXES.iter().zip(cell.axes()).map(|(axis, value)| format!("{axis} {value}")).collect();
        for (index, first) in values.iter().enumerate() {
            pairs.extend(values[index + 1..].iter().map(|second| format!("{first} with {second}")));
        }
    }
    pairs
}

#[test]
fn the_cells_cover_every_possible_pair() {
    let possible = pairs(every_combination().iter().filter(|cell| cell.is_possible()));
    let covered = pairs(CELLS.iter().filter(|cell| Driver::ALL.contains(&cell.driver)));
    assert_eq!(possible.symmetric_difference(&covered).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_single_sink_cell_has_a_proxy_for_each_node() {
    for cell in CELLS.iter().filter(|cell| cell.sink == Sink::Single) {
        assert_eq!(cell.proxies, Backend::racks(cell.cassandra, cell.login).len(), "{cell:?}");
    }
}
