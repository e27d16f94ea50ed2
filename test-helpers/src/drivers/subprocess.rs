//! Adapters that run as child processes and speak JSON lines.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::request::{Error, Reply, Request};

pub(super) struct Subprocess {
    _child: Child,
    requests: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReplyLine {
    Ok(Value),
    Error(Error),
}

impl Subprocess {
    pub(super) fn start(mut command: Command, log: File) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let requests = child.stdin.take().expect("stdin is piped");
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        Ok(Self { _child: child, requests, replies })
    }

    pub(super) async fn call(&mut self, request: Request) -> Result<Reply> {
        let mut line = serde_json::to_vec(&request)?;
        line.push(b'\n');
        self.requests.write_all(&line).await?;
        let line = self.replies.next_line().await?.context("its process ended")?;
        Ok(match serde_json::from_str(&line).with_context(|| format!("it wrote {line:?}"))? {
            ReplyLine::Ok(result) => Ok(result),
            ReplyLine::Error(error) => Err(error),
        })
    }
}

pub(super) async fn go(folder: &str) -> Result<Command> {
    Ok(Command::new(build(folder).await?.join("adapter")))
}

pub(super) async fn java(folder: &str) -> Result<Command> {
    let built = build(folder).await?;
    let mut command = Command::new("java");
    // The flags halve the start-up time of a process that lives for seconds.
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", "classes:lib/*", "Main"]);
    command.current_dir(built);
    Ok(command)
}

pub(super) async fn node() -> Result<Command> {
    let mut command = Command::new("node");
    command.env("NODE_PATH", build("node").await?.join("node_modules"));
    command.arg(sources().join("node/adapter.js"));
    Ok(command)
}

pub(super) async fn python(script: &str) -> Result<Command> {
    let mut command = Command::new(build("python").await?.join("bin/python"));
    command.arg(sources().join("python").join(script));
    Ok(command)
}

/// The folder of a language's dependencies and compiled adapter, made on first use.
pub(super) async fn build(language: &str) -> Result<PathBuf> {
    let script = sources().join("build");
    let output = Command::new(&script).arg(language).output().await;
    let output = output.with_context(|| format!("cannot run {}", script.display()))?;
    ensure!(
        output.status.success(),
        "cannot build the {language} adapter (`./dev test` installs the tools it needs):\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("drivers")
}
