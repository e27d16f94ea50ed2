//! JSON messages and file descriptors over a Unix SEQPACKET socket.
//!
//! A message is one packet, as Shotover 0.7 expects, unless it is too long for one: a packet of exactly
//! `PACKET` bytes is continued by the next.

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use tracing::debug;

/// The most file descriptors that the kernel lets one packet carry.
const MAX_DESCRIPTORS: usize = 253;
const PACKET: usize = 64 << 10;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// How long the other process may keep a step waiting. Kept short, since clients that are moving wait too.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// The same before any client moves, when the other process may be warming a configuration up.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum ChannelError {
    #[error("the other process has hung up")]
    Closed,
    #[error("the other process has not answered for {} s", .0.as_secs())]
    Silent(Duration),
    /// It has no detail, since the parser's own message could quote a login.
    #[error("a message is not understood")]
    NotUnderstood,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ChannelError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

fn new_socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

/// Listens on `--hotreload-socket` for a new process that is to replace this one.
pub(crate) struct UpgradeListener {
    socket: UnixListener,
    path: PathBuf,
}

impl UpgradeListener {
    /// Fails early on a path that `open` could not use, or would have to destroy.
    pub fn check(path: &Path) -> Result<()> {
        SocketAddrUnix::new(path).context("the path is too long for a socket")?;
        let is_other_file = path.symlink_metadata().is_ok_and(|file| !file.file_type().is_socket());
        ensure!(!is_other_file, "it exists and is not a socket");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).context("its folder cannot be written")
    }

    /// Listens at `path`, replacing any socket file that a running or dead predecessor left there.
    pub fn open(path: &Path) -> Result<Self> {
        Self::check(path)?;
        let socket = new_socket()?;
        // The file gets the socket's mode, so other users can never open it. Clients' passwords pass through it.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        drop(std::fs::remove_file(path));
        rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&socket, 8)?;
        Ok(Self { socket: UnixListener::from_std(socket.into())?, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn accept(&self) -> Result<Channel> {
        Channel::new(self.socket.accept().await?.0)
    }
}

/// A SEQPACKET connection to the other process of an upgrade. `UnixStream` is used only to wait for readiness.
pub(crate) struct Channel(UnixStream);

impl Channel {
    /// Returns `None` if no process listens at `path`, as when a crash has left the file behind.
    pub(super) fn connect(path: &Path) -> Result<Option<Self>> {
        let socket = new_socket()?;
        match rustix::net::connect(&socket, &SocketAddrUnix::new(path)?) {
            Err(Errno::NOENT | Errno::CONNREFUSED) => Ok(None),
            Err(error) => Err(error.into()),
            Ok(()) => Self::new(UnixStream::from_std(socket.into())?).map(Some),
        }
    }

    fn new(socket: UnixStream) -> Result<Self> {
        let user = socket_peercred(&socket)?.uid;
        ensure!(user == rustix::process::geteuid(), "the other process belongs to another user ({})", user.as_raw());
        Ok(Self(socket))
    }

    pub(super) fn other_process(&self) -> io::Result<u32> {
        Ok(socket_peercred(&self.0)?.pid.as_raw_nonzero().get().unsigned_abs())
    }

    pub(super) async fn send(&self, message: &impl Serialize, descriptors: &[impl AsFd]) -> Result<(), ChannelError> {
        let mut text = serde_json::to_vec(message).map_err(io::Error::from)?;
        if text.len().is_multiple_of(PACKET) {
            text.push(b' ');
        }
        let mut descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        for packet in text.chunks(PACKET) {
            let send = || {
                let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
                    return Err(io::Error::other("too many sockets for one message"));
                }
                Ok(rustix::net::sendmsg(&self.0, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL)?)
            };
            timeout(STEP_TIMEOUT, self.0.async_io(Interest::WRITABLE, send))
                .await
                .map_err(|_| ChannelError::Silent(STEP_TIMEOUT))??;
            descriptors.clear();
        }
        debug!("Sent a message of {} bytes to the other process", text.len());
        Ok(())
    }

    pub(super) async fn say(&self, message: &impl Serialize) -> Result<(), ChannelError> {
        self.send(message, &[] as &[OwnedFd]).await
    }

    pub(super) async fn receive<T: DeserializeOwned>(
        &self,
        max_wait: Duration,
    ) -> Result<(T, Vec<OwnedFd>), ChannelError> {
        let (mut text, mut descriptors) = (Vec::new(), Vec::new());
        loop {
            let start = text.len();
            text.resize(start + PACKET, 0);
            let receive = || receive_packet(&self.0, &mut text[start..], &mut descriptors);
            let length = match timeout(max_wait, self.0.async_io(Interest::READABLE, receive)).await {
                Ok(length) => length?,
                // Make the other process's sends fail from now on, so that none succeeds without being read.
                Err(_) => {
                    rustix::net::shutdown(&self.0, Shutdown::Read).map_err(io::Error::from)?;
                    let last = receive_packet(&self.0, &mut text[start..], &mut descriptors);
                    last.ok().filter(|&length| length > 0).ok_or(ChannelError::Silent(max_wait))?
                }
            };
            text.truncate(start + length);
            match length {
                0 => return Err(ChannelError::Closed),
                PACKET => {}
                _ => return Ok((serde_json::from_slice(&text).map_err(|_| ChannelError::NotUnderstood)?, descriptors)),
            }
        }
    }

    /// Waits for the other process to hang up. Call it only when no message is due, since one also ends the wait.
    pub(super) async fn until_closed(&self) {
        let peek = || Ok(rustix::net::recv(&self.0, &mut [0; 1], RecvFlags::PEEK)?);
        drop(self.0.async_io(Interest::READABLE, peek).await);
    }
}

fn receive_packet(socket: &UnixStream, buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other("out of file descriptors"));
    }
    Ok(received.bytes)
}
