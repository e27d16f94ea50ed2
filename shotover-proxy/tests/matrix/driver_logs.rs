//! Tells complaints from what drivers log in the same situation with no proxy.

use test_helpers::cluster::Version;
use test_helpers::drivers::Driver;

use crate::cells::Cell;
use crate::scenarios::Scenario;

/// Which of these a driver meets when its server stops is a matter of timing.
const SOCKET_ERRORS: &[&str] = &["connection refused", "econnrefused", "econnreset", "connection reset", "broken pipe"];

const NOT_SCYLLADB: &str = "Could not retrieve sharding info";

pub fn complaints(cell: &Cell, scenario: Scenario, mut log: Vec<String>) -> Vec<String> {
    if scenario == Scenario::Restart {
        log.retain(|line| !SOCKET_ERRORS.iter().any(|text| line.to_lowercase().contains(text)));
    }
    let expected = [expected_anywhere(cell), expected(cell.driver, scenario)].concat();
    log.retain(|line| !expected.iter().any(|text| line.contains(text)));
    log
}

fn expected_anywhere(cell: &Cell) -> &'static [&'static str] {
    match (cell.driver, cell.cassandra) {
        // Whenever it reads the schema of a table that has a vector.
        (Driver::Java3, _) => &["Error parsing schema for table matrix.typed", "parse type name vector"],
        // The system tables of 3.11 have no ports.
        (Driver::Java, Version::V3_11) => &["Unable to determine broadcast RPC port"],
        _ => &[],
    }
}

fn expected(driver: Driver, scenario: Scenario) -> &'static [&'static str] {
    match (scenario, driver) {
        (_, Driver::Acsylla) if scenario != Scenario::Restart => &[NOT_SCYLLADB],
        (Scenario::Errors, Driver::Python) => &["Error preparing query"],
        // Each driver's words for a server that went away and refuses connections.
        (Scenario::Restart, Driver::Scylla) => &["establish control connection"],
        (Scenario::Restart, Driver::Cdrs) => {
            &["IO error: EOF", "Connection down", "No nodes found for control connection"]
        }
        (Scenario::Restart, Driver::Gocql) => &["control falling back to initial contact points"],
        (Scenario::Restart, Driver::Gocql2) => &["Control connection error", "Node is DOWN"],
        (Scenario::Restart, Driver::Python) => {
            &["has been marked down", "Error connecting to", "Error attempting to reconnect"]
        }
        (Scenario::Restart, Driver::Java) => &["ClosedChannelException", "ClosedConnectionException"],
        (Scenario::Restart, Driver::Java3) => &["Cannot connect to any host", "Pool is shutdown"],
        (Scenario::Restart, Driver::Node) => &[
            " DOWN",
            "error when trying to connect",
            "failed to acquire a connection",
            "could not reconnect",
            "failed to retrieve topology",
        ],
        (Scenario::Restart, Driver::Acsylla) => &[NOT_SCYLLADB, "Lost control connection"],
        _ => &[],
    }
}
