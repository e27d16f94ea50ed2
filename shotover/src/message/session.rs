//! What a node keeps per connection, and so what decides which connections a client may share.

use super::{Account, Login, Recipient};
use crate::seam::HashSeed;
use shotover_cql::protocol::envelope::Version;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock};
use tokio::sync::Mutex;

/// Clients with equal identities share a pool of connections.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SessionIdentity {
    /// A hash of the other fields, computed once because every request looks its pool up.
    digest: u64,
    version: Version,
    login: Option<Login>,
    keyspace: Option<Arc<str>>,
}

impl SessionIdentity {
    pub fn new(version: Version, login: Option<Login>, keyspace: Option<Arc<str>>) -> Self {
        static HASHER: LazyLock<HashSeed> = LazyLock::new(HashSeed::default);
        Self { digest: HASHER.hash_one((version, &login, &keyspace)), version, login, keyspace }
    }

    pub fn in_keyspace(&self, keyspace: Option<Arc<str>>) -> Self {
        Self::new(self.version, self.login.clone(), keyspace)
    }

    #[inline]
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    #[inline]
    pub fn keyspace(&self) -> Option<&str> {
        self.keyspace.as_deref()
    }
}

impl Hash for SessionIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}

/// A client as its requests know it. USE makes a new one, so requests in flight keep the old.
#[derive(Debug)]
pub(crate) struct Session {
    pub identity: SessionIdentity,
    /// The account that the session's requests are charged to.
    pub account: Rc<Account>,
    /// `None` in a session of the proxy's own.
    pub client: Option<Weak<dyn Recipient>>,
    /// The name that the client gave itself in STARTUP.
    pub application: Option<Rc<str>>,
    /// How many more replies must be light before the client counts as light again.
    heavy_for: Cell<u8>,
    /// Held while a request of the client queues for costly work, so that the client has one place in that queue.
    pub costly_work: Mutex<()>,
}

impl Session {
    pub fn new(identity: SessionIdentity, account: Rc<Account>) -> Rc<Self> {
        Self::of_client(None, None, identity, account)
    }

    pub fn of_client(
        client: Option<Weak<dyn Recipient>>,
        application: Option<Rc<str>>,
        identity: SessionIdentity,
        account: Rc<Account>,
    ) -> Rc<Self> {
        Rc::new(Self { identity, account, client, application, heavy_for: Cell::new(0), costly_work: Mutex::new(()) })
    }

    pub fn with_identity(&self, identity: SessionIdentity) -> Rc<Self> {
        Self::of_client(self.client.clone(), self.application.clone(), identity, self.account.clone())
    }

    pub fn with_own_account(&self) -> Rc<Self> {
        let account = self.account.another();
        let session = Self::of_client(self.client.clone(), self.application.clone(), self.identity.clone(), account);
        session.heavy_for.set(self.heavy_for.get());
        session
    }

    pub fn in_keyspace(&self, keyspace: Option<Arc<str>>) -> Rc<Self> {
        self.with_identity(self.identity.in_keyspace(keyspace))
    }

    #[inline]
    pub fn client(&self) -> Option<Rc<dyn Recipient>> {
        self.client.as_ref()?.upgrade()
    }

    /// Whether the client is heavy. Heavy clients get separate connections to nodes, so as not to hold up light ones.
    #[inline]
    pub fn is_heavy(&self) -> bool {
        self.heavy_for.get() > 0
    }

    #[inline]
    pub fn note_weight(&self, heavy: bool) {
        self.heavy_for.set(if heavy { 64 } else { self.heavy_for.get().saturating_sub(1) });
    }
}
