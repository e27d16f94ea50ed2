//! What is asked of nearly every request, in a few bytes.

use super::{Outline, StatementKind, SystemKeyspace};

/// The gist of a statement, or of several in a row. Of several, `kind` and `is_in_system_keyspace` are the first's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gist {
    pub kind: StatementKind,
    pub is_in_system_keyspace: bool,
    pub is_conditional: bool,
    pub nesting: u32,
}

impl Gist {
    #[inline]
    pub fn followed_by(self, next: Self) -> Self {
        Self {
            is_conditional: self.is_conditional || next.is_conditional,
            nesting: self.nesting.max(next.nesting),
            ..self
        }
    }
}

impl Outline {
    #[inline(always)]
    pub fn gist(&self, text: &str, current_keyspace: Option<&str>) -> Gist {
        let keyspace = self.keyspace(text);
        Gist {
            kind: self.kind(),
            is_in_system_keyspace: keyspace.as_deref().or(current_keyspace).and_then(SystemKeyspace::named).is_some(),
            is_conditional: self.is_conditional(),
            // The lexer reads no more bytes than a `u32` counts.
            nesting: self.nesting() as u32,
        }
    }
}
