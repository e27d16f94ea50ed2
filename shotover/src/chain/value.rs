//! Bound values and cells.

use std::fmt;

/// A bound value or a cell, in Cassandra's wire form.
///
/// The bytes carry no type. For a cell, [`Column::data_type`](super::Column::data_type) gives it.
/// The `Debug` form shows only the length, so that no value reaches a log by accident.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Value {
    /// No value. Writing it deletes the cell.
    #[default]
    Null,
    /// A marker left unbound, which leaves the cell as it is. In a row it becomes `Null`.
    Unset,
    /// A value's bytes, which may be empty.
    Bytes(Vec<u8>),
}

impl Value {
    /// The value's bytes, or `None` for `Null` and `Unset`.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Reads a `text` or `ascii`.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// Reads an `int`.
    pub fn as_i32(&self) -> Option<i32> {
        self.as_bytes()?.try_into().ok().map(i32::from_be_bytes)
    }

    /// Reads a `bigint`, `counter`, `time` or `timestamp`.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_bytes()?.try_into().ok().map(i64::from_be_bytes)
    }

    /// Reads a `boolean`.
    pub fn as_bool(&self) -> Option<bool> {
        if let [byte] = self.as_bytes()? { Some(*byte != 0) } else { None }
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Bytes(number.to_be_bytes().into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Bytes(number.to_be_bytes().into())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bytes(vec![truth.into()])
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("Null"),
            Self::Unset => f.write_str("Unset"),
            Self::Bytes(bytes) => write!(f, "({} bytes)", bytes.len()),
        }
    }
}
