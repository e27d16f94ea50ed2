//! Parses the usual spellings of dates, times and timestamps. Any other spelling yields no partition key.

use jiff::Timestamp;
use jiff::civil::{Date, Time};

const DATE_LENGTH: usize = "2024-02-29".len();

/// `2024-02-29`, as days with the epoch at 2^31.
pub(super) fn date(text: &str) -> Option<u32> {
    let date = Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.len() == DATE_LENGTH)?;
    let days = date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
    u32::try_from(days + (1 << 31)).ok()
}

/// `08:12:54` with up to nine decimals, as nanoseconds since midnight.
pub(super) fn time(text: &str) -> Option<i64> {
    let time = Time::strptime("%H:%M:%S%.f", text).ok()?;
    time.duration_since(Time::midnight()).as_nanos().try_into().ok()
}

/// `2024-02-29`, an optional time and a zone offset, as milliseconds since the epoch.
/// Without an offset the value depends on the node's own time zone, so there is no answer.
pub(super) fn timestamp(text: &str) -> Option<i64> {
    let (day, rest) = text.split_at_checked(DATE_LENGTH).filter(|(day, _)| date(day).is_some())?;
    let timestamp: Timestamp = match rest.starts_with([' ', 'T']) {
        true => text.parse().ok()?,
        false => format!("{day}T00:00{rest}").parse().ok()?,
    };
    (timestamp.subsec_nanosecond() % 1_000_000 == 0).then(|| timestamp.as_millisecond())
}
