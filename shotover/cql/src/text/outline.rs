//! What one pass over a statement learns about it.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::batch::batch_statements;
use super::bound::Bound;
use super::cursor::{Cursor, Term};
use super::lexer::{Class, Lexeme};
use super::scan::ScanStart;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum StatementKind {
    Select,
    Insert,
    Update,
    Delete,
    Batch,
    Truncate,
    Use,
    Describe,
    List,
    /// CREATE, ALTER, DROP, GRANT, REVOKE, ADD IDENTITY, COMMENT ON and SECURITY LABEL.
    Ddl,
    #[default]
    Unknown,
}

/// Columns past this many are not noted. If the key is among them, the statement has no key.
const MAX_BINDINGS: usize = 512;

/// A column that the statement fixes, and its value if that is a plain one.
#[derive(Debug, Clone, Copy)]
struct Binding {
    column: Lexeme,
    value: Option<Term>,
}

/// A statement's kind, table and column values. It holds offsets and no borrow, so it can be stored beside its text and
/// reused for the next one. Methods that take a text expect the one that was read.
#[derive(Debug, Clone, Default)]
pub struct Outline {
    kind: StatementKind,
    keyspace: Option<Lexeme>,
    table: Option<Lexeme>,
    /// Whether both names are written as they are meant: in lower case, with no quotes.
    has_plain_names: bool,
    conditional: bool,
    nesting: usize,
    bindings: SmallVec<[Binding; 8]>,
    scan_start: ScanStart,
}

impl Outline {
    pub fn of(text: &str) -> Outline {
        let mut outline = Outline::default();
        outline.read(text);
        outline
    }

    pub fn read(&mut self, text: &str) {
        self.keyspace = None;
        self.table = None;
        self.conditional = false;
        self.bindings.clear();
        self.scan_start = ScanStart::NoTokenRange;

        let cursor = &mut Cursor::new(text);
        self.kind = self.read_data_statement(cursor, text).unwrap_or_else(|| self.read_other(cursor, text));
        let writes = matches!(
            self.kind,
            StatementKind::Insert | StatementKind::Update | StatementKind::Delete | StatementKind::Batch
        );
        while !cursor.at_end() {
            // IF is reserved, so it cannot be a name.
            self.conditional |= cursor.advance().is(text, "if") && writes;
        }
        self.nesting = cursor.deepest();
        self.has_plain_names = [self.keyspace, self.table].iter().flatten().all(|name| name.is_its_own_name(text));
    }

    pub fn kind(&self) -> StatementKind {
        self.kind
    }

    /// The keyspace that the text names; for a batch, that of its first statement.
    /// A USE has one only if it is well formed.
    #[inline]
    pub fn keyspace<'t>(&self, text: &'t str) -> Option<Cow<'t, str>> {
        self.keyspace.map(|name| self.name(name, text))
    }

    /// The table that the text names; for a batch, that of its first statement.
    #[inline]
    pub fn table<'t>(&self, text: &'t str) -> Option<Cow<'t, str>> {
        self.table.map(|name| self.name(name, text))
    }

    #[inline]
    fn name<'t>(&self, name: Lexeme, text: &'t str) -> Cow<'t, str> {
        if self.has_plain_names { Cow::Borrowed(name.source(text)) } else { name.name(text) }
    }

    /// Whether the statement is a write with an IF, or a batch that holds one.
    pub fn is_conditional(&self) -> bool {
        self.conditional
    }

    /// The deepest nesting of brackets, those of types included.
    pub fn nesting(&self) -> usize {
        self.nesting
    }

    /// The outline's heap memory, which can be several times the size of the text.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if self.bindings.spilled() { self.bindings.capacity() * size_of::<Binding>() } else { 0 }
    }

    /// The first token of the range that a SELECT gives for `token(…)`, under the Murmur3 partitioner.
    pub fn first_token(&self, text: &str, values: &impl Bound) -> Option<i64> {
        (self.kind == StatementKind::Select).then(|| self.scan_start.first_token(text, values))?
    }

    /// Whether the marker at `position` is the one value that the statement gives to some column.
    pub(super) fn is_whole_value(&self, position: usize) -> bool {
        let is_it = |value| matches!(value, Some(Term::Marker { position: own, .. }) if own as usize == position);
        self.bindings.iter().any(|binding| is_it(binding.value))
    }

    /// The one value that the statement gives to `column`.
    pub(super) fn value_of(&self, text: &str, column: &str) -> Option<Term> {
        self.bindings.iter().find(|binding| binding.column.names(text, column))?.value
    }

    fn read_data_statement(&mut self, cursor: &mut Cursor, text: &str) -> Option<StatementKind> {
        let kind = if cursor.take("select") {
            cursor.skip_past("from");
            StatementKind::Select
        } else if cursor.take("insert") {
            cursor.take("into");
            StatementKind::Insert
        } else if cursor.take("update") {
            StatementKind::Update
        } else if cursor.take("delete") {
            cursor.skip_past("from");
            StatementKind::Delete
        } else {
            return None;
        };
        (self.keyspace, self.table) = cursor.take_qualified_name();
        if kind == StatementKind::Insert {
            self.read_inserted_values(cursor);
        } else {
            cursor.skip_past("where");
            self.read_relations(cursor, text);
        }
        Some(kind)
    }

    fn read_other(&mut self, cursor: &mut Cursor, text: &str) -> StatementKind {
        if cursor.take("begin") {
            if !cursor.at_any("batch unlogged counter transaction") {
                return StatementKind::Unknown;
            }
            if let Some(span) = batch_statements(text).next() {
                let mut first = Cursor::new(&text[..span.end]);
                while !first.at_end() && first.current().span().start < span.start {
                    first.advance();
                }
                self.read_data_statement(&mut first, text);
            }
            StatementKind::Batch
        } else if cursor.take("use") {
            let name = cursor.take_name().filter(|name| !name.is_reserved(text));
            self.keyspace = name.filter(|name| !name.name(text).is_empty() && cursor.take_end());
            StatementKind::Use
        } else if cursor.take("truncate") {
            let _ = cursor.take("table") || cursor.take("columnfamily");
            (self.keyspace, self.table) = cursor.take_qualified_name();
            StatementKind::Truncate
        } else if cursor.take("create") || cursor.take("alter") || cursor.take("drop") {
            self.read_schema_object(cursor);
            StatementKind::Ddl
        } else if cursor.at_any("grant revoke add comment security") {
            StatementKind::Ddl
        } else if cursor.at_any("describe desc") {
            StatementKind::Describe
        } else if cursor.at("list") {
            StatementKind::List
        } else {
            StatementKind::Unknown
        }
    }

    /// Reads what follows CREATE, ALTER or DROP, as far as the name.
    fn read_schema_object(&mut self, cursor: &mut Cursor) {
        for modifier in ["or", "replace", "custom", "materialized"] {
            cursor.take(modifier);
        }
        let mut take_any = |keywords: &[&str]| keywords.iter().any(|keyword| cursor.take(keyword));
        let is_keyspace = take_any(&["keyspace", "schema"]);
        let is_table = !is_keyspace && take_any(&["table", "columnfamily", "view"]);
        if !(is_keyspace || is_table || take_any(&["type", "function", "aggregate", "index", "trigger"])) {
            return;
        }
        if cursor.take("if") {
            cursor.take("not");
            cursor.take("exists");
        }
        let (keyspace, name) = if cursor.at("on") { (None, None) } else { cursor.take_qualified_name() };
        (self.keyspace, self.table) = if cursor.take("on") {
            // A table that is given no keyspace takes its index's.
            let (own_keyspace, table) = cursor.take_qualified_name();
            (own_keyspace.or(keyspace), table)
        } else if is_keyspace {
            (name, None)
        } else {
            (keyspace, name.filter(|_| is_table))
        };
    }

    /// Reads `(a, b) VALUES (1, ?)`.
    fn read_inserted_values(&mut self, cursor: &mut Cursor) {
        if !cursor.take_symbol(b'(') {
            return;
        }
        while let Some(column) = cursor.take_name() {
            self.bind(column, None);
            cursor.take_symbol(b',');
        }
        if !(cursor.take_symbol(b')') && cursor.take("values") && cursor.take_symbol(b'(')) {
            return;
        }
        let ends_value = |cursor: &Cursor| {
            cursor.depth() <= 1 && matches!(cursor.current().class(), Class::Symbol(b',' | b')') | Class::End)
        };
        for binding in &mut self.bindings {
            binding.value = cursor.take_term().or_else(|| cursor.take_hinted_term()).filter(|_| ends_value(cursor));
            while !ends_value(cursor) && !cursor.at_end() {
                cursor.advance();
            }
            if !cursor.take_symbol(b',') {
                break;
            }
        }
    }

    /// Reads a WHERE clause, and stops before an IF.
    fn read_relations(&mut self, cursor: &mut Cursor, text: &str) {
        loop {
            if let Some(name) = cursor.take_name() {
                match single_value(cursor) {
                    Some(value) if cursor.at_end_of_relation() => self.bind(name, Some(value)),
                    None if name.is(text, "token") => self.scan_start.read_relation(cursor),
                    _ => {}
                }
            }
            while !cursor.take("and") {
                if cursor.at_end() || cursor.at("if") {
                    return;
                }
                cursor.advance();
            }
        }
    }

    #[inline(always)]
    fn bind(&mut self, column: Lexeme, value: Option<Term>) {
        if self.bindings.len() < MAX_BINDINGS {
            self.bindings.push(Binding { column, value });
        }
    }
}

/// Reads `= value` or `IN (value)`.
#[inline(always)]
fn single_value(cursor: &mut Cursor) -> Option<Term> {
    if cursor.take_symbol(b'=') {
        cursor.take_term().or_else(|| cursor.take_hinted_term())
    } else if cursor.take("in") && cursor.take_symbol(b'(') {
        cursor.take_term().filter(|_| cursor.take_symbol(b')'))
    } else {
        None
    }
}
