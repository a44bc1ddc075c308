//! The nameservers' catalog: what it asks of this set, and how much of that is in effect.
//!
//! Every replica keeps the catalog, and the master logs it: whole when its epoch begins, and then
//! each change. A version is in effect once its changes are committed. A new master serves only
//! after that, so a group that subscribed "at the end" in the meantime misses nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use apogeemq_protocol::{GroupId, Sequence, TopicId};
use prost::Message;

use crate::BrokerError;
use crate::state::State;
use crate::state::stored::{CatalogChange, Group, Survivors, Topic};

/// A whole catalog is logged in records of about this size.
const PAGE_BYTES: usize = 256 << 10;

/// The latest catalog that any nameserver has sent.
#[derive(Debug, Default)]
pub(super) struct Catalog {
    pub version: u64,
    pub format_level: u32,
    topics: BTreeMap<u64, Topic>,
    groups: BTreeMap<u64, Group>,
}

impl Catalog {
    pub fn apply(&mut self, version: u64, changes: &[CatalogChange]) {
        if changes.last().is_some_and(|last| last.survivors.is_some()) {
            *self = Self::default();
        }
        self.version = version;
        for change in changes {
            self.format_level = self.format_level.max(change.format_level);
            self.topics.extend(change.topics.iter().map(|topic| (topic.id, topic.clone())));
            self.groups.extend(change.groups.iter().map(|group| (group.id, group.clone())));
            change.removed_topics.iter().for_each(|id| _ = self.topics.remove(id));
            change.removed_groups.iter().for_each(|id| _ = self.groups.remove(id));
        }
    }

    pub fn queues_of(&self, topic: TopicId) -> u32 {
        self.topics.get(&topic.0).map_or(0, |topic| topic.queues)
    }

    /// What the committed records of a log hold, though only with ids and entries.
    pub fn logged(state: &State) -> Self {
        let topics = state.topics.iter().map(|(id, topic)| {
            (id.0, Topic { id: id.0, entry: topic.entry.clone(), ..Topic::default() })
        });
        let groups = state.durable_groups().map(|(id, group)| {
            (id.0, Group { id: id.0, entry: group.entry.clone(), ..Group::default() })
        });
        Self {
            version: state.catalog_version,
            format_level: state.format_level,
            topics: topics.collect(),
            groups: groups.collect(),
        }
    }

    /// Takes a change from a log, where the pages of a whole catalog come one by one.
    pub fn replay(&mut self, mut change: CatalogChange) {
        let survivors = change.survivors.take();
        self.apply(self.version.max(change.version), &[change]);
        if let Some(Survivors { topics, groups }) = survivors {
            let listed: BTreeSet<_> = topics.into_iter().chain(groups).collect();
            self.topics.retain(|id, _| listed.contains(id));
            self.groups.retain(|id, _| listed.contains(id));
        }
    }

    /// Its topics and its groups, as the nameservers encode them.
    pub fn entries(&self) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
        let topics = self.topics.values().map(|topic| topic.entry.clone());
        (topics.collect(), self.groups.values().map(|group| group.entry.clone()).collect())
    }

    /// The changes that lead here from any earlier version.
    pub fn whole(&self) -> Vec<CatalogChange> {
        // The level comes first, since the rest may need it.
        let mut page =
            CatalogChange { format_level: self.format_level, ..CatalogChange::default() };
        let (mut pages, mut bytes) = (Vec::new(), 0);
        let mut make_room = |page: &mut CatalogChange, size| {
            if bytes >= PAGE_BYTES {
                pages.push(std::mem::take(page));
                bytes = 0;
            }
            bytes += size;
        };
        for topic in self.topics.values() {
            make_room(&mut page, topic.encoded_len());
            page.topics.push(topic.clone());
        }
        for group in self.groups.values() {
            make_room(&mut page, group.encoded_len());
            page.groups.push(group.clone());
        }
        let survivors = Survivors {
            topics: self.topics.keys().copied().collect(),
            groups: self.groups.keys().copied().collect(),
        };
        pages.push(CatalogChange { version: self.version, survivors: Some(survivors), ..page });
        pages
    }
}

/// Checks that each id in `changes` means what it means in the log.
pub(super) fn check_ids(state: &State, changes: &[CatalogChange]) -> Result<(), BrokerError> {
    let topics =
        changes.iter().flat_map(|change| &change.topics).map(|topic| (topic.id, true, &topic.name));
    let groups = changes
        .iter()
        .flat_map(|change| &change.groups)
        .map(|group| (group.id, false, &group.name));
    for (id, is_topic, theirs) in topics.chain(groups) {
        let topic = state.topics.get(&TopicId(id)).map(|topic| (true, &topic.name));
        let logged = topic.or(state.groups.get(&GroupId(id)).map(|group| (false, &group.name)));
        if let Some((_, ours)) = logged.filter(|&logged| logged != (is_topic, theirs)) {
            return Err(BrokerError::CatalogDiverged {
                id,
                ours: ours.clone(),
                theirs: theirs.clone(),
            });
        }
    }
    Ok(())
}

/// The versions that a master has logged.
#[derive(Debug, Default)]
pub(super) struct CatalogProgress {
    /// The end of the latest record that a version has to wait for.
    logged_to: Sequence,
    /// Versions in order, each with the end of the records that it waits for.
    pending: VecDeque<(u64, Sequence)>,
    in_effect: Option<u64>,
}

impl CatalogProgress {
    pub fn in_effect(&self) -> Option<u64> {
        self.in_effect
    }

    /// Makes later versions wait for the records before `end`.
    pub fn wait_for(&mut self, end: Sequence) {
        self.logged_to = end;
    }

    pub fn on_version(&mut self, version: u64) {
        self.pending.push_back((version, self.logged_to));
    }

    pub fn on_committed(&mut self, committed: Sequence) {
        while let Some(&(version, needed)) = self.pending.front()
            && needed <= committed
        {
            self.in_effect = Some(version);
            self.pending.pop_front();
        }
    }
}
