//! Runs the cqlsh that PyPI distributes.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Options, REPLY_TIMEOUT, subprocess};

/// What cqlsh prints for `script`. Fails if any statement does. cqlsh ignores
/// `options.compression` and `options.data_center`.
pub async fn cqlsh(options: &Options, script: &str) -> Result<String> {
    let mut command = Command::new(subprocess::build("python").await?.join("bin/cqlsh"));
    // Keeps the user's cqlshrc and history out of it.
    let home = tempfile::tempdir()?;
    command.env("HOME", home.path()).stdin(Stdio::null()).kill_on_drop(true);
    command.args(["--connect-timeout=60", "--request-timeout=60", "--execute", script]);
    command.args(options.version.map(|version| format!("--protocol-version={version}")));
    command.args(options.keyspace.as_ref().map(|keyspace| format!("--keyspace={keyspace}")));
    if let Some(login) = &options.login {
        command.args(["--username", &login.username, "--password", &login.password]);
    }
    if let Some(authority) = &options.authority {
        command.arg("--ssl").env("SSL_CERTFILE", authority);
    }
    command.arg(options.host.to_string()).arg(options.port.to_string());

    let output = tokio::time::timeout(REPLY_TIMEOUT, command.output()).await;
    let output = output.context("cqlsh did not finish")??;
    ensure!(output.status.success(), "cqlsh failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
