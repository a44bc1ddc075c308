//! Which messages of a topic a group takes.

use apogeemq_protocol::{filter, wire};

use crate::Error;

/// Which messages of a topic a group takes. A message must pass both parts, and an empty part
/// passes every message. `docs/filters.md` has the two languages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// A tag expression, such as `paid || refunded`.
    pub tags: String,
    /// An SQL-92 selector over the properties, such as `region = 'eu' AND cents > 1000`.
    pub selector: String,
}

impl Filter {
    /// A filter of these two parts.
    pub fn new(tags: impl Into<String>, selector: impl Into<String>) -> Self {
        Self { tags: tags.into(), selector: selector.into() }
    }

    /// Checks both parts, and says whether every message passes them.
    pub fn takes_all(&self) -> Result<bool, Error> {
        Ok(filter::Filter::parse(&self.tags, &self.selector)?.takes_all())
    }

    pub(crate) fn to_wire(&self) -> Result<wire::Filter, Error> {
        self.takes_all()
            .map(|_| wire::Filter { tags: self.tags.clone(), selector: self.selector.clone() })
    }

    pub(crate) fn from_wire(filter: wire::Filter) -> Self {
        Self::new(filter.tags, filter.selector)
    }
}
