//! The promises of the harness that other tests rely on without checking.

use rustix::process::{Pid, Signal, kill_process_group};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use test_helpers::janitor::Janitor;
use test_helpers::proxy::ProxyBuilder;
use test_helpers::wait;

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"))
}

/// Runs itself again as the victim.
#[tokio::test]
async fn processes_and_files_go_when_the_test_is_killed() {
    const NAME: &str = "processes_and_files_go_when_the_test_is_killed";
    if std::env::var_os(NAME).is_some() {
        let janitor = Janitor::new();
        let mut child = janitor.spawn(Command::new("sleep").arg("300"));
        eprintln!("{} {}", child.id(), janitor.folder().display());
        child.wait().unwrap();
        return;
    }
    for signal in [Signal::KILL, Signal::TERM] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([NAME, "--nocapture"]).env(NAME, "victim").process_group(0);
        let mut victim = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let report = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let (pid, folder) = report.split_once(' ').unwrap();
        assert!(is_alive(pid) && Path::new(folder).exists());

        kill_process_group(Pid::from_child(&victim), signal).unwrap();
        victim.wait().unwrap();
        wait::until("the clean-up", async || !is_alive(pid) && !Path::new(folder).exists()).await;
    }
}

/// A stand-in for the proxy that logs a warning before its ready line.
fn complainer(janitor: &Janitor) -> PathBuf {
    let script = r#"#!/bin/sh
        echo '{"level":"WARN","fields":{"message":"the kettle is cold"}}'
        echo '{"level":"INFO","fields":{"message":"Shotover is now accepting inbound connections"}}'
        exec sleep 300"#;
    // Written by a child, since a descriptor of ours could leak into a fork and block the exec.
    let path = janitor.folder().join("complainer");
    test_helpers::tools::run(Command::new("sh").args(["-c", r#"printf '%s\n' "$0" > "$1""#, script]).arg(&path));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[tokio::test]
#[should_panic(expected = "the kettle is cold")]
async fn a_warning_that_was_not_allowed_fails_the_test() {
    let janitor = Janitor::new();
    let builder = ProxyBuilder::new(complainer(&janitor));
    drop(builder.allow("teapot").start().await);
}

#[tokio::test]
async fn an_allowed_warning_is_kept_in_the_log() {
    let janitor = Janitor::new();
    let proxy = ProxyBuilder::new(complainer(&janitor)).allow("kettle").start().await;
    assert_eq!(proxy.log()[0].to_string(), "WARN  the kettle is cold");
}
