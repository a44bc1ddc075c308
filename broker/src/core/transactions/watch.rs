//! When each undecided transaction is next to be checked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use apogeemq_protocol::{QueueId, Timestamp, TopicId};

/// A half lane, and an offset in it.
pub(super) type Place = (QueueId, u64);

/// A producer group and a topic. Each has its own checkers, and must not wait for another's.
pub(super) type Line = (Arc<str>, TopicId);

#[derive(Debug)]
pub(super) struct Watched {
    pub group: Arc<str>,
    pub stored_at: Timestamp,
    /// Those that are logged too, committed or not.
    pub checks: u32,
    pub next_at: Timestamp,
}

/// Each place is either in `schedule` or in `due`.
#[derive(Debug, Default)]
pub(super) struct Watch {
    all: BTreeMap<Place, Watched>,
    schedule: BTreeSet<(Timestamp, Place)>,
    /// The longest overdue first. They wait here until a producer can be asked.
    due: BTreeMap<Line, BTreeSet<(Timestamp, Place)>>,
}

impl Watch {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn insert(&mut self, place: Place, watched: Watched) {
        self.remove(place);
        self.schedule.insert((watched.next_at, place));
        self.all.insert(place, watched);
    }

    pub fn remove(&mut self, place: Place) -> Option<Watched> {
        let watched = self.all.remove(&place)?;
        let (key, line) = ((watched.next_at, place), (watched.group.clone(), place.0.topic));
        if !self.schedule.remove(&key)
            && let Some(due) = self.due.get_mut(&line)
        {
            due.remove(&key);
            if due.is_empty() {
                self.due.remove(&line);
            }
        }
        Some(watched)
    }

    pub fn remove_range(&mut self, lane: QueueId, offsets: Range<u64>) {
        let within = (lane, offsets.start)..(lane, offsets.end.max(offsets.start));
        while let Some((&place, _)) = self.all.range(within.clone()).next() {
            self.remove(place);
        }
    }

    /// Makes those due whose time has come, except for the ones that have had `max_checks`. Up to
    /// `limit` of those are removed and returned.
    pub fn advance(&mut self, now: Timestamp, max_checks: u32, limit: usize) -> Vec<Place> {
        let mut spent = Vec::new();
        while spent.len() < limit
            && let Some(&key @ (_, place)) = self.schedule.first().filter(|(at, _)| *at <= now)
        {
            let watched = &self.all[&place];
            if watched.checks >= max_checks {
                self.remove(place);
                spent.push(place);
            } else {
                self.schedule.remove(&key);
                self.due.entry((watched.group.clone(), place.0.topic)).or_default().insert(key);
            }
        }
        spent
    }

    pub fn next_at(&self) -> Option<Timestamp> {
        self.schedule.first().map(|(at, _)| *at)
    }

    /// A group's lines in which any are due.
    pub fn lines(&self, group: &Arc<str>) -> impl Iterator<Item = &Line> {
        self.due
            .range((group.clone(), TopicId(0))..=(group.clone(), TopicId(u64::MAX)))
            .map(|(line, _)| line)
    }

    pub fn first_due(&self, line: &Line) -> Option<Place> {
        self.due.get(line)?.first().map(|(_, place)| *place)
    }

    /// When the oldest was stored.
    pub fn oldest(&self, lanes: impl Iterator<Item = QueueId>) -> Option<Timestamp> {
        let firsts = lanes.filter_map(|lane| self.all.range((lane, 0)..(lane, u64::MAX)).next());
        firsts.map(|(_, watched)| watched.stored_at).min()
    }

    pub fn retain(&mut self, kept: impl Fn(QueueId) -> bool) {
        let mut from = QueueId::default();
        while let Some((&(lane, _), _)) = self.all.range((from, 0)..).next() {
            if !kept(lane) {
                self.remove_range(lane, 0..u64::MAX);
            }
            from = QueueId { number: lane.number + 1, ..lane };
        }
    }
}
