//! Long lists of messages, fetched a page at a time and merged over sets.

use std::collections::VecDeque;
use std::fmt;

use apogeemq_protocol::wire::{self, request};

use super::Unreachable;
use super::page::Page;
use super::site::Site;
use crate::stored::Arrivals;
use crate::{Error, StoredMessage};

const PAGE_MESSAGES: u32 = 500;
const PAGE_BYTES: u64 = 256 << 10;

/// Pending messages or dead letters, earliest first. It fetches them as they are asked for, so it
/// may lack those that come or go meanwhile.
///
/// ```no_run
/// # async fn run(admin: apogeemq_client::Admin) -> Result<(), apogeemq_client::Error> {
/// let mut timers = admin.timers("orders").await?;
/// println!("{:?} are pending", timers.total());
/// while let Some(message) = timers.try_next().await? {
///     println!("{} is due at {:?}", message.id(), message.due_at());
/// }
/// # Ok(()) }
/// ```
pub struct Listing {
    sources: Vec<Source>,
    count: u64,
    unreachable: Vec<Unreachable>,
}

/// Messages of one set that come in order.
pub(super) struct Source {
    site: Site,
    /// None of them is empty.
    runs: VecDeque<(wire::Span, Arrivals)>,
    rest: Option<Rest>,
}

/// What has not been fetched yet.
enum Rest {
    Pending { after: Option<wire::PendingPlace> },
    Stretch(Stretch),
}

/// Offsets of one queue, among which there may be gaps.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub range: wire::OffsetRange,
    /// Of the answer that gave them.
    pub epoch: u64,
}

impl Listing {
    /// From the sources of each set that answered, with how many messages they have.
    pub(super) fn new(
        sets: impl IntoIterator<Item = (Vec<Source>, u64)>,
        unreachable: Vec<Unreachable>,
    ) -> Self {
        let (sources, counts): (Vec<_>, Vec<_>) = sets.into_iter().unzip();
        let sources = sources.into_iter().flatten().collect();
        Self { sources, count: counts.into_iter().sum(), unreachable }
    }

    /// How many there were when the listing began, or `None` if a set is out of reach.
    pub fn total(&self) -> Option<u64> {
        self.unreachable.is_empty().then_some(self.count)
    }

    /// The sets whose messages are left out.
    pub fn unreachable(&self) -> &[Unreachable] {
        &self.unreachable
    }

    /// The next message. After [`Error::Undecodable`] the listing goes on, and after any other
    /// error it tries again. Dropping the future loses nothing.
    pub async fn try_next(&mut self) -> Result<Option<StoredMessage>, Error> {
        for source in self.sources.iter_mut().filter(|source| source.runs.is_empty()) {
            source.fetch().await?;
        }
        self.sources.retain(|source| !source.runs.is_empty());
        let Some(earliest) = self.sources.iter_mut().min_by_key(|source| time(&source.runs[0].0))
        else {
            return Ok(None);
        };
        let message = earliest.runs[0].1.next();
        if earliest.runs[0].1.offsets.is_empty() {
            earliest.runs.pop_front();
        }
        message.map(|(_, message)| message).transpose()
    }
}

/// When its messages are due, or else when they were stored.
fn time(span: &wire::Span) -> u64 {
    if span.due_ms > 0 { span.due_ms } else { span.stored_at_ms }
}

impl Source {
    pub fn of_pending(site: Site) -> Self {
        Self { site, runs: VecDeque::new(), rest: Some(Rest::Pending { after: None }) }
    }

    pub fn of_stretch(site: Site, stretch: Stretch) -> Self {
        Self { site, runs: VecDeque::new(), rest: Some(Rest::Stretch(stretch)) }
    }

    /// From what a look-up has found, newest first.
    pub fn of_found(site: Site, found: Page) -> Self {
        Self { site, runs: found.runs.into_iter().rev().collect(), rest: None }
    }

    async fn fetch(&mut self) -> Result<(), Error> {
        let page = match &mut self.rest {
            None => None,
            Some(Rest::Pending { after }) => {
                let (topic_id, limit) = (self.site.route.topic_id, PAGE_MESSAGES);
                let list = wire::ListPending { topic_id, after: *after, limit };
                let page = self.site.page(request::Kind::ListPending(list)).await?;
                if let Some((span, run)) = page.runs.last() {
                    let (due_ms, queue) = (span.due_ms, span.queue);
                    *after =
                        Some(wire::PendingPlace { due_ms, queue, offset: run.offsets.end - 1 });
                }
                Some(page)
            }
            Some(Rest::Stretch(stretch)) => {
                let page = stretch.read(&self.site, PAGE_MESSAGES).await?;
                if let Some(last) = page.as_ref().and_then(|page| page.ranges().last()) {
                    stretch.range.start = last.end;
                }
                page
            }
        };
        self.runs.extend(page.into_iter().flat_map(|page| page.runs));
        Ok(())
    }
}

impl Stretch {
    /// Moves its start up to its first message, and reads from there. `None` means that it is empty.
    pub async fn read(&mut self, site: &Site, most: u32) -> Result<Option<Page>, Error> {
        let Self { range: wire::OffsetRange { queue, start, end }, epoch } = self;
        while start < end {
            let read = wire::Read {
                topic_id: site.route.topic_id,
                positions: vec![wire::Position { queue: *queue, offset: *start, epoch: *epoch }],
                max_messages: (*end - *start).min(most.into()) as u32,
                max_bytes: PAGE_BYTES,
                wait_ms: 0,
                group_id: 0,
                with_expired: true,
            };
            let mut page = site.page(request::Kind::Read(read)).await?;
            page.runs.retain_mut(|(_, Arrivals { offsets, .. })| {
                offsets.end = offsets.end.min(*end);
                !offsets.is_empty()
            });
            if let Some((span, _)) = page.runs.first() {
                *start = span.offset;
                return Ok(Some(page));
            }
            // A position moves back only if the log was cut, and then the rest is gone.
            let ahead = page.moved.first().map(|moved| moved.offset).filter(|to| to > start);
            *start = ahead.unwrap_or(*end);
        }
        Ok(None)
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing")
            .field("total", &self.total())
            .field("unreachable", &self.unreachable)
            .finish_non_exhaustive()
    }
}
