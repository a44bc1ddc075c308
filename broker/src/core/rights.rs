//! The right that each operation needs, and how the audit log describes it.
//!
//! The core takes no operation without its principal, so this holds on every gateway.

use apogeemq_node::{Need, Principal};
use apogeemq_protocol::{GroupId, QueueId, TopicId};

use super::roles::not_master;
use super::{BackupOperation, Cause, Core, Expired, Offsets, Operation, Refused, Selection};
use crate::state::is_temporary;

struct Judge<'a> {
    core: &'a Core,
    principal: &'a Principal,
}

impl Core {
    /// Refuses an operation that `principal` may not ask for.
    pub(super) fn authorize(
        &self,
        principal: &Principal,
        operation: &Operation,
    ) -> Result<(), Refused> {
        use Operation::*;

        let judge = Judge { core: self, principal };
        // Zero stands for the caller's own temporary group, and is no group to anything else.
        let member = |group, topic| {
            judge.topic(topic, Need::Consume)?;
            if group == GroupId(0) { Ok(()) } else { judge.group(group, Need::Join) }
        };
        match operation {
            OpenConsumer(super::Open { group, .. })
            | Settle(super::Settle { group, .. })
            | Reset(super::Reset { group, .. })
            | Read(super::Read { expired: Expired::Skip(Some(group)), .. })
                if is_temporary(*group) =>
            {
                Err(Cause::UnknownGroup.because("a temporary group belongs to its consumer"))
            }
            _ if principal.may(Need::Node) => Ok(()),
            // They end only what the same session has opened.
            CloseConsumer { .. } | CloseChecker { .. } => Ok(()),
            Rebind { .. } => judge.need(Need::Any),
            OpenTemporary(open, _) => judge.topic(open.topic, Need::Consume),
            Read(super::Read { topic, expired: Expired::Skip(Some(group)), .. }) => {
                member(*group, *topic)
            }

            Append { targets, .. } => {
                judge.need(Need::Any)?;
                let mut topics = targets.chunk_by(|a, b| a.queue.topic == b.queue.topic);
                topics.try_for_each(|targets| judge.topic(targets[0].queue.topic, Need::Publish))
            }
            Transact(transact) => {
                judge.need(Need::Any)?;
                let mut topics = transact.targets.iter().map(|target| target.queue.topic);
                topics.try_for_each(|topic| judge.topic(topic, Need::Publish))?;
                transact.acks.iter().try_for_each(|acks| member(acks.group, acks.topic))
            }
            Decide(decide) if decide.by_operator => judge.topic(decide.topic, Need::AdminTopic),
            Decide(decide) => judge.topic(decide.topic, Need::Publish),
            // It is then asked only about topics that it may publish to.
            OfferChecks(offer) if offer.topic == TopicId::default() => judge.need(Need::Any),
            OfferChecks(offer) => judge.topic(offer.topic, Need::Publish),
            CancelPending { topic, .. } => judge.topic(*topic, Need::Publish),

            OpenConsumer(open) => member(open.group, open.topic),
            Settle(settle) => member(settle.group, settle.topic),
            Read(read) => judge.topic(read.topic, Need::Consume),
            Pull(super::Pull { group: Some(group), queue, .. }) | Commit { group, queue, .. } => {
                member(*group, queue.topic)
            }
            Pull(pull) => judge.topic(pull.queue.topic, Need::Consume),
            Lock(lock) => judge.group(lock.group, Need::Join).and_then(|()| {
                lock.queues.iter().try_for_each(|queue| judge.topic(queue.topic, Need::Consume))
            }),
            SendBack(send_back) => member(send_back.group, send_back.topic),
            // The rest is checked once the message is found.
            Locate(_) => judge.need(Need::Any),
            Find { topic, .. }
            | ListPending { topic, .. }
            | Transactions(Selection::Undecided { topic: Some(topic), .. }) => {
                judge.topic(*topic, Need::Consume)
            }
            Transactions(Selection::One((queue, _), _)) => judge.topic(queue.topic, Need::Consume),
            // Only the counts.
            Transactions(Selection::Undecided { limit: 0, .. }) => judge.need(Need::Monitor),
            Transactions(Selection::Undecided { .. }) => judge.need(Need::Admin),

            Bounds { topic, group } | Cursor { queue: QueueId { topic, .. }, group } => judge
                .topic(*topic, Need::SeeTopic)
                .and_then(|()| group.map_or(Ok(()), |group| judge.group(group, Need::SeeGroup))),
            Lag { group: Some(group), .. } => judge.group(*group, Need::SeeGroup),
            Lag { topic: Some(topic), .. }
            | OffsetsAt { topic, .. }
            | Trace { topic: Some(topic), .. } => judge.topic(*topic, Need::SeeTopic),
            Lag { .. } | Trace { .. } | Holdings => judge.need(Need::Monitor),

            Recheck { topic, .. } => judge.topic(*topic, Need::AdminTopic),
            Purge(topic) => judge.topic(*topic, Need::AdminTopic),
            Reset(reset) => judge.group(reset.group, Need::AdminGroup),
            ReleaseDead { group, .. } => judge.group(*group, Need::AdminGroup),
            HandOver { .. } | Backup(..) | Inventory => judge.need(Need::Admin),
            Peer(_) => judge.need(Need::Node),
        }
    }

    /// What an operator's operation would change. Others have no description.
    pub(super) fn describe_change(&self, operation: &Operation) -> Option<String> {
        let topic = |id| self.topic_name(id).unwrap_or_default();
        let group = |id| self.group_name(id).unwrap_or_default();
        let count = |offsets: &[Offsets]| {
            let lengths = offsets.iter().map(|(_, range)| range.end.saturating_sub(range.start));
            lengths.fold(0, u64::saturating_add)
        };
        let change = match operation {
            Operation::Reset(reset) => {
                let places = reset.positions.iter().take(64).map(|to| (to.queue, to.offset.0));
                let (group, topic, places) =
                    (group(reset.group), topic(reset.topic), Vec::from_iter(places));
                format!(
                    "reset the group {group:?} on {topic:?} to the queues and offsets {places:?}"
                )
            }
            Operation::Purge(id) => format!("purge the topic {:?}", topic(*id)),
            Operation::CancelPending { topic: id, offsets, .. } => {
                format!("cancel {} timers of {:?}", count(offsets), topic(*id))
            }
            Operation::ReleaseDead { group: id, offsets, replay, .. } => {
                let deed = if *replay { "replay" } else { "purge" };
                format!("{deed} {} dead letters of {:?}", count(offsets), group(*id))
            }
            Operation::Recheck { topic: id, offsets, .. } => {
                format!("recheck {} transactions of {:?}", count(offsets), topic(*id))
            }
            Operation::Decide(decide) if decide.by_operator => {
                let (commit, roll_back) = (count(&decide.commit), count(&decide.roll_back));
                let topic = topic(decide.topic);
                format!("commit {commit} and roll back {roll_back} transactions of {topic:?}")
            }
            // It changes nothing, but takes every message away.
            Operation::Backup(_, BackupOperation::Point { with_state: true }) => {
                "take a backup".into()
            }
            Operation::HandOver { successor, leaving: false } => match successor {
                Some(id) => format!("switch the master to broker {id}"),
                None => "switch the master".into(),
            },
            _ => return None,
        };
        Some(format!("{change} on the set {:?}", self.me.set))
    }

    pub(super) fn topic_name(&self, id: TopicId) -> Option<&str> {
        self.state.topics.get(&id).map(|topic| &topic.name[..])
    }

    fn group_name(&self, id: GroupId) -> Option<&str> {
        self.state.groups.get(&id).map(|group| &group.name[..])
    }
}

impl<'a> Judge<'a> {
    fn need(&self, need: Need<'_>) -> Result<(), Refused> {
        self.principal.check(need).map_err(|reason| Cause::Denied.because(reason))
    }

    fn topic(&self, id: TopicId, need: fn(&'a str) -> Need<'a>) -> Result<(), Refused> {
        self.named(self.core.topic_name(id), need, (Cause::UnknownTopic, "topic"))
    }

    fn group(&self, id: GroupId, need: fn(&'a str) -> Need<'a>) -> Result<(), Refused> {
        self.named(self.core.group_name(id), need, (Cause::UnknownGroup, "group"))
    }

    /// What this broker does not know passes only for those who may do it whatever its name.
    fn named(
        &self,
        name: Option<&'a str>,
        need: fn(&'a str) -> Need<'a>,
        (unknown, noun): (Cause, &str),
    ) -> Result<(), Refused> {
        match name {
            Some(name) => self.need(need(name)),
            None if self.principal.may(need("")) => Ok(()),
            None if self.core.serving_master().is_none() => Err(not_master()),
            None => Err(unknown.because(format_args!("this set has no such {noun}"))),
        }
    }
}
