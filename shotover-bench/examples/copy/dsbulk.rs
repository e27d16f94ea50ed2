//! DSBulk, fetched with Maven and run with its defaults.

use crate::cost::Cost;
use anyhow::Result;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use test_helpers::janitor::Janitor;
use test_helpers::tools::{cached, run};

pub struct Dsbulk(PathBuf);

impl Dsbulk {
    pub fn fetch() -> Self {
        Self(cached("dsbulk-1.10.0", |folder| {
            std::fs::write(folder.join("pom.xml"), include_str!("pom.xml")).unwrap();
            let goal = ["--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=lib"];
            run(Command::new("mvn").args(goal).arg("-DincludeScope=runtime").current_dir(folder));
        }))
    }

    /// Unloads the table from the first node into files, and loads those into the second.
    pub async fn copy(&self, table: &str, [old, new]: [SocketAddr; 2]) -> Result<Cost> {
        let janitor = Janitor::new();
        let step = async |verb: &str, node: SocketAddr| {
            let mut command = Command::new("java");
            command.arg("-cp").arg(self.0.join("lib/*")).arg("com.datastax.oss.dsbulk.runner.DataStaxBulkLoader");
            command.args([verb, "-h", &node.ip().to_string(), "-k", "bench", "-t", table, "-url", "rows"]);
            Cost::of(command.current_dir(janitor.folder()), &janitor).await
        };
        Ok(step("unload", old).await?.followed_by(step("load", new).await?))
    }
}
