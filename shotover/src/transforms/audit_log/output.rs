//! The audit log's file, which is opened again when it has been rotated.

use crate::throttle::warn_throttled;
use rustix::fs::{Access, access};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Whether the file could be opened, which this does not do.
pub(super) fn check(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.file_name().is_none() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if fs::metadata(path).is_ok_and(|it| it.file_type().is_socket()) {
        return Err(io::Error::other("it is a socket, as stdout and stderr are under systemd"));
    }
    let folder = path.with_file_name(".");
    Ok(access(if path.exists() { path } else { &folder }, Access::WRITE_OK)?)
}

pub(super) struct Output<'a> {
    path: &'a Path,
    file: Option<File>,
    /// Whole lines that wait to be written.
    pub lines: Vec<u8>,
    /// How much of the first line is in the file already.
    written: usize,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, file: None, lines: Vec::new(), written: 0 }
    }

    /// Writes as much as the file takes. The rest stays in `lines`.
    pub fn write(&mut self) -> io::Result<()> {
        self.follow_rotation()?;
        let mut file = self.file.as_ref().expect("it has just been opened");
        while self.written < self.lines.len() {
            self.written += match file.write(&self.lines[self.written..])? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                length => length,
            };
            let whole = self.lines[..self.written].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            self.lines.drain(..whole);
            self.written -= whole;
        }
        Ok(())
    }

    /// A full disk or a crash can leave a line unfinished, and the next must not be joined to it.
    fn open(&self) -> io::Result<File> {
        let mut file = File::options().append(true).create(true).mode(0o600).open(self.path)?;
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1)
            && File::open(self.path).and_then(|it| it.read_exact_at(&mut last, end)).is_ok()
            && last != [b'\n']
        {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    fn follow_rotation(&mut self) -> io::Result<()> {
        let open = self.file.as_ref().map(File::metadata).transpose()?;
        let named = fs::metadata(self.path).ok();
        if let Some((open, named)) = open.as_ref().zip(named)
            && (open.dev(), open.ino()) == (named.dev(), named.ino())
        {
            // A file that was emptied has lost the start of a line.
            self.written = if open.is_file() && open.len() == 0 { 0 } else { self.written };
            return Ok(());
        }
        match self.open() {
            Ok(file) => (self.file, self.written) = (Some(file), 0),
            // logrotate makes the new file before it gives it its owner.
            Err(error) if open.is_some_and(|it| it.nlink() > 0) => {
                warn_throttled!(
                    "Still writing the rotated audit log, since {} cannot be opened: {error}",
                    self.path.display()
                );
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
