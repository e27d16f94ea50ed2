//! Holds the tables of `docs/compatibility.md` equal to what the matrix runs.

use std::collections::BTreeSet;

use test_helpers::cluster::Version;
use test_helpers::drivers::Driver;

use crate::cells::{AXES, CELLS, Cell, OTHER_RELEASES};
use crate::scenarios::{SCENARIOS, Scenario};

const PAGE: &str = include_str!("../../../docs/compatibility.md");

fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = format!("{}|\n", "|---".repeat(header.len()));
    [line(header), rule].into_iter().chain(rows.map(line)).collect()
}

fn assert_shown(table: &str) {
    assert!(PAGE.contains(&format!("\n\n{table}\n")), "docs/compatibility.md should hold this table:\n\n{table}");
}

fn all_cells() -> impl Iterator<Item = &'static Cell> {
    CELLS.iter().chain(OTHER_RELEASES)
}

fn verdict(scenario: Scenario, driver: Driver) -> String {
    let cells = all_cells().filter(|cell| cell.driver == driver);
    // The page says once that vectors need 5.0.
    let cells = cells.filter(|cell| scenario != Scenario::Vectors || cell.cassandra >= Version::V5_0);
    let obstacles: BTreeSet<_> = cells.map(|cell| scenario.obstacle(cell)).collect();
    let reasons = obstacles.iter().flatten().copied().collect::<Vec<_>>().join("; ");
    match (obstacles.contains(&None), reasons.is_empty()) {
        (true, true) => "yes".to_owned(),
        (true, false) => format!("yes, but {reasons}"),
        (false, _) => format!("skipped: {reasons}"),
    }
}

#[test]
fn the_page_lists_every_cell() {
    for cells in [CELLS, OTHER_RELEASES] {
        assert_shown(&table(AXES.map(String::from).into(), cells.iter().map(|cell| cell.axes().into())));
    }
}

#[test]
fn the_page_lists_every_scenario_and_every_skip() {
    let drivers: BTreeSet<_> = all_cells().map(|cell| cell.driver).collect();
    let header = ["Scenario".to_owned()].into_iter().chain(drivers.iter().map(Driver::to_string)).collect();
    let rows = SCENARIOS.iter().map(|&(scenario, name)| {
        [name.to_owned()].into_iter().chain(drivers.iter().map(|&driver| verdict(scenario, driver))).collect()
    });
    assert_shown(&table(header, rows));
}
