//! Tag expressions: `a || b`, or `*`.

use std::collections::BTreeSet;

use super::{FilterError, FilterPart};
use crate::batch::Entry;

const SEPARATOR: &str = "||";
const ALL: &str = "*";

/// The tags that pass. With none listed, every message does.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tags(BTreeSet<String>);

impl Tags {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        if matches!(text.trim(), "" | ALL) {
            return Ok(Self::default());
        }
        let refuse = |part: &str, at: usize, expected| {
            let start = text.len() - text[at..].trim_start().len();
            Err(FilterError::invalid(FilterPart::Tags, text, start..start + part.len(), expected))
        };
        let (mut tags, mut offset) = (BTreeSet::new(), 0);
        for piece in text.split(SEPARATOR) {
            match piece.trim() {
                // RocketMQ skips these, and programs that join tags in a loop rely on it.
                "" => {}
                // Read as a tag, it would silently skip the messages that its writer wants.
                ALL => return refuse(ALL, offset, "a tag (`*` must stand alone)"),
                tag => _ = tags.insert(tag.to_owned()),
            }
            offset += piece.len() + SEPARATOR.len();
        }
        if tags.is_empty() { refuse(SEPARATOR, 0, "a tag") } else { Ok(Self(tags)) }
    }

    pub fn takes_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, entry: &Entry<'_>) -> bool {
        self.takes_all() || entry.tag().is_some_and(|tag| self.0.contains(tag))
    }
}
