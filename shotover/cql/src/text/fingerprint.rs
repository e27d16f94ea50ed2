//! A statement without its values, so that all its uses, plain or prepared, have one name.
//!
//! Operators put fingerprints in their rules. A change to what this file computes breaks those rules.

use super::cursor::Cursor;
use super::lexer::{Class, Lexeme};
use super::outline::StatementKind;
use std::fmt;
use std::str::FromStr;

/// Statements whose first this many lexemes and values agree have the same fingerprint.
const MAX_PIECES: usize = 2000;

/// Names a statement whatever its values, spacing, comments and letter case, the same in every proxy.
///
/// It is written as the status page shows it: `q` and twelve hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Fingerprint(u64);

/// Fingerprints a statement that acts on `keyspace`. A method would become part of `shotover`'s public API.
pub fn fingerprint(text: &str, kind: StatementKind, keyspace: Option<&str>) -> Fingerprint {
    // FNV-1a, which no release of a library can change.
    let mut hash = 0xCBF2_9CE4_8422_2325_u64;
    let mut absorb = |piece: &str, folds_case: bool| {
        for byte in piece.bytes().chain([0]) {
            let byte = if folds_case { byte.to_ascii_lowercase() } else { byte };
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3);
        }
    };
    absorb(keyspace.unwrap_or_default(), false);
    for piece in pieces(text, kind) {
        match piece {
            None => absorb("?", false),
            Some(name) if name.is_a(Class::QuotedName) => absorb(&name.name(text), false),
            Some(other) => absorb(other.source(text), true),
        }
    }
    Fingerprint((hash ^ hash >> 48) & 0xFFFF_FFFF_FFFF)
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "q{:012x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix('q').filter(|it| it.len() == 12 && it.bytes().all(|it| it.is_ascii_hexdigit()));
        let invalid =
            || format!("{text:?} is not a fingerprint: copy one from the status page, like \"q3f09c1d27ab4\"");
        digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(Self).ok_or_else(invalid)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The lexemes that make a statement what it is, and `None` for each value.
pub(super) fn pieces(text: &str, kind: StatementKind) -> impl Iterator<Item = Option<Lexeme>> {
    let (mut cursor, mut previous, mut is_secret) =
        (Cursor::new(text), Lexeme::default(), kind == StatementKind::Unknown);
    let next = move || {
        // A password that was quoted wrongly, or not at all, would pass for a name.
        if is_secret || cursor.at_end() || cursor.at_symbol(b';') && cursor.clone().take_end() {
            return None;
        }
        is_secret = kind == StatementKind::Ddl && cursor.at("password");
        let piece = if take_value(&mut cursor, previous, text) { None } else { Some(cursor.advance()) };
        previous = piece.unwrap_or_default();
        Some(piece)
    };
    std::iter::from_fn(next).take(MAX_PIECES)
}

/// Moves past a literal or a marker. A collection, a tuple or the list of an IN is one value.
fn take_value(cursor: &mut Cursor, previous: Lexeme, text: &str) -> bool {
    let follows_operator = matches!(previous.class(), Class::Symbol(b'=' | b'<' | b'>' | b',' | b'(' | b'+' | b'-'));
    let is_value = match cursor.current().class() {
        Class::QuotedName | Class::End => false,
        Class::Word => {
            let is_duration = follows_operator
                && matches!(
                    cursor.current().source(text).as_bytes(),
                    [b'P', b'T', b'0'..=b'9', ..] | [b'P', b'0'..=b'9', .., b'A'..=b'Z']
                );
            is_duration || ["true", "false", "null", "nan", "infinity"].iter().any(|word| cursor.at(word))
        }
        Class::Symbol(b':') => {
            cursor.advance();
            cursor.take_name();
            return true;
        }
        Class::Symbol(b'?' | b'{') => true,
        Class::Symbol(b'[') => follows_operator || previous.is(text, "of") || previous.is(text, "contains"),
        Class::Symbol(b'(') => previous.is(text, "in") || follows_operator && opens_tuple(cursor.clone()),
        Class::Symbol(_) => false,
        _ => true,
    };
    if is_value {
        let depth = cursor.depth();
        cursor.advance();
        while cursor.depth() > depth && !cursor.at_end() {
            cursor.advance();
        }
    }
    is_value
}

fn opens_tuple(mut cursor: Cursor) -> bool {
    cursor.advance();
    cursor.take_term().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{Outline, without_values};
    use proptest::prelude::*;

    fn read(text: &str) -> (Fingerprint, String) {
        let kind = Outline::of(text).kind();
        (fingerprint(text, kind, Some("shop")), without_values(text, kind))
    }

    #[test]
    fn every_form_of_a_statement_has_one_fingerprint_and_shows_no_value() {
        for (shown, forms) in [
            (
                "SELECT * FROM t WHERE k = ?",
                &["select *\nfrom T /* x */ where K='it''s';", "SELECT * FROM t WHERE k = :key"][..],
            ),
            ("SELECT a FROM t WHERE k IN ? LIMIT ?", &["SELECT a FROM t WHERE k IN (1, 2, -3.5) LIMIT 10"]),
            ("SELECT a FROM t WHERE (b, c) >= ?", &["SELECT a FROM t WHERE (b,c)>=(1,'x')"]),
            (
                "INSERT INTO t (a, b, c) VALUES (?, ?, ?)",
                &[
                    "INSERT INTO t(a,b,c) VALUES (0xff, {'a': [1, 2]}, null)",
                    "INSERT INTO t(a,b,c) VALUES ($$x$$, (1, 2), 123e4567-e89b-12d3-a456-426614174000)",
                    "INSERT INTO t(a,b,c) VALUES (true, [1], P1Y2M)",
                ],
            ),
            (
                "UPDATE t SET m[?] = ?, l = l + ? WHERE k = now()",
                &["UPDATE t SET m['a'] = 1h, l = l + [3] WHERE k = now()"],
            ),
            ("ALTER role ops WITH password", &["ALTER ROLE ops WITH PASSWORD = \"hunter2\""]),
            ("SELECT * FROM t WHERE k = ?", &["SELECT * FROM t WHERE k = 'never closed"]),
        ] {
            for form in forms {
                assert_eq!(read(form), (read(shown).0, shown.into()), "{form}");
            }
        }
        assert_eq!(read("hunter2").1, "(not CQL that the proxy knows)");
    }

    #[test]
    fn names_and_keyspaces_tell_statements_apart() {
        let text = "SELECT * FROM t";
        assert_eq!(read(text).0, read("SELECT * FROM \"t\"").0);
        assert_ne!(read(text).0, read("SELECT * FROM \"T\"").0);
        assert_ne!(read(text).0, fingerprint(text, StatementKind::Select, Some("other")));
    }

    #[test]
    fn is_the_same_in_every_release() {
        assert_eq!(Ok(read("SELECT * FROM t WHERE k = 1").0), "q40cf56327876".parse());
    }

    proptest! {
        #[test]
        fn any_text_has_a_short_form(text in r#"(SELECT|INSERT|ALTER) [a-cP1é"'(){}\[\]:;,=? ]{0,60}"#) {
            let (fingerprint, shown) = read(&text);
            prop_assert!(shown.len() <= 2 * text.len() + 30);
            prop_assert_eq!(fingerprint.to_string().parse(), Ok(fingerprint));
        }
    }
}
