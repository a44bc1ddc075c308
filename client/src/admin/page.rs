//! One answer's messages.

use std::sync::Arc;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire;
use bytes::Bytes;

use crate::cluster::Route;
use crate::stored::Arrivals;
use crate::{Error, StoredMessage};

pub(super) struct Page {
    pub epoch: u64,
    pub moved: Vec<wire::Moved>,
    /// Each with its messages, which are decompressed only when they are taken.
    pub runs: Vec<(wire::Span, Arrivals)>,
    attachment: Bytes,
}

impl Page {
    pub fn parse(
        route: &Route,
        set: &Arc<str>,
        wire::Messages { epoch, spans, mut moved, skipped, .. }: wire::Messages,
        attachment: Bytes,
    ) -> Result<Self, Error> {
        moved.extend(skipped);
        let runs =
            Arrivals::parse(&route.topic, set, &spans, route.settings.ttl_ms, attachment.clone())?;
        Ok(Self { epoch, moved, runs: spans.into_iter().zip(runs).collect(), attachment })
    }

    pub fn ranges(&self) -> impl Iterator<Item = wire::OffsetRange> {
        self.runs.iter().map(|(span, Arrivals { offsets, .. })| wire::OffsetRange {
            queue: span.queue,
            start: offsets.start,
            end: offsets.end,
        })
    }

    pub fn count(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    /// Whether the first message is a retry or a dead letter of `topic`, decodable or not.
    pub fn comes_from(&self, topic: &str) -> bool {
        let batch = Batch::parse(self.attachment.clone()).ok();
        let first = batch.as_ref().and_then(|batch| batch.runs().first());
        first.and_then(|run| run.first().0.origin()).is_some_and(|origin| origin.topic == topic)
    }

    pub fn into_messages(self) -> impl Iterator<Item = Result<StoredMessage, Error>> {
        self.runs.into_iter().flat_map(|(_, run)| run).map(|(_, message)| message)
    }
}
