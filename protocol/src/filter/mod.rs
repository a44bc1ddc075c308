//! Which messages a group takes: a tag expression and an SQL-92 selector.
//!
//! `docs/filters.md` defines both languages. A selector is split into tokens, then parsed and
//! type-checked into a tree, which the broker walks for every message. The text comes from
//! clients, so three things hold for any input:
//!
//! - Only parentheses make the tree deep, and they are counted before parsing starts. Chains of
//!   operators are lists, so parsing, evaluating, comparing and dropping need little stack.
//! - Matching allocates nothing.
//! - Matching takes time in proportion to the filter's length times the entry's, at worst.

mod error;
mod expression;
mod like;
mod number;
mod parser;
mod tags;
#[cfg(test)]
mod tests;
mod token;

use crate::batch::Entry;
pub use error::{FilterError, FilterPart};
use expression::Expression;
use tags::Tags;

/// The limit on a tag expression, and on a selector.
const MAX_TEXT_BYTES: usize = 4096;
/// The limit on parentheses within parentheses.
const MAX_NESTING: usize = 32;

/// A tag expression and a selector, both of which a message must pass. The default takes all.
///
/// Equality ignores spacing, the letter case of keywords, and the order and repetition of tags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    tags: Tags,
    selector: Option<Expression>,
}

impl Filter {
    /// Parses a tag expression such as `paid || refunded` and a selector such as `total > 100`.
    /// Either may be empty, and then lets every message pass.
    pub fn parse(tags: &str, selector: &str) -> Result<Self, FilterError> {
        for (part, text) in [(FilterPart::Tags, tags), (FilterPart::Selector, selector)] {
            if text.len() > MAX_TEXT_BYTES {
                return Err(FilterError::TooLong { part, size: text.len(), limit: MAX_TEXT_BYTES });
            }
        }
        Ok(Self { tags: Tags::parse(tags)?, selector: parser::parse(selector)? })
    }

    /// Whether there is no selector and the tag expression is empty or `*`, so that no entry
    /// needs to be read.
    pub fn takes_all(&self) -> bool {
        self.tags.takes_all() && self.selector.is_none()
    }

    /// Whether the message passes.
    pub fn matches(&self, entry: &Entry<'_>) -> bool {
        self.tags.matches(entry)
            && self.selector.as_ref().is_none_or(|selector| selector.truth(entry) == Some(true))
    }
}
