//! Where a driver's warnings and errors are collected.

use std::fs::File;
use std::io::{self, Read};

use tempfile::NamedTempFile;

pub(super) struct Log {
    file: NamedTempFile,
}

impl Log {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { file: NamedTempFile::new()? })
    }

    pub(super) fn writer(&self) -> io::Result<File> {
        File::options().append(true).open(self.file.path())
    }

    /// The lines written since the last call, without the indented frames of stack traces.
    pub(super) fn take(&mut self) -> Vec<String> {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).expect("a temporary file is readable");
        String::from_utf8_lossy(&bytes)
            .lines()
            .filter(|line| line.starts_with(|first: char| !first.is_whitespace()))
            .map(String::from)
            .collect()
    }
}
