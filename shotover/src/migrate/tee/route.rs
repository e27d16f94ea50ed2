//! How a Tee reaches one of its two sides.

use crate::chain::ChainTail;
use crate::cluster::Cluster;
use crate::message::{Login, SessionIdentity, Sink};
use crate::{Kind, Request, Response};
use shotover_cql::protocol::envelope::Opcode;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct SideRoute {
    pub chain: ChainTail,
    /// `None` if the chain ends in no Cassandra sink.
    pub cluster: Option<Arc<Cluster>>,
    /// Requests run under this login instead of their client's.
    pub login: Option<Login>,
    /// Set until the side's sink has been shown a login, which its discovery may need to borrow.
    pub needs_first_login: Option<Rc<Cell<bool>>>,
}

impl SideRoute {
    /// Whether running the request twice on this side provably leaves the same data.
    pub fn may_resend(&self, request: &Request) -> bool {
        !request.may_write() || self.cluster.as_ref().is_some_and(|cluster| cluster.may_resend(&request.inner))
    }

    pub async fn answer(&self, mut request: Request) -> Response {
        let identity = &request.inner.session().identity;
        if let Some(login) = &self.login {
            let identity =
                SessionIdentity::new(identity.version(), Some(login.clone()), identity.keyspace().map(Arc::from));
            request.inner.terms_mut().session = request.inner.session().with_identity(identity);
        } else if let Some((needed, login)) =
            self.needs_first_login.as_ref().filter(|it| it.get()).zip(identity.login())
            && let Ok(greeting) = self.chain.greeting().await
            && (greeting.authenticator.is_none()
                || self.chain.check_login(login.clone()).await.opcode == Opcode::AUTH_SUCCESS)
        {
            needed.set(false);
        }
        self.chain.answer(request).await
    }

    /// Answers `request`, and after a schema change waits for this side's nodes to agree. A driver waits only for the
    /// leader's nodes.
    pub async fn follow(&self, request: Request) -> Response {
        let changes_schema = request.kind() == Kind::SchemaChange && !request.is_prepare();
        let poll =
            changes_schema.then(|| request.new_query("SELECT schema_version FROM system.local WHERE key='local'", []));
        let response = self.answer(request).await;
        if let Some(Ok(poll)) = poll.filter(|_| response.error().is_none()) {
            self.answer(poll).await;
        }
        response
    }
}
