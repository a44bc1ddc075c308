//! Where each group stands in each topic, who its members are, and who owns its queues.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};

use super::{Progress, Setback, State, stored};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Group {
    pub name: String,
    /// As the nameservers encode it.
    pub entry: Vec<u8>,
    pub paused: bool,
    pub rules: stored::Rules,
    pub subscriptions: BTreeMap<TopicId, Subscription>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Subscription {
    pub filter: stored::Filter,
    /// Set if it gets only what these match.
    pub bindings: Option<stored::Bindings>,
    /// Its queue in the group's retry and dead-letter topics.
    pub retry_queue: u32,
    pub resets: u64,
    /// Of a clustering group.
    pub position: Position,
    /// Of a broadcasting group.
    pub members: BTreeMap<String, Position>,
    pub owners: BTreeMap<u32, stored::Owner>,
    /// Whether members that keep cursors choose where it starts, in the queues not yet `placed`.
    pub open: bool,
    pub placed: BTreeSet<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Position {
    /// A queue with no entry has had nothing acked. [`RETRY_QUEUE`] is among them.
    pub queues: BTreeMap<u32, Progress>,
    /// How many expired messages a consumer has been told of.
    pub expired_told: u64,
    /// Whether a member's position outlasts its consumer.
    pub durable: bool,
}

impl Group {
    pub fn retry_queue(&self, subscription: &Subscription) -> QueueId {
        QueueId { topic: TopicId(self.rules.retry_topic_id), number: subscription.retry_queue }
    }

    pub fn dead_queue(&self, subscription: &Subscription) -> QueueId {
        QueueId { topic: TopicId(self.rules.dead_topic_id), number: subscription.retry_queue }
    }
}

impl Subscription {
    /// Each by its member, or by no name if a clustering group shares it.
    pub fn positions(&self, is_broadcasting: bool) -> impl Iterator<Item = (&str, &Position)> {
        let shared = (!is_broadcasting).then_some(("", &self.position));
        shared.into_iter().chain(self.members.iter().map(|(name, position)| (&**name, position)))
    }

    /// What a settlement must state to count. It is never zero.
    pub fn generation(&self) -> u64 {
        self.resets.saturating_add(1)
    }

    /// A broadcasting member's position, or with no name the group's own.
    pub fn position_of(&self, member: &str) -> Option<&Position> {
        if member.is_empty() { Some(&self.position) } else { self.members.get(member) }
    }

    /// Whether it is settled where the group stands in a queue.
    pub fn is_placed(&self, queue: u32) -> bool {
        !self.open || self.placed.contains(&queue)
    }

    fn place(&mut self, queues: impl Iterator<Item = u32>) {
        if self.open {
            self.placed.extend(queues);
        }
    }

    pub(super) fn positions_mut(&mut self) -> impl Iterator<Item = &mut Position> {
        std::iter::once(&mut self.position).chain(self.members.values_mut())
    }
}

impl Position {
    pub fn expired(&self) -> u64 {
        self.queues.values().map(|progress| progress.expired).fold(0, u64::saturating_add)
    }

    pub(super) fn queue_mut(&mut self, number: u32) -> &mut Progress {
        self.queues.entry(number).or_default()
    }
}

impl State {
    /// Where a reader starts who is new to a topic.
    pub fn starting_floors(&self, topic: TopicId, at_end: bool) -> Vec<stored::Floor> {
        let queues = self.topics.get(&topic).into_iter().flat_map(|topic| &topic.queues);
        let floors = (0..).zip(queues).filter(|(_, queue)| queue.end.0 > 0);
        floors
            .map(|(number, queue)| stored::Floor {
                queue: number,
                offset: if at_end { queue.end.0 } else { 0 },
            })
            .collect()
    }

    /// For each of `floors`: done with what comes before it, and with what its queue no longer holds.
    pub fn progress_from<'a>(
        &'a self,
        topic: TopicId,
        floors: &'a [stored::Floor],
    ) -> impl Iterator<Item = (u32, Progress)> + 'a {
        floors.iter().filter_map(move |floor| {
            let id = QueueId { topic, number: floor.queue };
            let (queue, mut progress) = (self.queue(id)?, Progress::default());
            let first = QueueOffset(floor.offset).clamp(queue.start, queue.end).0;
            if self.is_kept(id) {
                progress.ack(0..queue.end.0);
                self.pins
                    .ranges(id, first..queue.end.0)
                    .for_each(|held| progress.done.remove(held));
            } else {
                progress.ack(0..first);
                if self.keeps_until_taken(topic) {
                    self.pins
                        .ranges(id, floor.offset..first)
                        .for_each(|untaken| progress.done.remove(untaken));
                }
            }
            Some((floor.queue, progress))
        })
    }

    pub(super) fn settle(&mut self, settlement: &stored::Settlement) {
        let (group, topic) = (GroupId(settlement.group_id), TopicId(settlement.topic_id));
        let Some(group) = self.groups.get_mut(&group) else { return };
        let Some(retries) = group.subscriptions.get(&topic).map(|it| group.retry_queue(it)) else {
            return;
        };
        let position = group.subscriptions.get_mut(&topic).and_then(|subscription| {
            subscription.place(settlement.acked.iter().map(|range| range.queue));
            match &*settlement.member {
                "" => Some(&mut subscription.position),
                member => subscription.members.get_mut(member),
            }
        });
        let Some(position) = position else { return };
        for range in &settlement.acked {
            position.queue_mut(range.queue).ack(range.offsets());
            if range.queue == RETRY_QUEUE {
                self.pins.remove(retries, range.offsets());
            }
        }
        for stored::Rest { range, until } in &settlement.failed {
            range.iter().for_each(|range| {
                position
                    .queue_mut(range.queue)
                    .fail(range.offsets(), Setback::Failed(Timestamp(*until)))
            });
        }
        settlement
            .lost
            .iter()
            .for_each(|range| position.queue_mut(range.queue).fail(range.offsets(), Setback::Lost));
        settlement.stuck.iter().for_each(|stuck| position.queue_mut(stuck.queue).note_stuck(stuck));
        position.expired_told = position.expired_told.max(settlement.expired_told);
        for range in &settlement.acked {
            self.release_spared(QueueId { topic, number: range.queue }, range.offsets());
        }
    }

    pub(super) fn reset(&mut self, reset: &stored::Reset) {
        let (id, topic) = (GroupId(reset.group_id), TopicId(reset.topic_id));
        let Some((group, subscription)) = self.groups.get(&id).zip(self.subscription(id, topic))
        else {
            return;
        };
        let retries = group.retry_queue(subscription);
        let mut fresh: Vec<_> = self.progress_from(topic, &reset.floors).collect();
        if reset.drop_retries
            && let Some(queue) = self.queue(retries)
        {
            let mut progress = Progress::default();
            progress.ack(0..queue.end.0);
            fresh.push((RETRY_QUEUE, progress));
            self.pins.remove(retries, 0..u64::MAX);
        }
        let Some(subscription) = self.subscription_mut(id.0, topic.0) else { return };
        subscription.resets = subscription.resets.saturating_add(1);
        subscription.place(fresh.iter().map(|(number, _)| *number));
        for position in subscription.positions_mut() {
            for (number, fresh) in &fresh {
                let progress = position.queue_mut(*number);
                *progress = Progress { expired: progress.expired, ..fresh.clone() };
            }
        }
        self.route_from_here(id, topic);
        self.release_all_spared();
    }

    pub(super) fn change_members(&mut self, change: &stored::Membership) {
        let queues = self.progress_from(TopicId(change.topic_id), &change.floors).collect();
        let Some(subscription) = self.subscription_mut(change.group_id, change.topic_id) else {
            return;
        };
        if change.forgotten {
            subscription.members.remove(&change.member);
            self.release_all_spared();
        } else {
            let member = subscription.members.entry(change.member.clone());
            member.or_insert(Position { queues, ..Position::default() }).durable = change.durable;
            self.route_from_here(GroupId(change.group_id), TopicId(change.topic_id));
        }
    }

    pub(super) fn change_owners(&mut self, change: &stored::Ownership, at: Sequence) {
        let Some(subscription) = self.subscription_mut(change.group_id, change.topic_id) else {
            return;
        };
        for &queue in &change.queues {
            let owner = stored::Owner { member: change.member.clone(), fencing_token: at.0 };
            if change.member.is_empty() {
                subscription.owners.remove(&queue);
            } else {
                subscription.owners.insert(queue, owner);
            }
        }
    }

    fn subscription_mut(&mut self, group: u64, topic: u64) -> Option<&mut Subscription> {
        self.groups.get_mut(&GroupId(group))?.subscriptions.get_mut(&TopicId(topic))
    }
}
