//! The keys of both files. `check` is given a wrong key at each place, and its complaint says what belongs there.

use super::snapshot::Lines;
use crate::port::BINARY;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

/// It resembles no real name, so the complaint lists them all and does not suggest one.
const WRONG: &str = "000000";
const DEEPEST: usize = 12;

pub fn of_both_files() -> Lines {
    let mut found = Place::config().explore("config.yaml ");
    found.extend(Place::topology().explore("topology.yaml "));
    for transform in transforms() {
        let place = Place::in_chain().under(&transform);
        found.extend(place.explore(&format!("transform {transform}")));
        // Every transform takes a name, which the complaints leave out.
        found.extend(place.under("name").explore(&format!("transform {transform}.name")));
    }
    found
}

pub fn transforms() -> Vec<String> {
    let Expected::Transform(names) = Place::in_chain().expected() else { panic!("a chain takes no transforms") };
    names
}

enum Expected {
    Keys(Vec<String>),
    /// One name, alone or with a value under it.
    Choice(Vec<String>),
    Transform(Vec<String>),
    List,
    /// In the complaint's words, such as "a whole number".
    Plain(String),
}

#[derive(Clone)]
enum Step {
    Key(String),
    Item,
}

#[derive(Clone)]
struct Place {
    file: &'static str,
    steps: Vec<Step>,
}

impl Place {
    fn config() -> Self {
        Self { file: "config.yaml", steps: Vec::new() }
    }

    fn topology() -> Self {
        Self { file: "topology.yaml", steps: Vec::new() }
    }

    fn in_chain() -> Self {
        Self::topology().under("sources").item().under("Cassandra").under("chain").item()
    }

    fn under(&self, key: &str) -> Self {
        self.then(Step::Key(key.into()))
    }

    fn item(&self) -> Self {
        self.then(Step::Item)
    }

    fn then(&self, step: Step) -> Self {
        Self { steps: [&self.steps[..], &[step]].concat(), ..*self }
    }

    /// A line for each value at or below this place, which is shown as `label`.
    fn explore(&self, label: &str) -> Lines {
        assert!(self.steps.len() <= DEEPEST, "{label} has no end; does `check` ignore its value?");
        let dot = if self.steps.is_empty() { "" } else { "." };
        let below = |names: Vec<String>, joint| {
            names.iter().flat_map(|name| self.under(name).explore(&format!("{label}{joint}{name}"))).collect()
        };
        match self.expected() {
            Expected::Keys(keys) if keys.is_empty() => [label.into()].into(),
            Expected::Keys(keys) => below(keys, dot),
            Expected::Choice(names) => below(names, "="),
            Expected::Transform(_) => [format!("{label}: a transform")].into(),
            Expected::List => self.item().explore(&format!("{label}[]")),
            Expected::Plain(what) => [format!("{label}: {what}")].into(),
        }
    }

    /// The file lacks the keys around this place, so other complaints come too. The most specific one counts.
    fn expected(&self) -> Expected {
        let output = self.check(json!({WRONG: null}));
        if let Some((before, after)) = output.split_once(&format!(" `{WRONG}`; ")) {
            let names = match after.lines().next().unwrap() {
                "none is expected here" => Vec::new(),
                list => list.strip_prefix("expected one of ").expect(&output).split(", ").map(String::from).collect(),
            };
            return match before.rsplit(' ').next().unwrap() {
                "key" => Expected::Keys(names),
                "transform" => Expected::Transform(names),
                _ => Expected::Choice(names),
            };
        }
        match output.lines().find_map(|line| line.strip_suffix(", found keys")?.split_once("expected ")) {
            Some((_, "a list")) => Expected::List,
            Some((_, what)) => Expected::Plain(what.into()),
            None if output.contains("expected a number, found nothing") => {
                Expected::Plain("a number for each name".into())
            }
            None if output.contains("a list of transforms") => Expected::List,
            None => panic!("`check` did not say what it expects:\n{output}"),
        }
    }

    /// What `check` prints when this place holds `value` and the other file is sound.
    fn check(&self, value: Value) -> String {
        let content = self.steps.iter().rfold(value, |inner, step| match step {
            Step::Key(key) => json!({key: inner}),
            Step::Item => json!([inner]),
        });
        let source = json!({"name": "sound", "listen_addr": "127.0.0.1:9042", "chain": ["NullSink"]});
        let folder = tempfile::tempdir().unwrap();
        let write = |name, content: Value| fs::write(folder.path().join(name), content.to_string()).unwrap();
        write("config.yaml", json!({"main_log_level": "info"}));
        write("topology.yaml", json!({"sources": [{"Cassandra": source}]}));
        write(self.file, content);
        let arguments = ["check", "-c", "config.yaml", "-t", "topology.yaml"];
        let output = Command::new(BINARY).args(arguments).current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}
