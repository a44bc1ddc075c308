//! RocketMQ's `broker.conf`, translated into a broker's settings. `docs/broker-conf.md` has the rules.
//!
//! Each step takes the keys that it understands out of the file, and `leftovers` accounts for the
//! rest. A key that is not followed may cost speed, but if it could cost safety, the start stops.
//! Only the values of keys that become settings are ever shown, since others may be secrets.

mod addresses;
mod leftovers;
mod replication;
mod security;
mod storage;
#[cfg(test)]
mod tests;

use apogeemq_node::{Dialect, Property, SettingsError, Translation};

pub(crate) use self::storage::refuse_rocketmq_store;
use crate::Config;

type Conf<'a> = Translation<'a, Config>;
type Outcome<T = ()> = Result<T, SettingsError>;

pub(crate) const DIALECT: Dialect<Config> = Dialect {
    help: "A TOML file of settings, or RocketMQ's broker.conf",
    has_key: leftovers::is_rocketmq_key,
    translate,
};

/// Keys whose values need no change, and their settings.
const RENAMED: &[(&str, &str)] = &[
    ("brokerClusterName", "cluster"),
    ("namesrvAddr", "nameservers"),
    ("flushDiskType", "flush"),
    ("maxMessageSize", "max_body_size"),
    ("messageDelayLevel", "delay_levels"),
    ("transactionCheckMax", "transaction_max_checks"),
    ("autoCreateTopicEnable", "auto_create_topics"),
    ("autoCreateSubscriptionGroup", "auto_create_groups"),
    ("defaultTopicQueueNums", "default_queues"),
];

/// Keys that are times, their settings, and the unit that RocketMQ implies.
const TIMES: &[(&str, &str, &str)] = &[
    ("fileReservedTime", "retention", "h"),
    ("flushIntervalCommitLog", "flush_interval", "ms"),
    ("syncFlushTimeout", "flush_timeout", "ms"),
    ("slaveTimeout", "replication_timeout", "ms"),
    ("transactionTimeOut", "transaction_check_after", "ms"),
    ("transactionCheckInterval", "transaction_check_interval", "ms"),
];

fn translate(conf: &mut Conf<'_>) -> Outcome {
    // First, since a misspelt key is the likely cause of whatever else is wrong.
    leftovers::refuse_risky(conf)?;
    security::check(conf)?;
    addresses::translate(conf)?;
    replication::translate(conf)?;
    storage::translate(conf)?;
    for (key, setting) in RENAMED {
        rename(conf, key, setting)?;
    }
    for (key, setting, unit) in TIMES {
        if let Some(time) = conf.take(key) {
            conf.set(setting, &format!("{}{unit}", number::<u64>(&time)?), &time)?;
        }
    }
    leftovers::report(conf);
    Ok(())
}

/// Gives `setting` the value of `key`, and returns that key if the file has it.
fn rename(conf: &mut Conf<'_>, key: &str, setting: &'static str) -> Outcome<Option<Property>> {
    let Some(property) = conf.take(key) else { return Ok(None) };
    conf.set(setting, property.value()?, &property)?;
    Ok(Some(property))
}

fn number<T: std::str::FromStr>(property: &Property) -> Outcome<T> {
    let (key, value) = (property.key(), property.value()?);
    value.parse().map_err(|_| {
        property.error(format!("bad value for `{key}`: {value:?} is not a whole number in range"))
    })
}

/// Takes a switch, and returns it if it is on. Java would take `yes` for false, which its writer
/// did not mean.
fn switched_on(conf: &mut Conf<'_>, key: &str) -> Outcome<Option<Property>> {
    let Some(switch) = conf.take(key) else { return Ok(None) };
    match switch.value()?.to_ascii_lowercase().as_str() {
        "true" => Ok(Some(switch)),
        "false" => Ok(None),
        _ => Err(switch.error(format!("bad value for `{key}`: write true or false"))),
    }
}
