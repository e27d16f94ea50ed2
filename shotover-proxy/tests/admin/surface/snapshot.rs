//! Compares what was found with a file. A line names its own place, so a difference needs no context.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

const FOLDER: &str = "tests/admin/surface/snapshots";
const ACCEPT: &str = "SHOTOVER_ACCEPT_SURFACE";

pub type Lines = BTreeSet<String>;

#[track_caller]
pub fn compare(name: &str, found: Lines) {
    assert!(!found.is_empty(), "nothing was found for {name}");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(FOLDER).join(name);
    if env::var(ACCEPT).is_ok_and(|value| value == "1") {
        fs::write(&path, found.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let kept: Lines = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let signed = |line| format!("{} {line}\n", if found.contains(line) { '+' } else { '-' });
    let difference: String = kept.symmetric_difference(&found).map(signed).collect();
    assert!(
        difference.is_empty(),
        "What users see differs from {FOLDER}/{name} (- is gone, + is new):\n\n{difference}\n\
         A line that is gone can break somebody's files, dashboards or code. If the change is meant, run\n\n    \
         {ACCEPT}=1 cargo test --test admin surface\n\n\
         and commit the snapshot, together with the docs and a line in CHANGELOG.md.\n"
    );
}
