//! Bytes, numbers and times as people read them.

use std::fmt::{self, Write};
use std::time::{Duration, SystemTime};

/// Displays any bytes on one line: control characters as `\u{1b}` or `\n`, and what is not UTF-8 as
/// `\xff`. Tabs stay.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() && character != '\t' {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 message`, `1,200 messages`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A count that may not be known.
pub fn or_unknown(number: Option<u64>) -> String {
    number.map_or("unknown".into(), grouped)
}

/// As much of `text` as suits the last column of a table.
pub fn abridged(text: &str) -> String {
    const MOST_CHARACTERS: usize = 60;
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// `2026-01-05T09:30:00.125Z`.
pub fn moment(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// `1h30m`, as one word that the flags take. `humantime` would count months of 30.44 days.
pub fn span(duration: Duration) -> String {
    parts(duration).reduce(|text, part| text + &part).unwrap_or("0s".into())
}

/// Like [`span`], in whole seconds and to two units.
pub fn age(duration: Duration) -> String {
    let parts = parts(Duration::from_secs(duration.as_secs())).take(2);
    parts.reduce(|text, part| text + &part).unwrap_or("0s".into())
}

fn parts(duration: Duration) -> impl Iterator<Item = String> {
    let mut left = millis(duration);
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    units.into_iter().filter_map(move |(size, unit)| {
        let count = left / size;
        left %= size;
        (count > 0).then(|| format!("{count}{unit}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_reads_back_and_an_age_is_short() {
        let duration = Duration::from_millis(366 * 86_400_000 + 61_005);
        assert_eq!([span(duration), age(duration)], ["366d1m1s5ms", "366d1m"]);
        assert_eq!(humantime::parse_duration(&span(duration)), Ok(duration));
        assert_eq!(age(Duration::from_millis(999)), "0s");
    }

    #[test]
    fn only_what_a_terminal_would_obey_or_garble_is_escaped() {
        let bytes = ["订单\t\x1b[2J\r\n\u{9b}".as_bytes(), b"\xff!"].concat();
        assert_eq!(Escaped(&bytes).to_string(), "订单\t\\u{1b}[2J\\r\\n\\u{9b}\\xff!");
    }
}
