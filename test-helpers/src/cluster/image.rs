//! The Docker image of a node: the official one, or else one assembled from the Maven jars.

use super::containers::docker;
use super::{Version, install};
use crate::janitor::Janitor;
use crate::tools::{announce, lock, run, try_run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where the official image has its jars. The local one does the same.
pub(super) const LIB: &str = "/opt/cassandra/lib";

const JAVA_HOME: &str = "/opt/java";

/// The parts of the JDK whose shared libraries a headless server needs.
const NATIVE_PARTS: &[&str] = &["bin/java", "lib/server/libjvm.so", "lib/libzip.so", "lib/libinstrument.so"];

/// Loaded by the native code inside Cassandra's jars. They lie beside libc.
const LIBC_COMPANIONS: &[&str] = &["libdl.so.2", "libpthread.so.0", "librt.so.1", "libcrypt.so.1", "libgcc_s.so.1"];

/// The name of an image that the engine now has.
pub(super) fn obtain(version: Version) -> &'static str {
    let official = format!("cassandra:{}", version.release());
    let local = format!("shotover-test-{official}");
    let _lock = lock("docker-image");
    let is_present = |name: &str| try_run(&mut docker(&["image", "inspect", name])).is_ok();
    if is_present(&official) {
        return official.leak();
    }
    if !is_present(&local) {
        announce(&format!("Pulling {official}"));
        if try_run(&mut docker(&["pull", &official])).is_ok() {
            return official.leak();
        }
        assert!(version.jdk() > 8, "cannot pull {official}, and JDK 8 has no jlink: set SHOTOVER_TEST_CLUSTER=jvm");
        announce(&format!("Cannot pull {official}; building {local} instead"));
        build(version, &local);
    }
    local.leak()
}

fn build(version: Version, name: &str) {
    let janitor = Janitor::new();
    let (root, archive) = (janitor.folder().join("root"), janitor.folder().join("root.tar"));
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap());
    let copy = |from: &Path, to: &Path| {
        fs::create_dir_all(inside(to.parent().unwrap())).unwrap();
        fs::copy(from, inside(to)).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
    };
    let copy_into = |from: &Path, folder: &str| copy(from, &Path::new(folder).join(from.file_name().unwrap()));

    for jar in fs::read_dir(install::jars(version)).unwrap() {
        copy_into(&jar.unwrap().path(), LIB);
    }
    let jdk = install::jdk(version).canonicalize().unwrap();
    run(Command::new(jdk.join("bin/jlink"))
        .args(["--add-modules", "ALL-MODULE-PATH", "--no-header-files", "--no-man-pages", "--module-path"])
        .arg(jdk.join("jmods"))
        .arg("--output")
        .arg(inside(Path::new(JAVA_HOME))));
    for library in linked_libraries(&jdk) {
        let name = library.file_name().unwrap().to_string_lossy();
        if name.starts_with("ld-") {
            copy(&library, &library);
        } else if !library.canonicalize().unwrap().starts_with(&jdk) {
            copy_into(&library, "/usr/lib");
        }
        if name.starts_with("libc.so") {
            let companions = LIBC_COMPANIONS.iter().map(|name| library.with_file_name(name));
            companions.filter(|path| path.exists()).for_each(|path| copy_into(&path, "/usr/lib"));
        }
    }
    fs::create_dir(root.join("tmp")).unwrap();

    run(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg("."));
    let environment = format!(
        "ENV PATH={JAVA_HOME}/bin LD_LIBRARY_PATH={JAVA_HOME}/lib/server:{JAVA_HOME}/lib:{JAVA_HOME}/lib/jli:/usr/lib"
    );
    run(docker(&["import", "--change", &environment]).arg(&archive).arg(name));
}

fn linked_libraries(jdk: &Path) -> Vec<PathBuf> {
    let listing = run(Command::new("ldd").args(NATIVE_PARTS.iter().map(|part| jdk.join(part))));
    let paths = listing.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    paths.map(PathBuf::from).collect()
}
