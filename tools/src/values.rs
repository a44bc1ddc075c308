//! Parsers for the values of flags, so that a bad one is wrong usage before anything is contacted.

use std::time::Duration;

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
    match humantime::parse_duration(text) {
        Ok(span) if !span.is_zero() && span <= LONGEST_DURATION => Ok(span),
        Ok(_) => Err("it must be above zero and at most a year"),
        Err(_) => Err("write a duration with its unit, such as 500ms, 2s or 5m"),
    }
}

/// Up to 256 MiB. As in the servers' settings, `KB` means `KiB`.
pub fn size(text: &str) -> Result<usize, &'static str> {
    let parser = parse_size::Config::new().with_binary();
    let bytes = parser.parse_size(text).map_err(|_| "write a size such as 100, 4KB or 1MiB")?;
    usize::try_from(bytes)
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
