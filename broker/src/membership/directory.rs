//! The catalog by name, for the gateways whose clients know no ids.

use std::collections::HashMap;
use std::sync::Arc;

use apogeemq_protocol::wire::{CatalogUpdate, Group, Topic};
use apogeemq_protocol::{GroupId, TopicId};
use parking_lot::RwLock;
use tokio::sync::watch;

/// It is ahead of the core, so an operation first waits for the version of what it names.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    topics: RwLock<Index<Topic>>,
    groups: RwLock<Index<Group>>,
    version: watch::Sender<u64>,
}

/// A topic or a group, and a version of the catalog that has it in this form.
#[derive(Debug)]
pub(crate) struct Listed<T> {
    pub entry: T,
    pub since: u64,
}

/// What leads to one version.
#[derive(Debug, Default)]
pub(super) struct Amendments {
    is_whole: bool,
    topics: Changes<Topic>,
    groups: Changes<Group>,
}

#[derive(Debug, Default)]
struct Changes<T> {
    new: Vec<T>,
    removed: Vec<u64>,
}

#[derive(Debug, Default)]
struct Index<T> {
    by_name: HashMap<String, Arc<Listed<T>>>,
    by_id: HashMap<u64, Arc<Listed<T>>>,
}

impl Amendments {
    pub fn add(&mut self, update: &CatalogUpdate) {
        self.is_whole |= update.reset;
        self.topics.new.extend_from_slice(&update.topics);
        self.topics.removed.extend(&update.removed_topics);
        self.groups.new.extend_from_slice(&update.groups);
        self.groups.removed.extend(&update.removed_groups);
    }
}

impl Directory {
    pub fn topic(&self, name: &str) -> Option<Arc<Listed<Topic>>> {
        self.topics.read().by_name.get(name).cloned()
    }

    pub fn topic_with(&self, id: TopicId) -> Option<Arc<Listed<Topic>>> {
        self.topics.read().by_id.get(&id.0).cloned()
    }

    pub fn group(&self, name: &str) -> Option<Arc<Listed<Group>>> {
        self.groups.read().by_name.get(name).cloned()
    }

    pub fn group_with(&self, id: GroupId) -> Option<Arc<Listed<Group>>> {
        self.groups.read().by_id.get(&id.0).cloned()
    }

    /// In no order.
    pub fn topics(&self) -> Vec<Arc<Listed<Topic>>> {
        self.topics.read().by_id.values().cloned().collect()
    }

    /// In no order.
    pub fn groups(&self) -> Vec<Arc<Listed<Group>>> {
        self.groups.read().by_id.values().cloned().collect()
    }

    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// Waits until it has at least this version.
    pub async fn reach(&self, version: u64) {
        let _ = self.version.subscribe().wait_for(|known| *known >= version).await;
    }

    /// Each nameserver brings every version, and the first counts.
    pub(super) fn follow(&self, version: u64, amendments: Amendments) {
        let Amendments { is_whole, topics, groups } = amendments;
        self.version.send_if_modified(|known| {
            let is_new = version > *known;
            if is_new {
                // Groups first, so that a request which finds its topic finds its group too.
                self.groups.write().follow(version, is_whole, groups, |it| (it.id, &it.name));
                self.topics.write().follow(version, is_whole, topics, |it| (it.id, &it.name));
                *known = version;
            }
            is_new
        });
    }
}

impl<T: Default + PartialEq> Index<T> {
    fn follow(
        &mut self,
        since: u64,
        is_whole: bool,
        changes: Changes<T>,
        key: fn(&T) -> (u64, &str),
    ) {
        let earlier = if is_whole { std::mem::take(self) } else { Self::default() };
        for entry in changes.new {
            let (id, name) = key(&entry);
            let name = name.to_owned();
            let same =
                self.by_id.get(&id).or(earlier.by_id.get(&id)).filter(|it| it.entry == entry);
            let listed = same.cloned().unwrap_or_else(|| Arc::new(Listed { entry, since }));
            self.by_id.insert(id, listed.clone());
            self.by_name.insert(name, listed);
        }
        for gone in changes.removed.iter().filter_map(|id| self.by_id.remove(id)) {
            // The name may have been given out again.
            let (id, name) = key(&gone.entry);
            if self.by_name.get(name).is_some_and(|it| key(&it.entry).0 == id) {
                self.by_name.remove(name);
            }
        }
    }
}
