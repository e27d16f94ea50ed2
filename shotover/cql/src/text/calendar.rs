//! The usual spellings of dates, times and timestamps. Any other is left to the node.

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// `2024-02-29`, as days with the epoch at 2^31.
pub(super) fn date(mut text: &str) -> Option<u32> {
    let days = days_since_epoch(&mut text)?;
    u32::try_from(days + (1 << 31)).ok().filter(|_| text.is_empty())
}

/// `08:12:54` with up to nine decimals, as nanoseconds since midnight.
pub(super) fn time(mut text: &str) -> Option<i64> {
    if text.len() < "00:00:00".len() {
        return None;
    }
    nanos_of_day(&mut text, 9).filter(|_| text.is_empty())
}

/// `2024-02-29`, an optional time and a zone offset, as milliseconds since the epoch.
/// Without an offset the value depends on the node's own time zone, so there is no answer.
pub fn timestamp(mut text: &str) -> Option<i64> {
    let text = &mut text;
    let days = days_since_epoch(text)?;
    let has_time = take(text, ' ') || take(text, 'T');
    let nanos = if has_time { nanos_of_day(text, 3)? } else { 0 };
    let offset_minutes = zone_offset(text).filter(|_| text.is_empty())?;
    Some((days * 24 * 60 - offset_minutes) * 60_000 + nanos / 1_000_000)
}

fn days_since_epoch(text: &mut &str) -> Option<i64> {
    let year = number(text, 4, 9999).filter(|year| *year > 0 && take(text, '-'))?;
    let month = number(text, 2, 12).filter(|month| *month > 0 && take(text, '-'))?;
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let days_in = |month| match month {
        2 => 28 + i64::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    let day = number(text, 2, days_in(month)).filter(|day| *day > 0)?;
    let days_in_years = |years: i64| years * 365 + years / 4 - years / 100 + years / 400;
    let day_of_year = (1..month).map(days_in).sum::<i64>() + day - 1;
    Some(days_in_years(year - 1) - days_in_years(1969) + day_of_year)
}

fn nanos_of_day(text: &mut &str, max_decimals: usize) -> Option<i64> {
    let hour = number(text, 2, 23).filter(|_| take(text, ':'))?;
    let minutes = hour * 60 + number(text, 2, 59)?;
    if !take(text, ':') {
        return Some(minutes * 60 * NANOS_PER_SECOND);
    }
    let mut nanos = (minutes * 60 + number(text, 2, 59)?) * NANOS_PER_SECOND;
    if take(text, '.') {
        let decimals = text.bytes().take_while(u8::is_ascii_digit).count().min(max_decimals);
        nanos += number(text, decimals, NANOS_PER_SECOND)? * 10_i64.pow(9 - decimals as u32);
    }
    Some(nanos)
}

/// `Z`, `+02`, `+0200` or `+02:00`, in minutes.
fn zone_offset(text: &mut &str) -> Option<i64> {
    if take(text, 'Z') {
        return Some(0);
    }
    let sign = if take(text, '+') { 1 } else { take(text, '-').then_some(-1)? };
    let hours = number(text, 2, 18)?;
    let minutes = if take(text, ':') || !text.is_empty() { number(text, 2, 59)? } else { 0 };
    Some(sign * (hours * 60 + minutes))
}

fn number(text: &mut &str, digits: usize, max: i64) -> Option<i64> {
    let (head, rest) = text.split_at_checked(digits)?;
    *text = rest;
    head.parse().ok().filter(|value| *value <= max && head.bytes().all(|b| b.is_ascii_digit()))
}

fn take(text: &mut &str, separator: char) -> bool {
    text.strip_prefix(separator).map(|rest| *text = rest).is_some()
}
