//! A QUERY, PREPARE, EXECUTE or BATCH that has been checked, and whose prepared ids are all known.

use super::Session;
use super::budget::Charge;
use super::statement::{Origin, StatementRef};
use crate::prepared::{Definition, Prepared, PreparedRef};
use shotover_cql::protocol::envelope::{Header, Opcode, Version, flags};
use shotover_cql::protocol::parameters::ConsistencyCode;
use shotover_cql::protocol::request::{Layout, prepare_body};
use shotover_cql::protocol::wire::{self, Malformed, Writer};
use shotover_cql::text::{Outline, StatementKind};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed(Malformed),
    /// A prepared id that is not in the cache. It is never forwarded, since it could be a USE or read `system.peers`.
    UnknownId(Vec<u8>),
}

/// A well-formed request whose prepared ids are all known. Its clones share one body.
#[derive(Clone)]
pub(crate) struct CheckedRequest {
    pub session: Rc<Session>,
    /// When the request's last byte was read.
    pub received: Instant,
    /// Whether to send the request even if its client has gone, because it belongs with another that may have run.
    pub outlives_client: bool,
    /// `None` only while the request is being dropped.
    parts: Option<Rc<Parts>>,
}

/// A request's heap memory. It is reused, so that in steady state a request allocates nothing.
#[derive(Clone)]
struct Parts {
    header: Header,
    body: Vec<u8>,
    layout: Layout,
    /// One for each of the layout's entries.
    sources: Vec<EntrySource>,
    /// The text entries end to end. A `String`, so that they are not checked for UTF-8 at each use.
    texts: String,
    /// The outlines of the text entries. The list never shrinks, so that each outline keeps its storage.
    outlines: Vec<Outline>,
    /// `None` while these parts wait in `SPARES` to be reused.
    charge: Option<Charge>,
    /// How much of `charge` is for a reply. It is kept while the request lives, since a transform may hold both.
    reply_bytes: Cell<usize>,
}

#[derive(Clone)]
enum EntrySource {
    Text { start: usize, outline: usize },
    Prepared(PreparedRef),
}

impl CheckedRequest {
    #[inline]
    pub fn read(
        header: Header,
        body: &[u8],
        session: Rc<Session>,
        received: Instant,
        look_up: impl Fn(&[u8]) -> Option<PreparedRef>,
    ) -> Result<Self, Rejection> {
        let header = Header { flags: header.flags & (flags::TRACING | flags::CUSTOM_PAYLOAD), ..header };
        let parts = Some(Parts::take(header, session.account.is_short()));
        let mut request = Self { session, received, outlives_client: false, parts };
        let parts = request.parts.as_mut().and_then(Rc::get_mut).expect("not shared yet");
        parts.header = header;
        parts.layout.read(header, body).map_err(Rejection::Malformed)?;
        parts.body.extend_from_slice(body);
        parts.resolve(request.session.identity.keyspace(), look_up)?;
        // The body counts twice, for its copy in a connection's output.
        parts.charge = Some(request.session.account.charge(parts.size() + body.len()));
        Ok(request)
    }

    /// Another request of the same client, under the same deadline. `prepared` stands for its ids, in order.
    pub fn derive(&self, header: Header, body: &[u8], prepared: &[PreparedRef]) -> Result<Self, Malformed> {
        let prepared = RefCell::new(prepared.iter());
        let look_up = |_: &[u8]| prepared.borrow_mut().next().cloned();
        let mut derived =
            Self::read(header, body, self.session.clone(), self.received, look_up).map_err(|why| match why {
                Rejection::Malformed(why) => why,
                Rejection::UnknownId(_) => Malformed("a prepared id is unknown"),
            })?;
        derived.outlives_client = self.outlives_client;
        // What the cluster learns from a PREPARE must reach the statement that the client is given.
        if let Some((own, new)) = self.being_prepared().zip(derived.being_prepared()) {
            let source = EntrySource::Prepared(own.with_text(&new.definition.text));
            derived.parts_mut().sources[0] = source;
        }
        Ok(derived)
    }

    /// A PREPARE made for this request: under its login and its deadline, in the statement's keyspace.
    pub fn preparing(&self, definition: &Definition) -> Self {
        let version = self.version();
        let keyspace = definition.prepared_in.as_deref().filter(|_| !definition.stands_alone());
        // A v5 PREPARE carries its keyspace, which works where USE is forbidden.
        let session = match definition.stands_alone() || version == Version::V5 && keyspace.is_some() {
            true => self.session.clone(),
            false => self.session.in_keyspace(definition.prepared_in.clone()),
        };
        let body = prepare_body(version, &definition.text, keyspace);
        Self::read(Header::request(version, 0, Opcode::PREPARE), &body, session, self.received, |_| None)
            .expect("any text makes a well-formed PREPARE")
    }

    #[inline]
    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("present until dropped")
    }

    fn parts_mut(&mut self) -> &mut Parts {
        let parts = Rc::make_mut(self.parts.as_mut().expect("present until dropped"));
        // A copy has none of the spare capacity that the original was charged for.
        parts.charge.as_ref().inspect(|charge| charge.set(parts.size() + parts.body.len() + parts.reply_bytes.get()));
        parts
    }

    /// Charges the client for a reply of `length` bytes, if it has room or the request is about to free as much.
    /// Charging for one reply twice adds nothing.
    pub fn make_room_for_reply(&self, length: usize) -> bool {
        let more = length.saturating_sub(self.parts().reply_bytes.get());
        let has_room = more == 0 || length <= self.footprint() || self.session.account.has_room(more);
        if has_room {
            self.charge_for_reply(length);
        }
        has_room
    }

    pub fn charge_for_reply(&self, length: usize) {
        let Parts { charge, reply_bytes, .. } = self.parts();
        let more = length.saturating_sub(reply_bytes.get());
        reply_bytes.update(|bytes| bytes + more);
        charge.as_ref().inspect(|charge| charge.set(charge.bytes() + more));
    }

    /// Takes the request off its client's account, for a holder that the client does not wait for.
    pub fn disown(&self) -> Charge {
        self.parts().charge.as_ref().inspect(|charge| charge.set(0));
        self.session.account.another().charge(self.footprint())
    }

    /// A copy that neither its client's leaving nor its client's use of memory can fail.
    pub fn independent(&self) -> Self {
        let mut copy = self.clone();
        (copy.session, copy.outlives_client) = (self.session.with_own_account(), true);
        copy.parts_mut().charge = Some(copy.session.account.charge(self.footprint()));
        copy
    }

    /// The bytes that the request counts for in the memory budget.
    pub fn footprint(&self) -> usize {
        self.parts().size() + self.body().len()
    }

    /// The header as the client sent it, without the flags that are not forwarded.
    #[inline]
    pub fn header(&self) -> Header {
        self.parts().header
    }

    #[inline]
    pub fn version(&self) -> Version {
        self.header().version
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.parts().body
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.parts().layout
    }

    #[inline]
    pub fn consistency(&self) -> ConsistencyCode {
        self.layout().consistency
    }

    #[inline]
    pub fn statements(&self) -> impl Iterator<Item = StatementRef<'_>> {
        let parts = self.parts();
        parts.layout.entries.iter().zip(&parts.sources).map(|(entry, source)| {
            let origin = match source {
                EntrySource::Prepared(prepared) => Origin::Prepared(prepared),
                EntrySource::Text { start, outline } => Origin::Text {
                    text: &parts.texts[*start..start + entry.source.len()],
                    outline: &parts.outlines[*outline],
                    current_keyspace: parts.own_keyspace().or(self.session.identity.keyspace()),
                },
            };
            StatementRef { entry, body: &parts.body, origin }
        })
    }

    /// Roughly the bytes of the request with each statement written out and each value set apart. A short BATCH can
    /// name a long prepared statement many times.
    pub fn expanded_size(&self) -> usize {
        const PER_VALUE: usize = 32;
        let size = |it: StatementRef| it.text().len() + PER_VALUE * it.entry.value_count(it.body);
        self.statements().map(size).sum()
    }

    /// The statement that a QUERY or EXECUTE runs. A PREPARE runs none, and a BATCH only writes.
    #[inline]
    pub fn executed(&self) -> Option<StatementRef<'_>> {
        matches!(self.header().opcode, Opcode::QUERY | Opcode::EXECUTE).then(|| self.statements().next())?
    }

    /// The statement of a PREPARE.
    #[inline]
    pub fn being_prepared(&self) -> Option<&PreparedRef> {
        (self.header().opcode == Opcode::PREPARE).then(|| self.statements().next()?.prepared())?
    }

    /// The kind of the first statement. Quicker than going through `statements`.
    #[inline]
    pub fn first_kind(&self) -> Option<StatementKind> {
        let parts = self.parts();
        Some(match parts.sources.first()? {
            EntrySource::Prepared(prepared) => prepared.definition.outline.kind(),
            EntrySource::Text { outline, .. } => parts.outlines[*outline].kind(),
        })
    }

    #[inline]
    pub fn is_use(&self) -> bool {
        self.first_kind() == Some(StatementKind::Use) && self.executed().is_some()
    }

    /// Whether the request could change data or schema. A statement that the lexer does not recognise could.
    pub fn may_write(&self) -> bool {
        let reads = |it: StatementRef| {
            matches!(
                it.kind(),
                StatementKind::Select | StatementKind::Use | StatementKind::Describe | StatementKind::List
            )
        };
        self.being_prepared().is_none() && !self.executed().is_some_and(reads)
    }

    /// Whether running the request twice is harmless. Not so for a serial read, which can finish another's write.
    pub fn is_plain_read(&self) -> bool {
        !self.may_write() && !self.consistency().is_serial()
    }

    /// Whether the request runs Paxos among the nodes of its coordinator's data center alone.
    pub fn is_local_serial(&self) -> bool {
        let serial = self.layout().options(self.body()).ok().and_then(|options| options.serial_consistency);
        let is_conditional = self.statements().any(|statement| statement.outline().is_conditional());
        [Some(self.consistency()), serial.filter(|_| is_conditional)].contains(&Some(ConsistencyCode::LOCAL_SERIAL))
    }

    /// Whether a node could need the connection's keyspace to make sense of the request.
    pub fn may_need_keyspace(&self) -> bool {
        let is_unqualified = |it: StatementRef| it.id().is_none() && it.outline().keyspace(it.text()).is_none();
        self.parts().own_keyspace().is_none() && self.statements().any(is_unqualified)
    }

    /// Makes the node describe the columns in its reply, although the client said that it need not.
    pub fn ask_for_metadata(&mut self) {
        if self.layout().omits_metadata(self.body()) {
            let parts = self.parts_mut();
            parts.layout.ask_for_metadata(&mut parts.body);
        }
    }

    /// The body with each prepared id replaced by the one that `id_of` gives.
    pub fn body_with_ids(&self, id_of: impl Fn(&Prepared) -> Option<Vec<u8>>) -> Vec<u8> {
        const LENGTH_PREFIX: usize = 2;
        let (mut out, mut copied) = (Writer::default(), 0);
        for statement in self.statements().filter(|statement| statement.id().is_some()) {
            if let Some(id) = statement.prepared().and_then(|prepared| id_of(prepared)) {
                let source = &statement.entry.source;
                out.raw(&self.body()[copied..source.start - LENGTH_PREFIX]).short_bytes(&id);
                copied = source.end;
            }
        }
        out.raw(&self.body()[copied..]).finish()
    }
}

impl Drop for CheckedRequest {
    #[inline]
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take() {
            Parts::recycle(parts);
        }
    }
}

/// The most memory that a thread keeps from finished requests for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_BYTES_PER_SPARE: usize = 256 << 10;

struct Spares {
    parts: Vec<Rc<Parts>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { parts: Vec::new(), bytes: 0 }) };
}

impl Parts {
    #[inline]
    fn take(header: Header, is_memory_short: bool) -> Rc<Self> {
        let spare = SPARES.with_borrow_mut(|spares| spares.parts.pop().inspect(|parts| spares.bytes -= parts.size()));
        // A spare can be large, and would make a client that holds little look like one that holds much.
        spare.filter(|_| !is_memory_short).unwrap_or_else(|| {
            Rc::new(Self {
                header,
                body: Vec::new(),
                layout: Layout::default(),
                sources: Vec::new(),
                texts: String::new(),
                outlines: Vec::new(),
                charge: None,
                reply_bytes: Cell::new(0),
            })
        })
    }

    #[inline]
    fn recycle(mut shared: Rc<Self>) {
        let Some(parts) = Rc::get_mut(&mut shared) else { return };
        parts.body.clear();
        parts.sources.clear();
        parts.texts.clear();
        parts.charge = None;
        parts.reply_bytes.take();
        let size = parts.size();
        SPARES.with_borrow_mut(|spares| {
            if size <= MAX_BYTES_PER_SPARE && spares.bytes + size <= MAX_SPARE_BYTES {
                spares.bytes += size;
                spares.parts.push(shared);
            }
        });
    }

    /// Roughly the memory that the request keeps alive, its place in a connection's table included.
    #[inline]
    fn size(&self) -> usize {
        const FIXED: usize = 512;
        const PER_ENTRY: usize = 64;
        let entries = self.layout.entries.capacity() * PER_ENTRY + self.outlines.capacity() * size_of::<Outline>();
        let outlines: usize = self.outlines.iter().map(Outline::heap_bytes).sum();
        FIXED + entries + outlines + self.body.capacity() + self.texts.capacity()
    }

    #[inline]
    fn own_keyspace(&self) -> Option<&str> {
        self.layout.keyspace(&self.body)
    }

    #[inline]
    fn resolve(
        &mut self,
        session_keyspace: Option<&str>,
        look_up: impl Fn(&[u8]) -> Option<PreparedRef>,
    ) -> Result<(), Rejection> {
        let mut outlines_used = 0;
        for entry in &self.layout.entries {
            let bytes = &self.body[entry.source.clone()];
            if entry.is_prepared {
                self.sources
                    .push(EntrySource::Prepared(look_up(bytes).ok_or_else(|| Rejection::UnknownId(bytes.into()))?));
                continue;
            }
            let text = wire::text(bytes).map_err(Rejection::Malformed)?;
            if self.header.opcode == Opcode::PREPARE {
                let definition = Definition::new(text, self.own_keyspace().or(session_keyspace));
                self.sources.push(EntrySource::Prepared(Arc::new(Prepared::new(definition)).into()));
                continue;
            }
            if outlines_used == self.outlines.len() {
                self.outlines.reserve_exact(self.layout.entries.len() - outlines_used);
                self.outlines.push(Outline::default());
            }
            self.outlines[outlines_used].read(text);
            self.sources.push(EntrySource::Text { start: self.texts.len(), outline: outlines_used });
            self.texts.push_str(text);
            outlines_used += 1;
        }
        Ok(())
    }
}
