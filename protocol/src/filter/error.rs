//! Why a filter is refused.

use std::fmt;
use std::ops::Range;

/// How much of the user's text an error repeats.
const MAX_QUOTED_CHARS: usize = 40;

/// One of the two texts of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FilterPart {
    /// The tag expression.
    Tags,
    /// The SQL-92 selector.
    Selector,
}

impl fmt::Display for FilterPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tags => "tag expression",
            Self::Selector => "selector",
        })
    }
}

/// A tag expression or selector that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FilterError {
    /// It has a mistake of syntax or type.
    #[error("the {part} is wrong at position {position}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Invalid {
        /// Which text has it.
        part: FilterPart,
        /// Where it starts, in characters from 1.
        position: usize,
        /// What belongs there.
        expected: &'static str,
        /// What is there: escaped, shortened and in backquotes, or `the end`.
        found: String,
    },
    /// It is too long.
    #[error("the {part} is {size} bytes but the limit is {limit}")]
    #[non_exhaustive]
    TooLong {
        /// Which text is.
        part: FilterPart,
        /// Its size in bytes.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
    /// The selector's parentheses are nested too deeply.
    #[error(
        "the selector nests parentheses {depth} deep but the limit is {limit}, \
         which it passes at position {position}"
    )]
    #[non_exhaustive]
    TooDeep {
        /// Where the first parenthesis over the limit is, in characters from 1.
        position: usize,
        /// The deepest nesting in the selector.
        depth: usize,
        /// The limit.
        limit: usize,
    },
}

impl FilterError {
    /// Which of the two texts is wrong.
    pub fn part(&self) -> FilterPart {
        match self {
            Self::Invalid { part, .. } | Self::TooLong { part, .. } => *part,
            Self::TooDeep { .. } => FilterPart::Selector,
        }
    }

    /// Blames the bytes `span` of `text`. An empty span stands for the end.
    pub(super) fn invalid(
        part: FilterPart,
        text: &str,
        span: Range<usize>,
        expected: &'static str,
    ) -> Self {
        let position = position(text, span.start);
        let found = if span.is_empty() { "the end".to_owned() } else { quote(&text[span]) };
        Self::Invalid { part, position, expected, found }
    }
}

/// Turns a byte offset into what a person would count.
pub(super) fn position(text: &str, offset: usize) -> usize {
    text[..offset].chars().count() + 1
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('`');
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_QUOTED_CHARS => return quoted + "…`",
            '\'' | '"' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted + "`"
}
