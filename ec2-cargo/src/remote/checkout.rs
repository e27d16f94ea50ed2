//! The local working tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process;

pub struct Checkout {
    root: PathBuf,
}

impl Checkout {
    pub fn around_current_folder() -> Result<Self> {
        let root = process::output(Command::new("git").args(["rev-parse", "--show-toplevel"]))
            .context("run this inside a checkout")?;
        let root = PathBuf::from(OsStr::from_bytes(root.strip_suffix(b"\n").unwrap_or(&root)));
        ensure!(root.join("dev").is_file(), "{} has no ./dev to run", root.display());
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder name that differs between checkouts, and needs no quoting.
    pub fn label(&self) -> String {
        let name = self.root.file_name().unwrap_or_default().to_string_lossy();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        format!("{name}-{:08x}", crc32fast::hash(self.root.as_os_str().as_bytes()))
    }

    /// What git ignores, as NUL-separated patterns. Git is asked because rsync reads `.gitignore` differently.
    pub fn rsync_exclusions(&self) -> Result<Vec<u8>> {
        let mut git = Command::new("git");
        git.args(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
        let ignored = process::output(git.current_dir(&self.root))?;
        Ok(ignored.split(|&byte| byte == 0).filter(|path| !path.is_empty()).flat_map(exact_pattern).collect())
    }
}

fn exact_pattern(path: &[u8]) -> Vec<u8> {
    // To rsync, a backslash is an escape only in a pattern that has a wildcard.
    let has_wildcard = path.iter().any(|byte| b"*?[".contains(byte));
    let mut pattern = vec![b'/'];
    for byte in path {
        if has_wildcard && b"*?[\\".contains(byte) {
            pattern.push(b'\\');
        }
        pattern.push(*byte);
    }
    pattern.push(0);
    pattern
}
