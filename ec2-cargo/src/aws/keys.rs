//! A run's private folder, with its throw-away SSH keys. A lock in it shows that the run is alive.
//!
//! The host key is made here too, so the very first connection is verified.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};

use crate::process;
use crate::remote::Machine;

const HOST_ALIAS: &str = "ec2-cargo";

pub struct Keys {
    pub folder: PathBuf,
    _alive: File,
}

impl Keys {
    pub fn generate(run: &str) -> Result<Self> {
        let folder = runs_folder()?.join(run);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let alive = File::create(folder.join("alive"))?;
        alive.lock()?;
        let keys = Self { folder, _alive: alive };
        for name in ["client", "host"] {
            let mut keygen = Command::new("ssh-keygen");
            process::output(
                keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", run, "-f"]).arg(keys.folder.join(name)),
            )?;
        }
        Ok(keys)
    }

    pub fn read(&self, name: &str) -> io::Result<String> {
        fs::read_to_string(self.folder.join(name))
    }

    /// The machine at `address`, provided that it holds our host key. The user's own keys are never offered to it.
    pub fn machine_at(&self, address: &str) -> Result<Machine> {
        fs::write(self.folder.join("known_hosts"), format!("{HOST_ALIAS} {}", self.read("host.pub")?))?;
        let folder = self.folder.to_string_lossy().replace('%', "%%").replace('\\', r"\\").replace('"', "\\\"");
        let settings = [
            "User ubuntu",
            &format!("IdentityFile \"{folder}/client\""),
            "IdentitiesOnly yes",
            "IdentityAgent none",
            &format!("HostKeyAlias {HOST_ALIAS}"),
            &format!("UserKnownHostsFile \"{folder}/known_hosts\""),
            "GlobalKnownHostsFile /dev/null",
            "StrictHostKeyChecking yes",
            "BatchMode yes",
            "ConnectTimeout 15\n",
        ];
        let ssh_config = self.folder.join("ssh_config");
        fs::write(&ssh_config, settings.join("\n"))?;
        Machine::configured(address, &ssh_config)
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Deletes the keys of runs that were killed, and names the runs that are still going on this computer.
pub fn sweep() -> Result<Vec<String>> {
    let mut alive = Vec::new();
    for entry in fs::read_dir(runs_folder()?).into_iter().flatten() {
        let entry = entry?;
        match File::open(entry.path().join("alive")).map(|file| file.try_lock()) {
            Ok(Err(TryLockError::WouldBlock)) => alive.push(entry.file_name().to_string_lossy().into_owned()),
            Ok(Ok(())) => fs::remove_dir_all(entry.path())?,
            _ => {}
        }
    }
    Ok(alive)
}

fn runs_folder() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home folder")?;
    Ok(cache.join("shotover/ec2"))
}
