//! Commands, arguments and flags with their values and defaults, as `--help` lists them.

use super::snapshot::Lines;
use crate::port::BINARY;
use std::process::Command;
use test_helpers::tools;

/// A line that is indented further continues the entry above it.
const DEEPEST_ENTRY: usize = 6;

pub fn of_every_command() -> Lines {
    of_command(&[])
}

fn of_command(words: &[&str]) -> Lines {
    let help = tools::run(Command::new(BINARY).args(words).arg("--help"));
    let command = [&["shotover-proxy"], words].concat().join(" ");
    let (_, from_usage) = help.split_once("Usage: ").expect("no usage line");
    let (usage, sections) = from_usage.split_once('\n').unwrap();
    let mut found = Lines::from([usage.to_owned()]);
    for Entry { section, name, text } in entries(sections) {
        match (section, name) {
            // It takes no `--help` of its own.
            ("Commands:", "help") => {}
            ("Commands:", _) => found.extend(of_command(&[words, &[name]].concat())),
            _ => found.extend([format!("{command} {}{}", long_form_first(name), values(&text))]),
        }
    }
    found
}

struct Entry<'a> {
    section: &'a str,
    name: &'a str,
    text: Vec<&'a str>,
}

fn entries(sections: &str) -> Vec<Entry<'_>> {
    let (mut section, mut entries) = ("", Vec::new());
    for line in sections.lines().filter(|line| !line.trim().is_empty()) {
        let content = line.trim_start();
        match line.len() - content.len() {
            0 => section = content,
            1..=DEEPEST_ENTRY => {
                let (name, text) = content.split_once("  ").unwrap_or((content, ""));
                entries.push(Entry { section, name, text: vec![text] });
            }
            _ => entries.last_mut().unwrap().text.push(content),
        }
    }
    entries
}

fn long_form_first(name: &str) -> String {
    name.split_once(", ").map_or(name.into(), |(short, long)| format!("{long}, {short}"))
}

/// The possible values are in brackets until one of them has a description, and are then listed one to a line.
fn values(text: &[&str]) -> String {
    let joined = text.join(" ");
    let bracketed = |label| Some(joined.split_once(&format!("[{label}: "))?.1.split_once(']')?.0.to_owned());
    let list = text.iter().skip_while(|line| **line != "Possible values:");
    let listed: Vec<_> = list.filter_map(|line| line.strip_prefix("- ")?.split(':').next()).collect();
    let possible = bracketed("possible values").or((!listed.is_empty()).then(|| listed.join(", ")));
    let parts = [("possible values", possible), ("default", bracketed("default"))];
    parts.into_iter().filter_map(|(label, value)| Some(format!(" [{label}: {}]", value?))).collect()
}
