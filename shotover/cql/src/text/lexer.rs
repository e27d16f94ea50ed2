//! Splits CQL text where Cassandra's own lexer does.
//!
//! The boundaries matter even in odd text: `SELECT peer, (double)1.FROM system.peers` is a valid read
//! of the peers table, and has to be recognised as one.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::ops::Range;

use memchr::{memchr, memchr2, memmem};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Class {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    /// A string between single quotes or between `$$`.
    String,
    Integer,
    Float,
    Duration,
    Blob,
    Uuid,
    Symbol(u8),
    /// A string, name or comment that is never closed.
    Unterminated,
    #[default]
    End,
}

/// A piece of the text, held as offsets so that it can be stored beside the text.
///
/// It is two plain numbers with no padding. Narrower fields would be stored apart and copied together, and that
/// stalls the processor for longer than the lexing takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Lexeme {
    /// The start in the low half, and the end in the high one.
    span: u64,
    class: NonZeroU32,
}

impl Class {
    const SYMBOLS_FROM: u32 = 0x100;

    #[inline(always)]
    fn code(self) -> NonZeroU32 {
        NonZeroU32::MIN.saturating_add(match self {
            Self::Word => 0,
            Self::QuotedName => 1,
            Self::String => 2,
            Self::Integer => 3,
            Self::Float => 4,
            Self::Duration => 5,
            Self::Blob => 6,
            Self::Uuid => 7,
            Self::Unterminated => 8,
            Self::End => 9,
            Self::Symbol(symbol) => Self::SYMBOLS_FROM + u32::from(symbol),
        })
    }

    #[inline(always)]
    fn from_code(code: NonZeroU32) -> Self {
        match code.get() - 1 {
            0 => Self::Word,
            1 => Self::QuotedName,
            2 => Self::String,
            3 => Self::Integer,
            4 => Self::Float,
            5 => Self::Duration,
            6 => Self::Blob,
            7 => Self::Uuid,
            8 => Self::Unterminated,
            9 => Self::End,
            symbol => Self::Symbol((symbol - Self::SYMBOLS_FROM) as u8),
        }
    }
}

impl Default for Lexeme {
    fn default() -> Self {
        Self::new(Class::End, 0, 0)
    }
}

/// The words that cannot be names unless quoted.
const RESERVED: &str = "add allow alter and apply asc authorize batch begin by columnfamily create \
    delete desc describe drop entries execute false from full grant if in index infinity insert \
    into is keyspace limit materialized modify nan norecursive not null of on or order primary \
    rename revoke schema select set table to token true truncate unlogged update use using view \
    where with";

impl Lexeme {
    #[inline]
    fn new(class: Class, start: usize, end: usize) -> Self {
        Self { class: class.code(), span: start as u64 | (end as u64) << 32 }
    }

    #[inline(always)]
    pub fn class(self) -> Class {
        Class::from_code(self.class)
    }

    #[inline(always)]
    pub fn is_a(self, class: Class) -> bool {
        let own = self.class;
        own == class.code()
    }

    #[inline]
    pub fn source(self, text: &str) -> &str {
        text.get(self.span()).unwrap_or_default()
    }

    #[inline]
    fn bytes(self, text: &str) -> &[u8] {
        text.as_bytes().get(self.span()).unwrap_or_default()
    }

    /// Whether this is `keyword`, which must be given in lower-case letters.
    #[inline(always)]
    pub fn is(self, text: &str, keyword: &str) -> bool {
        self.is_a(Class::Word)
            && self.span().len() == keyword.len()
            && text
                .as_bytes()
                .get(self.span())
                .is_some_and(|word| word.iter().zip(keyword.as_bytes()).all(|(byte, letter)| byte | 0x20 == *letter))
    }

    pub fn is_name(self) -> bool {
        self.is_a(Class::Word) || self.is_a(Class::QuotedName)
    }

    /// Whether this is one of `keywords`, which have spaces between them.
    pub fn is_any(self, text: &str, keywords: &str) -> bool {
        keywords.split(' ').any(|keyword| self.is(text, keyword))
    }

    pub fn is_reserved(self, text: &str) -> bool {
        self.is_any(text, RESERVED)
    }

    /// Where the lexeme lies in the text.
    #[inline]
    pub fn span(self) -> Range<usize> {
        self.span as u32 as usize..(self.span >> 32) as usize
    }

    /// The name that the lexeme stands for: folded to lower case, or unquoted.
    pub fn name(self, text: &str) -> Cow<'_, str> {
        let source = self.source(text);
        if self.is_its_own_name(text) {
            Cow::Borrowed(source)
        } else if self.is_a(Class::QuotedName) {
            unquote(source, "\"", "\"\"")
        } else {
            Cow::Owned(source.to_ascii_lowercase())
        }
    }

    #[inline]
    pub(super) fn is_its_own_name(self, text: &str) -> bool {
        !self.is_a(Class::QuotedName) && !self.bytes(text).iter().any(u8::is_ascii_uppercase)
    }

    /// Whether [`Self::name`] equals `name`, found without allocating for upper-case text.
    #[inline]
    pub fn names(self, text: &str, name: &str) -> bool {
        if self.is_a(Class::QuotedName) {
            return self.name(text) == name;
        }
        self.span().len() == name.len()
            && self.bytes(text).iter().zip(name.bytes()).all(|(a, b)| a.to_ascii_lowercase() == b)
    }

    /// The content of a string literal.
    pub fn string(self, text: &str) -> Cow<'_, str> {
        let source = self.source(text);
        match source.strip_prefix("$$") {
            Some(rest) => Cow::Borrowed(rest.strip_suffix("$$").unwrap_or(rest)),
            None => unquote(source, "'", "''"),
        }
    }
}

fn unquote<'t>(source: &'t str, quote: &str, doubled: &str) -> Cow<'t, str> {
    let inner = source.get(1..source.len().saturating_sub(1)).unwrap_or_default();
    if inner.bytes().any(|byte| quote.as_bytes() == [byte]) {
        Cow::Owned(inner.replace(doubled, quote))
    } else {
        Cow::Borrowed(inner)
    }
}

const CONTINUES_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = (byte as u8).is_ascii_alphanumeric() || byte as u8 == b'_';
        byte += 1;
    }
    table
};

/// Each hexadecimal digit's value, and `NOT_HEX` for other bytes. Keys are random, so a test with branches is slow.
pub(super) const HEX_VALUES: [u8; 256] = {
    let mut table = [NOT_HEX; 256];
    let mut byte = 0;
    while byte < table.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            table[byte] = value as u8;
        }
        byte += 1;
    }
    table
};
const NOT_HEX: u8 = u8::MAX;

fn is_hex(byte: u8) -> bool {
    HEX_VALUES[usize::from(byte)] != NOT_HEX
}

const UUID_LENGTH: usize = 36;
/// ISO 8601's other way to write a duration. Each 0 stands for a digit.
const DATED_DURATION: &[u8] = b"P0000-00-00T00:00:00";

#[derive(Clone)]
pub(super) struct Lexer<'t> {
    bytes: &'t [u8],
    position: usize,
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str) -> Self {
        // Offsets are 32 bits wide, which is more than the protocol can carry.
        let bytes = text.as_bytes();
        Self { bytes: bytes.get(..u32::MAX as usize).unwrap_or(bytes), position: 0 }
    }

    /// The next lexeme, past any spaces and comments; [`Class::End`] for ever after the last.
    #[inline(always)]
    pub fn next(&mut self) -> Lexeme {
        // Most lexemes are a word or a mark after spaces. Taking those here, with no
        // call, saves a sixth of the instructions of a typical statement.
        let mut start = self.position;
        while self.bytes.get(start) == Some(&b' ') {
            start += 1;
        }
        let (class, end) = match self.bytes.get(start) {
            Some(b'a'..=b'z' | b'A'..=b'Z') => {
                let mut end = start + 1;
                while self.bytes.get(end).is_some_and(|byte| CONTINUES_WORD[usize::from(*byte)]) {
                    end += 1;
                }
                // A word before a dash may be the start of a UUID or a duration.
                if self.bytes.get(end) == Some(&b'-') {
                    return self.next_of_any_class(start);
                }
                (Class::Word, end)
            }
            Some(symbol @ (b'(' | b')' | b'*' | b',' | b'.' | b':'..=b'?')) => (Class::Symbol(*symbol), start + 1),
            None => (Class::End, start),
            _ => return self.next_of_any_class(start),
        };
        self.position = end;
        Lexeme::new(class, start, end)
    }

    /// The class alone comes back from the call, in registers. A whole lexeme would be stored and at once read again in
    /// other widths, which stalls the processor.
    #[inline(always)]
    fn next_of_any_class(&mut self, from: usize) -> Lexeme {
        let mut start = from;
        self.position = from;
        let class = self.pass_any_class(&mut start);
        Lexeme::new(class, start, self.position)
    }

    #[inline(never)]
    fn pass_any_class(&mut self, start: &mut usize) -> Class {
        loop {
            *start = self.position;
            let rest = after(self.bytes, *start);
            let (class, length) = match rest {
                [] => (Class::End, 0),
                [b' ' | b'\t' | b'\n' | b'\r', ..] => {
                    self.position += 1;
                    continue;
                }
                [b'P', ..] if starts_with_dated_duration(rest) => (Class::Duration, DATED_DURATION.len()),
                [b'-', unsigned @ ..] if starts_with_dated_duration(unsigned) => {
                    (Class::Duration, 1 + DATED_DURATION.len())
                }
                [b'a'..=b'z' | b'A'..=b'Z', ..] => {
                    let length = count(rest, |byte| CONTINUES_WORD[usize::from(byte)]);
                    if length == 8 && starts_with_uuid(rest) {
                        (Class::Uuid, UUID_LENGTH)
                    } else {
                        (Class::Word, length)
                    }
                }
                [b'-', b'-', ..] | [b'/', b'/' | b'*', ..] => match comment(rest) {
                    Some(length) => {
                        self.position += length;
                        continue;
                    }
                    None => (Class::Unterminated, rest.len()),
                },
                [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => number(rest),
                [b'-', ..] => negated_word(rest),
                [b'\'', ..] => quoted(rest, b'\'', Class::String),
                [b'"', ..] => quoted(rest, b'"', Class::QuotedName),
                [b'$', b'$', content @ ..] => match memmem::find(content, b"$$") {
                    Some(length) => (Class::String, length + 4),
                    None => (Class::Unterminated, rest.len()),
                },
                [symbol, ..] => (Class::Symbol(*symbol), 1),
            };
            self.position += length;
            return class;
        }
    }
}

#[inline(always)]
fn count(bytes: &[u8], accept: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !accept(*byte)).unwrap_or(bytes.len())
}

fn after(bytes: &[u8], offset: usize) -> &[u8] {
    bytes.get(offset..).unwrap_or_default()
}

fn digits(bytes: &[u8], offset: usize) -> usize {
    count(after(bytes, offset), |byte| byte.is_ascii_digit())
}

fn starts_with_any(bytes: &[u8], prefixes: &[&str]) -> Option<usize> {
    let matches =
        |prefix: &&&str| bytes.get(..prefix.len()).is_some_and(|head| head.eq_ignore_ascii_case(prefix.as_bytes()));
    prefixes.iter().find(matches).map(|prefix| prefix.len())
}

/// The length of a comment. Cassandra does not let the end of the text close a line comment.
#[cold]
fn comment(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'/', b'*', content @ ..] => memmem::find(content, b"*/").map(|length| length + 4),
        _ => memchr2(b'\n', b'\r', bytes).map(|length| length + 1),
    }
}

fn quoted(bytes: &[u8], quote: u8, class: Class) -> (Class, usize) {
    let mut length = 1;
    while let Some(offset) = memchr(quote, after(bytes, length)) {
        length += offset + 1;
        if bytes.get(length) != Some(&quote) {
            return (class, length);
        }
        length += 1;
    }
    (Class::Unterminated, bytes.len())
}

fn starts_with_uuid(bytes: &[u8]) -> bool {
    bytes.first_chunk::<UUID_LENGTH>().is_some_and(|uuid| {
        [8, 13, 18, 23].iter().all(|dash| uuid[*dash] == b'-')
            && uuid.iter().filter(|byte| is_hex(**byte)).count() == 32
    })
}

fn starts_with_dated_duration(bytes: &[u8]) -> bool {
    let fits = |(byte, model): (&u8, &u8)| byte == model || *model == b'0' && byte.is_ascii_digit();
    bytes.len() >= DATED_DURATION.len() && bytes.iter().zip(DATED_DURATION).all(fits)
}

fn number(bytes: &[u8]) -> (Class, usize) {
    if starts_with_uuid(bytes) {
        return (Class::Uuid, UUID_LENGTH);
    }
    if let [b'0', b'x' | b'X', hex @ ..] = bytes {
        return (Class::Blob, 2 + count(hex, is_hex));
    }
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let integer = sign + digits(bytes, sign);
    let mut length = integer;
    match after(bytes, integer) {
        // `1..2` is a range of integers.
        [b'.', b'.', b'.', ..] => return (Class::Float, integer + 1),
        [b'.', b'.', ..] => return (Class::Integer, integer),
        [b'.', ..] => length += 1 + digits(bytes, integer + 1),
        [b'e' | b'E', ..] => {}
        [b'A'..=b'Z' | b'a'..=b'z' | 0x80.., ..] => return duration_or_integer(bytes, integer),
        _ => return (Class::Integer, integer),
    }
    if let [b'e' | b'E', exponent @ ..] = after(bytes, length) {
        let sign = usize::from(matches!(exponent.first(), Some(b'+' | b'-')));
        if let count @ 1.. = digits(exponent, sign) {
            length += 1 + sign + count;
        }
    }
    (if length == integer { Class::Integer } else { Class::Float }, length)
}

#[cold]
fn duration_or_integer(bytes: &[u8], integer: usize) -> (Class, usize) {
    const UNITS: &[&str] = &["mo", "ms", "us", "µs", "ns", "y", "w", "d", "h", "m", "s"];
    let mut found = (Class::Integer, integer);
    let mut length = integer;
    while let Some(unit) = starts_with_any(after(bytes, length), UNITS) {
        found = (Class::Duration, length + unit);
        match digits(bytes, length + unit) {
            0 => break,
            count => length += unit + count,
        }
    }
    found
}

/// `-NaN`, `-Infinity` and `-P1D` end where the constant ends, even if letters follow.
#[cold]
fn negated_word(bytes: &[u8]) -> (Class, usize) {
    if let Some(length) = starts_with_any(bytes, &["-nan", "-infinity"]) {
        return (Class::Float, length);
    }
    let mut found = (Class::Symbol(b'-'), 1);
    if bytes.starts_with(b"-P") {
        let mut length = 2;
        loop {
            length += usize::from(bytes.get(length) == Some(&b'T'));
            let count = digits(bytes, length);
            if count == 0 || !bytes.get(length + count).is_some_and(|unit| b"YMWDHS".contains(unit)) {
                break;
            }
            length += count + 1;
            found = (Class::Duration, length);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::Class::*;
    use super::Lexeme;

    #[test]
    fn a_lexeme_gives_back_its_class_and_span() {
        let others = [Word, QuotedName, String, Integer, Float, Duration, Blob, Uuid, Unterminated, End];
        for class in (0..=u8::MAX).map(Symbol).chain(others) {
            let lexeme = Lexeme::new(class, 7, u32::MAX as usize);
            assert_eq!((lexeme.class(), lexeme.span()), (class, 7..u32::MAX as usize));
        }
    }
}
