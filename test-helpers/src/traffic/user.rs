//! One application thread: it connects, sends bursts of requests, and judges every reply.

use super::{BROKEN, KEYSPACES, Ledger, PASSWORD, ROLES, TOO_MANY_HINTS, Verdict};
use crate::wait;
use crate::wire::{BatchKind, Client, Compression, Connector, Prepared, Reply, Request, Version, code};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use tracing::info;

const READ: &str = "SELECT key, value FROM items WHERE key = ?";
const WRITE: &str = "INSERT INTO items (key, value) VALUES (?, ?)";

pub struct User {
    name: String,
    proxy: SocketAddr,
    connection: Option<Connection>,
    sent: usize,
    is_demanding: bool,
    pub ledger: Ledger,
}

struct Connection {
    client: Client,
    role: &'static str,
    keyspace: &'static str,
    /// The statements stay with this keyspace when the connection moves to another.
    prepared_in: &'static str,
    read: Prepared,
    write: Prepared,
}

struct Sent {
    key: String,
    is_write: bool,
    /// A read, or a write with its own timestamp.
    is_resendable: bool,
}

fn any<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl User {
    /// `name` must be unique and short, since a trace id has room for 16 bytes of a key.
    pub fn new(name: String, proxy: SocketAddr) -> User {
        User { name, proxy, connection: None, sent: 0, is_demanding: false, ledger: Ledger::default() }
    }

    /// A user that puts up with no failure, except of a write that may have run and must not run twice.
    pub fn demanding(self) -> User {
        User { is_demanding: true, ..self }
    }

    /// Sends a burst. Now and then it leaves without the replies, changes keyspace, or tries a wrong password.
    pub async fn act(&mut self) -> Result<()> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut owed = BTreeMap::from_iter((0..fastrand::usize(1..16)).map(|_| self.queue_request(&mut connection)));
        connection.client.flush().await?;
        if fastrand::u8(..15) == 0 {
            info!("{} leaves without its replies", self.name);
            let writes = owed.into_values().filter(|sent| sent.is_write);
            self.ledger.writes.extend(writes.map(|sent| (sent.key, Verdict::Unknown)));
            return Ok(());
        }
        while let Some(first) = owed.values().next() {
            let reply = connection.client.receive().await.with_context(|| format!("[{}] got no reply", first.key))?;
            let sent = owed.remove(&reply.stream()).with_context(|| format!("{} got a stray {reply:?}", self.name))?;
            self.record(sent, &reply)?;
        }
        match fastrand::u8(..20) {
            0..3 => connection.change_keyspace().await?,
            3 => self.guess_a_password(connection.role).await?,
            _ => {}
        }
        self.connection = Some(connection);
        Ok(())
    }

    /// Checks that nothing more comes: a second reply to anything would arrive ahead of the heartbeat's.
    pub async fn finish(mut self) -> Result<Ledger> {
        if let Some(connection) = &mut self.connection {
            connection.client.call(Request::options()).await?;
        }
        Ok(self.ledger)
    }

    fn connector(&self) -> Connector {
        let version = any(&Version::ALL);
        let compressions = [Compression::None, Compression::Lz4, Compression::Snappy];
        let compression = any(&compressions[..if version == Version::V5 { 2 } else { 3 }]);
        let connector = Client::to(self.proxy).version(version).compression(compression);
        if fastrand::bool() { connector.resetting() } else { connector }
    }

    async fn connect(&self) -> Result<Connection> {
        let (role, keyspace) = (any(&ROLES), any(&KEYSPACES));
        let connector = self.connector().login(role, PASSWORD).keyspace(keyspace);
        let connect = async || {
            let mut client = match connector.connect().await {
                // As a driver steps down.
                Err(error) if error.to_string().contains("unsupported protocol version") => {
                    connector.clone().version(Version::V4).connect().await?
                }
                client => client?,
            };
            let (read, write) = (client.prepare(READ).await?, client.prepare(WRITE).await?);
            info!("{} has connected as {role} on {:?}", self.name, client.version());
            anyhow::Ok(Connection { client, role, keyspace, prepared_in: keyspace, read, write })
        };
        if self.is_demanding { connect().await } else { Ok(wait::until_ok("a client to connect", connect).await) }
    }

    async fn guess_a_password(&self, role: &str) -> Result<()> {
        ensure!(self.connector().login(role, "guess").connect().await.is_err(), "{role} got in with a wrong password");
        Ok(())
    }

    /// Returns its stream.
    fn queue_request(&mut self, connection: &mut Connection) -> (i16, Sent) {
        let Connection { client, role, keyspace, prepared_in, read, write } = connection;
        let batch = || Request::batch(BatchKind::Logged);
        let (form, request, keyspace, is_write) = match fastrand::u8(..6) {
            0 => ("a read", Request::query(READ), keyspace, false),
            1 => ("a prepared read", read.execute(), prepared_in, false),
            2 => ("a write", Request::query(WRITE), keyspace, true),
            3 => ("a prepared write", write.execute(), prepared_in, true),
            4 => ("a batch", batch().statement(WRITE), keyspace, true),
            _ => ("a prepared batch", batch().statement(&*write), prepared_in, true),
        };
        self.sent += 1;
        let key = format!("{}.{} {role} {keyspace}", self.name, self.sent);
        let is_resendable = !is_write || fastrand::bool();
        let mut request = request.value(key.as_str());
        if is_write {
            let size = if fastrand::u16(..500) == 0 { fastrand::usize(..300_000) } else { fastrand::usize(..100) };
            // The trace id echoes the key, which tells one acknowledgement from another.
            request = request.value(vec![7; size]).tracing();
            request.parameters.timestamp = is_resendable.then_some(self.sent as i64);
        }
        let stream = client.queue(request);
        info!(key, "{} sends {form} on stream {stream}", self.name);
        (stream, Sent { key, is_write, is_resendable })
    }

    fn record(&mut self, sent: Sent, reply: &Reply) -> Result<()> {
        let verdict = sent.judge(reply).with_context(|| format!("[{}] got {reply:?}", sent.key))?;
        let is_excused = !self.is_demanding || verdict == Verdict::Unknown && !sent.is_resendable;
        ensure!(
            verdict == Verdict::Done || is_excused,
            "[{}] failed although most nodes are well: {reply:?}",
            sent.key
        );
        match verdict {
            Verdict::Done => info!(key = sent.key, "{} gets its result", self.name),
            _ => info!(key = sent.key, "{} gets {reply:?}", self.name),
        }
        self.ledger.answered += 1;
        self.ledger.succeeded += usize::from(verdict == Verdict::Done);
        self.ledger.writes.extend(sent.is_write.then_some((sent.key, verdict)));
        Ok(())
    }
}

impl Connection {
    /// A USE that fails must leave the keyspace as it was.
    async fn change_keyspace(&mut self) -> Result<()> {
        let name = if fastrand::u8(..4) == 0 { "missing" } else { any(&KEYSPACES) };
        if self.client.call(format!("USE {name}")).await?.set_keyspace().is_ok() {
            self.keyspace = name;
        }
        Ok(())
    }
}

impl Sent {
    fn judge(&self, reply: &Reply) -> Result<Verdict> {
        Ok(match reply.error_code() {
            None if self.is_write => {
                reply.void()?;
                let echoes_key = |id: uuid::Uuid| self.key.bytes().zip(id.into_bytes()).all(|(own, its)| own == its);
                ensure!(reply.trace_id.is_some_and(echoes_key), "that is another write's reply");
                Verdict::Done
            }
            None => {
                ensure!(reply.rows()?.column::<String>("key")? == [&*self.key], "those are another read's rows");
                Verdict::Done
            }
            Some(code::OVERLOADED) if reply.error()?.message.contains(TOO_MANY_HINTS) => Verdict::Unknown,
            Some(code::SERVER_ERROR) if reply.error()?.message.contains(BROKEN) => Verdict::Unknown,
            Some(code::UNAVAILABLE | code::IS_BOOTSTRAPPING | code::UNPREPARED | code::OVERLOADED) => Verdict::NotRun,
            Some(code::WRITE_TIMEOUT) if self.is_write => Verdict::Unknown,
            Some(code::READ_TIMEOUT) if !self.is_write => Verdict::Unknown,
            Some(_) => bail!("no fault calls for that error"),
        })
    }
}
