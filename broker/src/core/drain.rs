//! A set on its way out: the sends that it refuses, and what it still holds.

use std::collections::BTreeMap;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{GroupId, QueueId, TopicId};

use super::{Cause, Core, Drain, Refused};
use crate::state::{Position, Progress, State, Topic, count, is_half, is_pending, queue_of};

const MAX_ROWS: usize = 1000;

/// What would be lost with the set.
#[derive(Debug, PartialEq)]
pub(crate) struct Holdings {
    /// Of the view under which they were counted.
    pub revision: u64,
    pub rows: Vec<Holding>,
    pub omitted_messages: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Holding {
    pub kind: HoldingKind,
    /// Either is empty if there is none.
    pub topic: String,
    pub group: String,
    pub messages: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldingKind {
    Unacked,
    Retries,
    DeadLetters,
    Timers,
    HalfMessages,
    Unsubscribed,
    Uncommitted,
}

type Subject = (HoldingKind, Option<TopicId>, Option<GroupId>);

impl Core {
    pub(super) fn check_not_draining(&self, batch: &Batch) -> Result<(), Refused> {
        let mut entries = batch.runs().iter().flat_map(|run| run.entries());
        let reason = match self.view.drain {
            Drain::Off => return Ok(()),
            Drain::Unkeyed if entries.any(|entry| entry.order_key().is_some()) => return Ok(()),
            Drain::Unkeyed => "the set is draining, and takes only messages with order keys",
            Drain::All => "the set is draining, and takes no new messages",
        };
        Err(Cause::Draining.because(reason))
    }

    /// Only committed acks count, since a failover could undo the others.
    pub(super) fn holdings(&self) -> Holdings {
        let state = &self.state;
        let mut counts = BTreeMap::<Subject, u64>::new();
        let mut add = |subject, messages| {
            if messages > 0 {
                *counts.entry(subject).or_default() += messages;
            }
        };
        let mut unsubscribed: BTreeMap<_, _> =
            state.topics.iter().filter(|(_, topic)| topic.group.is_none()).collect();
        for (&id, group) in state.durable_groups() {
            for (&topic_id, subscription) in &group.subscriptions {
                let Some(topic) = state.topics.get(&topic_id) else { continue };
                let positions = subscription.positions(group.rules.broadcasting);
                let most = positions.map(|(_, position)| unacked(topic, position)).max();
                // A broadcasting group that remembers no member does not say who has read what.
                let Some(most) = most else { continue };
                unsubscribed.remove(&topic_id);
                add((HoldingKind::Unacked, Some(topic_id), Some(id)), most);
            }
        }
        for (&id, topic) in unsubscribed {
            let messages = count(topic.queues.iter().map(|queue| queue.start.0..queue.end.0));
            let queues = (0..topic.queues.len() as u32).map(|number| QueueId { topic: id, number });
            let untaken: u64 = queues.map(|queue| state.pins.count(queue)).sum();
            add((HoldingKind::Unsubscribed, Some(id), None), messages + untaken);
        }
        for lane in state.pins.queues() {
            pinned_as(state, lane).into_iter().for_each(|it| add(it, state.pins.count(lane)));
        }
        for (lane, messages) in self.admission.uncommitted(state) {
            add((HoldingKind::Uncommitted, Some(lane.topic), None), messages);
        }

        let omitted_messages = counts.values().skip(MAX_ROWS).sum();
        let rows = counts.into_iter().take(MAX_ROWS).map(|((kind, topic, group), messages)| {
            let topic = topic.and_then(|id| state.topics.get(&id)).map(|it| it.name.clone());
            let group = group.and_then(|id| state.groups.get(&id)).map(|it| it.name.clone());
            Holding {
                kind,
                topic: topic.unwrap_or_default(),
                group: group.unwrap_or_default(),
                messages,
            }
        });
        Holdings { revision: self.view.revision, rows: rows.collect(), omitted_messages }
    }
}

fn unacked(topic: &Topic, position: &Position) -> u64 {
    let untouched = Progress::default();
    let queues = (0..).zip(&topic.queues).map(|(number, queue)| {
        position.queues.get(&number).unwrap_or(&untouched).count_open(queue.end)
    });
    queues.sum()
}

/// What the pins of `lane` stand for. Those of an ordinary queue are among its unacked messages.
fn pinned_as(state: &State, lane: QueueId) -> Option<Subject> {
    let Some(id) = state.topics.get(&lane.topic)?.group else {
        let kind = if is_half(lane) { HoldingKind::HalfMessages } else { HoldingKind::Timers };
        return (is_half(lane) || is_pending(lane)).then_some((kind, Some(lane.topic), None));
    };
    let group = state.groups.get(&id)?;
    let is_dead = group.rules.dead_topic_id == lane.topic.0;
    let source = group.subscriptions.iter().find(|(_, it)| it.retry_queue == queue_of(lane).number);
    let kind = if is_dead { HoldingKind::DeadLetters } else { HoldingKind::Retries };
    Some((kind, source.map(|(&topic, _)| topic), Some(id)))
}
