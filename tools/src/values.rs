//! Parsers for the values of flags, so that a bad one is wrong usage before anything is contacted.

use std::time::{Duration, SystemTime};

use apogeemq_protocol::names::{NameError, NameKind};
use apogeemq_protocol::transport::{InvalidAddress, parse_address_list};

/// Keeps every sum of an instant and a duration far from overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn topic(text: &str) -> Result<String, NameError> {
    NameKind::Topic.check(text).map(|()| text.into())
}

pub fn group(text: &str) -> Result<String, NameError> {
    NameKind::Group.check(text).map(|()| text.into())
}

pub fn set(text: &str) -> Result<String, NameError> {
    NameKind::BrokerSet.check(text).map(|()| text.into())
}

pub fn address_list(text: &str) -> Result<String, InvalidAddress> {
    parse_address_list(text).map(|addresses| addresses.join(","))
}

pub fn address(text: &str) -> Result<String, String> {
    match <[String; 1]>::try_from(parse_address_list(text).map_err(|error| error.to_string())?) {
        Ok([address]) => Ok(address),
        Err(_) => Err("write one address, such as ns4:9876".into()),
    }
}

pub fn queues() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(apogeemq_protocol::limits::MAX_QUEUES_PER_SET))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match delay(text)? {
        span if !span.is_zero() && span <= LONGEST_DURATION => Ok(span),
        _ => Err("it must be above zero and at most a year"),
    }
}

/// Any duration, zero included.
pub fn delay(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "write a duration with its unit, such as 500ms, 2s or 5m")
}

/// A time as in RFC 3339. One without a zone is refused, since any guess could be hours off.
pub fn time(text: &str) -> Result<SystemTime, &'static str> {
    let in_utc = |clock: &str| humantime::parse_rfc3339(&format!("{clock}Z")).ok();
    let with_offset = || {
        let (clock, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        // The offset is written like a time of day.
        let offset = in_utc(&format!("1970-01-01T{}:00", zone.get(1..)?))?;
        let offset = offset.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        match zone.get(..1)? {
            "+" => in_utc(clock)?.checked_sub(offset),
            "-" => in_utc(clock)?.checked_add(offset),
            _ => None,
        }
    };
    text.strip_suffix('Z').map_or_else(with_offset, in_utc).ok_or(
        "write a time with its zone, such as 2026-01-05T09:30:00Z or 2026-01-05T17:30:00+08:00",
    )
}

/// As in the servers' settings, `KB` means `KiB`.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let parser = parse_size::Config::new().with_binary();
    parser.parse_size(text).map_err(|_| "write a size such as 100, 4KB or 1MiB")
}

/// Of a body, so up to 256 MiB.
pub fn size(text: &str) -> Result<usize, &'static str> {
    usize::try_from(bytes(text)?)
        .ok()
        .filter(|&bytes| bytes <= apogeemq_protocol::limits::FRAME_CEILING_BYTES)
        .ok_or("no broker takes more than 256MiB")
}

pub fn property(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE, such as region=eu"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_zone_and_any_will_do() {
        let expected = SystemTime::UNIX_EPOCH + Duration::from_millis(86_400_250);
        for text in ["02T00:00:00.25Z", "02T08:00:00.250+08:00", "01T20:30:00.25-03:30"] {
            assert_eq!(time(&format!("1970-01-{text}")), Ok(expected));
        }
        for text in [
            "",
            "é+8:00",
            "2026-01-05T09:30:00",
            "2026-01-05T09:30:00+25:00",
            "2026-02-30T09:30:00Z",
        ] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
