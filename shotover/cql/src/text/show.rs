//! Turns a value's bytes back into a literal.

use super::literal::KeyType;
use super::quote::string_literal;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use std::net::IpAddr;
use uuid::Uuid;

impl KeyType {
    /// The value as CQL would write it, or else as a blob.
    pub fn show(self, value: &[u8]) -> String {
        self.literal(value).unwrap_or_else(|| format!("0x{}", hex::encode(value)))
    }

    fn literal(self, value: &[u8]) -> Option<String> {
        Some(match self {
            Self::Text => string_literal(str::from_utf8(value).ok()?),
            Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt | Self::VarInt => integer(value)?.to_string(),
            Self::Float => format!("{:?}", f32::from_be_bytes(value.try_into().ok()?)).replace("inf", "Infinity"),
            Self::Double => format!("{:?}", f64::from_be_bytes(value.try_into().ok()?)).replace("inf", "Infinity"),
            Self::Decimal => {
                let (scale, unscaled) = value.split_first_chunk()?;
                decimal(integer(unscaled)?, i32::from_be_bytes(*scale))
            }
            Self::Uuid => Uuid::from_slice(value).ok()?.to_string(),
            Self::Boolean => (u8::from_be_bytes(value.try_into().ok()?) != 0).to_string(),
            Self::Timestamp => {
                let millis = i64::from_be_bytes(value.try_into().ok()?);
                after_1970(SignedDuration::from_millis(millis)).map_or(millis.to_string(), |it| format!("'{it:.3}Z'"))
            }
            Self::Date => {
                let days = u32::from_be_bytes(value.try_into().ok()?);
                let since = SignedDuration::from_hours(24 * (i64::from(days) - (1 << 31)));
                after_1970(since).map_or(days.to_string(), |it| format!("'{}'", it.date()))
            }
            Self::Time => {
                let since = SignedDuration::from_nanos(i64::from_be_bytes(value.try_into().ok()?));
                format!("'{}'", Time::midnight().checked_add(since).ok()?)
            }
            Self::Inet => {
                let address = <[u8; 4]>::try_from(value).map(IpAddr::from);
                format!("'{}'", address.or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from)).ok()?)
            }
            Self::Blob | Self::Other => return None,
        })
    }
}

fn integer(value: &[u8]) -> Option<i128> {
    let (first, rest) = value.split_first().filter(|_| value.len() <= size_of::<i128>())?;
    Some(rest.iter().fold(first.cast_signed().into(), |number: i128, byte| number << 8 | i128::from(*byte)))
}

fn decimal(unscaled: i128, scale: i32) -> String {
    let Ok(decimals @ 1..=38) = usize::try_from(scale) else {
        return if scale == 0 { unscaled.to_string() } else { format!("{unscaled}e{}", -i64::from(scale)) };
    };
    let digits = format!("{:0length$}", unscaled.unsigned_abs(), length = decimals + 1);
    let (whole, fraction) = digits.split_at(digits.len() - decimals);
    format!("{}{whole}.{fraction}", if unscaled < 0 { "-" } else { "" })
}

/// `None` outside the years from 1583 to 9999. Before those, Java may use the Julian calendar.
fn after_1970(since: SignedDuration) -> Option<DateTime> {
    DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(since).ok().filter(|it| it.year() > 1582)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Cursor;

    #[test]
    fn a_value_is_shown_as_the_literal_that_it_was_made_from() {
        for (key_type, literals) in [
            ("text", "'it''s'"),
            ("int", "-2"),
            ("varint", "-170141183460469231731687303715884105728"),
            ("double", "1.5 1e300"),
            ("float", "0.1"),
            ("decimal", "12 1.00 -0.05 7e3"),
            ("boolean", "true false"),
            ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
            ("date", "'2026-12-29' '1969-12-31' 7"),
            ("time", "'08:12:54' '23:59:59.000000001'"),
            ("timestamp", "'2026-12-29T08:12:54.120Z' '9999-12-31T23:59:59.000Z' 9223372036854775807"),
            ("inet", "'10.1.2.3' 'fd00::7'"),
            ("blob", "0x0f"),
        ] {
            for literal in literals.split(' ') {
                let (key_type, mut value) = (KeyType::parse(key_type), Vec::new());
                key_type.encode(Cursor::new(literal).current(), literal, &mut value).expect(literal);
                assert_eq!(key_type.show(&value), literal);
            }
        }
        assert_eq!(KeyType::Date.show(&[1, 2]), "0x0102");
    }
}
