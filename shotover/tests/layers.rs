//! Holds the modules to their order, which `docs/architecture.md` explains.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the top. A module imports only from those after it.
const ORDER: &str = "simulation internals server admin testing config migrate source transforms chain cluster \
                     observe message prepared net supervisor watched yaml throttle report seam";

/// The path with no extension, since a module is a file or a folder.
fn modules_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path().with_extension(""));
    paths.filter(|path| !path.ends_with("mod") && !path.ends_with("lib") && !path.ends_with("tests")).collect()
}

fn name(module: &Path) -> String {
    module.file_name().unwrap().to_str().unwrap().into()
}

/// Of the module's own file, without comments.
fn code(module: &Path) -> String {
    let text = fs::read_to_string(module.with_extension("rs")).or_else(|_| fs::read_to_string(module.join("mod.rs")));
    Vec::from_iter(text.unwrap_or_default().lines().filter(|line| !line.trim().starts_with("//"))).join("\n")
}

fn with_descendants(module: PathBuf) -> Vec<PathBuf> {
    modules_in(&module).into_iter().flat_map(with_descendants).chain([module]).collect()
}

/// The first name of each path that starts with `prefix`: `a` and `b` for `crate::{a::X, b}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_name).collect()
}

#[test]
fn a_module_imports_only_from_those_below_it() {
    let rank = |name: &str| ORDER.split(' ').position(|known| known == name);
    for top in modules_in(Path::new("src")) {
        let own = rank(&name(&top)).unwrap_or_else(|| panic!("{top:?} has no place in the order"));
        for module in with_descendants(top) {
            for import in names_after("crate::", &code(&module)) {
                // What the crate's root exports is the public API.
                let layer = if import.starts_with(char::is_uppercase) { "chain" } else { &import };
                assert!(rank(layer).is_none_or(|its| its >= own), "{module:?} imports {import}, which is above it");
            }
        }
    }
}

#[test]
fn the_files_of_a_folder_do_not_import_each_other_in_a_circle() {
    let crates = ["src", "cql/src", "ring/src"].map(Path::new);
    for folder in crates.into_iter().flat_map(modules_in).flat_map(with_descendants) {
        let imports = |module: PathBuf| (name(&module), names_after("super::", &code(&module)));
        let mut left: BTreeMap<_, _> = modules_in(&folder).into_iter().map(imports).collect();
        while let Some(leaf) = left.iter().find(|(_, imports)| imports.iter().all(|it| !left.contains_key(it))) {
            left.remove(&leaf.0.clone());
        }
        assert!(left.is_empty(), "in {folder:?} there is a circle among {:?}", left.keys());
    }
}

/// An unbiased one polls its branches in an order that no seed controls, so a simulation could not be replayed.
#[test]
fn every_select_is_biased() {
    for module in modules_in(Path::new("src")).into_iter().flat_map(with_descendants) {
        let is_biased = |rest: &str| rest.trim_start().starts_with("biased;");
        assert!(code(&module).split("select! {").skip(1).all(is_biased), "{module:?} has a select! without `biased;`");
    }
}
