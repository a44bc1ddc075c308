//! The flags that say which messages a group takes.

use apogeemq_client::Filter;
use serde::Serialize;

#[derive(Debug, clap::Args)]
pub struct FilterFlags {
    /// Only messages with one of these tags, such as 'paid||refunded'
    #[arg(long, value_name = "TAGS", value_parser = |tags: &str| checked(Filter::new(tags, "")).map(|filter| filter.tags))]
    tag: Option<String>,
    /// Only messages whose properties meet this SQL-92 condition
    #[arg(long, value_name = "SQL", value_parser = |sql: &str| checked(Filter::new("", sql)).map(|filter| filter.selector))]
    selector: Option<String>,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        Filter::new(self.tag.clone().unwrap_or_default(), self.selector.clone().unwrap_or_default())
    }
}

fn checked(filter: Filter) -> Result<Filter, String> {
    filter.takes_all().map(|_| filter).map_err(|error| error.to_string())
}

#[derive(Serialize)]
pub struct ShownFilter {
    pub tags: String,
    pub selector: String,
}

impl From<Filter> for ShownFilter {
    fn from(filter: Filter) -> Self {
        Self { tags: filter.tags, selector: filter.selector }
    }
}
