//! What topics, groups, broker sets, clusters and users may be called.

use std::fmt;

/// The things that have names. Every name that RocketMQ accepts is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NameKind {
    /// Up to 127 characters, or more for a group's `%RETRY%` and `%DLQ%` topics.
    Topic,
    /// Up to 255 characters.
    Group,
    /// Up to 127 characters, which may include dots.
    BrokerSet,
    /// Up to 127 characters, which may include dots.
    Cluster,
    /// Up to 127 characters, which may include dots and `@`.
    User,
}

/// Why a name is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// It has no characters.
    #[error("the {0} name is empty")]
    Empty(NameKind),
    /// It has too many.
    #[error("the {kind} name has {length} characters but the limit is {limit}")]
    #[non_exhaustive]
    TooLong {
        /// What it names.
        kind: NameKind,
        /// How many it has.
        length: usize,
        /// How many are allowed.
        limit: usize,
    },
    /// It has one that is not allowed.
    #[error("the {kind} name {name:?} contains {character:?}; use letters, digits and any of {}", kind.punctuation())]
    #[non_exhaustive]
    Character {
        /// What it names.
        kind: NameKind,
        /// The name.
        name: String,
        /// The first such character.
        character: char,
    },
}

const MAX_NAME: usize = 127;
const MAX_GROUP_NAME: usize = 255;
/// With a group's name, the topic of its messages that are due for a retry.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// With a group's name, the topic of its dead letters.
pub const DEAD_PREFIX: &str = "%DLQ%";
/// How the names begin that the nameservers make for groups.
pub const MADE_PREFIX: &str = "gen-";
/// RocketMQ's topic of half messages. They lie beside their own queues here, so no topic may have it.
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const GROUP_TOPIC_PREFIXES: [&str; 2] = [RETRY_PREFIX, DEAD_PREFIX];

impl NameKind {
    /// Checks the length and the characters of `name`.
    pub fn check(self, name: &str) -> Result<(), NameError> {
        let (length, limit) = (name.chars().count(), self.limit(name));
        if length == 0 {
            return Err(NameError::Empty(self));
        }
        if length > limit {
            return Err(NameError::TooLong { kind: self, length, limit });
        }
        match name.chars().find(|&c| !self.allows(c)) {
            Some(character) => {
                Err(NameError::Character { kind: self, name: name.into(), character })
            }
            None => Ok(()),
        }
    }

    /// Whether such a name may contain `character`.
    #[doc(hidden)]
    pub fn allows(self, character: char) -> bool {
        character.is_ascii_alphanumeric() || self.punctuation().contains(character)
    }

    fn limit(self, name: &str) -> usize {
        match self {
            Self::Group => MAX_GROUP_NAME,
            Self::Topic => GROUP_TOPIC_PREFIXES
                .iter()
                .find(|prefix| name.starts_with(**prefix))
                .map_or(MAX_NAME, |prefix| prefix.len() + MAX_GROUP_NAME),
            Self::BrokerSet | Self::Cluster | Self::User => MAX_NAME,
        }
    }

    fn punctuation(self) -> &'static str {
        match self {
            Self::Topic | Self::Group => "%-_|",
            Self::BrokerSet | Self::Cluster => "%-_|.",
            Self::User => "%-_|.@",
        }
    }
}

impl fmt::Display for NameKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Topic => "topic",
            Self::Group => "group",
            Self::BrokerSet => "broker set",
            Self::Cluster => "cluster",
            Self::User => "user",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_group_has_room_for_its_retry_topic() {
        let group = "g".repeat(255);
        assert_eq!(NameKind::Group.check(&group), Ok(()));
        assert_eq!(NameKind::Topic.check(&format!("%RETRY%{group}")), Ok(()));
        assert_eq!(NameKind::Topic.check("ns%Orders-2_a|b"), Ok(()));
    }

    #[test]
    fn refusals_name_the_cause_and_escape_the_text() {
        let refusal = |name: &str| NameKind::Topic.check(name).unwrap_err().to_string();
        assert_eq!(refusal(""), "the topic name is empty");
        assert_eq!(
            refusal(&"t".repeat(128)),
            "the topic name has 128 characters but the limit is 127"
        );
        assert_eq!(
            refusal("a\x1b[2J"),
            r#"the topic name "a\u{1b}[2J" contains '\u{1b}'; use letters, digits and any of %-_|"#
        );
    }
}
