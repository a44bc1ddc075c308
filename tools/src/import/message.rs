//! What a record of RocketMQ's means to the import.

use apogeemq_protocol::MessageId;
use apogeemq_protocol::Timestamp;
use apogeemq_protocol::batch::RunBuilder;
use apogeemq_protocol::remoting::properties::{self, DELAY, REAL_TOPIC, TIMER_OUT_MS, UNIQ_KEY};
use apogeemq_protocol::remoting::{Posted, Record, Timing, offset_message_id, sys_flag};

pub fn property<'a>(record: &Record<'a>, name: &str) -> Option<&'a str> {
    properties::get(record.properties, name)
}

pub fn number(record: &Record<'_>, name: &str) -> Option<u64> {
    property(record, name)?.parse().ok()
}

/// The id that applications know it by: its unique key, or else the one that says where it is stored.
pub fn id(record: &Record<'_>) -> MessageId {
    property(record, UNIQ_KEY).and_then(|key| key.parse().ok()).unwrap_or_else(|| {
        let mut id = String::new();
        offset_message_id(&mut id, record.store_host, record.handle);
        id.parse().expect("it has 32 or 56 digits")
    })
}

/// Whether the broker has put it in its queue because its time had come.
pub fn was_delayed(record: &Record<'_>) -> bool {
    property(record, REAL_TOPIC) == Some(record.topic)
        && (number(record, DELAY) > Some(0) || property(record, TIMER_OUT_MS).is_some())
}

/// Adds it to `run`. Nothing in its properties is acted on again.
pub fn push(record: &Record<'_>, run: &mut RunBuilder) {
    let posted = Posted {
        flag: record.flag,
        sys_flag: record.sys_flag & !sys_flag::ROLLED_BACK,
        born_at: Timestamp(record.born_at),
        born_host: record.born_host,
        is_batched: false,
        properties: record.properties,
        body: record.body,
    };
    posted.push(run, Timing::Now, || id(record));
}
