//! Writes names and text into CQL, so that they stay names and text.

use super::cursor::Cursor;
use super::lexer::Class;

pub fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The name, quoted only if some release of Cassandra could need that.
pub fn cql_name(name: &str) -> String {
    const ONCE_RESERVED: &str = "between commit default end let mbean mbeans replace then transaction unset";
    let word = Cursor::new(name).current();
    let is_plain = word.is_a(Class::Word) && word.source(name) == name && word.name(name) == name;
    if is_plain && !word.is_reserved(name) && !word.is_any(name, ONCE_RESERVED) {
        name.into()
    } else {
        quoted_name(name)
    }
}
