//! Parses the usual spellings of dates, times and timestamps. Any other spelling yields no partition key.

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;

const EPOCH: Date = Date::constant(1970, 1, 1);
const DATE_LENGTH: usize = "2024-02-29".len();

/// `2024-02-29`, as days with the epoch at 2^31.
pub(super) fn date(text: &str) -> Option<u32> {
    let date = Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.len() == DATE_LENGTH)?;
    let days = date.duration_since(EPOCH).as_hours() / 24;
    u32::try_from(days + (1 << 31)).ok()
}

/// `08:12:54` with up to nine decimals, as nanoseconds since midnight.
pub(super) fn time(text: &str) -> Option<i64> {
    let time = Time::strptime("%H:%M:%S%.f", text).ok()?;
    time.duration_since(Time::midnight()).as_nanos().try_into().ok()
}

/// `2024-02-29`, an optional time and a zone offset, as milliseconds since the epoch.
/// Without an offset the value depends on the node's own time zone, so there is no answer.
pub fn timestamp(text: &str) -> Option<i64> {
    let (day, rest) = text.split_at_checked(DATE_LENGTH).filter(|(day, _)| date(day).is_some())?;
    let whole = if rest.starts_with([' ', 'T']) { text.into() } else { format!("{day}T00:00{rest}") };
    // jiff's `Timestamp` ends before the last day of 9999, which people write for "never".
    let pieces = Pieces::parse(&whole).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH.into());
    let millis = i64::try_from(local.as_millis()).ok().filter(|_| local.subsec_nanos() % 1_000_000 == 0)?;
    Some(millis - i64::from(pieces.to_numeric_offset()?.seconds()) * 1000)
}
