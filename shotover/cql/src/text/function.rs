//! Which of Cassandra's functions give the same result each time.

use super::cursor::Cursor;
use super::lexer::{Class, Lexeme};

/// The native functions whose result depends on their arguments alone, besides the conversions to and from a blob.
const PURE_FUNCTIONS: &str = "token to_date to_timestamp to_unix_timestamp min_timeuuid max_timeuuid";
const NATIVE_TYPES: &str = "ascii bigint boolean date decimal double duration float inet int smallint text time \
                            timestamp timeuuid tinyint uuid varchar varint";
/// Those that only a read has use for. `ttl` is not among them, since it counts down.
const STEADY_SELECTORS: &str = "count min max sum avg cast writetime maxwritetime to_json floor abs exp log log10 \
                                round map_keys map_values collection_count collection_min collection_max \
                                collection_sum collection_avg similarity_cosine similarity_euclidean \
                                similarity_dot_product";
/// The words of a SELECT that can stand before a bracket without being a function.
const KEYWORDS: &str = "select distinct json where and in contains key of between";

pub fn is_pure_native(function: &str) -> bool {
    let converted = ["_as_blob", "asblob"].iter().filter_map(|suffix| function.strip_suffix(suffix));
    let mut converted = converted.chain(["blob_as_", "blobas"].iter().filter_map(|it| function.strip_prefix(it)));
    converted.any(|name| NATIVE_TYPES.split(' ').any(|native| native == name)) || is_among(PURE_FUNCTIONS, function)
}

/// Before Cassandra 5.0, the names had no underscores.
fn is_among(names: &str, function: &str) -> bool {
    names.split(' ').any(|name| name == function || name.bytes().filter(|&byte| byte != b'_').eq(function.bytes()))
}

/// Whether a SELECT may call a function whose value changes, such as `now()`. Any user's function may.
pub fn may_call_changing_function(select: &str) -> bool {
    if !select.contains('(') {
        return false;
    }
    let is_steady = |word: Lexeme| {
        let name = word.name(select);
        word.is_any(select, KEYWORDS) || is_among(STEADY_SELECTORS, &name) || is_pure_native(&name)
    };
    let (mut cursor, mut follows_dot) = (Cursor::new(select), false);
    while !cursor.at_end() {
        let lexeme = cursor.advance();
        if lexeme.is_name() && cursor.at_symbol(b'(') && (follows_dot || !is_steady(lexeme)) {
            return true;
        }
        follows_dot = lexeme.is_a(Class::Symbol(b'.'));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_functions_known_to_be_steady_pass() {
        for (select, may_change) in [
            ("SELECT now FROM t WHERE a = 'now()' /* uuid() */", false),
            ("SELECT COUNT(*), writetime(a), toJson(b) FROM t WHERE k IN (1, 2) AND (c, d) > (?, ?)", false),
            ("SELECT CAST(a AS text) FROM t WHERE token(k) > 0 AND c > minTimeuuid(?)", false),
            ("SELECT NOW /**/ () FROM t", true),
            ("SELECT \"uuid\"() FROM t", true),
            ("SELECT a FROM t WHERE c < toTimestamp(now())", true),
            ("SELECT a FROM t WHERE c < current_date() - 1d", true),
            ("SELECT ttl(a) FROM t", true),
            ("SELECT own(a) FROM t", true),
            ("SELECT shop.max(a) FROM t", true),
        ] {
            assert_eq!(may_call_changing_function(select), may_change, "{select}");
        }
    }
}
