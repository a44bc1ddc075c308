//! What an import leaves behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `docs/migration.md` says what to do about each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LateMessages,
    MovedPosition,
    HalfMessages,
    Messages,
    DelayedMessages,
    Retries,
    DeadLetters,
    Position,
    Topic,
    Group,
    Setting,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Leftover {
    pub kind: Kind,
    /// Of its topic, group or broker.
    pub name: String,
    /// How many, if it is messages.
    pub messages: Option<u64>,
    pub detail: String,
    /// Those of the first messages, where they are known.
    pub message_ids: Vec<String>,
}

const MAX_LISTED_IDS: usize = 100;

/// What is added with the same kind, name and detail becomes one entry.
#[derive(Default)]
pub struct Leftovers(BTreeMap<(Kind, String, String), Leftover>);

impl Leftovers {
    pub fn add(&mut self, kind: Kind, name: &str, detail: impl Into<String>) -> &mut Leftover {
        let (name, detail) = (name.to_owned(), detail.into());
        let entry = self.0.entry((kind, name.clone(), detail.clone()));
        entry.or_insert(Leftover { kind, name, messages: None, detail, message_ids: Vec::new() })
    }

    pub fn add_messages(&mut self, kind: Kind, name: &str, count: u64, detail: impl Into<String>) {
        if count > 0 {
            let messages = self.add(kind, name, detail).messages.get_or_insert(0);
            *messages = messages.saturating_add(count);
        }
    }

    pub fn add_message(&mut self, kind: Kind, name: &str, id: String, detail: impl Into<String>) {
        let leftover = self.add(kind, name, detail);
        *leftover.messages.get_or_insert(0) += 1;
        leftover.message_ids.extend((leftover.message_ids.len() < MAX_LISTED_IDS).then_some(id));
    }

    pub fn into_list(self) -> Vec<Leftover> {
        self.0.into_values().collect()
    }
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::LateMessages => "late messages",
            Self::MovedPosition => "moved position",
            Self::HalfMessages => "half messages",
            Self::Messages => "messages",
            Self::DelayedMessages => "delayed messages",
            Self::Retries => "retries",
            Self::DeadLetters => "dead letters",
            Self::Position => "position",
            Self::Topic => "topic",
            Self::Group => "group",
            Self::Setting => "setting",
        }
    }
}
