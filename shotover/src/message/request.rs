//! A QUERY, PREPARE, EXECUTE or BATCH that has been checked, and whose prepared ids are all known.

use super::Session;
use super::budget::Charge;
use super::parts::{EntrySource, Parts, Rejection, Terms};
use super::statement::StatementRef;
use crate::prepared::{Definition, Prepared, PreparedRef};
use shotover_cql::protocol::envelope::{Header, Opcode, Version, flags};
use shotover_cql::protocol::parameters::ConsistencyCode;
use shotover_cql::protocol::request::{Layout, prepare_body};
use shotover_cql::protocol::wire::{Malformed, Writer};
use shotover_cql::text::{Gist, StatementKind};
use std::cell::RefCell;
use std::rc::Rc;
use tokio::time::Instant;

/// A well-formed request whose prepared ids are all known. Its clones share one body.
///
/// It is moved from hand to hand, and anything wider than one word would stall the processor at each move. It is `None`
/// only while it is being dropped.
#[derive(Clone)]
pub(crate) struct CheckedRequest(Option<Rc<Parts>>);

impl CheckedRequest {
    #[inline(always)]
    pub fn read(
        header: Header,
        body: &[u8],
        session: Rc<Session>,
        received: Instant,
        look_up: impl Fn(&[u8]) -> Option<PreparedRef>,
    ) -> Result<Self, Rejection> {
        let header = Header { flags: header.flags & (flags::TRACING | flags::CUSTOM_PAYLOAD), ..header };
        let mut request = Self(Some(Parts::take(header, session.account.is_short())));
        let parts = request.0.as_mut().and_then(Rc::get_mut).expect("not shared yet");
        let filled = parts.fill(header, body, &session, look_up);
        parts.measure();
        filled?;
        // The body counts twice, for its copy in a connection's output.
        parts.charge = Some(session.account.charge(parts.size + body.len()));
        parts.terms = Some(Terms { session, received, outlives_client: false });
        Ok(request)
    }

    /// Another request of the same client, under the same deadline. `prepared` stands for its ids, in order.
    pub fn derive(&self, header: Header, body: &[u8], prepared: &[PreparedRef]) -> Result<Self, Malformed> {
        let prepared = RefCell::new(prepared.iter());
        let look_up = |_: &[u8]| prepared.borrow_mut().next().cloned();
        let mut derived =
            Self::read(header, body, self.session().clone(), self.received(), look_up).map_err(|why| match why {
                Rejection::Malformed(why) => why,
                Rejection::UnknownId(_) => Malformed("a prepared id is unknown"),
            })?;
        if self.terms().outlives_client {
            derived.outlive_client();
        }
        // What the cluster learns from a PREPARE must reach the statement that the client is given.
        if let Some((own, new)) = self.being_prepared().zip(derived.being_prepared()) {
            let (source, _) = EntrySource::of(own.with_text(&new.definition.text));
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
            true => self.session().clone(),
            false => self.session().in_keyspace(definition.prepared_in.clone()),
        };
        let body = prepare_body(version, &definition.text, keyspace);
        Self::read(Header::request(version, 0, Opcode::PREPARE), &body, session, self.received(), |_| None)
            .expect("any text makes a well-formed PREPARE")
    }

    #[inline]
    fn own_parts(&self) -> &Rc<Parts> {
        self.0.as_ref().expect("present until dropped")
    }

    #[inline]
    pub(super) fn parts(&self) -> &Parts {
        let Some(original) = &self.own_parts().original else { return self.own_parts() };
        std::hint::cold_path();
        original
    }

    #[inline]
    pub fn terms(&self) -> &Terms {
        self.own_parts().terms.as_ref().expect("present until dropped")
    }

    /// A change reaches none of the clones that have been made so far, and copies no body.
    pub fn terms_mut(&mut self) -> &mut Terms {
        let own = self.0.as_mut().expect("present until dropped");
        if Rc::strong_count(own) > 1 {
            *own = Parts::standing_for(own);
        }
        Rc::make_mut(own).terms.as_mut().expect("present until dropped")
    }

    #[inline]
    pub fn session(&self) -> &Rc<Session> {
        &self.terms().session
    }

    #[inline]
    pub fn received(&self) -> Instant {
        self.terms().received
    }

    pub fn outlive_client(&mut self) {
        if !self.terms().outlives_client {
            self.terms_mut().outlives_client = true;
        }
    }

    fn parts_mut(&mut self) -> &mut Parts {
        let parts = Rc::make_mut(self.0.as_mut().expect("present until dropped"));
        if let Some(original) = parts.original.take() {
            *parts = Parts { terms: parts.terms.take(), ..Rc::unwrap_or_clone(original) };
        }
        // A copy has none of the spare capacity that the original was charged for.
        parts.measure();
        parts.charge.as_ref().inspect(|charge| charge.set(parts.size + parts.body.len() + parts.reply_bytes.get()));
        parts
    }

    /// Charges the client for a reply of `length` bytes, if it has room or the request is about to free as much.
    /// Charging for one reply twice adds nothing.
    pub fn make_room_for_reply(&self, length: usize) -> bool {
        let more = length.saturating_sub(self.parts().reply_bytes.get());
        let has_room = more == 0 || length <= self.footprint() || self.session().account.has_room(more);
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
        self.session().account.another().charge(self.footprint())
    }

    /// A copy that neither its client's leaving nor its client's use of memory can fail.
    pub fn independent(&self) -> Self {
        let (mut copy, session) = (self.clone(), self.session().with_own_account());
        let parts = copy.parts_mut();
        parts.charge = Some(session.account.charge(self.footprint()));
        parts.terms = Some(Terms { session, outlives_client: true, ..*self.terms() });
        copy
    }

    /// The bytes that the request counts for in the memory budget.
    pub fn footprint(&self) -> usize {
        self.parts().size + self.body().len()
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

    #[inline(always)]
    pub fn statements(&self) -> impl Iterator<Item = StatementRef<'_>> {
        let parts = self.parts();
        parts.layout.entries.iter().zip(&parts.sources).map(|(entry, source)| StatementRef {
            request: self,
            entry,
            source,
        })
    }

    /// The statements, less each prepared one that is the same as the one before.
    #[inline(always)]
    pub fn statements_without_repeats(&self) -> impl Iterator<Item = StatementRef<'_>> {
        self.statements().filter(|it| !matches!(it.source, EntrySource::Prepared { is_repeat: true, .. }))
    }

    /// That of all the statements together.
    #[inline]
    pub fn gist(&self) -> Gist {
        self.parts().gist
    }

    /// Roughly the bytes of the request with each statement written out and each value set apart. A short BATCH can
    /// name a long prepared statement many times.
    pub fn expanded_size(&self) -> usize {
        const PER_VALUE: usize = 32;
        let size = |it: StatementRef| it.text().len() + PER_VALUE * it.entry.value_count(self.body());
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

    #[inline]
    pub fn is_use(&self) -> bool {
        self.gist().kind == StatementKind::Use && self.executed().is_some()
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
        if let Some(parts) = self.0.take_if(|parts| Rc::strong_count(parts) == 1) {
            Parts::recycle(parts);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::SessionIdentity;
    use shotover_cql::protocol::request::query_body;

    #[test]
    fn changed_terms_reach_no_earlier_clone_and_outlast_a_copy_of_the_body() {
        let session = Session::new(SessionIdentity::new(Version::V4, None, None), Rc::default());
        let (header, body) =
            (Header::request(Version::V4, 0, Opcode::QUERY), query_body(Version::V4, "SELECT * FROM t"));
        let original = CheckedRequest::read(header, &body, session.clone(), Instant::now(), |_| None).unwrap();
        let mut moved = original.clone();
        moved.terms_mut().session = session.in_keyspace(Some("shop".into()));
        let mut outliving = moved.clone();
        outliving.outlive_client();
        assert!(std::ptr::eq(original.body(), outliving.body()));

        let independent = moved.independent();
        let terms = [&original, &moved, &outliving, &independent]
            .map(|it| (it.executed().unwrap().current_keyspace(), it.terms().outlives_client));
        assert_eq!(terms, [(None, false), (Some("shop"), false), (Some("shop"), true), (Some("shop"), true)]);
        drop((original, moved, outliving));
        assert_eq!(independent.body(), body);
        drop(independent);
        assert_eq!(Rc::strong_count(&session.account), 1, "a charge or a session is left over");
    }
}
