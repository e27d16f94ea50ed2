//! Bound values and cells, to and from Rust types.

use super::{Put, Reader, Version};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::net::IpAddr;
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Bytes(Vec<u8>),
    Null,
    Unset,
}

impl Value {
    /// A list or a set.
    pub fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
        Value::collection(items.into_iter().map(|item| [item.into()]))
    }

    pub fn map(entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>) -> Value {
        Value::collection(entries.into_iter().map(|(key, value)| [key.into(), value.into()]))
    }

    fn collection<const N: usize>(entries: impl Iterator<Item = [Value; N]>) -> Value {
        let entries: Vec<_> = entries.collect();
        let mut bytes = Vec::new();
        bytes.int(entries.len() as i32);
        entries.iter().flatten().for_each(|value| value.write(&mut bytes));
        Value::Bytes(bytes)
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Bytes(bytes) => Some(bytes),
            Value::Null | Value::Unset => None,
        }
    }

    pub fn get<T: FromCell>(&self) -> Result<T> {
        self.bytes().map_or_else(T::from_null, T::from_bytes)
    }

    pub fn write(&self, body: &mut Vec<u8>) {
        match self {
            Value::Bytes(bytes) => body.bytes(bytes),
            Value::Null => body.int(-1),
            Value::Unset => body.int(-2),
        };
    }

    pub fn read(body: &mut Reader, version: Version) -> Result<Value> {
        Ok(match body.int()? {
            length @ 0.. => body.raw(length as usize)?.into(),
            _ if version == Version::V3 => Value::Null,
            -1 => Value::Null,
            -2 => Value::Unset,
            length => bail!("a value of length {length}"),
        })
    }
}

macro_rules! value_from {
    ($($source:ty => |$it:ident| $bytes:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($it: $source) -> Value {
                Value::Bytes($bytes.into())
            }
        }
    )*};
}

value_from! {
    Vec<u8> => |it| it;
    &[u8] => |it| it;
    String => |it| it;
    &str => |it| it;
    bool => |it| [u8::from(it)];
    i32 => |it| it.to_be_bytes();
    i64 => |it| it.to_be_bytes();
    Uuid => |it| it.into_bytes();
    IpAddr => |it| match it {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

/// A Rust type that a cell can be read as. `Vec<u8>` is a blob, any other `Vec` a list or a set.
pub trait FromCell: Sized {
    fn from_bytes(bytes: &[u8]) -> Result<Self>;

    fn from_null() -> Result<Self> {
        bail!("the cell is null")
    }
}

macro_rules! from_cell {
    ($($target:ty => |$it:ident| $value:expr;)*) => {$(
        impl FromCell for $target {
            fn from_bytes($it: &[u8]) -> Result<Self> {
                Ok($value)
            }
        }
    )*};
}

from_cell! {
    Vec<u8> => |it| it.to_vec();
    String => |it| str::from_utf8(it)?.to_owned();
    bool => |it| u8::from_be_bytes(it.try_into()?) != 0;
    i32 => |it| i32::from_be_bytes(it.try_into()?);
    i64 => |it| i64::from_be_bytes(it.try_into()?);
    Uuid => |it| Uuid::from_slice(it)?;
    IpAddr => |it| Reader(it).ip(it.len())?;
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        T::from_bytes(bytes).map(Some)
    }

    fn from_null() -> Result<Self> {
        Ok(None)
    }
}

impl<T: FromCell> FromCell for Vec<T> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut cell = Reader(bytes);
        (0..cell.int()?).map(|_| element(&mut cell)).collect()
    }
}

impl<K: FromCell + Ord, V: FromCell> FromCell for BTreeMap<K, V> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut cell = Reader(bytes);
        (0..cell.int()?).map(|_| Ok((element(&mut cell)?, element(&mut cell)?))).collect()
    }
}

fn element<T: FromCell>(collection: &mut Reader) -> Result<T> {
    T::from_bytes(collection.bytes()?.context("a null inside a collection")?)
}
