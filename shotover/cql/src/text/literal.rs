//! Turns a literal into the bytes that Cassandra would store for it.

use std::net::IpAddr;

use uuid::Uuid;

use super::calendar;

use super::lexer::{Class, HEX_VALUES, Lexeme};

/// Cassandra refuses a longer key.
pub(super) const MAX_KEY_BYTES: usize = u16::MAX as usize;

pub(super) fn append(value: &[u8], key: &mut Vec<u8>) -> Option<()> {
    (key.len() + value.len() <= MAX_KEY_BYTES).then(|| key.extend_from_slice(value))
}

/// The type of a column, as far as reading its literals goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyType {
    Text,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    VarInt,
    Float,
    Double,
    Decimal,
    Uuid,
    Blob,
    Boolean,
    Timestamp,
    Date,
    Time,
    Inet,
    /// Collections, tuples, vectors and user types: only their bound values are routed.
    Other,
}

impl KeyType {
    /// Reads a type as the `type` column of `system_schema.columns` spells it.
    pub fn parse(cql_type: &str) -> KeyType {
        match cql_type {
            "text" | "varchar" | "ascii" => Self::Text,
            "tinyint" => Self::TinyInt,
            "smallint" => Self::SmallInt,
            "int" => Self::Int,
            "bigint" => Self::BigInt,
            "varint" => Self::VarInt,
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" => Self::Decimal,
            "uuid" | "timeuuid" => Self::Uuid,
            "blob" => Self::Blob,
            "boolean" => Self::Boolean,
            "timestamp" => Self::Timestamp,
            "date" => Self::Date,
            "time" => Self::Time,
            "inet" => Self::Inet,
            _ => Self::Other,
        }
    }

    /// Appends the value of `literal` to `out`, unless it is in doubt or too long for a key.
    pub fn encode(self, literal: Lexeme, text: &str, out: &mut Vec<u8>) -> Option<()> {
        use Class::{Float, Integer, String};
        let source = literal.source(text);
        if source.len() > 2 * MAX_KEY_BYTES + 2 {
            return None;
        }
        let string = || literal.string(text);
        match (self, literal.class()) {
            (Self::Text, String) => append(string().as_bytes(), out),
            (Self::TinyInt, Integer) => append(&source.parse::<i8>().ok()?.to_be_bytes(), out),
            (Self::SmallInt, Integer) => append(&source.parse::<i16>().ok()?.to_be_bytes(), out),
            (Self::Int, Integer) => append(&source.parse::<i32>().ok()?.to_be_bytes(), out),
            (Self::BigInt | Self::Timestamp | Self::Time, Integer) => {
                append(&source.parse::<i64>().ok()?.to_be_bytes(), out)
            }
            (Self::VarInt, Integer) => varint(source.parse().ok()?, out),
            (Self::Float, Integer | Float) => {
                append(&source.parse::<f32>().ok().filter(|n| !n.is_nan())?.to_be_bytes(), out)
            }
            (Self::Double, Integer | Float) => {
                append(&source.parse::<f64>().ok().filter(|n| !n.is_nan())?.to_be_bytes(), out)
            }
            (Self::Decimal, Integer | Float) => decimal(source, out),
            (Self::Uuid, Class::Uuid) => append(Uuid::try_parse(source).ok()?.as_bytes(), out),
            (Self::Blob, Class::Blob) => blob(source.get(2..)?, out),
            (Self::Boolean, Class::Word) => append(&[u8::from(literal.is(text, "true"))], out),
            (Self::Timestamp, String) => append(&calendar::timestamp(&string())?.to_be_bytes(), out),
            (Self::Date, Integer) => append(&source.parse::<u32>().ok()?.to_be_bytes(), out),
            (Self::Date, String) => append(&calendar::date(&string())?.to_be_bytes(), out),
            (Self::Time, String) => append(&calendar::time(&string())?.to_be_bytes(), out),
            // Java reads an IPv4-mapped address as IPv4.
            (Self::Inet, String) => match string().parse::<IpAddr>().ok()?.to_canonical() {
                IpAddr::V4(address) => append(&address.octets(), out),
                IpAddr::V6(address) => append(&address.octets(), out),
            },
            _ => None,
        }
    }
}

/// Appends `number` in two's complement, in as few bytes as keep the sign.
fn varint(number: i128, out: &mut Vec<u8>) -> Option<()> {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    append(number.to_be_bytes().get((sign_bits as usize - 1) / 8..)?, out)
}

/// Appends a decimal's scale and then its unscaled value. `1.0` and `1.00` are different keys.
fn decimal(source: &str, out: &mut Vec<u8>) -> Option<()> {
    let (mantissa, exponent) = source.split_once(['e', 'E']).unwrap_or((source, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.trim_start_matches('-').chars().chain(fraction.chars());
    let magnitude =
        digits.try_fold(0_i128, |number, digit| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into()))?;
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    append(&scale.to_be_bytes(), out)?;
    varint(if whole.starts_with('-') { -magnitude } else { magnitude }, out)
}

fn blob(digits: &str, out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = digits.as_bytes().as_chunks() else { return None };
    out.extend(
        pairs.iter().map(|pair| pair.map(|digit| HEX_VALUES[usize::from(digit)])).map(|[high, low]| high << 4 | low),
    );
    (out.len() <= MAX_KEY_BYTES).then_some(())
}
