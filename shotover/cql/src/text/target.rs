//! Everything that a statement touches, for transforms that refuse requests and must miss nothing.
//!
//! An [`Outline`] gives the one table to route by, or none. Here, whatever is unclear may touch anything.

use super::batch::batch_statements;
use super::cursor::Cursor;
use super::lexer::Class;
use super::outline::{Outline, StatementKind};
use smallvec::{SmallVec, smallvec};
use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Only the keyspace or table that the statement names.
    Named,
    /// Any table of the target's keyspace.
    Keyspace,
    Anything,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target<'t> {
    pub kind: StatementKind,
    /// `None` for the current keyspace.
    pub keyspace: Option<Cow<'t, str>>,
    pub table: Option<Cow<'t, str>>,
    pub extent: Extent,
}

pub fn targets<'t>(text: &'t str, outline: &Outline) -> SmallVec<[Target<'t>; 1]> {
    let kind = outline.kind();
    let named = Target { kind, keyspace: outline.keyspace(text), table: outline.table(text), extent: Extent::Named };
    match kind {
        StatementKind::Batch => {
            let statements = batch_statements(text).map(|span| &text[span]);
            statements.flat_map(|statement| targets(statement, &Outline::of(statement))).collect()
        }
        StatementKind::Ddl | StatementKind::Describe | StatementKind::List => of_administration(text, named),
        StatementKind::Use => smallvec![named],
        _ if named.table.is_some() => smallvec![named],
        _ => smallvec![Target { extent: Extent::Anything, ..named }],
    }
}

fn of_administration<'t>(text: &'t str, named: Target<'t>) -> SmallVec<[Target<'t>; 1]> {
    let mut cursor = Cursor::new(text);
    let verb = cursor.advance();
    if verb.is_any(text, "create alter drop add") {
        return of_definition(text, cursor, verb.is(text, "create"), named);
    }
    if named.kind != StatementKind::Describe {
        cursor.skip_past("on");
    }
    let mut phrase = phrase(text, &mut cursor);
    if cursor.current().is_a(Class::String) {
        let is_no_data = matches!(&phrase[..], [noun] if matches!(&*noun[0], "role" | "mbean" | "mbeans"));
        return smallvec![Target { extent: if is_no_data { Extent::Named } else { Extent::Anything }, ..named }];
    }
    let Some(mut path) = phrase.pop() else { return smallvec![named] };
    // Only a change reaches the tables of a keyspace.
    let wide = |extent| if named.kind == StatementKind::Ddl { extent } else { Extent::Named };
    let noun = phrase.last().map(|words| &*words[0]);
    if matches!(noun, Some("column" | "field")) {
        path.pop();
    }
    let (name, keyspace) = (path.pop(), path.pop());
    let (keyspace, table, extent) = match noun {
        // `DESCRIBE name` takes a keyspace or a table.
        None if named.kind == StatementKind::Describe && keyspace.is_none() => {
            return smallvec![Target { keyspace: name.clone(), ..named.clone() }, Target { table: name, ..named }];
        }
        None | Some("table" | "columnfamily" | "view" | "column") => (keyspace, name, Extent::Named),
        Some("keyspace" | "schema") => (name, None, wide(Extent::Keyspace)),
        Some("type" | "field" | "function" | "aggregate" | "index") => (keyspace, None, Extent::Named),
        Some("all") if name.as_deref() == Some("keyspaces") => (None, None, wide(Extent::Anything)),
        Some("all" | "role" | "only" | "full") => (None, None, Extent::Named),
        Some(_) => (None, None, Extent::Anything),
    };
    smallvec![Target { keyspace, table, extent, ..named }]
}

/// The names up to the next clause, each split at its dots: `TABLE shop.orders` gives two.
fn phrase<'t>(text: &'t str, cursor: &mut Cursor) -> Vec<Vec<Cow<'t, str>>> {
    const MAX_WORDS: usize = 8;
    let mut phrase = Vec::new();
    while phrase.len() < MAX_WORDS
        && !cursor.at_any("to from of norecursive is with")
        && let Some(first) = cursor.take_name()
    {
        let rest = std::iter::from_fn(|| cursor.take_symbol(b'.').then(|| cursor.take_name())?).take(2);
        phrase.push([first].into_iter().chain(rest).map(|name| name.name(text)).collect());
    }
    phrase
}

/// The targets of a CREATE, ALTER, DROP or ADD. `cursor` is just past that verb.
fn of_definition<'t>(text: &'t str, mut cursor: Cursor, creates: bool, named: Target<'t>) -> SmallVec<[Target<'t>; 1]> {
    while cursor.at_any("or replace custom materialized generated") {
        cursor.advance();
    }
    let noun = cursor.advance();
    let extent = if noun.is_any(text, "keyspace schema index") && !creates {
        Extent::Keyspace
    } else if named.table.is_some() || noun.is_any(text, "keyspace schema type function aggregate role user identity") {
        Extent::Named
    } else {
        Extent::Anything
    };
    let mut targets = smallvec![Target { extent, ..named.clone() }];

    // A view shows the rows of its base table, and LIKE copies a table's definition.
    let has_source = if noun.is(text, "view") {
        cursor.skip_past("from");
        creates
    } else {
        let _ = cursor.take("if") && cursor.take("not") && cursor.take("exists");
        cursor.take_qualified_name();
        creates && cursor.take("like")
    };
    if has_source {
        let (keyspace, table) = cursor.take_qualified_name();
        let [keyspace, table] = [keyspace, table].map(|name| name.map(|name| name.name(text)));
        // A view lives in the keyspace of its base.
        let keyspace = keyspace.or(named.keyspace.clone().filter(|_| noun.is(text, "view")));
        SmallVec::push(&mut targets, Target { keyspace, table, ..named });
    }
    targets
}
