//! What the release archive takes from the binary, and the Helm chart.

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

#[test]
#[ignore = "needs 700 MB of Kubernetes; run by ./dev test --full"]
fn the_helm_chart_installs_and_upgrades_on_a_real_api_server() {
    assert!(run(&mut Command::new("../packaging/helm/try-api-server")).contains("uninstalled"));
}

#[test]
fn the_helm_chart_refuses_values_that_would_mislead() {
    let rounded = r#"transforms=[{"QueryRules": {"rules": [{"match": {"token": -7509452495886106294}}]}}]"#;
    for (value, refusal) in [(rounded, "token in quotes"), ("racks=[]", "racks is required")] {
        let template = ["template", "../packaging/helm/shotover", "--values", "../packaging/helm/example.yaml"];
        let failure = try_run(Command::new("helm").args(template).args(["--set-json", value])).unwrap_err();
        assert!(failure.contains(refusal), "{failure}");
    }
}
