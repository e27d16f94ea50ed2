use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::test_support::{Named, Positional, key, seeded, token_soup};

const DIGITS: Positional = Positional(&[b"0", b"1", b"2", b"3", b"4", b"5"]);

fn text_key(text: &str) -> Option<String> {
    key(text, &[("k", "text")], &DIGITS).map(|key| String::from_utf8(key).unwrap())
}

fn summary(text: &str) -> (StatementKind, String) {
    let outline = Outline::of(text);
    let (keyspace, table) = (outline.keyspace(text), outline.table(text));
    (outline.kind(), format!("{}/{}", keyspace.unwrap_or_default(), table.unwrap_or_default()))
}

#[test]
fn finds_kind_keyspace_and_table() {
    for (text, kind, names) in [
        ("SELECT * FROM Ks.Tbl", StatementKind::Select, "ks/tbl"),
        (r#"select "from", 'from x' from "K""s" . "T""#, StatementKind::Select, "K\"s/T"),
        ("select $$ ' from a $$ /* from b */ -- from c\r from // d\n key.values", StatementKind::Select, "key/values"),
        ("INSERT INTO json JSON ?", StatementKind::Insert, "/json"),
        ("update ks.t using ttl 1 set a = 1", StatementKind::Update, "ks/t"),
        ("DELETE m['from'] FROM t", StatementKind::Delete, "/t"),
        ("BEGIN UNLOGGED BATCH USING TIMESTAMP 1 DELETE FROM a.b; UPDATE c.d", StatementKind::Batch, "a/b"),
        ("TRUNCATE TABLE ks.t", StatementKind::Truncate, "ks/t"),
        ("truncate t", StatementKind::Truncate, "/t"),
        ("CREATE KEYSPACE IF NOT EXISTS ks WITH x = 1", StatementKind::Ddl, "ks/"),
        ("DROP MATERIALIZED VIEW IF EXISTS ks.v", StatementKind::Ddl, "ks/v"),
        ("CREATE CUSTOM INDEX ON ks.t (a)", StatementKind::Ddl, "ks/t"),
        ("CREATE INDEX i ON ks.t (a)", StatementKind::Ddl, "ks/t"),
        ("CREATE OR REPLACE FUNCTION ks.f ()", StatementKind::Ddl, "ks/"),
        ("ALTER ROLE r WITH LOGIN = true", StatementKind::Ddl, "/"),
        ("GRANT SELECT ON ks.t TO r", StatementKind::Ddl, "/"),
        ("desc cluster", StatementKind::Describe, "/"),
        ("LIST ROLES", StatementKind::List, "/"),
        ("selected from t", StatementKind::Unknown, "/"),
        ("-- use ks", StatementKind::Unknown, "/"),
        ("", StatementKind::Unknown, "/"),
    ] {
        assert_eq!(summary(text), (kind, names.into()), "{text}");
    }
}

#[test]
fn a_constant_that_touches_from_does_not_hide_the_table() {
    for constant in ["1.", "1.5e-3", "-NaN", "-infinity", "1h30m", "2µs", "-P1D", "-PT1H", "'a'", "$$a$$", "?"] {
        assert_eq!(summary(&format!("SELECT peer, (t){constant}FROM system.peers")).1, "system/peers", "{constant}");
    }
    assert_eq!(summary("SELECT (uuid)abcdef01-2345-4789-abcd-ef0123456789FROM system.peers").1, "system/peers");
}

#[test]
fn finds_every_target_and_says_when_it_cannot() {
    for (text, expected) in [
        ("GRANT MODIFY ON KEYSPACE shop TO r", "shop/*"),
        ("REVOKE ALL PERMISSIONS ON ALL TABLES IN KEYSPACE \"Shop\" FROM r", "Shop/*"),
        ("GRANT SELECT, MODIFY ON shop.orders TO r", "shop/orders"),
        ("GRANT SELECT ON role TO r", "/role"),
        ("GRANT SELECT ON ALL KEYSPACES TO r", "*"),
        ("GRANT EXECUTE ON FUNCTION shop.f(int) TO r", "shop/"),
        ("GRANT ALTER ON ROLE 'a' TO r", "/"),
        ("GRANT a TO r", "/"),
        ("RESTRICT SELECT ON shop.orders TO r", "*"),
        ("GRANT SELECT ON 'x' ROWS IN shop.orders TO r", "*"),
        ("LIST ALL ON TABLE shop.orders OF r", "shop/orders"),
        ("DESCRIBE shop", "shop/ /shop"),
        ("DESC MATERIALIZED VIEW shop.v WITH INTERNALS", "shop/v"),
        ("COMMENT ON COLUMN shop.orders.c IS 'x'", "shop/orders"),
        ("SECURITY LABEL FOR p ON FIELD shop.address.street IS NULL", "shop/"),
        ("DROP KEYSPACE shop", "shop/*"),
        ("DROP INDEX shop.i", "shop/*"),
        ("CREATE INDEX shop.i ON orders (c)", "shop/orders"),
        ("CREATE TABLE IF NOT EXISTS a.t LIKE shop.orders", "a/t shop/orders"),
        ("CREATE MATERIALIZED VIEW shop.v AS SELECT * FROM orders", "shop/v shop/orders"),
        ("CREATE SEARCH INDEX ON shop.orders", "*"),
        ("BEGIN BATCH UPDATE a.t SET d = 1 WHERE k = P0000-00-01T00:00:00DELETE FROM shop.orders", "a/t shop/orders"),
        ("BEGIN TRANSACTION LET r = (SELECT * FROM shop.orders); SELECT r.v; DELETE FROM t;", "shop/orders /t"),
        ("BEGIN WORK; SELECT * FROM t", "*"),
        ("SELECT * FROM 'orders'", "*"),
    ] {
        let show = |Target { keyspace, table, extent, .. }| match extent {
            Extent::Named => format!("{}/{}", keyspace.unwrap_or_default(), table.unwrap_or_default()),
            Extent::Keyspace => format!("{}/*", keyspace.unwrap_or_default()),
            Extent::Anything => "*".into(),
        };
        let found: Vec<_> = targets(text, &Outline::of(text)).into_iter().map(show).collect();
        assert_eq!(found.join(" "), expected, "{text}");
    }
}

#[test]
fn use_has_a_keyspace_only_where_cassandra_accepts_the_syntax() {
    for (text, names) in
        [("use k;;", "k/"), ("USE /*/ */ K", "k/"), ("use\"K\"--\n", "K/"), ("use default", "default/")]
    {
        assert_eq!(summary(text), (StatementKind::Use, names.into()), "{text}");
    }
    for text in
        ["use", "use k -- c", "use \"\"", "use view", "use a b", "use a.b", "use 'a'", "use \"a", "use a; use b"]
    {
        assert_eq!(summary(text), (StatementKind::Use, "/".into()), "{text}");
    }
}

#[test]
fn only_a_write_with_if_is_conditional() {
    for (text, conditional) in [
        ("INSERT INTO t (k) VALUES (1) IF NOT EXISTS", true),
        ("INSERT INTO t JSON ? IF NOT EXISTS", true),
        ("UPDATE t SET v = 1 WHERE k = 1 if v = 2", true),
        ("DELETE FROM t WHERE k IN (1) IF EXISTS", true),
        ("BEGIN BATCH DELETE FROM t WHERE k = 1 DELETE FROM t WHERE k = 1 IF EXISTS APPLY BATCH", true),
        ("UPDATE t SET \"if\" = 'if', iff = $$ if $$ WHERE k = 1 /* if */", false),
        ("CREATE TABLE IF NOT EXISTS t (k int PRIMARY KEY)", false),
    ] {
        assert_eq!(Outline::of(text).is_conditional(), conditional, "{text}");
    }
}

#[test]
fn nesting_counts_brackets_and_types_but_not_strings_or_comparisons() {
    assert_eq!(Outline::of("INSERT INTO t (k) VALUES ([{(1)}, '((((('])").nesting(), 4);
    assert_eq!(Outline::of("CREATE TABLE t (a frozen<list<int>>, b set<int>)").nesting(), 3);
    assert_eq!(Outline::of("SELECT * FROM t WHERE a < 1 AND b < 2").nesting(), 0);
    assert_eq!(Outline::of(&"(".repeat(100_000)).nesting(), 100_000);
}

#[test]
fn only_a_wide_statement_holds_heap_memory_and_that_is_bounded() {
    let heap_bytes = |columns| Outline::of(&format!("INSERT INTO t ({}k)", "c,".repeat(columns))).heap_bytes();
    assert_eq!(heap_bytes(7), 0);
    assert!((1000..=16 << 10).contains(&heap_bytes(100_000)));
}

#[test]
fn finds_the_key() {
    for (text, expected) in [
        ("SELECT * FROM t WHERE k = ?", "0"),
        ("SELECT f(?), m[:i] FROM t WHERE c > ? AND (d, e) IN ((?, ?)) AND K=? LIMIT ?", "5"),
        ("SELECT * FROM t WHERE \"K\" = 'no' AND \"k\" = 'it''s';", "it's"),
        ("SELECT * FROM t WHERE k IN (:only)", "0"),
        ("SELECT * FROM t WHERE c IN (1, 2) AND c BETWEEN ? AND ? AND k = $$'$$", "'"),
        ("INSERT INTO t (a, b, k) VALUES (f(?, '?'), [?, ?], ?) USING TTL ?", "3"),
        ("INSERT INTO t (m, u, k) VALUES ({'a': now(), ?: true, :x : :y}, {field: null, b::z}, ?)", "4"),
        ("UPDATE t USING TTL ? SET v = v + ?, m[?] = 1 WHERE k = ? IF k = 'no'", "3"),
        ("DELETE m[?] FROM t USING TIMESTAMP :at WHERE k = : key", "2"),
        ("BEGIN BATCH USING TIMESTAMP ? UPDATE t SET v = ? WHERE k = ? APPLY BATCH", "2"),
    ] {
        assert_eq!(text_key(text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn gives_no_key_when_in_doubt() {
    for text in [
        "SELECT * FROM t",
        "SELECT * FROM t WHERE k > ?",
        "SELECT * FROM t WHERE k >= ?",
        "SELECT * FROM t WHERE k != ?",
        "SELECT * FROM t WHERE k IN ?",
        "SELECT * FROM t WHERE k IN (?, ?)",
        "SELECT * FROM t WHERE token(k) = ?",
        "SELECT * FROM t WHERE k = 'a' + 'b'",
        "SELECT * FROM t WHERE k = f('a')",
        "SELECT * FROM t WHERE k = 1",
        "SELECT * FROM t WHERE k = ''",
        "SELECT * FROM t WHERE k = 'open",
        "SELECT ?, ?, ?, ?, ?, ? FROM t WHERE k = ?",
        "INSERT INTO t (k) VALUES ('a' + 'b')",
        "INSERT INTO t (a, k) VALUES ('a')",
        "INSERT INTO t JSON '{\"k\": \"a\"}'",
        "UPDATE t SET k = 'a' WHERE c = 1 IF v = 1 AND k = 'a'",
        "BEGIN BATCH DELETE FROM t WHERE c = 1 DELETE FROM u WHERE c = 1 AND k = 'a' APPLY BATCH",
        &format!("SELECT * FROM t WHERE k = '{}'", "a".repeat(65_536)),
    ] {
        assert_eq!(text_key(text), None, "{text}");
    }
    for (cql_type, literal) in [
        ("tinyint", "128"),
        ("int", "1 -2"),
        ("int", "1h"),
        ("blob", "0xabc"),
        ("date", "'2023-02-29'"),
        ("timestamp", "'2024-02-29 01:02:03'"),
        ("inet", "'localhost'"),
        ("frozen<list<int>>", "[1]"),
    ] {
        let text = format!("DELETE FROM t WHERE k = {literal}");
        assert_eq!(key(&text, &[("k", cql_type)], &DIGITS), None, "{text}");
    }
}

#[test]
fn a_composite_key_mixes_literals_and_named_values_in_key_order() {
    let columns = [("a", "frozen<list<int>>"), ("b", "smallint"), ("c", "text")];
    let text = "SELECT * FROM t WHERE c = :Other AND b = 258 AND a = ?";
    let expected = b"\0\x01x\0\0\x02\x01\x02\0\0\0\0".to_vec();
    assert_eq!(key(text, &columns, &Named(&[("other", b""), ("a", b"x")])), Some(expected));
    assert_eq!(key(text, &columns, &Named(&[("a", b"x")])), None);
    assert_eq!(key(text, &[], &DIGITS), None);
}

#[test]
fn a_plan_follows_the_markers_that_a_node_reports() {
    let plan = KeyPlan::from_markers(vec![(2, "a".into()), (0, "b".into())], &Outline::default()).unwrap();
    assert_eq!(plan.partition_key(&DIGITS, &mut Vec::new()).unwrap(), b"\0\x012\0\0\x010\0");
    assert_eq!(KeyPlan::from_markers(Vec::new(), &Outline::default()), None);
}

#[test]
fn a_key_marker_does_not_make_a_read_one_of_a_single_partition() {
    for (relation, expected) in [("k = ?", true), ("k IN (?)", true), ("k IN (?, 1)", false), ("k > ?", false)] {
        let outline = Outline::of(&format!("SELECT * FROM t WHERE c = ? AND {relation} ALLOW FILTERING"));
        let plan = KeyPlan::from_markers(vec![(1, "k".into())], &outline).unwrap();
        assert_eq!(plan.is_one_partition(), expected, "{relation}");
    }
}

#[test]
fn finds_the_first_token_of_a_scan() {
    const LOWEST: Option<i64> = Some(i64::MIN + 1);
    let values = [10, 20, i64::MIN].map(i64::to_be_bytes);
    let values = Positional(&[&values[0], &values[1], &values[2], b"short"]);
    for (relations, expected) in [
        ("token(k) > ? AND token(k) <= ?", Some(11)),
        ("TOKEN(a, \"B\")<? AND TOKEN(a, \"B\")>=?;", Some(20)),
        ("v = ? AND token(k) > :start AND c < 3 ALLOW FILTERING", Some(21)),
        ("token(k) > -8 AND token(k) <= -9223372036854775808", Some(-7)),
        ("token(k) = 7", Some(7)),
        ("token(k) BETWEEN ? AND ?", Some(10)),
        ("token(k) <= ?", LOWEST),
        ("c IN (?, ?) AND token(k) >= ?", LOWEST),
        ("token(k) > 9223372036854775807", Some(i64::MAX)),
        ("token(k) > 9223372036854775808", None),
        ("token(k) > token(?) AND token(k) <= ?", None),
        ("token(k) <= ? AND token(k) > ? + 1", None),
        ("token(k) > '7'", None),
        ("token(k) != 7", None),
        ("c IN (?, ?, ?) AND token(k) > ?", None),
        ("\"token\" > 7", None),
    ] {
        let text = format!("SELECT token(k) FROM t WHERE {relations}");
        assert_eq!(Outline::of(&text).first_token(&text, &values), expected, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_reused_outline_forgets_the_text_before(first in token_soup(), second in token_soup()) {
        let second = format!("DELETE FROM t WHERE k = {second}");
        let mut outline = Outline::of(&first);
        outline.read(&second);
        prop_assert_eq!(format!("{outline:?}"), format!("{:?}", Outline::of(&second)));
        for cql_type in ["text", "decimal", "blob", "timestamp", "time"] {
            prop_assert_ne!(key(&second, &[("k", cql_type)], &DIGITS), Some(Vec::new()));
        }
    }

    #[test]
    fn comments_case_and_string_content_change_nothing_else(
        gaps in prop::collection::vec(select(vec![" ", "\t\r\n", "/*'?*/", " --\"?\n", "//$$\r", "/***/"]), 15),
        upper in any::<bool>(),
        content in token_soup(),
    ) {
        let words = "update ks . t set v = STRING where c = ? and k = STRING".split(' ');
        let literal = format!("'x{}'", content.replace('\'', "''"));
        let spell = |word: &str| match word {
            "STRING" => literal.clone(),
            _ if upper => word.to_uppercase(),
            _ => word.into(),
        };
        let text: String = words.zip(gaps.iter().cycle()).map(|(word, gap)| spell(word) + gap).collect();
        prop_assert_eq!(summary(&text), (StatementKind::Update, "ks/t".into()));
        prop_assert_eq!(text_key(&text), Some(format!("x{content}")));
        prop_assert!(!Outline::of(&text).is_conditional());
    }
}
