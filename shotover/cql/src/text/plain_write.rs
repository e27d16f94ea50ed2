//! Reads an INSERT, UPDATE, DELETE or batch to its end, for the question of whether it may run twice.
//!
//! An [`Outline`](super::Outline) passes over what it does not understand. This is the opposite: every lexeme must fit
//! a form that is listed here, so a condition, a transaction or the syntax of a later release is no plain write. The
//! node still judges what is valid, and a statement that it refuses is harmless.

use std::borrow::Cow;

use super::bound::Bound;
use super::cursor::{Cursor, Term};
use super::lexer::{Class, Lexeme};

/// The name that a node gives to the `?` of `USING TIMESTAMP ?`.
const TIMESTAMP_MARKER: &str = "[timestamp]";

/// A write with no condition, whose values are made of constants, markers, operators and function calls.
#[derive(Debug, Default)]
pub struct PlainWrite<'t> {
    text: &'t str,
    pub keyspace: Option<Cow<'t, str>>,
    pub table: Cow<'t, str>,
    /// The columns that are set or deleted, in whole or in part.
    pub columns: Vec<Cow<'t, str>>,
    /// The columns that are added to or subtracted from.
    pub adjusted_columns: Vec<Cow<'t, str>>,
    /// An INSERT JSON, which may write any column.
    pub is_json: bool,
    pub functions: Vec<Cow<'t, str>>,
    /// Whether a string may be `now`, which a node reads as the current time where it expects a timestamp.
    pub may_say_now: bool,
    timestamp: Option<Term>,
}

impl<'t> PlainWrite<'t> {
    /// The statement, or those of a batch. `None` unless all are plain writes.
    pub fn read_all(text: &'t str) -> Option<Vec<Self>> {
        let mut cursor = Cursor::new(text);
        let writes = if cursor.take("begin") {
            Self::read_batch(text, &mut cursor)?
        } else {
            vec![Self::read(text, &mut cursor, None)?]
        };
        cursor.take_end().then_some(writes)
    }

    /// Whether USING TIMESTAMP gives the write its time. A marker that is left unset does not.
    pub fn has_timestamp(&self, values: &impl Bound) -> bool {
        match self.timestamp {
            None => false,
            Some(Term::Literal(literal)) => literal.is_a(Class::Integer),
            Some(Term::Marker { position, name }) => {
                let name = name.map_or(Cow::Borrowed(TIMESTAMP_MARKER), |name| name.name(self.text));
                values.value(position as usize, &name).is_some_and(|value| value.len() == size_of::<i64>())
            }
        }
    }

    fn read_batch(text: &'t str, cursor: &mut Cursor) -> Option<Vec<Self>> {
        cursor.take("unlogged");
        require(cursor.take("batch"))?;
        let mut batch = Self::default();
        batch.read_using(cursor)?;
        let mut writes = Vec::new();
        while !cursor.take("apply") {
            writes.push(Self::read(text, cursor, batch.timestamp)?);
            cursor.take_symbol(b';');
        }
        cursor.take("batch").then_some(writes)
    }

    fn read(text: &'t str, cursor: &mut Cursor, batch_timestamp: Option<Term>) -> Option<Self> {
        let mut write = Self { text, timestamp: batch_timestamp, ..Self::default() };
        if cursor.take("insert") {
            write.read_insert(cursor)?;
        } else if cursor.take("update") {
            write.read_update(cursor)?;
        } else {
            require(cursor.take("delete"))?;
            write.read_delete(cursor)?;
        }
        Some(write)
    }

    fn read_insert(&mut self, cursor: &mut Cursor) -> Option<()> {
        require(cursor.take("into"))?;
        self.read_table(cursor)?;
        self.is_json = cursor.take("json");
        if self.is_json {
            if let Term::Literal(json) = cursor.take_term()? {
                self.may_say_now |= json_may_say_now(json.source(self.text).as_bytes());
            }
            require(!cursor.take("default") || cursor.take("null") || cursor.take("unset"))?;
        } else {
            require(cursor.take_symbol(b'('))?;
            comma_separated(cursor, |cursor| self.read_column(cursor).map(drop))?;
            require(cursor.take_symbol(b')') && cursor.take("values"))?;
            self.read_value(cursor)?;
        }
        self.read_using(cursor)
    }

    fn read_update(&mut self, cursor: &mut Cursor) -> Option<()> {
        self.read_table(cursor)?;
        self.read_using(cursor)?;
        require(cursor.take("set"))?;
        comma_separated(cursor, |cursor| self.read_assignment(cursor))?;
        self.read_where(cursor)
    }

    fn read_delete(&mut self, cursor: &mut Cursor) -> Option<()> {
        if !cursor.at("from") {
            comma_separated(cursor, |cursor| self.read_column(cursor).map(drop))?;
        }
        require(cursor.take("from"))?;
        self.read_table(cursor)?;
        self.read_using(cursor)?;
        self.read_where(cursor)
    }

    fn read_table(&mut self, cursor: &mut Cursor) -> Option<()> {
        let (keyspace, table) = cursor.take_qualified_name();
        (self.keyspace, self.table) = (keyspace.map(|name| name.name(self.text)), table?.name(self.text));
        Some(())
    }

    /// Reads a USING clause if there is one. Of two timestamps, a node takes the last.
    fn read_using(&mut self, cursor: &mut Cursor) -> Option<()> {
        let mut has_more = cursor.take("using");
        while has_more {
            if cursor.take("timestamp") {
                self.timestamp = Some(cursor.take_term()?);
            } else {
                require(cursor.take("ttl"))?;
                cursor.take_term()?;
            }
            has_more = cursor.take("and");
        }
        Some(())
    }

    /// Reads `c`, `c[key]` or `c.field`, and returns the column's name.
    fn read_column(&mut self, cursor: &mut Cursor) -> Option<Cow<'t, str>> {
        let column = cursor.take_name()?.name(self.text);
        if cursor.take_symbol(b'[') {
            self.read_value(cursor)?;
            require(cursor.take_symbol(b']'))?;
        } else if cursor.take_symbol(b'.') {
            cursor.take_name()?;
        }
        self.columns.push(column.clone());
        Some(column)
    }

    /// Reads `c = value`, `c += value` or `c = c + value`, or the same with a minus.
    fn read_assignment(&mut self, cursor: &mut Cursor) -> Option<()> {
        let take_sign = |cursor: &mut Cursor| cursor.take_symbol(b'+') || cursor.take_symbol(b'-');
        let column = self.read_column(cursor)?;
        let mut is_adjusted = take_sign(cursor);
        require(cursor.take_symbol(b'='))?;
        let mut ahead = cursor.clone();
        if ahead.take_name().is_some_and(|name| name.names(self.text, &column)) && take_sign(&mut ahead) {
            (*cursor, is_adjusted) = (ahead, true);
        }
        if is_adjusted {
            self.adjusted_columns.push(column);
        }
        self.read_value(cursor)
    }

    fn read_where(&mut self, cursor: &mut Cursor) -> Option<()> {
        require(cursor.take("where"))?;
        loop {
            let is_tuple = cursor.take_symbol(b'(');
            comma_separated(cursor, |cursor| cursor.take_name().map(drop))?;
            require(!is_tuple || cursor.take_symbol(b')'))?;
            let is_range = cursor.take_symbol(b'<') || cursor.take_symbol(b'>');
            require(cursor.take_symbol(b'=') || is_range || cursor.take("in"))?;
            self.read_value(cursor)?;
            if !cursor.take("and") {
                return Some(());
            }
        }
    }

    /// Reads one value. The cursor counts the brackets, so nesting takes no recursion.
    fn read_value(&mut self, cursor: &mut Cursor) -> Option<()> {
        let (depth, mut follows_operand) = (cursor.depth(), false);
        loop {
            let (lexeme, is_nested) = (cursor.current(), cursor.depth() > depth);
            follows_operand = match lexeme.class() {
                Class::Symbol(b'+' | b'-' | b'*' | b'/' | b'%') => false,
                _ if follows_operand && !is_nested => return Some(()),
                Class::Symbol(b'(' | b'[' | b'{') => false,
                Class::Symbol(b')' | b']' | b'}') if is_nested => true,
                Class::Symbol(b',' | b':') if follows_operand => false,
                Class::Duration => true,
                Class::Word | Class::QuotedName => {
                    cursor.advance();
                    follows_operand = self.note_name(lexeme, cursor)?;
                    continue;
                }
                _ => {
                    if let Term::Literal(literal) = cursor.take_term()? {
                        self.may_say_now |=
                            literal.is_a(Class::String) && literal.string(self.text).eq_ignore_ascii_case("now");
                    }
                    follows_operand = true;
                    continue;
                }
            };
            cursor.advance();
        }
    }

    /// Whether a name within a value is an operand. `None` unless it is a function, a field or a constant: it could be
    /// a column, whose value the first run may have changed. `cursor` is just past the name.
    fn note_name(&mut self, name: Lexeme, cursor: &Cursor) -> Option<bool> {
        if cursor.at_symbol(b'(') {
            self.functions.push(name.name(self.text));
            return Some(false);
        }
        (cursor.at_symbol(b':') || name.is_any(self.text, "null true false nan infinity")).then_some(true)
    }
}

/// Whether JSON may hold the string `now`: as it is, within the string that is a map's key, or spelt with escapes.
pub fn json_may_say_now(json: &[u8]) -> bool {
    json.windows(5).any(|window| match window {
        [b'"', word @ .., b'"' | b'\\'] => word.eq_ignore_ascii_case(b"now"),
        [b'\\', b'u', b'0', b'0', b'0'..=b'7'] => true,
        _ => false,
    })
}

fn comma_separated(cursor: &mut Cursor, mut read: impl FnMut(&mut Cursor) -> Option<()>) -> Option<()> {
    read(cursor)?;
    while cursor.take_symbol(b',') {
        read(cursor)?;
    }
    Some(())
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
