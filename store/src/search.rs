//! Finding messages by id and by key.

use apogeemq_protocol::batch::Entry;
use apogeemq_protocol::{MessageId, TopicId};

use crate::error::Result;
use crate::found::Found;
use crate::index::{id_hash, key_hash};
use crate::record::Record;
use crate::segment_state::Segment;
use crate::store::Store;

/// What to look messages up by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Needle {
    /// The id that the producer gave them.
    Id(MessageId),
    /// One of their keys.
    Key(String),
}

impl Needle {
    fn hash(&self, topic: TopicId) -> u32 {
        match self {
            Self::Id(id) => id_hash(topic, id.as_stored()),
            Self::Key(key) => key_hash(topic, key),
        }
    }

    fn matches(&self, entry: Entry<'_>) -> bool {
        match self {
            Self::Id(id) => entry.id() == *id,
            Self::Key(wanted) => entry.keys().any(|key| key == wanted),
        }
    }
}

impl Store {
    /// A topic's matching messages that are `wanted`, one in each run and newest first, until they
    /// reach either limit.
    pub fn find(
        &self,
        topic: TopicId,
        needle: &Needle,
        wanted: &dyn Fn(&Found) -> bool,
        max_messages: usize,
        max_bytes: usize,
    ) -> Result<Vec<Found>> {
        self.table.reading(|segments| {
            let (mut found, mut bytes) = (Vec::new(), 0);
            for segment in segments.iter().rev() {
                let positions = self.candidates(segment, topic, needle)?;
                for position in positions.into_iter().rev() {
                    let file = self.table.bytes_of(segment)?;
                    let record = self.scanner(segment, &*file, position.into(), 0).next_record()?;
                    for message in
                        matches_in(&record, topic, needle).into_iter().rev().filter(wanted)
                    {
                        if found.len() >= max_messages || bytes >= max_bytes {
                            return Ok(found);
                        }
                        bytes += message.run.size();
                        found.push(message.detached());
                    }
                }
            }
            Ok(found)
        })
    }

    /// The positions of the records that may hold a match.
    fn candidates(&self, segment: &Segment, topic: TopicId, needle: &Needle) -> Result<Vec<u32>> {
        if let Some(live) = &segment.state.read().live {
            return Ok(live.index.positions_of(topic));
        }
        let positions =
            self.table.ask_index(segment, |index| index.positions_of(needle.hash(topic)))?;
        self.table.check(segment).map(|()| positions)
    }
}

/// The matching messages of a record, oldest first.
fn matches_in(record: &Record, topic: TopicId, needle: &Needle) -> Vec<Found> {
    let mut matches = Vec::new();
    let has_any = |found: &Found| found.run.entries().any(|entry| needle.matches(entry));
    for whole in Found::all_in(record).filter(|found| found.queue.topic == topic && has_any(found))
    {
        let singles = (0..).zip(whole.run.clone().into_singles());
        matches.extend(
            singles
                .filter(|(_, run)| needle.matches(run.first().0))
                .map(|(skip, run)| whole.part(skip, run)),
        );
    }
    matches
}
