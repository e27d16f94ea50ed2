//! Just enough CQL to tell what a statement is about.

use super::Operation;
use crate::wire::{Column, Metadata, Prepared, Rows, ServerError, Type, Value, code};
use uuid::Uuid;

pub const READ: &str = "SELECT key, value FROM shop.items WHERE key = ?";
pub const WRITE: &str = "INSERT INTO shop.items (key, value) VALUES (?, ?)";

#[derive(Clone, Debug)]
pub(super) struct Statement {
    pub text: String,
    pub keyspace: String,
    pub kind: Kind,
    /// Whether it names its keyspace, which keeps the connection's out of its id.
    qualified: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Use,
    ReadItem,
    WriteItem,
    /// No selectors means `*`. WHERE can only name keyspaces.
    ReadSystem {
        table: String,
        selectors: Vec<String>,
    },
}

impl Statement {
    pub fn parse(text: &str, current_keyspace: Option<&str>) -> Result<Statement, ServerError> {
        let syntax_error = || ServerError::new(code::SYNTAX_ERROR, "not CQL that is scripted");
        let words: Vec<&str> = text.split([' ', '\n', ',', ';', '(']).collect();
        let words: Vec<&str> = words.into_iter().filter(|word| !word.is_empty()).collect();
        let verb = words.first().ok_or_else(syntax_error)?.to_lowercase();
        let name_follows = match verb.as_str() {
            "use" | "update" => &verb,
            "select" | "delete" => "from",
            "insert" => "into",
            _ => return Err(syntax_error()),
        };
        let at = words.iter().position(|word| word.eq_ignore_ascii_case(name_follows));
        let at = at.ok_or_else(syntax_error)?;
        let name = *words.get(at + 1).ok_or_else(syntax_error)?;

        let (named_keyspace, table) = match name.split_once('.') {
            _ if verb == "use" => (Some(identifier(name)), String::new()),
            Some((keyspace, table)) => (Some(identifier(keyspace)), identifier(table)),
            None => (None, identifier(name)),
        };
        let qualified = named_keyspace.is_some();
        let keyspace = named_keyspace.or(current_keyspace.map(String::from));
        let keyspace = keyspace.ok_or_else(|| invalid("No keyspace has been specified."))?;
        let kind = match (verb.as_str(), table.as_str()) {
            ("use", _) => Kind::Use,
            ("select", "items") => Kind::ReadItem,
            (_, "items") => Kind::WriteItem,
            ("select", _) => {
                let selectors = words[1..at].iter().filter(|&&word| word != "*");
                Kind::ReadSystem { table, selectors: selectors.map(|it| identifier(it)).collect() }
            }
            _ => return Err(invalid(format!("table {table} does not exist"))),
        };
        Ok(Statement { text: text.to_owned(), keyspace, kind, qualified })
    }

    /// The key is the first bound value, or else the first blob literal.
    pub fn operation(&self, values: &[Value]) -> Option<Operation> {
        let key = values.first().and_then(Value::bytes).map(Vec::from);
        matches!(self.kind, Kind::ReadItem | Kind::WriteItem).then(|| Operation {
            keyspace: Some(self.keyspace.clone()),
            key: key.unwrap_or_else(|| self.blob_literal()),
            is_write: self.kind == Kind::WriteItem,
        })
    }

    fn blob_literal(&self) -> Vec<u8> {
        let digits = self.text.split_once("0x").map_or("", |(_, rest)| rest).as_bytes();
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        digits.chunks_exact(2).map_while(byte).collect()
    }

    /// The first marker is the key.
    pub fn prepared(&self, result: Metadata) -> Prepared {
        let scope = if self.qualified { "" } else { &self.keyspace };
        let digest = |text: String| Uuid::new_v5(&Uuid::nil(), text.as_bytes()).as_bytes().to_vec();
        let marker = |index| item_column(&self.keyspace, if index == 0 { "key" } else { "value" });
        let markers: Vec<Column> = (0..self.text.matches('?').count()).map(marker).collect();
        Prepared {
            id: digest(format!("{scope}{}", self.text)),
            result_metadata_id: digest(result.columns.iter().map(|it| &*it.name).collect()),
            partition_key_indices: if markers.is_empty() { vec![] } else { vec![0] },
            markers,
            result,
        }
    }
}

/// The answer to a read of `items`.
pub fn item_row(keyspace: &str, key: &[u8], value: &[u8]) -> Rows {
    let columns = ["key", "value"].map(|name| item_column(keyspace, name));
    Rows { metadata: Metadata::of(columns.into()), rows: vec![vec![key.into(), value.into()]] }
}

fn item_column(keyspace: &str, name: &str) -> Column {
    Column::new(keyspace, "items", name, Type::BLOB)
}

pub(super) fn invalid(message: impl Into<String>) -> ServerError {
    ServerError::new(code::INVALID, message)
}

fn identifier(word: &str) -> String {
    if word.starts_with('"') { word.trim_matches('"').to_owned() } else { word.to_lowercase() }
}
