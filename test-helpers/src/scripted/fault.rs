//! The vocabulary of faults: under this condition, do that.

use super::Received;
use crate::wire::{Put, ServerError, code, consistency};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What becomes of a request. It runs, unless the variant says otherwise.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Later requests overtake the reply.
    Delay(Duration),
    /// The reply waits until the gate opens.
    Hold(Gate),
    NeverAnswer,
    AnswerTwice,
    AnswerOnStream(i16),
    /// A read's row has a value of this many bytes.
    LargeRow(usize),
    /// The reply's header declares this many bytes more than its body has.
    Overstate(i32),
    /// The reply is written a byte at a time, with this pause before each. Later replies wait behind it.
    Trickle(Duration),
    HangUp,
    /// These bytes take the place of the reply, outside any framing.
    Garbage(Vec<u8>),
    /// A well-framed reply with this opcode and body.
    Forge(u8, Vec<u8>),
    /// An error after the request ran, like a write timeout.
    Fail(ServerError),
    /// An error instead of running it.
    Refuse(ServerError),
    /// Not run. As on Cassandra 4.1, OVERLOADED goes out on stream 0 and nothing on its own.
    ShedOnStreamZero,
    /// The node forgets all its prepared statements just before it looks at the request.
    ForgetStatements,
}

impl Fault {
    pub fn refuse(code: i32, message: &str) -> Fault {
        Fault::Refuse(ServerError::new(code, message))
    }

    /// What a node that is cut off from its peers answers.
    pub fn unavailable() -> Fault {
        let mut error = ServerError::new(code::UNAVAILABLE, "Cannot achieve consistency level LOCAL_QUORUM");
        error.details.short(consistency::LOCAL_QUORUM).int(2).int(1);
        Fault::Refuse(error)
    }

    pub(super) fn refusal(&self) -> Option<ServerError> {
        match self {
            Fault::Refuse(error) => Some(error.clone()),
            Fault::ShedOnStreamZero => {
                Some(ServerError::new(code::OVERLOADED, "Query timed out before it could start"))
            }
            _ => None,
        }
    }

    pub fn when(self, condition: impl Fn(&Received) -> bool + Send + 'static) -> Rule {
        Rule::choose(move |received| condition(received).then(|| self.clone()))
    }

    pub fn on_key(self, key: impl AsRef<[u8]>) -> Rule {
        let key = key.as_ref().to_vec();
        self.when(move |received| received.has_key(&key))
    }
}

type Chooser = dyn FnMut(&Received) -> Option<Fault> + Send;

pub struct Rule {
    choose: Box<Chooser>,
    node: Option<usize>,
    remaining: usize,
    end: Option<Instant>,
}

/// A bare fault applies to every read and write of `items`.
impl From<Fault> for Rule {
    fn from(fault: Fault) -> Rule {
        fault.when(Received::touches_items)
    }
}

impl Rule {
    pub fn choose(choose: impl FnMut(&Received) -> Option<Fault> + Send + 'static) -> Rule {
        Rule { choose: Box::new(choose), node: None, remaining: usize::MAX, end: None }
    }

    pub fn on_node(self, index: usize) -> Rule {
        Rule { node: Some(index), ..self }
    }

    /// Counted over the whole cluster.
    pub fn times(self, remaining: usize) -> Rule {
        Rule { remaining, ..self }
    }

    pub fn lasting(self, duration: Duration) -> Rule {
        Rule { end: Some(Instant::now() + duration), ..self }
    }

    pub(super) fn apply(&mut self, received: &Received) -> Option<Fault> {
        let is_over = self.remaining == 0 || self.end.is_some_and(|end| end <= Instant::now());
        if is_over || self.node.is_some_and(|node| node != received.node) {
            return None;
        }
        (self.choose)(received).inspect(|_| self.remaining -= 1)
    }
}

/// Keeps replies back until the test says so. It starts closed.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    is_open: Arc<AtomicBool>,
    /// Unlike a `watch`, it wakes in order, so a simulation can be replayed.
    opened: Arc<Notify>,
}

impl Gate {
    pub fn hold(&self) -> Fault {
        Fault::Hold(self.clone())
    }

    pub fn open(&self) {
        self.is_open.store(true, SeqCst);
        self.opened.notify_waiters();
    }

    pub(super) fn close(&self) {
        self.is_open.store(false, SeqCst);
    }

    pub(super) async fn until_open(&self) {
        let opened = self.opened.notified();
        if !self.is_open.load(SeqCst) {
            opened.await;
        }
    }
}
