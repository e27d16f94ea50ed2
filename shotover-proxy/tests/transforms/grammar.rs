//! What transforms are told that a statement touches, against what Cassandra's own parser finds in it.
//!
//! Statements are put together at random, often with nothing between two tokens. `SEED=n` gives other ones.

use fastrand::Rng;
use shotover::Kind;
use shotover::testing::Client;
use test_helpers::cluster::Version;
use test_helpers::cluster::grammar::{self, Named};

const STATEMENTS: usize = 30_000;
const CURRENT: &str = "current";
const TABLES: [&str; 5] = ["orders", "Items", "role", "function", "p1d"];

/// What a word in capitals with a `_` in front stands for.
fn choices(placeholder: &str) -> &'static [&'static str] {
    match placeholder {
        "_ANY" => &["_WRITE", "_READ", "_BATCH", "_BATCH", "_BATCH", "_TRANSACTION", "_ADMIN", "_ADMIN"],
        "_READ" => &[
            "select * from _TABLE",
            "select json a , ( int ) _VALUE from _TABLE where k = _VALUE allow filtering",
            "select distinct a + _VALUE from _TABLE where k in ( _VALUE , _VALUE ) limit 1",
        ],
        "_WRITE" => &[
            "insert into _TABLE ( k , v ) values ( _VALUE , _VALUE )",
            "insert into _TABLE json '{}' if not exists using ttl 1",
            "update _TABLE set v = _VALUE where k = _VALUE",
            "update _TABLE using timestamp 1 set m [ _VALUE ] = _VALUE where k = _VALUE if v = _VALUE",
            "delete from _TABLE where k = _VALUE",
            "delete m [ _VALUE ] from _TABLE where k = _VALUE if exists",
        ],
        "_BATCH" => &["begin batch _WRITE _WRITE apply batch", "begin unlogged batch _WRITE ; _WRITE apply batch ;"],
        "_TRANSACTION" => &[
            "begin transaction _READ ; _WRITE ; commit transaction",
            "begin transaction let r = ( select * from _TABLE where k = _VALUE ) ; select r . v ; commit transaction",
            "begin transaction let r = ( select v from _TABLE where k = 1 ) ; if r . v = _VALUE then _WRITE ; \
             end if commit transaction",
        ],
        "_ADMIN" => &[
            "grant modify on _RESOURCE to r",
            "revoke all permissions on _RESOURCE from 'r'",
            "truncate _TABLE",
            "truncate columnfamily _TABLE",
            "create table if not exists _TABLE ( k int primary key )",
            "create table _TABLE like _TABLE",
            "alter table if exists _TABLE add v int",
            "drop table _TABLE",
            "create custom index if not exists i on _TABLE ( v ) using 'x'",
            "create index on _TABLE ( v )",
            "drop index if exists _KEYSPACE . i",
            "create trigger g on _TABLE using 'x'",
            "drop trigger if exists g on _TABLE",
            "create materialized view v as select * from _TABLE where k is not null primary key ( k )",
            "alter keyspace _KEYSPACE with durable_writes = true",
            "drop keyspace if exists _KEYSPACE",
            "comment on table _TABLE is 'x'",
            "security label for p on keyspace _KEYSPACE is null",
        ],
        "_RESOURCE" => {
            &["_TABLE", "table _TABLE", "keyspace _KEYSPACE", "all tables in keyspace _KEYSPACE", "all keyspaces"]
        }
        "_TABLE" => &["_NAME", "_KEYSPACE . _NAME"],
        "_KEYSPACE" => &["shop", "\"Shop\"", "key", "all", "type", "custom"],
        "_NAME" => &["orders", "\"Items\"", "role", "function", "p1d"],
        "_VALUE" => {
            &["_CONSTANT", "_CONSTANT", "_CONSTANT", "_NOISE", "- _CONSTANT", "{ _CONSTANT : _VALUE }", "f ( )"]
        }
        "_CONSTANT" => &[
            "1",
            "-1",
            "1.",
            "1.5e-3",
            "1e3",
            "0x",
            "0xAb",
            "true",
            "null",
            "NaN",
            "-NaN",
            "-Infinity",
            "?",
            ":m",
            "''",
            "'a''delete'",
            "$$'$$",
            "$$$a$$",
            "1h30m",
            "-2µs",
            "3mo",
            "P1D",
            "-P1Y2M",
            "-PT1H",
            "-P1DT2M",
            "-P2W",
            "-P",
            "-PT",
            "-P1DT",
            "P0000-00-01T00:00:00",
            "-P0001-02-03T04:05:06",
            "abcdef01-2345-4789-abcd-ef0123456789",
            "12345678-1234-4789-abcd-ef012345678e",
        ],
        _ => unreachable!("{placeholder}"),
    }
}

fn write(random: &mut Rng, template: &str, text: &mut String) {
    const GAPS: [&str; 8] = ["\n", "\t", "/**/", "/*'*/", "/*/ from */", "--\"\r", "// $$\n", "/***/"];
    for word in template.split(' ') {
        match word {
            "_NOISE" => {
                let characters: Vec<_> = "--PPT0011.eExYMWDHSmsn:$'\"/*".chars().collect();
                text.extend((0..random.usize(1..7)).map(|_| characters[random.usize(..characters.len())]));
            }
            _ if word.starts_with('_') => {
                let choice = random.choice(choices(word)).unwrap();
                write(random, choice, text);
                // A value is where two lexers are most likely to part.
                if word == "_VALUE" && random.bool() {
                    text.truncate(text.trim_end_matches(' ').len());
                }
                continue;
            }
            _ if random.bool() && word.bytes().all(|byte| byte.is_ascii_lowercase()) => *text += &word.to_uppercase(),
            _ => *text += word,
        }
        *text += match random.u8(..40) {
            0 => "",
            1..5 => random.choice(GAPS).unwrap(),
            _ => " ",
        };
    }
}

fn kind_of(class: &str) -> Kind {
    let kinds = [
        ("ParsedInsert", Kind::Insert),
        ("ParsedUpdate", Kind::Update),
        ("DeleteStatement", Kind::Delete),
        ("SelectStatement", Kind::Select),
        ("TruncateStatement", Kind::Truncate),
    ];
    kinds.into_iter().find(|(part, _)| class.contains(part)).map_or(Kind::SchemaChange, |(_, kind)| kind)
}

/// How the proxy's reading falls short of Cassandra's.
fn fault(text: &str, names: &[Named]) -> Option<String> {
    let request = Client::default().in_keyspace(CURRENT).query(text);
    let targets: Vec<_> = request.targets().collect();
    for Named { class, keyspace, name, .. } in names {
        let keyspace = if keyspace.is_empty() { CURRENT } else { keyspace };
        let is_table = name == "*" || TABLES.contains(&&**name);
        let is_found = targets.iter().any(|target| {
            target.kind == kind_of(class)
                && target.may_touch_keyspace(keyspace)
                && (!is_table || target.may_touch_table(name))
        });
        // An index or a view that is given no keyspace takes its table's.
        if !is_found && (is_table || keyspace != CURRENT) {
            return Some(format!("{class} on {keyspace}.{name} is not among {targets:?}"));
        }
    }
    let is_data = request.kind() != Kind::SchemaChange;
    let reaches_all = targets.iter().any(|target| target.may_touch_keyspace("unnamed"));
    if reaches_all != names.iter().any(|it| it.keyspace == "*") || is_data && targets.len() != names.len() {
        return Some(format!("{targets:?} are more than {names:?}"));
    }
    let is_conditional = request.statements().any(|it| it.is_conditional());
    (is_data && !is_conditional && names.iter().any(|it| it.is_conditional)).then(|| "its IF was missed".into())
}

fn agrees_with(version: Version) {
    let seed = std::env::var("SEED").map_or(9042, |seed| seed.parse().unwrap());
    let (random, mut texts) = (&mut Rng::with_seed(seed), vec![String::new(); STATEMENTS]);
    texts.iter_mut().for_each(|text| write(random, "_ANY", text));

    let verdicts = grammar::parse(version, &texts);
    let valid: Vec<_> = texts.iter().zip(verdicts).filter_map(|(text, names)| Some((text, names?))).collect();
    assert!(valid.len() > STATEMENTS / 5, "only {} statements are valid", valid.len());
    let mut faults: Vec<_> = valid.iter().filter_map(|(text, names)| Some((text, fault(text, names)?))).collect();
    faults.sort_by_key(|(text, _)| text.len());
    assert!(faults.is_empty(), "SEED={seed}: {} faults, such as {:#?}", faults.len(), &faults[..faults.len().min(6)]);
}

#[test]
fn nothing_that_cassandra_4_1_would_touch_is_missed() {
    agrees_with(Version::V4_1);
}

#[test]
fn nothing_that_cassandra_5_0_would_touch_is_missed() {
    agrees_with(Version::V5_0);
}

#[test]
fn nothing_that_cassandra_6_0_would_touch_is_missed() {
    agrees_with(Version::V6_0);
}
