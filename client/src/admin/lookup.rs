//! Finding stored messages.

use std::cmp::Reverse;
use std::collections::HashSet;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::wire::find_messages::By;

use super::page::Page;
use super::site::{Site, on_each};
use super::{Admin, Unreachable, sort_out};
use crate::cluster::Route;
use crate::{Error, StoredMessage, Undecodable};

/// The most that a broker returns for one look-up.
pub(super) const MAX_FOUND: u32 = 1000;

/// The result of a look-up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// The messages that match, newest first. One that is still pending has a
    /// [due time](StoredMessage::due_at).
    pub messages: Vec<StoredMessage>,
    /// Others that match, but whose bodies cannot be decompressed.
    pub undecodable: Vec<Undecodable>,
    /// The sets that could not be searched.
    pub unreachable: Vec<Unreachable>,
}

impl Admin {
    /// The message of `topic` that has this id, or several if it was stored more than once.
    pub async fn find_by_id(&self, topic: &str, id: &MessageId) -> Result<Found, Error> {
        find(self.sites(topic).await?, &By::MessageId(id.to_string()), MAX_FOUND).await
    }

    /// The newest messages of `topic` that have this key: at most `limit`, which is from 1 to 1,000,
    /// and about 16 MiB from each set.
    pub async fn find_by_key(&self, topic: &str, key: &str, limit: u32) -> Result<Found, Error> {
        if !(1..=MAX_FOUND).contains(&limit) {
            let fault = format!("the limit is {limit} but must be from 1 to {MAX_FOUND}");
            return Err(Error::invalid(fault));
        }
        let sites = self.sites(topic).await?;
        let by = by_key(key, &sites[0].route)?;
        find(sites, &by, limit).await
    }
}

pub(super) fn by_key(key: &str, route: &Route) -> Result<By, Error> {
    if key.is_empty() {
        return Err(Error::invalid("the key is empty"));
    }
    // No stored key is longer, and a huge one would cost the connection that others share.
    route.limits.check(0, key.len())?;
    Ok(By::Key(key.into()))
}

async fn find(sites: Vec<Site>, by: &By, limit: u32) -> Result<Found, Error> {
    // In this order a message that fires meanwhile is seen twice, and in the other not at all.
    let search = |site: Site| async move {
        Ok([site.find(by, true, limit).await?, site.find(by, false, limit).await?])
    };
    let (answers, unreachable) =
        sort_out(on_each(sites.into_iter().map(Site::or_its_slaves), search).await)?;

    let mut found = Found { messages: Vec::new(), undecodable: Vec::new(), unreachable };
    for message in answers.into_iter().flat_map(|(_, pages)| pages).flat_map(Page::into_messages) {
        match message {
            Err(Error::Undecodable(message)) => found.undecodable.push(*message),
            message => found.messages.push(message?),
        }
    }
    let identity = |message: &StoredMessage| (message.broker().to_owned(), message.id());
    let fired = found.messages.iter().filter(|message| message.due_at().is_none());
    let fired: HashSet<_> = fired.map(identity).collect();
    found
        .messages
        .retain(|message| message.due_at().is_none() || !fired.contains(&identity(message)));
    found.messages.sort_by_key(|message| Reverse(message.stored_at()));
    found.messages.truncate(limit as usize);
    Ok(found)
}
