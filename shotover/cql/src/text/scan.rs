//! Where on the ring a scan by `token(…)` starts.
//!
//! Spark and DSBulk cut their ranges so that each has one set of replicas. A wider range is read in token order, so
//! the replicas of its first token are the best choice for that too.

use std::borrow::Cow;

use super::bound::Bound;
use super::cursor::{Cursor, Term};
use super::lexer::Class;

/// The name that a node gives to the `?` of `token(k) > ?`.
const MARKER_NAME: &str = "partition key token";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ScanStart {
    #[default]
    NoTokenRange,
    /// The range has only an upper bound.
    StartOfRing,
    At(Term),
    After(Term),
    /// The lower bound is an expression, such as `token(?)`.
    Unknown,
}

impl ScanStart {
    /// Takes in one relation, such as `token(a, b) > ?`. `cursor` is just past the word `token`.
    #[cold]
    pub fn read_relation(&mut self, cursor: &mut Cursor) {
        if !cursor.take_symbol(b'(') {
            return;
        }
        while cursor.take_name().is_some() && cursor.take_symbol(b',') {}
        if !cursor.take_symbol(b')') {
            return;
        }
        if cursor.take_symbol(b'<') {
            if *self == Self::NoTokenRange {
                *self = Self::StartOfRing;
            }
            return;
        }
        let is_greater = cursor.take_symbol(b'>');
        let start = if cursor.take_symbol(b'=') || cursor.take("between") {
            Self::At
        } else if is_greater {
            Self::After
        } else {
            return;
        };
        *self = cursor.take_term().filter(|_| cursor.at_end_of_relation()).map_or(Self::Unknown, start);
    }

    pub fn first_token(self, text: &str, values: &impl Bound) -> Option<i64> {
        let read = |term| match term {
            Term::Literal(literal) => (literal.is_a(Class::Integer)).then(|| literal.source(text).parse().ok())?,
            Term::Marker { position, name } => {
                let name = name.map_or(Cow::Borrowed(MARKER_NAME), |name| name.name(text));
                Some(i64::from_be_bytes(values.value(position as usize, &name)?.try_into().ok()?))
            }
        };
        let first = match self {
            Self::NoTokenRange | Self::Unknown => return None,
            Self::StartOfRing => i64::MIN,
            Self::At(term) => read(term)?,
            Self::After(term) => read(term)?.saturating_add(1),
        };
        // No key has the minimum token. It belongs to the range that ends the ring, not to the one that starts it.
        Some(first.max(i64::MIN + 1))
    }
}
