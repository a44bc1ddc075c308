//! Logging where queues start, and listing the topics that have limits of their own.

use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{QueueOffset, TopicId};
use apogeemq_store::{Expiry, TopicLimits};

use super::{Core, Now};
use crate::state::stored;
use crate::state::stored::change::Kind;

/// Bounds the core's work for one page, and the record that may come of it.
const MAX_QUEUES_PER_PAGE: usize = 16_384;

/// Some of the topics that have limits of their own, in the order of their ids.
#[derive(Debug, Default)]
pub(crate) struct LimitedPage {
    pub topics: Vec<Limited>,
    /// Where the next page begins.
    pub next: Option<TopicId>,
}

#[derive(Debug)]
pub(crate) struct Limited {
    pub id: TopicId,
    pub limits: TopicLimits,
    /// What each of its queues holds.
    pub spans: Vec<Range<QueueOffset>>,
}

impl Core {
    /// Only a master has any, and not on a full disk, where moving a start would only take room.
    pub fn limited_topics(&self, from: TopicId) -> Option<LimitedPage> {
        self.serving_master().filter(|_| self.disk.has_room(0))?;
        let (mut page, mut queues) = (LimitedPage::default(), 0);
        for (&id, topic) in self.state.topics.range(from..) {
            let stored::TopicRules { retention_ms, retention_bytes, .. } = topic.rules;
            if (retention_ms, retention_bytes) == (0, 0) {
                continue;
            }
            if queues >= MAX_QUEUES_PER_PAGE {
                page.next = Some(id);
                break;
            }
            let limits = TopicLimits {
                max_age: (retention_ms > 0).then(|| Duration::from_millis(retention_ms)),
                max_bytes: (retention_bytes > 0).then_some(retention_bytes),
            };
            let spans = topic.queues.iter().map(|queue| queue.start..queue.end).collect();
            page.topics.push(Limited { id, limits, spans });
            queues += topic.queues.len();
        }
        Some(page)
    }

    /// An expiry under a topic's own limits has no `before`, since it frees no segment.
    pub(super) fn expire(&mut self, now: Now, Expiry { before, starts }: Expiry) {
        let is_news = before > self.state.expired_before || before.0 == 0 && !starts.is_empty();
        if self.serving_master().is_some() && is_news {
            let starts = starts.into_iter().map(|(queue, offset)| stored::QueueStart {
                topic_id: queue.topic.0,
                queue: queue.number,
                offset: offset.0,
            });
            let expiry = stored::Expiry { before: before.0, starts: starts.collect() };
            self.log(now, Kind::Expiry(expiry), None);
        }
    }
}
