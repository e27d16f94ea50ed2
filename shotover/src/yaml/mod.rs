//! YAML files, read into a tree that remembers where each value was written.
//!
//! The parser is a library's. The tree is ours because documented files do not load with `yaml_serde` or
//! `serde-saphyr`: neither reads `"3000"` as a number, or fills in a quoted `"${NAME}"`. Both also stop at the first
//! mistake, where a tree lets each transform be read on its own and every mistake be shown with its line.

mod deserialize;
mod parse;
#[cfg(test)]
mod tests;
mod variables;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use std::fmt::{self, Display, Write};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// The most text in a file, both as it is and with its aliases and variables filled in.
const MAX_BYTES: usize = 16 << 20;
const MAX_MISTAKES_SHOWN: usize = 50;

/// A place in a file. Lines and columns count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    line: usize,
    column: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct YamlNode {
    at: Position,
    content: Content,
}

#[derive(Debug, Clone)]
enum Content {
    /// A single value. Only a plain scalar, written without quotes, can be null.
    Scalar {
        text: Arc<str>,
        is_plain: bool,
    },
    List(Arc<[YamlNode]>),
    Map(Arc<[(YamlNode, YamlNode)]>),
}

impl YamlNode {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Mistake> {
        T::deserialize(self).map_err(|mistake| mistake.or_at(self))
    }

    pub fn mistake(&self, message: impl Display) -> Mistake {
        Mistake { message: message.to_string(), at: Some(self.at) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    pub fn items(&self) -> Option<&[YamlNode]> {
        if let Content::List(items) = &self.content { Some(items) } else { None }
    }

    pub fn entries(&self) -> &[(YamlNode, YamlNode)] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&YamlNode> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn without(&self, key: &str) -> YamlNode {
        let Content::Map(entries) = &self.content else { return self.clone() };
        let kept = entries.iter().filter(|(name, _)| name.text() != Some(key)).cloned().collect();
        YamlNode { at: self.at, content: Content::Map(kept) }
    }

    /// Reads `Name` or `Name: value`. The value is placed at the name, where a missing key is best shown.
    pub fn variant(&self) -> Result<(&YamlNode, YamlNode), Mistake> {
        match (&self.content, self.entries()) {
            (Content::Scalar { .. }, _) => Ok((self, YamlNode { at: self.at, content: Content::null() })),
            (_, [(name, value)]) => Ok((name, YamlNode { at: name.at, ..value.clone() })),
            (_, [(first, _), (second, _), ..]) => {
                let (first, name) = (first.text().unwrap_or_default(), second.text().unwrap_or_default());
                Err(second.mistake(format_args!("`{name}` cannot stand beside `{first}`; check its indentation")))
            }
            _ => Err(self.mistake("expected a name, or a name with its keys")),
        }
    }

    /// The values of every key that ends in `_path` or `_file`.
    pub fn files(&self) -> Vec<&str> {
        let names_a_file =
            |key: &YamlNode| key.text().is_some_and(|key| key.ends_with("_path") || key.ends_with("_file"));
        let named = self.entries().iter().filter(|(key, value)| names_a_file(key) && !value.is_null());
        let children = self.items().unwrap_or_default().iter().chain(self.entries().iter().map(|(_, value)| value));
        named.filter_map(|(_, value)| value.text()).chain(children.flat_map(YamlNode::files)).collect()
    }

    fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar { text, is_plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }
}

impl Content {
    fn null() -> Self {
        Self::Scalar { text: "".into(), is_plain: true }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mistake {
    message: String,
    at: Option<Position>,
}

impl Mistake {
    fn or_at(self, node: &YamlNode) -> Self {
        Self { at: self.at.or(Some(node.at)), ..self }
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Mistake {}

/// Says that `word` is none of `known`, and which of them was probably meant.
pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let likeness = |other: &&str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase());
    match known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(&nearest) >= 0.5 => format!("unknown {what} `{word}`; did you mean `{nearest}`?"),
        Some(_) => format!("unknown {what} `{word}`; expected one of {}", known.join(", ")),
        None => format!("unknown {what} `{word}`; none is expected here"),
    }
}

/// A file's text, kept to quote from.
#[derive(Debug, Clone)]
pub(crate) struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn new(name: impl Display, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.to_string(), text }
    }

    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(path.display(), &read_text(path)?))
    }

    /// Parses the text, with `${NAME}` filled in from the environment.
    pub fn parse(&self) -> Result<YamlNode> {
        let look_up = |name: &str| std::env::var(name).ok();
        parse::tree(&self.text, |text| variables::fill_in(text, look_up)).map_err(|mistakes| self.explain(mistakes))
    }

    /// Reads a file of secrets, which should hold `wanted`. No variable is filled in, and an error gives only a line's
    /// number, since any more could quote a secret.
    pub fn read_secret<T: DeserializeOwned>(&self, wanted: &str) -> Result<T> {
        let refuse = |mistake: &Mistake, fault: &str| {
            let (name, line) = (&self.name, mistake.at.map_or(1, |at| at.line));
            anyhow!("{name}, line {line}: {fault}. Put each value in single quotes, and write any ' in it twice")
        };
        let root = parse::tree(&self.text, |text| Ok(text.into())).map_err(|all| refuse(&all[0], "not valid YAML"))?;
        root.read().map_err(|mistake| refuse(&mistake, &format!("expected {wanted}")))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.parse()?.read().map_err(|mistake| self.explain(vec![mistake]))
    }

    pub fn explain(&self, mut mistakes: Vec<Mistake>) -> anyhow::Error {
        mistakes.sort_by_key(|mistake| mistake.at);
        mistakes.dedup();
        let mut report = match mistakes.len() {
            1 => String::new(),
            count => format!("{} has {count} mistakes\n", self.name),
        };
        for Mistake { message, at } in mistakes.into_iter().take(MAX_MISTAKES_SHOWN) {
            let Position { line, column } = at.unwrap_or(Position { line: 1, column: 1 });
            // JSON may be one long line.
            let skipped = column.saturating_sub(80);
            let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            // A password has no key of its own, but people try one.
            let secret = ["password:", "password\":"].iter().filter_map(|key| Some(text.find(key)? + key.len())).min();
            let text = &text[..secret.unwrap_or(text.len())];
            let quote: String = text.chars().skip(skipped).take(140).collect();
            let (name, caret) = (&self.name, column - skipped);
            let _ = writeln!(report, "{name}:{line}:{column}: {message}\n{line:>5} | {quote}\n      | {:>caret$}", "^");
        }
        anyhow!("{}", report.trim_end())
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        decode(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Decodes a file as UTF-8, unless a byte-order mark says otherwise.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without its mark can be valid UTF-8, with a NUL beside each letter.
    let fault = text.find(|c| c == '\0' || has_errors && c == char::REPLACEMENT_CHARACTER);
    if let Some(line) = fault.map(|at| 1 + text[..at].matches('\n').count()) {
        bail!("line {line} is not {} text; save the file as UTF-8", encoding.name());
    }
    Ok(text.into_owned())
}
