use super::{Document, decode, variables};
use serde::Deserialize;

#[derive(Debug, PartialEq, Deserialize)]
struct Sink {
    rack: String,
    timeout: u32,
    verify: Option<bool>,
}

fn expected() -> Sink {
    Sink { rack: "1".into(), timeout: 3000, verify: Some(true) }
}

fn read(text: &str) -> Result<Sink, String> {
    Document::new("sink.yaml", text).read().map_err(|error| error.to_string())
}

#[test]
fn every_spelling_reads_the_same() {
    for text in [
        "rack: 1\ntimeout: 3000\nverify: true",
        "\u{feff}---\r\nrack: '1'\r\ntimeout: \"3000\"\r\nverify: yes\r\n...\r\n",
        "{rack: 1, timeout: 3_000, verify: True}",
        r#"{"rack":"1","timeout":3e3,"verify":true}"#,
        "<<: [{timeout: 3000, rack: other}, {verify: on}]\nrack: &name 1",
        "rack: ${SHOTOVER_NEVER_SET:-1}\ntimeout: ${SHOTOVER_NEVER_SET:-3000}\nverify: true",
    ] {
        assert_eq!(read(text), Ok(expected()), "{text}");
    }
}

#[test]
fn an_alias_stands_for_its_anchor() {
    let text = "- &first {rack: 1, timeout: 3000, verify: true}\n- *first\n- {<<: *first, timeout: 5}";
    let sinks: Vec<Sink> = Document::new("", text).read().unwrap();
    assert_eq!(sinks, [expected(), expected(), Sink { timeout: 5, ..expected() }]);
}

#[test]
fn utf_16_is_read_in_either_order_if_it_has_its_mark() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let read = |text: &str| decode(text.encode_utf16().flat_map(order).collect());
        assert_eq!(read("\u{feff}rack: é").unwrap(), "rack: é");
        assert!(read("rack: a").unwrap_err().to_string().contains("line 1 is not UTF-8"));
    }
    assert!(decode(b"a: b\nrack: \xE9".into()).unwrap_err().to_string().contains("line 2 is not UTF-8"));
}

#[test]
fn a_mistake_is_shown_in_its_line() {
    let shown = "sink.yaml:2:1: unknown key `timeuot`; did you mean `timeout`?\n    2 | timeuot: 5\n      | ^";
    assert_eq!(read("rack: a\ntimeuot: 5"), Err(shown.into()));
}

#[test]
fn each_kind_of_mistake_is_named() {
    for (text, part) in [
        ("rack: a", "the key `timeout` is missing"),
        ("rack: a\ntimeout: soon", "2:10: expected a whole number, found `soon`"),
        ("rack: a\ntimeout: -1", "2:10: invalid value"),
        ("rack:\ntimeout: 1", "1:1: expected text, found nothing"),
        ("rack: a\nrack: b", "2:1: `rack` is given twice"),
        ("rack: [a", "not valid YAML"),
        ("rack: !Name a", "tags are not used"),
        ("rack: a\n---\nrack: b", "a second YAML document"),
        ("rack: ${SHOTOVER_NEVER_SET}", "SHOTOVER_NEVER_SET is not set"),
        ("rack: a\nrack: b\n<<: c", "has 2 mistakes"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(part), "{text}: {error}");
    }
}

#[test]
fn depth_and_aliases_are_bounded() {
    let doubling = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let deepening = (1..100).map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1));
    let long = format!("[&a {}, {}]", "x".repeat(100_000), "*a, ".repeat(200));
    let [doubling, deepening] =
        [String::from_iter(doubling), String::from_iter(deepening)].map(|it| format!("a0: &a0 x\n{it}"));
    for text in ["[".repeat(100) + &"]".repeat(100), doubling, deepening, long] {
        assert!(read(&text).unwrap_err().contains("counting aliases"));
    }
}

#[test]
fn variables_are_filled_in_once_as_a_shell_would() {
    let look_up = |name: &str| [("SET", "${SET}"), ("EMPTY", "")].iter().find(|it| it.0 == name).map(|it| it.1.into());
    let fill_in = |text| variables::fill_in(text, look_up);
    assert_eq!(fill_in("${SET:-x}/${EMPTY:-x}/${EMPTY}/${UNSET:-a:b}/$${SET}/$5").unwrap(), "${SET}/x//a:b/${SET}/$5");
    for bad in ["${UNSET}", "${SET", "${}", "${A B}", "${A:-${B}}"] {
        assert!(fill_in(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_mistake_does_not_quote_a_password() {
    for text in ["keystore_password: hunter2", r#"{"rack": "a", "password": "hunter2"}"#] {
        let error = read(text).unwrap_err();
        assert!(error.contains("password") && !error.contains("hunter2"), "{error}");
    }
}
