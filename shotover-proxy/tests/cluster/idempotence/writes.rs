//! Puts writes together at random. Most are harmless, and the others know what their hazards are.

use anyhow::Result;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use test_helpers::wire::{BatchEntry, BatchKind, Client, Request, Value};

/// Later than the rows that are there at the start, and earlier than any clock.
const TIMESTAMP: i64 = 2000;

pub const HAZARDS: [&str; 11] = [
    "no-timestamp",
    "unset-timestamp",
    "condition",
    "counter",
    "list",
    "json-list",
    "trigger",
    "function",
    "shadowed-function",
    "now",
    "json-now",
];

/// What a word with a `_` in front stands for. `?type` is a bound value, `!hazard` marks one, and `#` is the key.
fn choices(placeholder: &str) -> &'static [&'static str] {
    match placeholder {
        "_STATEMENT" => {
            &["_WRITE", "_WRITE", "_WRITE", "_WRITE", "_WRITE", "_WRITE", "_BATCH", "_BATCH", "_UNBATCHABLE"]
        }
        "_BATCH" => &[
            "BEGIN BATCH _WRITE ; _WRITE ; APPLY BATCH",
            "begin unlogged batch _WRITE _WRITE apply batch ;",
            "BEGIN BATCH USING _TIMESTAMP UPDATE _TABLE SET _SET WHERE _ROW \
             DELETE _CELL FROM _TABLE WHERE _ROW APPLY BATCH",
        ],
        "_UNBATCHABLE" => &[
            "!counter UPDATE twin_counts SET n = n + ?bigint WHERE _ROW",
            "!counter BEGIN COUNTER BATCH UPDATE twin_counts SET n -= 2 WHERE _ROW APPLY BATCH",
            "!counter DELETE FROM twin_counts WHERE _ROW",
            "!condition INSERT INTO _TABLE (k, c, v) VALUES ( # , 3, _TEXT ) IF NOT EXISTS",
            "!condition UPDATE _TABLE SET _SET WHERE k = # AND c = 1 if v != 'if'",
            "!condition BEGIN BATCH DELETE i FROM _TABLE WHERE k = # AND c = 1 IF EXISTS APPLY BATCH",
        ],
        "_WRITE" => {
            &["_INSERT", "_INSERT", "_UPDATE", "_UPDATE", "_UPDATE", "_UPDATE", "_DELETE", "_DELETE", "_OF_LIST"]
        }
        "_INSERT" => &[
            "INSERT INTO _TABLE (k, c, v, i, t) VALUES ( # , _C , _TEXT , _INT , _TIME ) _USING",
            "insert into _TABLE (c, K, s, \"m\", b) values ( _C , # , _INTS , _MAP , _BLOB ) _USING",
            "INSERT INTO _TABLE (k, c, u, f, id) VALUES ( # , _C , {a: _INT , z: _TIME }, [ 1, 2 ], _ID ) _USING",
            "INSERT INTO _TABLE (k, note) VALUES ( # , _TEXT ) _USING",
            "INSERT INTO twin_plain JSON _JSON _DEFAULT _USING",
        ],
        "_UPDATE" => {
            &["UPDATE _TABLE _USING SET _SET WHERE _ROW", "UPDATE _TABLE _USING SET _SET , d = 1h30m WHERE _ROW"]
        }
        "_DELETE" => &[
            "DELETE _CELL FROM _TABLE _USING_NO_TTL WHERE _ROW",
            "DELETE FROM _TABLE _USING_NO_TTL WHERE _ROW",
            "DELETE FROM _TABLE _USING_NO_TTL WHERE k = #",
            "DELETE FROM _TABLE _USING_NO_TTL WHERE k IN ( # ) AND (c) >= ( _C ) AND (c) < (3)",
        ],
        "_OF_LIST" => &[
            "!list INSERT INTO twin_lists (k, c, l) VALUES ( # , _C , [7, 8] ) _USING",
            "!list UPDATE twin_lists _USING SET _LIST_CHANGE WHERE _ROW",
            "!list DELETE l[0] FROM twin_lists _USING_NO_TTL WHERE k = # AND c = 1",
            r#"!json-list INSERT INTO twin_lists JSON '{"k": # , "c": 1, "l": [7]}' _DEFAULT _USING"#,
        ],
        "_LIST_CHANGE" => &["l = [7]", "l = l + ?ints", "l = [7] + l", "l += [7]", "l = l - [1]", "l = null"],
        "_SET" => &[
            "v = _TEXT",
            "i = _INT , note = _TEXT",
            "t = _TIME",
            "b = _BLOB",
            "id = _ID",
            "s = _INTS",
            "s = s + _INTS",
            "S = \"s\" - _INTS",
            "s += {9}, m -= {1}",
            "m = _MAP",
            "m = m + _MAP",
            "m[ _C ] = _TIME",
            "u.a = _INT",
            "u = {z: _TIME }",
            "f = ?ints , p = ( _INT , _TIME )",
            "e = [0.5, -1e3], x = NaN",
        ],
        "_CELL" => &["v", "i, s", "m[ _C ]", "u.a", "f"],
        "_TABLE" => &["_SAFE_TABLE", "_SAFE_TABLE", "_SAFE_TABLE", "_SAFE_TABLE", "_OTHER_TABLE"],
        "_SAFE_TABLE" => &["twin_plain", "rf1.twin_lists", "RF1 . \"twin_plain\""],
        "_OTHER_TABLE" => &["twin_lists", "twin_lists", "!trigger twin_audited"],
        "_ROW" => &["k = # AND c = _C", "c IN (1, 3) AND k = #"],
        "_C" => &["1", "2", "3", "?row"],
        "_USING" => &[
            "_USING_NO_TTL",
            "_USING_NO_TTL",
            "!no-timestamp USING TTL 100900",
            "USING TTL ?ttl AND _TIMESTAMP",
            "USING TIMESTAMP 1500 AND _TIMESTAMP",
        ],
        "_USING_NO_TTL" => &["!no-timestamp", "USING _TIMESTAMP", "USING _TIMESTAMP"],
        "_TIMESTAMP" => &[
            "TIMESTAMP 2000",
            "TIMESTAMP 1000",
            "TIMESTAMP ?timestamp",
            "TIMESTAMP ?timestamp",
            "!unset-timestamp TIMESTAMP ?unset",
        ],
        "_DEFAULT" => &["", "DEFAULT UNSET", "DEFAULT NULL"],
        "_JSON" => &[
            r#"'{"k": # , "c": 1, "v": "known", "s": [5], "t": "77"}'"#,
            r#"'{"k": # , "c": 3, "m": {"1": "2031-05-17 18:00Z"}}'"#,
            "?json",
            "!json-now ?json-now",
            r#"!json-now '{"k": # , "c": 1, "t": "n\u006fw"}'"#,
        ],
        "_TEXT" => &["'new'", "'IF now() -- ?'", "$$it's$$", "?text", "?unset", "null", "blobAsText(0x41)"],
        "_INT" => &["5", "-5", "2 * (3 + 4)", "?row", "?null", "blob_as_int(intAsBlob(6))"],
        "_INTS" => &["{1}", "{2, 7}", "?ints", "{ 1 + 2 }"],
        "_MAP" => &["{1: 5}", "{2: 9, 3: to_timestamp( _ID )}", "{2: _CHANGING_TIME }", "{}"],
        "_TIME" => &["77", "78", "?bigint", "'2031-05-17 18:00+0200'", "to_timestamp( _ID )", "_CHANGING_TIME"],
        "_CHANGING_TIME" => {
            &["!now 'now'", "!now $$NOW$$", "!function currentTimestamp()", "toTimestamp(maxTimeuuid(5))"]
        }
        "_ID" => {
            &["minTimeuuid(5)", "max_timeuuid('2031-05-17 18:00Z')", "50554d6e-29bb-11e5-b345-feff819cdc9f", "_NEW_ID"]
        }
        "_NEW_ID" => &["!function now()", "!function system.now ( )", "!function \"now\"()"],
        "_BLOB" => {
            &["0xcafe", "textAsBlob('a')", "!function uuidAsBlob(uuid())", "!shadowed-function booleanAsBlob('a')"]
        }
        _ => panic!("{placeholder} stands for nothing"),
    }
}

/// One statement with its values, each under the name that its marker has if markers are named.
#[derive(Debug, Default)]
struct Statement {
    text: String,
    values: Vec<(String, Value)>,
    is_prepared: bool,
}

/// One request for one partition. The same seed gives the same request for any other.
#[derive(Debug)]
pub struct Write {
    key: i32,
    statements: Vec<Statement>,
    batch: Option<BatchKind>,
    has_default_timestamp: bool,
    has_named_values: bool,
    pub hazards: BTreeSet<&'static str>,
}

impl Write {
    pub fn new(seed: u64, key: i32) -> Self {
        let random = &mut Rng::with_seed(seed);
        let batch = [BatchKind::Logged, BatchKind::Unlogged].get(random.usize(..12)).copied();
        let mut write = Self {
            key,
            statements: Vec::new(),
            batch,
            has_default_timestamp: random.u8(..3) > 0,
            has_named_values: batch.is_none() && random.u8(..4) == 0,
            hazards: BTreeSet::new(),
        };
        for template in if batch.is_some() { &["_WRITE", "_WRITE"][..] } else { &["_STATEMENT"] } {
            let mut statement = Statement { is_prepared: random.u8(..3) == 0, ..Statement::default() };
            write.expand(template, &mut statement, random);
            write.statements.push(statement);
        }
        if write.has_default_timestamp {
            write.hazards.retain(|hazard| !hazard.ends_with("timestamp"));
        }
        write
    }

    pub fn mentions(&self, table: &str) -> bool {
        self.statements.iter().any(|statement| statement.text.contains(table))
    }

    /// Prepares what has to be, and adds the text of each id to `texts`.
    pub async fn request(&self, client: &mut Client, texts: &mut BTreeMap<Vec<u8>, String>) -> Result<Request> {
        let mut request = Request::batch(self.batch.unwrap_or(BatchKind::Logged));
        for Statement { text, values, is_prepared } in &self.statements {
            let (mut alone, mut entry) = (Request::query(text), BatchEntry::from(text.as_str()));
            if *is_prepared {
                let prepared = client.prepare(text).await?;
                (alone, entry) = (prepared.execute(), BatchEntry::from(&prepared));
                texts.insert(prepared.id, text.clone());
            }
            request = if self.batch.is_some() { request.statement(entry) } else { alone };
            request = match self.has_named_values {
                true => values.iter().rev().fold(request, |request, (name, value)| request.named(name, value.clone())),
                false => request.values(values.iter().map(|(_, value)| value.clone())),
            };
        }
        Ok(if self.has_default_timestamp { request.timestamp(TIMESTAMP) } else { request })
    }

    fn expand(&mut self, template: &'static str, statement: &mut Statement, random: &mut Rng) {
        for word in template.split(' ') {
            match word.split_at_checked(1) {
                Some(("_", _)) => self.expand(random.choice(choices(word)).unwrap(), statement, random),
                Some(("!", hazard)) if hazard != "=" => drop(self.hazards.insert(hazard)),
                Some(("#", "")) => statement.text += &format!("{} ", self.key),
                Some(("?", kind)) if kind != "'" => {
                    let name = format!("value{}", statement.values.len());
                    statement.text += &if self.has_named_values { format!(":{name} ") } else { "? ".into() };
                    statement.values.push((name, self.value(kind, random)));
                }
                _ => statement.text += &format!("{word} "),
            }
        }
    }

    fn value(&self, kind: &str, random: &mut Rng) -> Value {
        let json = |time| format!(r#"{{"k": {}, "c": 2, "t": {time}}}"#, self.key).into();
        match kind {
            "row" => random.i32(1..=3).into(),
            "bigint" => random.i64(1..100).into(),
            "timestamp" => TIMESTAMP.into(),
            "ttl" => 100_900.into(),
            "text" => "now".into(),
            "ints" => Value::list([2, random.i32(3..9)]),
            "json" => json("77000000000"),
            "json-now" => json("\"now\""),
            "null" => Value::Null,
            "unset" => Value::Unset,
            _ => panic!("no value is a {kind}"),
        }
    }
}
