//! What `apogee timer` and `apogee dlq` have in common: long lists, and changes that are counted.

use std::fmt;

use apogeemq_client::admin::Listing;
use apogeemq_client::{Error, StoredMessage};
use serde::Serialize;

use crate::failure::{Failure, MissingSets};
use crate::message::Shown;
use crate::output::{
    Cell, Format, Table, counted, grouped, note, or_unknown, push_json, unless_closed, write_stdout,
};

const WRITE_BYTES: usize = 64 << 10;

#[derive(Debug, clap::Args)]
pub struct Limit {
    /// The most to show. With 0 they are only counted
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u64,
}

/// How a list looks to people.
pub struct Layout<const COLUMNS: usize> {
    /// What the total is of.
    pub title: &'static str,
    pub header: [&'static str; COLUMNS],
    pub row: fn(&StoredMessage) -> [Cell; COLUMNS],
}

/// The messages of a listing, up to the first failure that ends it.
struct Taken {
    listing: Listing,
    left: u64,
    failure: Option<Failure>,
}

impl Taken {
    async fn next(&mut self) -> Option<StoredMessage> {
        while self.left > 0 {
            self.left -= 1;
            match self.listing.try_next().await {
                Ok(message) => return message,
                Err(error @ Error::Undecodable(_)) => {
                    note(format_args!("warning: {error}"));
                    self.failure = Some(Failure::new("a message that is damaged was left out"));
                }
                Err(error) => {
                    self.left = 0;
                    self.failure = Some(Failure::from(error).context("the list is incomplete"));
                }
            }
        }
        None
    }
}

impl Limit {
    /// Prints the total and the first messages. No body is kept, so the list may be long.
    pub async fn print<const COLUMNS: usize>(
        &self,
        listing: Listing,
        layout: Layout<COLUMNS>,
        format: Format,
    ) -> Result<(), Failure> {
        let (total, unreachable) = (listing.total(), MissingSets::new(listing.unreachable()));
        let mut taken = Taken { listing, left: self.limit, failure: None };
        match format {
            Format::Json => {
                print_json(total, &unreachable, &mut taken).await.or_else(unless_closed)?
            }
            Format::People => {
                let mut rows = Vec::new();
                while let Some(message) = taken.next().await {
                    rows.push((layout.row)(&message));
                }
                let shown = rows.len() as u64;
                let mut summary = format!("{}: {}", layout.title, or_unknown(total));
                if shown == self.limit && shown > 0 && total.is_none_or(|total| total > shown) {
                    summary +=
                        &format!(". The first {} are shown; --limit shows more", grouped(shown));
                }
                let table = (shown > 0).then(|| format!("{}\n", Table::new(layout.header, rows)));
                format.print(&(table.unwrap_or_default() + &summary))?;
            }
        }
        unreachable.check("the list is incomplete")?;
        taken.failure.map_or(Ok(()), Err)
    }
}

async fn print_json(
    total: Option<u64>,
    unreachable: &MissingSets,
    taken: &mut Taken,
) -> std::io::Result<()> {
    let mut text = br#"{"total":"#.to_vec();
    push_json(&mut text, &total);
    text.extend(br#","unreachable":"#);
    push_json(&mut text, unreachable);
    text.extend(br#","messages":["#);
    let mut separator = None;
    while let Some(message) = taken.next().await {
        text.extend(separator.replace(b','));
        push_json(&mut text, &Shown(&message));
        if text.len() >= WRITE_BYTES {
            write_stdout(&std::mem::take(&mut text))?;
        }
    }
    text.extend(b"]}\n");
    write_stdout(&text)
}

/// The report of a change to a number of messages.
#[derive(Serialize)]
pub struct Changed {
    result: &'static str,
    messages: u64,
    #[serde(skip)]
    noun: &'static str,
}

impl Changed {
    /// For example `"purged", 3, "dead letter"`.
    pub fn new(result: &'static str, messages: u64, noun: &'static str) -> Self {
        Self { result, messages, noun }
    }
}

impl fmt::Display for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", counted(self.messages, self.noun), self.result)
    }
}
