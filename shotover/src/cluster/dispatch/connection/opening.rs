//! Opens a shared connection. Requests wait for that only as long as it makes progress.

use super::SharedConnection;
use super::watch::TICK;
use crate::cluster::link::{Link, LinkError};
use crate::cluster::liveness::{DEAD_AFTER, Silence};
use futures_util::future::OptionFuture;
use shotover_cql::protocol::envelope::Version;
use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// How long a node may take to hash a password, beyond the time that it has for any other step.
const LOGIN_ALLOWANCE: Duration = Duration::from_secs(1);
/// Once a handshake is overdue, its requests are looked at this often.
const RECHECK: Duration = Duration::from_millis(250);

/// The step of a handshake that is under way.
#[derive(Clone, Copy)]
struct Step {
    allowed: Duration,
    silence: Silence,
}

impl SharedConnection {
    pub(super) async fn open(&self) -> Result<Link, LinkError> {
        let (setbacks, step) = (&self.node_view.setbacks, Cell::new(None));
        let mut opening = pin!(async {
            if let Some(retry_at) = setbacks.begin_opening(&self.key()) {
                sleep_until(retry_at).await;
            }
            self.handshake_patiently(&step).await
        });
        let mut period = TICK;
        loop {
            tokio::select! {
                biased;
                link = &mut opening => return link.inspect(|_| setbacks.note_opened(&self.key())),
                () = sleep(period) => {}
            }
            let now = Instant::now();
            let is_overdue = step.take().is_some_and(|Step { allowed, mut silence }| {
                let length = silence.extend(period, now);
                step.set(Some(Step { allowed, silence }));
                length > allowed
            });
            if is_overdue {
                setbacks.note_slow_opening(self.key());
                self.expire_overdue(now);
                self.divert_waiting(now);
            }
            period = if is_overdue { RECHECK } else { TICK };
        }
    }

    /// A busy node gets as long as it would have on an open connection, since a driver's would have been open.
    async fn handshake_patiently(&self, step: &Cell<Option<Step>>) -> Result<Link, LinkError> {
        let began = Instant::now();
        loop {
            match self.handshake(step).await {
                Err(LinkError::Silent) if began.elapsed() < DEAD_AFTER && !self.is_idle() => {
                    self.node_view.node.mark_quiet()
                }
                outcome => return outcome,
            }
        }
    }

    async fn handshake(&self, step: &Cell<Option<Step>>) -> Result<Link, LinkError> {
        let (cluster, node, login) = (&self.dispatcher.cluster, &self.node_view.node, self.identity.login());
        let begin_step = |extra| {
            step.set(Some(Step { allowed: self.dispatcher.policy().quiet_after + extra, silence: Silence::default() }));
        };
        let version = self.identity.version();
        let lower: &[_] = if version == Version::V5 { &[Version::V4] } else { &[] };
        begin_step(Duration::ZERO);
        let mut link = Link::start_in(version, lower, &node.address, &cluster.settings).await?;
        begin_step(LOGIN_ALLOWANCE);
        let turn = OptionFuture::from(link.authenticator.is_some().then(|| node.logins.acquire())).await;
        cluster.log_in(&mut link, login).await?;
        drop(turn);
        begin_step(4 * link.round_trip);
        cluster.prove(&mut link, &node.expected).await?;
        cluster.borrow_login_if_needed(login);
        if let Some(keyspace) = self.identity.keyspace() {
            link.use_keyspace(keyspace).await?;
        }
        node.mark_heard();
        Ok(link)
    }
}
