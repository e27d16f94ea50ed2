use super::*;
use crate::cluster::schema::ColumnRow;
use crate::message::{Session, SessionIdentity};
use crate::prepared::{Definition, Prepared};
use shotover_cql::protocol::envelope::Header;
use std::sync::Arc;
use test_helpers::wire::{self, BatchEntry, BatchKind, Request, Value};
use tokio::time::Instant;

fn schema() -> Schema {
    let mut schema = Schema {
        altering_tables: Some([("ks".into(), ["audited".into()].into_iter().collect())].into_iter().collect()),
        functions: Some(["todate".into()].into_iter().collect()),
        ..Schema::default()
    };
    let mut add = |keyspace, table, name, cql_type| {
        schema.add_column(ColumnRow { keyspace, table, name, kind: "regular", position: -1, cql_type })
    };
    let plain = [("k", "int"), ("v", "text"), ("s", "set<int>"), ("m", "map<int, int>"), ("f", "frozen<list<int>>")];
    for (keyspace, table) in [("ks", "t"), ("ks", "lists"), ("ks", "audited"), ("other", "t"), ("system", "t")] {
        plain.iter().for_each(|(name, cql_type)| add(keyspace, table, name, cql_type));
    }
    add("ks", "lists", "l", "list<int>");
    add("ks", "counts", "n", "counter");
    schema
}

/// The client uses `ks`. A prepared id is the text of a statement that was prepared in `other`.
fn judge(schema: &Schema, request: Request) -> bool {
    let envelope = request.encode(wire::Version::V4, 1).to_bytes();
    let (header, _) = Header::read(&envelope).unwrap().unwrap();
    let session = Session::new(SessionIdentity::new(Version::V4, None, Some("ks".into())), Default::default());
    let look_up =
        |id: &[u8]| Some(Arc::new(Prepared::new(Definition::new(str::from_utf8(id).ok()?, Some("other")))).into());
    let request = CheckedRequest::read(header, &envelope[Header::LENGTH..], session, Instant::now(), look_up);
    schema.is_idempotent(&request.unwrap())
}

fn is_idempotent(request: impl Into<Request>) -> bool {
    judge(&schema(), request.into())
}

fn stamped(text: &str) -> Request {
    Request::query(text).timestamp(1)
}

#[test]
fn a_write_that_makes_the_same_cells_needs_only_a_timestamp() {
    for text in [
        "INSERT INTO t (k, v, f) VALUES (1, 'if now()', [1, -2]) USING TTL 60;",
        r#"insert into "ks".T ("k", V) values (?, {a: :a, "b": (null, 1h, -NaN), c: {}})"#,
        r#"INSERT INTO t JSON '{"k": 1, "v": "now and then, caf\u00e9"}' DEFAULT UNSET"#,
        "UPDATE t SET s = s + {1}, m = m - ?, s += ?, m[1 + 2] = -3 * 4, v.field = true WHERE k IN (1, 2)",
        "UPDATE t SET v = blobAsText(text_as_blob('a')) WHERE k = toTimestamp(min_timeuuid(?))",
        "UPDATE lists SET v = 'a' WHERE k IN ?",
        "DELETE FROM lists WHERE k = 1 AND (c, d) >= (1, 2) AND c < 3",
        "DELETE m[?], v FROM other.t WHERE k = :k",
        "BEGIN UNLOGGED BATCH DELETE FROM t WHERE k = 1 DELETE FROM lists WHERE k = 1; APPLY BATCH",
    ] {
        assert!(is_idempotent(stamped(text)), "{text}");
        assert!(!is_idempotent(text), "{text}");
        assert!(!is_idempotent(Request::prepare(text)), "{text}");
    }
}

#[test]
fn no_timestamp_makes_up_for_a_doubt() {
    for text in [
        "INSERT INTO t (k) VALUES (1) IF NOT EXISTS",
        "BEGIN BATCH DELETE FROM t WHERE k = 1; UPDATE t SET v = 'a' WHERE k = 1 IF v = 'b' APPLY BATCH",
        "BEGIN TRANSACTION DELETE FROM t WHERE k = 1; COMMIT TRANSACTION",
        "UPDATE counts SET n = n + 1 WHERE k = 1",
        "DELETE FROM counts WHERE k = 1",
        "INSERT INTO lists (k, l) VALUES (1, [1])",
        "INSERT INTO lists JSON '{}'",
        "UPDATE lists SET l = [1] + l WHERE k = 1",
        "UPDATE lists SET l[0] = 1 WHERE k = 1",
        "DELETE l[0] FROM lists WHERE k = 1",
        "UPDATE t SET v = v + 'a' WHERE k = 1",
        "UPDATE t SET v += 'a' WHERE k = 1",
        "UPDATE t SET s = m + {1} WHERE k = 1",
        "UPDATE t SET m = {1: now ()} WHERE k = 1",
        r#"DELETE m["uuid"()] FROM t WHERE k = 1"#,
        "DELETE FROM t WHERE k = 1 AND c < toTimestamp(now())",
        "DELETE FROM t WHERE k = 1 AND c < 'Now'",
        "DELETE FROM t WHERE k = ks.textAsBlob('a')",
        "DELETE FROM t WHERE k = toDate(1)",
        "DELETE FROM t WHERE k = diceAsBlob(1)",
        r#"INSERT INTO t JSON '{"v": "NOW"}'"#,
        r#"INSERT INTO t JSON '{"m": {"\"now\"": 1}}'"#,
        r#"INSERT INTO t JSON '{"v": "\u006eow"}'"#,
        r#"INSERT INTO t (k) VALUES (fromJson('"now"'))"#,
        "DELETE FROM audited WHERE k = 1",
        "DELETE FROM unknown WHERE k = 1",
        "DELETE unknown FROM t WHERE k = 1",
        "DELETE FROM system.t WHERE k = 1",
        "DELETE FROM t USING TIMEOUT 1s WHERE k = 1",
        "DELETE FROM t WHERE k = 1; TRUNCATE t",
        "TRUNCATE t",
        "DROP TABLE t",
        "SELECT * FROM t WHERE k = 1",
        "",
    ] {
        assert!(!is_idempotent(stamped(text)), "{text}");
    }
    let json = |json| stamped("INSERT INTO t JSON ?").value(json);
    assert!(is_idempotent(json(r#"{"v": "then"}"#)) && !is_idempotent(json(r#"{"v": "now"}"#)));
}

#[test]
fn using_timestamp_counts_when_it_is_set_and_covers_every_write() {
    let update = |using| Request::query(format!("UPDATE t USING {using} SET v = 'a' WHERE k = 1"));
    let (own, bare) = ("DELETE FROM t USING TIMESTAMP 1 WHERE k = 1", "DELETE FROM t WHERE k = 1");
    let batch = || Request::batch(BatchKind::Logged).statement(own);
    for (request, expected) in [
        (update("TIMESTAMP -5"), true),
        (update("TTL ? AND TIMESTAMP ?").value(Value::Unset).value(7_i64), true),
        (update("TTL ? AND TIMESTAMP ?").value(7_i64).value(Value::Unset), false),
        (update("TIMESTAMP ?").value(Value::Unset).timestamp(1), true),
        (update("TIMESTAMP ?").named("[timestamp]", 7_i64), true),
        (update("TIMESTAMP :at").named("other", 7_i64).named("at", Value::Unset).named("at", 7_i64), false),
        (update("TIMESTAMP 1 AND TIMESTAMP ?").value(Value::Unset), false),
        (format!("BEGIN BATCH USING TIMESTAMP 1 {bare} {bare} APPLY BATCH").into(), true),
        (format!("BEGIN BATCH {own} {own} APPLY BATCH").into(), true),
        (format!("BEGIN BATCH {own} {bare} APPLY BATCH").into(), false),
        (batch().statement(own), true),
        (batch().statement(bare), false),
        (batch().statement(bare).timestamp(1), true),
    ] {
        assert_eq!(is_idempotent(request.clone()), expected, "{request:?}");
    }
}

#[test]
fn a_prepared_statement_means_the_table_of_the_keyspace_that_it_was_prepared_in() {
    assert!(is_idempotent(Request::execute(b"DELETE FROM t WHERE k = 1").timestamp(1)));
    assert!(!is_idempotent(Request::execute(b"DELETE FROM lists WHERE k = 1").timestamp(1)));
}

#[test]
fn what_a_node_would_not_tell_is_in_doubt() {
    let (plain, call) = (stamped("DELETE FROM t WHERE k = 1"), stamped("DELETE FROM t WHERE k = intAsBlob(1)"));
    let no_functions = Schema { functions: None, ..schema() };
    assert!(judge(&no_functions, plain.clone()) && !judge(&no_functions, call));
    assert!(!judge(&Schema { altering_tables: None, ..schema() }, plain));
}

#[test]
fn the_work_is_bounded() {
    let nested = |depth| format!("DELETE FROM t WHERE k = {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(is_idempotent(stamped(&nested(200_000))));
    let entry = BatchEntry::Id(nested(30_000).into_bytes());
    let batch = |count| (0..count).fold(Request::batch(BatchKind::Logged), |it, _| it.statement(entry.clone()));
    assert!(is_idempotent(batch(2).timestamp(1)) && !is_idempotent(batch(20).timestamp(1)));
}
