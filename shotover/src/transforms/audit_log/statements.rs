//! The statements of a request, without their values. The cost is bounded however large a batch is.

use super::filter::{Filter, RecordKind};
use crate::seam::HashMap;
use crate::{Kind, Request, Statement, Target};
use serde::Serialize;
use shotover_cql::text::{Outline, batch_statements, is_misquoted, without_values_up_to};

const MAX_TEXT_BYTES: usize = 16 << 10;
/// The text of a prepared statement up to this long is worked out once.
const MAX_KEPT_BYTES: usize = 1 << 10;
const MAX_NAME_BYTES: usize = 256;
/// Once a batch has had this much text, or half of `MAX_LINES`, its other statements are only counted by table.
const MAX_BATCH_BYTES: usize = 256 << 10;
/// Beyond this many, they are only counted by kind.
const MAX_LINES: usize = 1000;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Described {
    #[serde(skip)]
    pub kind: RecordKind,
    keyspace: Option<String>,
    table: Option<String>,
    text: Option<String>,
}

/// The statements that `filter` asks for, each with how often it comes.
pub(super) fn describe(request: &Request, filter: &Filter) -> Vec<(Described, usize)> {
    let (mut list, mut room) = (Counted::new(), MAX_BATCH_BYTES);
    // A short batch can name one long prepared statement many times.
    let mut distinct = Counted::new();
    request.statements().for_each(|it| distinct.add(std::ptr::from_ref(it.text()), it, 1));
    for (statement, times) in distinct.items {
        for (text, target) in parts(statement, |target| filter.matches(request, target)) {
            let name =
                |name: Option<&str>| name.filter(|_| list.items.len() < MAX_LINES).map(|it| shortened(it).into());
            let has_room = room > 0 && list.items.len() < MAX_LINES / 2;
            let described = Described {
                kind: RecordKind::of(request, target.kind),
                keyspace: name(target.keyspace.as_deref()),
                table: name(target.table.as_deref()),
                text: has_room.then(|| without_values(text, statement)),
            };
            room = room.saturating_sub(text.len().min(MAX_TEXT_BYTES));
            list.add(described.clone(), described, times);
        }
    }
    if request.targets().next().is_none() && filter.has_kind(RecordKind::Unknown) {
        return vec![(Described { kind: RecordKind::Unknown, keyspace: None, table: None, text: None }, 1)];
    }
    list.items
}

/// `text` is `statement`'s, or a part of it. This is most of what a line costs.
fn without_values(text: &str, statement: Statement) -> String {
    let redact = || without_values_up_to(text, Outline::of(text).kind(), MAX_TEXT_BYTES);
    match statement.inner.prepared().filter(|_| statement.kind() != Kind::Batch && text.len() <= MAX_KEPT_BYTES) {
        Some(prepared) => prepared.definition.audited_text.get_or_init(redact).clone(),
        None => redact(),
    }
}

/// Whether no node took the request for CQL, so that any word of it may be part of a value.
pub(super) fn is_garbled(request: &Request, outcome: &str) -> bool {
    let may_have_run = outcome == "ok" || outcome.ends_with("_timeout") || outcome.ends_with("_failure");
    let is_suspect = |it: Statement| it.inner.id().is_none() && is_misquoted(it.text());
    outcome == "syntax_error" || !may_have_run && request.statements().any(is_suspect)
}

/// All that is safe to say of a request that [`is_garbled`].
pub(super) fn describe_garbled(request: &Request) -> Described {
    let start = without_values_up_to(request.text(), Outline::of(request.text()).kind(), MAX_NAME_BYTES);
    let words = Vec::from_iter(start.split(' ').take(3).take_while(|word| !word.contains('?'))).join(" ");
    let kind = if request.kind() == Kind::Batch { Kind::Unknown } else { request.kind() };
    let keyspace = request.keyspace().map(|name| shortened(&name).into());
    Described { kind: RecordKind::of(request, kind), keyspace, table: None, text: Some(words + " …") }
}

/// The statement, or those in it if it is a batch, each with the first of its targets that `is_wanted`.
fn parts<'a>(statement: Statement<'a>, is_wanted: impl Fn(&Target) -> bool) -> Vec<(&'a str, Target<'a>)> {
    let text = statement.text();
    if statement.kind() != Kind::Batch {
        return Vec::from_iter(statement.targets().find(is_wanted).map(|target| (text, target)));
    }
    batch_statements(text).map(|span| &text[span]).zip(statement.targets()).filter(|(_, it)| is_wanted(it)).collect()
}

pub(super) fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Items in the order in which their keys first came, each with a count.
struct Counted<K, T> {
    items: Vec<(T, usize)>,
    places: HashMap<K, usize>,
}

impl<K: Eq + std::hash::Hash, T> Counted<K, T> {
    fn new() -> Self {
        Self { items: Vec::new(), places: HashMap::default() }
    }

    fn add(&mut self, key: K, item: T, count: usize) {
        let place = *self.places.entry(key).or_insert(self.items.len());
        match self.items.get_mut(place) {
            Some((_, known)) => *known += count,
            None => self.items.push((item, count)),
        }
    }
}
