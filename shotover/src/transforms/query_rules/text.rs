//! What the rules need to know of a statement's text.

use crate::{Kind, Statement};
use shotover_cql::text::{Cursor, Fingerprint, Outline, batch_statements};

/// Whether `wanted` is the fingerprint of the statement, or of one inside its batch or transaction.
pub(super) fn has_fingerprint(statement: Statement, wanted: Fingerprint) -> bool {
    let is_wanted = |span| {
        let text = &statement.text()[span];
        let outline = Outline::of(text);
        let keyspace = outline.keyspace(text);
        shotover_cql::text::fingerprint(
            text,
            outline.kind(),
            keyspace.as_deref().or(statement.inner.current_keyspace()),
        ) == wanted
    };
    statement.fingerprint() == wanted
        || statement.kind() == Kind::Batch && batch_statements(statement.text()).any(is_wanted)
}

pub(super) fn allows_filtering(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    cursor.skip_past("allow");
    cursor.at("filtering")
}

/// Whether the WHERE gives each of `columns` a value, or a list of them. A range of tokens does not.
pub(super) fn restricts_all(text: &str, columns: &[String]) -> bool {
    let mut relations = Cursor::new(text);
    relations.skip_past("where");
    columns.iter().all(|column| {
        let mut cursor = relations.clone();
        while !cursor.at_end() {
            if cursor.take_name().is_some_and(|name| name.names(text, column))
                && (cursor.at_symbol(b'=') || cursor.at("in"))
            {
                return true;
            }
            cursor.skip_past("and");
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_allow_filtering_only_as_keywords() {
        assert!(allows_filtering("SELECT * FROM t WHERE a = 1 allow /**/ Filtering;"));
        assert!(!allows_filtering("SELECT filtering FROM t WHERE a = 'ALLOW FILTERING' /* allow filtering */"));
    }

    #[test]
    fn a_key_needs_a_value_for_every_column() {
        for (clause, expected) in [
            ("WHERE a = 1 AND \"B\" = ?", true),
            ("WHERE c > 0 AND \"B\" IN (1, 2) AND A IN ?", true),
            ("", false),
            ("WHERE a = 1", false),
            ("WHERE a = 1 AND b = 2", false),
            ("WHERE a = 1 AND \"B\" > 2 ALLOW FILTERING", false),
            ("WHERE token(a, \"B\") > 0", false),
            ("WHERE a = 1 AND c = 'and \"B\" = 2'", false),
        ] {
            assert_eq!(
                restricts_all(&format!("SELECT a FROM t {clause}"), &["a".into(), "B".into()]),
                expected,
                "{clause}"
            );
        }
    }
}
