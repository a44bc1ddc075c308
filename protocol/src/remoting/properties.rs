//! A message's properties as RocketMQ writes them: name, 0x01, value, 0x02, with no escaping.

#![allow(missing_docs, reason = "the constants are RocketMQ's names")]

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQ_KEY: &str = "UNIQ_KEY";
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
pub const DELAY: &str = "DELAY";
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QID: &str = "REAL_QID";
pub const TRAN_MSG: &str = "TRAN_MSG";
pub const PGROUP: &str = "PGROUP";
pub const CHECK_IMMUNITY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
pub const CLUSTER: &str = "CLUSTER";
pub const MSG_REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";
pub const REPLY_TO_CLIENT: &str = crate::replies::REPLY_TO_CLIENT;
/// Ours: some of the message's properties could not be written in this form.
pub const INCOMPLETE: &str = "APOGEE_INCOMPLETE_PROPERTIES";

/// The only region that there is.
pub const REGION: &str = "DefaultRegion";
/// The limit on the text.
pub const MAX_BYTES: usize = i16::MAX as usize;

/// The names and values in `text`. Like Java's client, it drops a pair that lacks either.
pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    let pairs = text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
    pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty())
}

/// The value of `name` in `text`.
pub fn get<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    pairs(text).find(|(found, _)| *found == name).map(|(_, value)| value)
}

/// Appends a pair, unless it holds a separator or would take `out` past `limit`. Says whether it did.
pub fn put(out: &mut String, limit: usize, name: &str, value: &str) -> bool {
    let is_clean = |text: &str| !text.bytes().any(|byte| byte == 1 || byte == 2);
    let fits =
        is_clean(name) && is_clean(value) && out.len() + name.len() + value.len() + 2 <= limit;
    if fits {
        out.extend([name, "\u{1}", value, "\u{2}"]);
    }
    fits
}
