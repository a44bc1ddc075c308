//! The moment at which the target takes over, and what the source has done since.

use std::collections::BTreeMap;

use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use apogeemq_protocol::remoting::Record;
use serde::{Deserialize, Serialize};

use super::copy::{AllMarks, Ends};
use super::delayed::{self, ROLLS};
use super::gather::failed_in;
use super::leftovers::{Kind, Leftovers};
use super::marks::{LEVELS_TOPIC, Marks, TIMERS_TOPIC};
use super::message::{self, property};
use super::report::Report;
use super::source::Scan;
use super::spool::Lot;
use super::state::State;
use super::survey::Survey;
use crate::failure::Failure;

/// It is saved once the topics are copied up to it and the spool is whole. The rest of the work
/// then needs nothing from the source.
#[derive(Deserialize, Serialize)]
pub struct Cut {
    /// The topics that the user has named.
    pub wanted: Vec<String>,
    pub seen: Seen,
    pub ends: Ends,
    pub places: Vec<Place>,
    pub lots: Vec<Lot>,
    pub report: Report,
    /// From then on the target may be in use, and is never changed again.
    pub is_loaded: bool,
}

/// The source at the cut.
#[derive(Deserialize, Serialize)]
pub struct Seen {
    marks: AllMarks,
    positions: BTreeMap<String, BTreeMap<u32, u64>>,
}

/// Where a group goes on in one topic on one set.
#[derive(Deserialize, Serialize)]
pub struct Place {
    pub group: String,
    pub topic: String,
    pub set: String,
    /// Queues and offsets.
    pub offsets: Vec<(u32, u64)>,
}

/// Each group's positions, as offsets of the target's. One that it lacks is the queue's start.
pub fn places(survey: &Survey<'_>, state: &State, ends: &Ends, left: &mut Leftovers) -> Vec<Place> {
    let mut places = Vec::new();
    for (group, topic) in survey.subscriptions() {
        let mut by_set = BTreeMap::<&str, Vec<_>>::new();
        for (lane, &end) in state.lanes[topic].iter().zip(ends.get(topic).into_iter().flatten()) {
            let it = survey.broker(&lane.broker);
            let offset = it.and_then(|it| it.position(group, topic, lane.source_queue));
            let skipped =
                lane.first().zip(offset).map_or(0, |(first, at)| first.saturating_sub(at));
            let detail = format!("it has not read them in {topic}, and they were not copied");
            left.add_messages(Kind::Messages, group, skipped, detail);
            let offset = lane.to_target(offset.unwrap_or(0), end);
            by_set.entry(&lane.set).or_default().push((lane.queue, offset));
        }
        places.extend(by_set.into_iter().map(|(set, offsets)| Place {
            group: group.into(),
            topic: topic.into(),
            set: set.into(),
            offsets,
        }));
    }
    places
}

impl Seen {
    pub fn new(survey: &Survey<'_>, marks: AllMarks) -> Self {
        let positions = positions(survey).map(|(key, _, _, offsets)| (key, offsets.clone()));
        Self { marks, positions: positions.collect() }
    }

    /// Notes what clients have done in the source since, by a new survey. Delayed messages and retries
    /// that have fallen due there are not among it, since the target has those.
    pub async fn note_changes(
        &self,
        now: &Survey<'_>,
        left: &mut Leftovers,
    ) -> Result<(), Failure> {
        now.check_has(self.marks.keys())?;
        for (key, group, topic, offsets) in positions(now) {
            if self.positions.get(&key) != Some(offsets) {
                left.add(
                    Kind::MovedPosition,
                    group,
                    format!("it has moved in {topic} since the cut"),
                );
            }
        }
        for it in &now.brokers {
            let marks = Marks::of_everything(now, it).await?;
            for (holder, queue, bounds) in marks.iter() {
                let before = self.marks.get(&it.broker.name).and_then(|it| it.get(holder, queue));
                let added =
                    before.map_or(0, |it| it.end).clamp(bounds.start, bounds.end)..bounds.end;
                let detail = format!("{} has taken them since the cut", it.broker.name);
                if !it.can_read(holder, queue) {
                    left.add_messages(Kind::LateMessages, holder, added.end - added.start, detail);
                    continue;
                }
                let mut scan = Scan::new(it.broker, holder, queue, added);
                while let Some(pulled) = scan.next().await? {
                    if let Some(topic) = late_for(now, &pulled.record) {
                        let id = message::id(&pulled.record).to_string();
                        left.add_message(Kind::LateMessages, topic, id, &detail);
                    }
                }
            }
        }
        Ok(())
    }
}

/// The imported topic that a client has meant a record for, if it is a client's doing.
fn late_for<'a>(survey: &'a Survey<'_>, record: &Record<'a>) -> Option<&'a str> {
    let holder = match record.topic {
        TIMERS_TOPIC if property(record, ROLLS).is_some() => return None,
        LEVELS_TOPIC | TIMERS_TOPIC => delayed::destination(record)?.0,
        _ if message::was_delayed(record) => return None,
        topic => topic,
    };
    let is_failed =
        survey.owner(holder, RETRY_PREFIX).or(survey.owner(holder, DEAD_PREFIX)).is_some();
    let topic = if is_failed { failed_in(survey, holder, record)? } else { holder };
    survey.topics.contains(topic).then_some(topic)
}

/// Those in the imported topics, each with a key that names its broker, its group and its topic.
fn positions<'a>(
    survey: &'a Survey<'_>,
) -> impl Iterator<Item = (String, &'a str, &'a str, &'a BTreeMap<u32, u64>)> {
    survey.brokers.iter().flat_map(move |it| {
        let imported = it.positions.iter().filter(move |((group, topic), _)| {
            survey.groups.contains_key(group) && survey.topics.contains(topic)
        });
        imported.map(|((group, topic), offsets)| {
            (format!("{} {group} {topic}", it.broker.name), &group[..], &topic[..], offsets)
        })
    })
}
