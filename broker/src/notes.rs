//! The notes in a log's records, in words, for tools that read a stopped broker's folder.

use std::collections::BTreeMap;

use apogeemq_protocol::QueueId;
use prost::Message;

use crate::state::stored::change::Kind;
use crate::state::{check_understood, is_half, is_pending, queue_of, stored};

/// Reads notes in the order of the log, and so learns the names of topics and groups.
#[derive(Debug, Default)]
pub struct Notes {
    topics: BTreeMap<u64, String>,
    groups: BTreeMap<u64, String>,
}

/// One thing that a note does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// Its name in `docs/storage-format.md`.
    pub kind: &'static str,
    /// What it does, for people.
    pub text: String,
    /// The topics that it concerns.
    pub topics: Vec<String>,
}

/// A note or a saved state that this version cannot read.
#[derive(Debug, thiserror::Error)]
#[error("it needs a newer version of ApogeeMQ: {0}")]
pub struct UnknownNote(String);

impl Notes {
    /// Learns the names in the state of a checkpoint or a snapshot.
    pub fn learn(&mut self, state: &[u8]) -> Result<(), UnknownNote> {
        let state = stored::SavedState::decode(state).map_err(|e| UnknownNote(e.to_string()))?;
        check_understood(state.format_level).map_err(UnknownNote)?;
        self.topics.extend(state.topics.into_iter().map(|topic| (topic.id, topic.name)));
        self.groups.extend(state.groups.into_iter().map(|group| (group.id, group.name)));
        Ok(())
    }

    /// Whether a topic of this name has come up.
    pub fn knows_topic(&self, name: &str) -> bool {
        self.topics.values().any(|known| known == name)
    }

    /// The topic's name, the queue's number, and `pending` or `half` if it is such a lane.
    pub fn queue(&self, id: QueueId) -> (String, u32, Option<&'static str>) {
        let lane = is_pending(id).then_some("pending").or(is_half(id).then_some("half"));
        (self.topic(id.topic.0), queue_of(id).number, lane)
    }

    /// What the next note does.
    pub fn read(&mut self, note: &[u8]) -> Result<Vec<Change>, UnknownNote> {
        let note = stored::Note::decode(note).map_err(|error| UnknownNote(error.to_string()))?;
        let describe = |change: stored::Change| {
            let kind = change.kind.ok_or(UnknownNote("a change of an unknown kind".into()))?;
            kind.check_understood().map_err(UnknownNote)?;
            let (kind, text, topics) = self.describe(kind);
            Ok(Change { kind, text, topics: topics.into_iter().map(|id| self.topic(id)).collect() })
        };
        note.changes.into_iter().map(describe).collect()
    }

    fn topic(&self, id: u64) -> String {
        self.topics.get(&id).cloned().unwrap_or_else(|| format!("#{id}"))
    }

    fn group(&self, id: u64) -> String {
        self.groups.get(&id).cloned().unwrap_or_else(|| format!("#{id}"))
    }

    fn describe(&mut self, kind: Kind) -> (&'static str, String, Vec<u64>) {
        let on = |group, topic| format!("{} on {}", self.group(group), self.topic(topic));
        match kind {
            Kind::BeginEpoch(identity) => {
                ("begin_epoch", format!("a master of {} starts", identity.set), Vec::new())
            }
            Kind::Catalog(change) => self.catalog(change),
            Kind::Temporary(stored::Temporary { group, ended }) => {
                let (groups, removed_groups) = (Vec::from_iter(group), ended);
                let (_, text, topics) = self.catalog(stored::CatalogChange {
                    groups,
                    removed_groups,
                    ..Default::default()
                });
                ("temporary", text, topics)
            }
            Kind::Settlement(done) => {
                let failed: Vec<_> = done.failed.iter().filter_map(|rest| rest.range).collect();
                let mut text = on(done.group_id, done.topic_id);
                if !done.member.is_empty() {
                    text += &format!(" as {}", done.member);
                }
                text +=
                    &ranges([("acked", &done.acked), ("failed", &failed), ("lost", &done.lost)]);
                ("settlement", text, vec![done.topic_id])
            }
            Kind::Expiry(expiry) => {
                let mut topics: Vec<_> = expiry.starts.iter().map(|start| start.topic_id).collect();
                topics.dedup();
                let text = match expiry.before {
                    0 => format!("topics' own limits move {} queues", expiry.starts.len()),
                    before => format!("retention ends before sequence {before}"),
                };
                ("expiry", text, topics)
            }
            Kind::Purge(purge) => {
                let text =
                    format!("its queues are emptied, and {} groups reset", purge.groups.len());
                ("purge", text, vec![purge.topic_id])
            }
            Kind::Numbering(batch) => {
                let id: String = batch.producer.iter().map(|byte| format!("{byte:02X}")).collect();
                let verb = if batch.settled_below > batch.first { "withdraws" } else { "from" };
                ("numbering", format!("producer {id} {verb} {}", batch.first), Vec::new())
            }
            Kind::Release(release) => {
                let verb = if release.rolled_back { "rolled back" } else { "released" };
                let text = self.topic(release.topic_id) + &ranges([(verb, &release.ranges)]);
                ("release", text, vec![release.topic_id])
            }
            Kind::TimerFloor(time) => {
                ("timer_floor", format!("nothing is due before {time} ms"), Vec::new())
            }
            Kind::Reset(reset) => {
                let floors = reset.floors.iter().map(|to| format!(" {}@{}", to.queue, to.offset));
                let (who, floors) = (on(reset.group_id, reset.topic_id), String::from_iter(floors));
                let retries = if reset.drop_retries { " without its retries" } else { "" };
                ("reset", format!("{who} goes to{floors}{retries}"), vec![reset.topic_id])
            }
            Kind::Membership(change) => {
                let verb = if change.forgotten { "forgets" } else { "gains" };
                let who = on(change.group_id, change.topic_id);
                ("membership", format!("{who} {verb} {}", change.member), vec![change.topic_id])
            }
            Kind::Ownership(change) => {
                let owner = if change.member.is_empty() { "nobody" } else { &change.member };
                let who = on(change.group_id, change.topic_id);
                let text = format!("{who} gives the queues {:?} to {owner}", change.queues);
                ("ownership", text, vec![change.topic_id])
            }
            Kind::Review(stored::Review { topic_id, checked, parked, reopened }) => {
                let lists = [("checked", &checked), ("parked", &parked), ("reopened", &reopened)];
                ("review", self.topic(topic_id) + &ranges(lists), vec![topic_id])
            }
        }
    }

    fn catalog(&mut self, change: stored::CatalogChange) -> (&'static str, String, Vec<u64>) {
        let (mut parts, mut topics) = (Vec::new(), change.removed_topics.clone());
        for topic in change.topics {
            parts.push(format!("topic {} (queues: {})", topic.name, topic.queues));
            topics.push(topic.id);
            self.topics.insert(topic.id, topic.name);
        }
        for group in change.groups {
            parts.push(format!(
                "group {}{}",
                group.name,
                if group.paused { " (paused)" } else { "" }
            ));
            topics.extend(group.subscriptions.iter().map(|subscription| subscription.topic_id));
            self.groups.insert(group.id, group.name);
        }
        parts
            .extend(change.removed_topics.iter().map(|&id| format!("no topic {}", self.topic(id))));
        parts
            .extend(change.removed_groups.iter().map(|&id| format!("no group {}", self.group(id))));
        parts.extend(change.survivors.map(|_| "nothing that the catalog does not list".into()));
        parts.extend((change.version > 0).then(|| format!("version {}", change.version)));
        ("catalog", parts.join(", "), topics)
    }
}

/// Such as ` acked 0@5..9 retry@0..1`, for each list that is not empty.
fn ranges<const N: usize>(lists: [(&str, &Vec<stored::Range>); N]) -> String {
    let mut text = String::new();
    for (verb, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        text += &format!(" {verb}");
        for &stored::Range { queue, start, end } in list {
            let id = QueueId { topic: Default::default(), number: queue };
            let number = queue_of(id).number;
            text += &match queue {
                u32::MAX => format!(" retry@{start}..{end}"),
                _ if is_pending(id) => format!(" {number}(pending)@{start}..{end}"),
                _ if is_half(id) => format!(" {number}(half)@{start}..{end}"),
                _ => format!(" {number}@{start}..{end}"),
            };
        }
    }
    text
}
