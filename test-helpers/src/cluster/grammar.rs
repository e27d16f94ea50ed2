//! Cassandra's own lexer and parser, run from its jars, as the judge of the proxy's.

use super::{Version, install};
use crate::janitor::Janitor;
use crate::tools::run;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::fs::{self, File};
use std::process::Command;

/// A table, keyspace or other object that a statement names.
#[derive(Debug)]
pub struct Named {
    /// The parser's class for the statement, or for the member of a batch.
    pub class: String,
    /// Empty if it is not given, and `*` for all. The same goes for `name`.
    pub keyspace: String,
    pub name: String,
    pub is_conditional: bool,
}

/// For each text, what it names, or `None` if it is not valid.
pub fn parse(version: Version, texts: &[String]) -> Vec<Option<Vec<Named>>> {
    let (janitor, bin) = (Janitor::new(), install::jdk(version).join("bin"));
    let [source, input, quiet] = ["Grammar.java", "input", "quiet.xml"].map(|name| janitor.folder().join(name));
    fs::write(&source, include_str!("Grammar.java")).unwrap();
    fs::write(&input, String::from_iter(texts.iter().map(|text| BASE64_STANDARD.encode(text) + "\n"))).unwrap();
    fs::write(&quiet, "<configuration/>").unwrap();

    let class_path = format!("{}:{}/*", janitor.folder().display(), install::jars(version).display());
    // This is also the file's lint, which needs the jars.
    let lint = ["-proc:none", "-Xlint:all,-path,-classfile", "-Werror"];
    run(Command::new(bin.join("javac")).args(lint).args(["-cp", &class_path]).arg(source));
    let logging = format!("-Dlogback.configurationFile={}", quiet.display());
    let mut java = Command::new(bin.join("java"));
    java.args(["-XX:TieredStopAtLevel=1", &logging, "-cp", &class_path, "Grammar"]).stdin(File::open(input).unwrap());
    let output = java.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let named = |word: &str| {
        let [class, keyspace, name, is_conditional] = word.split('/').collect::<Vec<_>>().try_into().unwrap();
        Named {
            class: class.into(),
            keyspace: keyspace.into(),
            name: name.into(),
            is_conditional: is_conditional == "true",
        }
    };
    let verdict = |line: &str| (line != "invalid").then(|| line.split_whitespace().map(named).collect());
    let verdicts: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(verdict).collect();
    assert_eq!(verdicts.len(), texts.len());
    verdicts
}
