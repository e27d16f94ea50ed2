//! A statement as logs and the status page may show it.
//!
//! A value that is quoted wrongly, or not at all, reads as a name. So the text ends at the first name that
//! stands where a value belongs.

use super::cursor::Cursor;
use super::fingerprint::pieces;
use super::lexer::{Class, Lexeme};
use super::outline::StatementKind;

const MAX_TEXT_BYTES: usize = 1000;
/// These bound the cost of looking for a name among the earlier ones.
const MAX_COLUMN_BYTES: usize = 64;
const MAX_LOOK_BACK: usize = 16;

const ENDS_VALUE: &str = "and where if using order group limit allow per with primary from select insert update \
    delete apply then end commit";
/// Types, for hints and casts, and the keywords that can stand among values.
const AMONG_VALUES: &str = "ascii bigint blob boolean date decimal double duration float inet int smallint text time \
    timestamp timeuuid tinyint uuid varchar varint frozen list map tuple vector key default unset";
const ROLE_OPTIONS: &str = "password hashed generated superuser nosuperuser login options access all datacenters cidrs";

/// The statement on one line, with `?` for each value. It is cut short if it is long.
pub fn without_values(text: &str, kind: StatementKind) -> String {
    without_values_up_to(text, kind, MAX_TEXT_BYTES)
}

pub fn without_values_up_to(text: &str, kind: StatementKind, max_bytes: usize) -> String {
    let mut pieces: Vec<_> = pieces(text, kind).collect();
    // With a quote left open, any of the values may be the one that ended too early.
    if matches!(pieces.last(), Some(None)) && lexemes(text).any(|it| it.is_a(Class::Unterminated)) {
        pieces.truncate(pieces.iter().take_while(|piece| piece.is_some()).count() + 1);
    }
    if let Some(stray) = stray_role_option(&pieces, text).or_else(|| stray_value(&pieces, text, kind)) {
        pieces.splice(stray.., [None]);
    }
    let (mut shown, mut previous) = (String::new(), None::<Lexeme>);
    for piece in pieces {
        let is_keyword = |word: Lexeme| word.is_a(Class::Word) && is_keyword(word, text);
        let follows_name = previous.is_some_and(|it| it.is_name() && !is_keyword(it));
        let is_attached = match (previous.map(|it| it.class()), piece.map(|it| it.class())) {
            (Some(Class::Symbol(b'(' | b'[' | b'.')), _)
            | (_, Some(Class::Symbol(b')' | b']' | b',' | b'.' | b';'))) => true,
            (Some(Class::Symbol(b'<' | b'>' | b'!' | b'+' | b'-')), Some(Class::Symbol(b'='))) => true,
            (_, Some(Class::Symbol(b'['))) => follows_name,
            (_, Some(Class::Symbol(b'('))) => follows_name && kind != StatementKind::Insert,
            _ => shown.is_empty(),
        };
        shown.push_str(if is_attached { "" } else { " " });
        let source = piece.map_or("?", |piece| piece.source(text));
        let source = &source[..source.floor_char_boundary(max_bytes)];
        match piece {
            Some(word) if is_keyword(word) => shown.push_str(&source.to_ascii_uppercase()),
            Some(word) if word.is_a(Class::Word) => shown.push_str(&source.to_ascii_lowercase()),
            _ => shown.push_str(source),
        }
        if shown.len() > max_bytes {
            shown.truncate(shown.floor_char_boundary(max_bytes));
            return shown + "…";
        }
        previous = piece;
    }
    if kind == StatementKind::Unknown { "(not CQL that the proxy knows)".into() } else { shown }
}

/// Whether a quote is left open, or a word touches the end of a string, as when an apostrophe was not doubled.
pub fn is_misquoted(text: &str) -> bool {
    let touches_word = |it: Lexeme| text[it.span().end..].starts_with(char::is_alphanumeric);
    lexemes(text).any(|it| it.is_a(Class::Unterminated) || it.is_a(Class::String) && touches_word(it))
}

fn lexemes(text: &str) -> impl Iterator<Item = Lexeme> {
    let mut cursor = Cursor::new(text);
    std::iter::from_fn(move || (!cursor.at_end()).then(|| cursor.advance()))
}

fn is_keyword(word: Lexeme, text: &str) -> bool {
    word.is_reserved(text) || word.is_any(text, "as contains distinct exists filtering group json ttl values")
}

/// Whether `name` is only letters, digits and `_`. Any other may hold a value, as the selector `m['key']` does.
pub fn is_plain_name(name: &str) -> bool {
    name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The first word after a role's name that is not an option, and so may be a password.
fn stray_role_option(pieces: &[Option<Lexeme>], text: &str) -> Option<usize> {
    let is_any = |piece: &Option<Lexeme>, words| piece.is_some_and(|it| it.is_any(text, words));
    let [verb, object, ..] = pieces else { return None };
    if !(is_any(verb, "create alter") && is_any(object, "role user")) {
        return None;
    }
    let name = (2..pieces.len()).find(|&index| !is_any(&pieces[index], "if not exists"))?;
    let is_stray = |it: Lexeme| it.is_name() && !it.is_reserved(text) && !it.is_any(text, ROLE_OPTIONS);
    (name + 1..pieces.len()).find(|&index| pieces[index].is_some_and(is_stray))
}

/// The first name where a value belongs, unless it is a function, a type, or a column as in `c = c + 1`.
fn stray_value(pieces: &[Option<Lexeme>], text: &str, kind: StatementKind) -> Option<usize> {
    let is_symbol = |index: usize, symbol| {
        pieces.get(index).is_some_and(|piece| piece.is_some_and(|it| it.is_a(Class::Symbol(symbol))))
    };
    let starts_value = match kind {
        StatementKind::Ddl | StatementKind::List => "",
        StatementKind::Select => "in contains like between",
        _ => "in contains between values json",
    };
    // A quoted name with punctuation or spaces is more often a misquoted value than a column.
    let is_odd = |name: Lexeme| name.is_a(Class::QuotedName) && !is_plain_name(&name.name(text));
    let relations = pieces.iter().position(|piece| piece.is_some_and(|it| it.is(text, "where"))).unwrap_or(usize::MAX);
    // `value` is the depth of brackets at which the current value began.
    let (mut depth, mut value, mut is_lower_bound) = (0, None, false);
    for (index, lexeme) in pieces.iter().enumerate().filter_map(|(index, piece)| Some((index, (*piece)?))) {
        match lexeme.class() {
            Class::Symbol(b'(') => depth += 1,
            Class::Symbol(b'[') => (depth, value) = (depth + 1, value.or(Some(depth + 1))),
            Class::Symbol(b')' | b']') => (depth, value) = (depth - 1, value.filter(|&began| began < depth)),
            Class::Symbol(b',' | b';') => value = value.filter(|&began| began < depth),
            Class::Symbol(b'<' | b'>') if kind == StatementKind::Ddl => {}
            Class::Symbol(b'=' | b'<' | b'>') => value = value.or(Some(depth)),
            _ if lexeme.is_any(text, starts_value) => {
                (value, is_lower_bound) = (value.or(Some(depth)), lexeme.is(text, "between"));
            }
            _ if lexeme.is_any(text, ENDS_VALUE) => value = value.filter(|_| std::mem::take(&mut is_lower_bound)),
            _ if lexeme.is_name() && (value.is_some() || index > relations && is_odd(lexeme)) => {
                let is_function =
                    is_symbol(index + 1, b'(') || is_symbol(index + 1, b'.') && is_symbol(index + 3, b'(');
                let name = lexeme.source(text);
                let is_column = || {
                    name.len() <= MAX_COLUMN_BYTES
                        && pieces[index.saturating_sub(MAX_LOOK_BACK)..index]
                            .iter()
                            .flatten()
                            .any(|it| it.source(text).eq_ignore_ascii_case(name))
                };
                if !(is_function || is_keyword(lexeme, text) || lexeme.is_any(text, AMONG_VALUES) || is_column()) {
                    return Some(index);
                }
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Outline;

    fn shown(text: &str) -> String {
        without_values(text, Outline::of(text).kind())
    }

    #[test]
    fn a_value_is_hidden_however_it_is_quoted() {
        let forms = [
            "SELECT * FROM t WHERE a = _ AND b = 1",
            "SELECT * FROM t WHERE a >= f(1, _)",
            "SELECT * FROM t WHERE (a, b) = (_, 1)",
            "SELECT * FROM t WHERE a CONTAINS KEY _",
            "SELECT * FROM t WHERE a LIKE _",
            "SELECT * FROM t WHERE a BETWEEN 1 AND _",
            "SELECT m[_] FROM t",
            "INSERT INTO t (a, b) VALUES (1, _)",
            "INSERT INTO t JSON _",
            "UPDATE t SET a = 1, b = b + _ WHERE k = 1",
            "DELETE FROM t WHERE k = 1 IF a != _",
            "BEGIN BATCH DELETE FROM t WHERE k = 1 INSERT INTO t (a) VALUES (_) APPLY BATCH",
            "ALTER TABLE t WITH comment = _",
            "ALTER ROLE r WITH PASWORD = _",
            "CREATE USER IF NOT EXISTS u IDENTIFIED BY _",
        ];
        for value in ["\"secret@example.com\"", "\"secret\"", "secret", "secret.com", "‘secret’", "'O'secret'"] {
            for text in forms.map(|form| form.replace('_', value)) {
                assert!(!shown(&text).contains("secret"), "{text} is shown as {}", shown(&text));
            }
        }
        assert_eq!(shown("SELECT * FROM t WHERE email = \"a@example.com\""), "SELECT * FROM t WHERE email = ?");
        assert_eq!(shown("SELECT * FROM t WHERE \"a@example.com\" = email"), "SELECT * FROM t WHERE ?");
        assert_eq!(shown("UPDATE t SET a = 'the Smiths', secret street' WHERE k = 1"), "UPDATE t SET a = ?");
    }

    #[test]
    fn valid_statements_are_shown_to_their_end() {
        for text in [
            "SELECT \"Name\", f(a, b) AS c FROM t WHERE a = shop.g(?) AND b > ? ORDER BY b DESC LIMIT ?",
            "UPDATE t SET \"N\" = \"N\" + ?, l = ? + l, m[?] = (int) ? WHERE k = ? IF v = ? AND w IN ?",
            "INSERT INTO t (a, b) VALUES (?, ?) IF NOT EXISTS USING TTL ?",
            "CREATE TABLE t(a map < text, address > PRIMARY key, b int) WITH comment = ? AND caching = ?",
            "CREATE role IF NOT EXISTS ops WITH login = ? AND superuser = ?",
        ] {
            assert_eq!(shown(text), text);
        }
    }
}
