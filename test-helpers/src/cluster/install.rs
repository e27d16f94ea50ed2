//! Finds a JDK, and fetches Cassandra's jars into the user's cache.

use super::Version;
use crate::tools::{announce, cache_folder, cached, run};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The folder that holds the server and all its libraries.
pub(super) fn jars(version: Version) -> PathBuf {
    let release = version.release();
    let home = cached(&format!("cassandra-{release}"), |folder| {
        announce(&format!("Fetching Cassandra {release} with Maven"));
        let pom = folder.join("pom.xml");
        fs::write(&pom, include_str!("pom.xml")).unwrap();
        run(Command::new("mvn")
            .args(["--quiet", "--batch-mode", "dependency:copy-dependencies", "--file"])
            .arg(pom)
            .args(["-DincludeScope=runtime", "-DoutputDirectory=lib"])
            .arg(format!("-Dcassandra.version={release}")));
    });
    home.join("lib")
}

/// The home of the JDK that `version` needs.
pub(super) fn jdk(version: Version) -> PathBuf {
    let major = version.jdk();
    let named = [format!("JAVA{major}_HOME"), "JAVA_HOME".to_owned()];
    let system = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .find_map(|folder| Some(folder.join("java").canonicalize().ok()?.ancestors().nth(2)?.to_owned()));
    let mut homes = (named.iter().filter_map(env::var_os).map(PathBuf::from))
        .chain(on_path)
        .chain(system)
        .chain(["lib/jvm", "."].map(|home| cache_folder().join(format!("jdk-{major}")).join(home)));
    homes.find(|home| is_jdk(home, major)).unwrap_or_else(|| {
        let release = version.release();
        panic!("Cassandra {release} needs JDK {major}: run ./dev test --full, or set JAVA{major}_HOME")
    })
}

fn is_jdk(home: &Path, major: u32) -> bool {
    let Ok(output) = Command::new(home.join("bin/java")).arg("-version").output() else { return false };
    // It prints `openjdk version "17.0.15"`, or `"1.8.0_412"` for 8.
    let printed = String::from_utf8_lossy(&output.stderr);
    let version = printed.split('"').nth(1).unwrap_or_default();
    version.trim_start_matches("1.").split('.').next() == Some(&major.to_string())
}
