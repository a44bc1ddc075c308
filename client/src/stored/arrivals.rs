//! Taking the batch of a broker's answer apart into messages.

use std::iter::Peekable;
use std::sync::Arc;

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{Timestamp, wire};
use bytes::Bytes;

use super::{Place, StoredMessage};
use crate::Error;

/// The messages of one run that have not been handed out yet.
pub(crate) struct Arrivals {
    singles: Peekable<Box<dyn Iterator<Item = Run> + Send + Sync>>,
    /// If not, no entry need be read to know that none expires.
    may_expire: bool,
    place: Arc<Place>,
    /// The offsets of those messages.
    pub offsets: std::ops::Range<u64>,
}

impl Arrivals {
    /// Checks the batch that came with `spans`, and splits it into its runs.
    pub fn parse(
        topic: &Arc<str>,
        broker: &Arc<str>,
        spans: &[wire::Span],
        topic_ttl_ms: u64,
        attachment: Bytes,
    ) -> Result<Vec<Self>, Error> {
        if spans.is_empty() {
            return Ok(Vec::new());
        }
        let batch = Batch::parse(attachment).map_err(|error| Error::Protocol(error.to_string()))?;
        if batch.runs().len() != spans.len() {
            return Err(Error::Protocol("a batch does not have one run for each span".into()));
        }
        let arrivals = batch.runs().iter().zip(spans).map(|(run, &span)| {
            // A retry carries what is left of its topic's time to live.
            let topic_ttl_ms = if span.queue == RETRY_QUEUE { 0 } else { topic_ttl_ms };
            Self::at(
                Place { topic: topic.clone(), broker: broker.clone(), span, topic_ttl_ms },
                run,
            )
        });
        Ok(arrivals.collect())
    }

    pub fn of(topic: &Arc<str>, broker: &Arc<str>, span: wire::Span, run: &Run) -> Self {
        Self::at(Place { topic: topic.clone(), broker: broker.clone(), span, topic_ttl_ms: 0 }, run)
    }

    fn at(place: Place, run: &Run) -> Self {
        let singles: Box<dyn Iterator<Item = Run> + Send + Sync> =
            Box::new(run.clone().into_singles());
        Self {
            singles: singles.peekable(),
            may_expire: run.may_have_terms() || place.topic_ttl_ms > 0,
            offsets: place.span.offset..place.span.offset.saturating_add(run.count().into()),
            place: Arc::new(place),
        }
    }

    /// Whether the next message's time to live is over. `now` reads the broker's clock.
    #[inline]
    pub fn is_next_expired(&mut self, now: impl FnOnce() -> Timestamp) -> bool {
        self.may_expire && {
            let expiry = self.singles.peek().and_then(|next| self.place.expiry(&next.first().0));
            expiry.is_some_and(|expiry| now() > expiry)
        }
    }

    /// Passes over the next message without decompressing it, and returns its offset.
    pub fn pass(&mut self) -> Option<u64> {
        self.singles.next().and(self.offsets.next())
    }

    pub fn queue(&self) -> u32 {
        self.place.span.queue
    }

    pub fn remaining(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub fn are_suspects(&self) -> bool {
        self.place.span.suspect
    }
}

impl Iterator for Arrivals {
    /// A message's offset, and the message unless it is [`Error::Undecodable`].
    type Item = (u64, Result<StoredMessage, Error>);

    fn next(&mut self) -> Option<Self::Item> {
        let (offset, run) = (self.offsets.next()?, self.singles.next()?);
        let message = StoredMessage { run, expanded: None, place: self.place.clone(), offset };
        Some((offset, message.expand()))
    }
}
