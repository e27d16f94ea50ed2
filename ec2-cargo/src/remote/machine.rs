//! The `ssh` and `rsync` commands that reach one machine.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// Notices a machine that has gone within two minutes, and keeps a quiet build's connection open through NAT.
const KEEP_ALIVE: [&str; 2] = ["-oServerAliveInterval=15", "-oServerAliveCountMax=8"];

pub struct Machine {
    destination: String,
    ssh_options: Vec<String>,
}

impl Machine {
    /// A machine reached through the user's SSH configuration.
    pub fn own(destination: &str) -> Self {
        Self { destination: destination.to_owned(), ssh_options: KEEP_ALIVE.map(String::from).into() }
    }

    /// A machine reached through `ssh_config` alone.
    pub fn configured(destination: &str, ssh_config: &Path) -> Result<Self> {
        let mut machine = Self::own(destination);
        let path = ssh_config.to_str().with_context(|| format!("{} is not UTF-8", ssh_config.display()))?;
        machine.ssh_options.extend(["-F".to_owned(), path.to_owned()]);
        Ok(machine)
    }

    /// Runs a bash script there. Each argument arrives as one word, unexpanded.
    pub fn script(&self, script: &str, arguments: &[&str]) -> Result<Command> {
        self.bash("-T", script, arguments)
    }

    pub fn login_shell(&self, folder: &str) -> Result<Command> {
        self.bash("-t", r#"cd "$1" && exec "$SHELL" -l"#, &[folder])
    }

    pub fn rsync(&self) -> Command {
        // rsync splits this itself, and knows a doubled quote but no backslash.
        let options = self.ssh_options.iter().map(|option| format!(" '{}'", option.replace('\'', "''")));
        let mut rsync = Command::new("rsync");
        rsync.args(["--recursive", "--compress", "--rsh", &format!("ssh{}", options.collect::<String>())]);
        rsync
    }

    /// The contents of a remote folder, as rsync names them.
    pub fn path(&self, folder: &str) -> String {
        format!("{}:{folder}/", self.destination)
    }

    fn bash(&self, terminal: &str, script: &str, arguments: &[&str]) -> Result<Command> {
        let words = ["bash", "-c", script, "ec2-cargo"].into_iter().chain(arguments.iter().copied());
        let mut ssh = Command::new("ssh");
        ssh.args(&self.ssh_options).args([terminal, "--", &self.destination]).arg(shlex::try_join(words)?);
        Ok(ssh)
    }
}
