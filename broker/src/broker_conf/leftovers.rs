//! Keys that become no setting: RocketMQ's that mean nothing here, misspelt ones, and strangers.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use apogeemq_node::Property;

use super::{Conf, Outcome};

static ROCKETMQ_KEYS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("rocketmq_keys.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).collect()
});

/// Switches for what cannot be turned off here.
const ALWAYS_ON: &[&str] = &[
    "traceTopicEnable",
    "enablePropertyFilter",
    "recallMessageEnable",
    "timerWheelEnable",
    "longPollingEnable",
    "messageIndexEnable",
];

/// Keys without which messages are less safe or the broker more open, so that a misspelling stops
/// the start. Other misspellings are passed over with a warning, since RocketMQ ran with them.
#[rustfmt::skip]
const VITAL: &[&str] = &[
    "flushDiskType", "brokerRole", "inSyncReplicas", "minInSyncReplicas", "enableDLegerCommitLog",
    "enableControllerMode", "storePathRootDir", "fileReservedTime", "messageStorePlugIn",
    "flush", "role", "min_in_sync", "auto_failover", "data_dir", "retention",
    "aclEnable", "authenticationEnabled", "authorizationEnabled", "initAuthenticationUser",
    "brokerPermission", "rejectTransactionMessage", "rejectPullConsumerEnable", "useTLS", "bindAddress",
    "cluster_secret_file", "auth_mode", "tls_cert", "tls_key", "tls_ca", "tls_mode", "listen",
];

/// An unknown key with one of these words in it is taken to be about security.
const SECURITY_WORDS: &[&str] = &["acl", "auth", "authentication", "authorization", "ssl", "tls"];

pub(super) fn is_rocketmq_key(key: &str) -> bool {
    ROCKETMQ_KEYS.contains(key)
}

/// Stops at a key that nobody knows, if passing over it could do harm.
pub(super) fn refuse_risky(conf: &Conf<'_>) -> Outcome {
    if let Some(paths) = conf.get("brokerConfigPaths") {
        return Err(paths.error(
            "`brokerConfigPaths` makes this a broker container's file; start one apogee-broker \
             for each file that it lists",
        ));
    }
    for property in conf.rest().iter().filter(|property| !is_rocketmq_key(property.key())) {
        let (meant, label) = (meant(conf, property), property.label());
        let is_about_security = words(property.key()).any(|word| SECURITY_WORDS.contains(&&*word));
        // Off is RocketMQ's default for each of its switches among these, but not ours for failover.
        let is_off = property.raw_value().eq_ignore_ascii_case("false");
        match meant {
            _ if is_off && meant != Some("auto_failover") => {}
            Some(meant) if is_about_security || VITAL.contains(&meant) => {
                return Err(
                    property.error(format!("unknown key ({label}); did you mean `{meant}`?"))
                );
            }
            None if is_about_security && label == property.key() => {
                return Err(property.error(format!(
                    "unknown key ({label}), which seems to be about security and cannot be \
                     honoured; see `cluster_secret_file` and `tls_cert`, and remove this line"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Names all that is left in one warning.
pub(super) fn report(conf: &mut Conf<'_>) {
    let describe = |property: &Property| match property.key() {
        key if ALWAYS_ON.contains(&key) => (!property.raw_value().eq_ignore_ascii_case("true"))
            .then(|| format!("{key} (always on)")),
        key if is_rocketmq_key(key) && property.raw_value().is_empty() => {
            Some(format!("{key} (empty)"))
        }
        key if is_rocketmq_key(key) => Some(key.into()),
        _ => Some(match meant(conf, property) {
            Some(meant) => format!("{} (unknown; did you mean `{meant}`?)", property.label()),
            None => format!("{} (unknown)", property.label()),
        }),
    };
    let ignored: Vec<_> = conf.rest().iter().filter_map(describe).collect();
    if !ignored.is_empty() {
        let (file, ignored) = (conf.file_name(), ignored.join(", "));
        conf.warn(format!("{file}: ignoring keys that have no meaning here: {ignored}"));
    }
}

/// The key, RocketMQ's or ours, that is a few slips from this one. Among hundreds of long and
/// similar keys, a looser measure would find a match for anything.
fn meant(conf: &Conf<'_>, property: &Property) -> Option<&'static str> {
    let letters = |key: &str| key.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let written = letters(property.key());
    let slips = (written.len() / 4).min(3);
    let candidates = ROCKETMQ_KEYS.iter().copied().chain(conf.own_keys());
    candidates
        .map(|key| (letters(key), key))
        .filter(|(letters, _)| letters.len().abs_diff(written.len()) <= slips)
        .map(|(letters, key)| (strsim::osa_distance(&written, &letters), key))
        .filter(|(distance, _)| *distance <= slips)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, key)| key)
}

/// The words of `enableAcl`, `enable_acl` or `enable.ACL`, in lower case.
fn words(key: &str) -> impl Iterator<Item = String> {
    let within_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && (b.is_ascii_lowercase() || a.is_ascii_uppercase() && b.is_ascii_uppercase())
    };
    key.as_bytes().chunk_by(within_word).map(|word| String::from_utf8_lossy(word).to_lowercase())
}
