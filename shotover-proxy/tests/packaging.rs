//! What the release archive takes from the binary.

use std::process::Command;
use test_helpers::tools::{run, try_run};

const PROXY: &str = env!("CARGO_BIN_EXE_shotover-proxy");

#[test]
fn the_version_names_the_commit() {
    // A copy that `cargo ec2` made has no history.
    let commit = try_run(Command::new("git").args(["ls-files", "--error-unmatch", "build.rs"]))
        .and_then(|_| try_run(Command::new("git").args(["rev-parse", "--short=12", "HEAD"])));
    let commit = commit.as_deref().map_or("unknown commit", str::trim);
    let expected = format!("shotover-proxy {} ({commit})\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(Command::new(PROXY).arg("--version")), expected);
}

#[test]
fn bash_completes_a_flag() {
    let script = r#"
        source <("$0" --completions bash)
        read -r -a registration < <(complete -p shotover-proxy)
        COMP_WORDS=(shotover-proxy --contact) COMP_CWORD=1
        "${registration[-2]}" shotover-proxy --contact shotover-proxy
        echo "${COMPREPLY[@]}"
    "#;
    assert_eq!(run(Command::new("bash").args(["-c", script, PROXY])), "--contact-point\n");
}
