//! Serializes the partition key of a request, in the form that the partitioner hashes.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::bound::Bound;
use super::cursor::Term;
use super::literal::{KeyType, MAX_KEY_BYTES, append};
use super::outline::{Outline, StatementKind};

/// One column of a table's partition key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyColumn {
    pub name: String,
    pub key_type: KeyType,
}

impl Outline {
    /// Replaces the content of `key` with the statement's partition key. False when in any doubt.
    pub fn partition_key(&self, text: &str, columns: &[KeyColumn], values: &impl Bound, key: &mut Vec<u8>) -> bool {
        write_key(columns, key, |column, key| match self.value_of(text, &column.name)? {
            Term::Literal(literal) => column.key_type.encode(literal, text, key),
            Term::Marker { position, name } => {
                let name = name.map_or(Cow::Borrowed(&*column.name), |name| name.name(text));
                append(values.value(position as usize, &name)?, key)
            }
        })
    }
}

/// Replaces the content of `key` with the partition key of a row, whose cells `cell` gives by name.
pub fn key_of_row<'a>(columns: &[KeyColumn], cell: impl Fn(&str) -> Option<&'a [u8]>, key: &mut Vec<u8>) -> bool {
    write_key(columns, key, |column, key| append(cell(&column.name)?, key))
}

/// Where each part of a prepared statement's partition key comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyPlan {
    parts: SmallVec<[Part; 1]>,
    is_one_partition: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Literal(Vec<u8>),
    Marker { position: usize, name: String },
}

impl KeyPlan {
    pub fn from_outline(outline: &Outline, text: &str, columns: &[KeyColumn]) -> Option<KeyPlan> {
        let part = |column: &KeyColumn| match outline.value_of(text, &column.name)? {
            Term::Literal(literal) => {
                let mut value = Vec::new();
                column.key_type.encode(literal, text, &mut value)?;
                Some(Part::Literal(value))
            }
            Term::Marker { position, name } => Some(Part::Marker {
                position: position as usize,
                name: name.map_or_else(|| column.name.clone(), |name| name.name(text).into_owned()),
            }),
        };
        Self::new(columns.iter().map(part).collect::<Option<_>>()?, true)
    }

    /// Builds a plan from the position and name of each key column's marker, in key order.
    pub fn from_markers(markers: Vec<(usize, String)>, outline: &Outline) -> Option<KeyPlan> {
        let is_one_partition = outline.kind() != StatementKind::Select
            || markers.iter().all(|(position, _)| outline.is_whole_value(*position));
        let parts = markers.into_iter().map(|(position, name)| Part::Marker { position, name });
        Self::new(parts.collect(), is_one_partition)
    }

    fn new(parts: SmallVec<[Part; 1]>, is_one_partition: bool) -> Option<KeyPlan> {
        (!parts.is_empty()).then_some(KeyPlan { parts, is_one_partition })
    }

    /// False for a read with `k > ?` or `k IN (?, ?)`, for which a node reports a key marker all the same.
    #[inline]
    pub fn is_one_partition(&self) -> bool {
        self.is_one_partition
    }

    /// The partition key, put together in `scratch` if need be. `None` when in any doubt.
    #[inline]
    pub fn partition_key<'a>(&self, values: &'a impl Bound, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match &self.parts[..] {
            [Part::Marker { position, name }] => {
                values.value(*position, name).filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()))
            }
            _ => self.write(values, scratch).then_some(scratch),
        }
    }

    fn write(&self, values: &impl Bound, key: &mut Vec<u8>) -> bool {
        write_key(&self.parts, key, |part, key| match part {
            Part::Literal(value) => append(value, key),
            Part::Marker { position, name } => append(values.value(*position, name)?, key),
        })
    }
}

/// A key of one column is its value. In a key of several, each has a length before and a 0 after.
fn write_key<P>(parts: &[P], key: &mut Vec<u8>, write: impl Fn(&P, &mut Vec<u8>) -> Option<()>) -> bool {
    key.clear();
    let written = match parts {
        [only] => write(only, key),
        _ => parts.iter().try_for_each(|part| {
            let start = key.len();
            key.extend_from_slice(&[0, 0]);
            write(part, key)?;
            let length = u16::try_from(key.len() - start - 2).ok()?;
            key[start..start + 2].copy_from_slice(&length.to_be_bytes());
            key.push(0);
            Some(())
        }),
    };
    written.is_some() && !key.is_empty()
}
