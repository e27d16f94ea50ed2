//! A request's heap memory. It is reused, so that in steady state a request allocates nothing.

use super::Session;
use super::budget::Charge;
use crate::prepared::{Definition, Prepared, PreparedRef};
use shotover_cql::protocol::envelope::{Header, Opcode};
use shotover_cql::protocol::request::Layout;
use shotover_cql::protocol::wire::{self, Malformed};
use shotover_cql::text::{Gist, Outline};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;

/// The most memory that a thread keeps from finished requests for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_BYTES_PER_SPARE: usize = 256 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed(Malformed),
    /// A prepared id that is not in the cache. It is never forwarded, since it could be a USE or read `system.peers`.
    UnknownId(Vec<u8>),
}

/// Whom a request runs for, and since when.
#[derive(Clone)]
pub(crate) struct Terms {
    pub session: Rc<Session>,
    /// When the request's last byte was read.
    pub received: Instant,
    /// Whether to send the request even if its client has gone, because it belongs with another that may have run.
    pub outlives_client: bool,
}

#[derive(Clone)]
pub(super) struct Parts {
    /// If set, all but the terms are to be taken from there.
    pub original: Option<Rc<Parts>>,
    pub header: Header,
    pub body: Vec<u8>,
    pub layout: Layout,
    /// One for each of the layout's entries.
    pub sources: Vec<EntrySource>,
    /// The text entries end to end. A `String`, so that they are not checked for UTF-8 at each use.
    pub texts: String,
    /// The outlines of the text entries. The list never shrinks, so that each outline keeps its storage.
    pub outlines: Vec<Outline>,
    /// That of all the entries together.
    pub gist: Gist,
    /// Roughly the memory that the request keeps alive, its place in a connection's table included.
    pub size: usize,
    /// This and `charge` are `None` while these parts wait to be reused.
    pub terms: Option<Terms>,
    pub charge: Option<Charge>,
    /// How much of `charge` is for a reply. It is kept while the request lives, since a transform may hold both.
    pub reply_bytes: Cell<usize>,
}

#[derive(Clone)]
pub(super) enum EntrySource {
    Text {
        start: usize,
        outline: usize,
    },
    /// `is_repeat` if the entry before is the same statement.
    Prepared {
        statement: PreparedRef,
        is_repeat: bool,
    },
}

struct Spares {
    parts: Vec<Rc<Parts>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { parts: Vec::new(), bytes: 0 }) };
}

impl Parts {
    #[inline(always)]
    pub fn take(header: Header, is_memory_short: bool) -> Rc<Self> {
        let spare = SPARES.with_borrow_mut(|spares| spares.parts.pop().inspect(|parts| spares.bytes -= parts.size));
        // A spare can be large, and would make a client that holds little look like one that holds much.
        spare.filter(|_| !is_memory_short).unwrap_or_else(|| Self::new(header).into())
    }

    /// Parts that can be given other terms than `other` has.
    pub fn standing_for(other: &Rc<Self>) -> Rc<Self> {
        let original = Some(other.original.as_ref().unwrap_or(other).clone());
        Rc::new(Self { original, terms: other.terms.clone(), ..Self::new(other.header) })
    }

    #[cold]
    fn new(header: Header) -> Self {
        Self {
            original: None,
            header,
            body: Vec::new(),
            layout: Layout::default(),
            sources: Vec::new(),
            texts: String::new(),
            outlines: Vec::new(),
            gist: Gist::default(),
            size: 0,
            terms: None,
            charge: None,
            reply_bytes: Cell::new(0),
        }
    }

    /// Keeps the parts for another request, unless they still have another owner.
    pub fn recycle(mut shared: Rc<Self>) {
        let Some(parts) = Rc::get_mut(&mut shared) else { return };
        if let Some(original) = parts.original.take() {
            return Self::recycle(original);
        }
        parts.body.clear();
        parts.sources.clear();
        parts.texts.clear();
        parts.reply_bytes.take();
        (parts.terms, parts.charge) = (None, None);
        let size = parts.size;
        SPARES.with_borrow_mut(|spares| {
            if size <= MAX_BYTES_PER_SPARE && spares.bytes + size <= MAX_SPARE_BYTES {
                spares.bytes += size;
                spares.parts.push(shared);
            }
        });
    }

    /// Brings `size` up to date.
    #[inline]
    pub fn measure(&mut self) {
        const FIXED: usize = 512;
        const PER_ENTRY: usize = 64;
        let entries = self.layout.entries.capacity() * PER_ENTRY + self.outlines.capacity() * size_of::<Outline>();
        let outlines: usize = self.outlines.iter().map(Outline::heap_bytes).sum();
        self.size = FIXED + entries + outlines + self.body.capacity() + self.texts.capacity();
    }

    #[inline]
    pub fn own_keyspace(&self) -> Option<&str> {
        self.layout.keyspace(&self.body)
    }

    /// Checks and copies `body`, and finds out what each of its statements is.
    #[inline(always)]
    pub fn fill(
        &mut self,
        header: Header,
        body: &[u8],
        session: &Session,
        look_up: impl Fn(&[u8]) -> Option<PreparedRef>,
    ) -> Result<(), Rejection> {
        self.header = header;
        self.layout.read(header, body).map_err(Rejection::Malformed)?;
        self.body.extend_from_slice(body);
        let keyspace = || self.layout.keyspace(body).or(session.identity.keyspace());
        let (mut outlines_used, mut whole) = (0, None::<Gist>);
        for entry in &self.layout.entries {
            let bytes = &body[entry.source.clone()];
            let (source, gist) = if entry.is_prepared {
                let statement = look_up(bytes).ok_or_else(|| Rejection::UnknownId(bytes.into()))?;
                if self.sources.last().and_then(EntrySource::prepared).is_some_and(|last| last.is(&statement)) {
                    self.sources.push(EntrySource::Prepared { statement, is_repeat: true });
                    continue;
                }
                EntrySource::of(statement)
            } else if header.opcode == Opcode::PREPARE {
                let text = wire::text(bytes).map_err(Rejection::Malformed)?;
                EntrySource::of(Arc::new(Prepared::new(Definition::new(text, keyspace()))).into())
            } else {
                if outlines_used == self.outlines.len() {
                    self.outlines.reserve_exact(self.layout.entries.len() - outlines_used);
                    self.outlines.push(Outline::default());
                }
                let text = wire::text(bytes).map_err(Rejection::Malformed)?;
                let (start, outline) = (self.texts.len(), outlines_used);
                self.outlines[outline].read(text);
                self.texts.push_str(text);
                outlines_used += 1;
                (EntrySource::Text { start, outline }, self.outlines[outline].gist(text, keyspace()))
            };
            self.sources.push(source);
            whole = Some(whole.map_or(gist, |earlier| earlier.followed_by(gist)));
        }
        self.gist = whole.unwrap_or_default();
        Ok(())
    }
}

impl EntrySource {
    #[inline]
    pub fn prepared(&self) -> Option<&PreparedRef> {
        match self {
            Self::Text { .. } => None,
            Self::Prepared { statement, .. } => Some(statement),
        }
    }

    #[inline]
    pub fn of(statement: PreparedRef) -> (Self, Gist) {
        let gist = statement.gist();
        (Self::Prepared { statement, is_repeat: false }, gist)
    }
}
