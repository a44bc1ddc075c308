//! Who is to be told of which change, and what each has not been told yet.
//!
//! A watcher that falls behind costs no more than one that keeps up. For routes only the topic's
//! name waits, and the route is made when it can be sent. For the catalog a bounded queue of shared
//! changes waits, and is dropped for a fresh whole catalog when it overflows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use apogeemq_protocol::wire::{CatalogUpdate, Group, RouteRemoved, Topic, User, response};
use prost::Message;
use tokio::sync::Notify;

use crate::catalog::{Catalog, Change, PAGE_BYTES};

const MAX_QUEUED_VERSIONS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatcherId(u64);

#[derive(Debug, Default)]
pub struct Watchers {
    last_id: WatcherId,
    all: BTreeMap<WatcherId, Watcher>,
    of_topic: BTreeMap<Arc<str>, BTreeSet<WatcherId>>,
    of_catalog: BTreeSet<WatcherId>,
}

#[derive(Debug, Default)]
struct Watcher {
    wake: Arc<Notify>,
    topics: BTreeSet<Arc<str>>,
    /// The topics whose routes are due, each with the version at which it was deleted, if it was.
    routes_due: BTreeMap<Arc<str>, Option<u64>>,
    whole_due: bool,
    versions_due: VecDeque<Version>,
}

/// What is left to send of one version of the catalog.
#[derive(Debug)]
struct Version {
    number: u64,
    whole: bool,
    changes: Arc<[Change]>,
    sent: usize,
}

impl Watchers {
    /// `wake` is notified whenever [`Self::next_push`] has something new.
    pub fn add(&mut self, wake: Arc<Notify>) -> WatcherId {
        self.last_id.0 += 1;
        self.all.insert(self.last_id, Watcher { wake, ..Watcher::default() });
        self.last_id
    }

    pub fn remove(&mut self, id: WatcherId) {
        self.of_catalog.remove(&id);
        for topic in self.all.remove(&id).into_iter().flat_map(|watcher| watcher.topics) {
            if self.of_topic.get_mut(&topic).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.of_topic.remove(&topic);
            }
        }
    }

    /// How many topics the watcher would have with `topic` among them.
    pub fn count_with(&self, id: WatcherId, topic: &str) -> usize {
        self.all.get(&id).map_or(1, |w| w.topics.len() + usize::from(!w.topics.contains(topic)))
    }

    pub fn watch_topic(&mut self, id: WatcherId, topic: &str) {
        let Some(watcher) = self.all.get_mut(&id) else { return };
        let topic = self
            .of_topic
            .get_key_value(topic)
            .map_or_else(|| topic.into(), |(name, _)| name.clone());
        self.of_topic.entry(topic.clone()).or_default().insert(id);
        // The caller answers with the current route, which makes anything still due out of date.
        watcher.routes_due.remove(&topic);
        watcher.topics.insert(topic);
    }

    pub fn watch_catalog(&mut self, id: WatcherId) {
        if let Some(watcher) = self.all.get_mut(&id) {
            self.of_catalog.insert(id);
            watcher.start_over();
        }
    }

    /// Takes note of `changes`, which have just been applied to `catalog`.
    pub fn changed(&mut self, catalog: &Catalog, changes: Arc<[Change]>) {
        let number = catalog.version();
        for change in changes.iter() {
            match change {
                Change::Topic(topic) => self.route_changed(&topic.name, None),
                Change::TopicRemoved(topic) => self.route_changed(&topic.name, Some(number)),
                Change::Set(set) => {
                    let on_set =
                        |topic: &Topic| topic.shares.iter().any(|s| s.set == set.view.name);
                    let watched =
                        self.of_topic.keys().filter(|name| catalog.topic(name).is_some_and(on_set));
                    for name in watched.cloned().collect::<Vec<_>>() {
                        self.route_changed(&name, None);
                    }
                }
                _ => {}
            }
        }
        self.for_catalog_watchers(|watcher| {
            if watcher.whole_due || watcher.versions_due.len() >= MAX_QUEUED_VERSIONS {
                return watcher.start_over();
            }
            let changes = changes.clone();
            watcher.versions_due.push_back(Version { number, whole: false, changes, sent: 0 });
            watcher.wake.notify_one();
        });
    }

    /// Takes note that a snapshot has put `new` in the place of `old`.
    pub fn replaced(&mut self, old: &Catalog, new: &Catalog) {
        for name in self.of_topic.keys().cloned().collect::<Vec<_>>() {
            let removed = old.topic(&name).is_some() && new.topic(&name).is_none();
            self.route_changed(&name, removed.then_some(new.version()));
        }
        self.for_catalog_watchers(Watcher::start_over);
    }

    pub fn next_push(&mut self, id: WatcherId, catalog: &Catalog) -> Option<response::Kind> {
        let watcher = self.all.get_mut(&id)?;
        watcher
            .next_update(catalog)
            .map(response::Kind::CatalogUpdate)
            .or_else(|| watcher.next_route(catalog))
    }

    fn route_changed(&mut self, topic: &str, removed_at: Option<u64>) {
        let Some((topic, ids)) = self.of_topic.get_key_value(topic) else { return };
        for id in ids {
            let watcher = self.all.get_mut(id).expect("a watcher leaves every index as it goes");
            let due = watcher.routes_due.entry(topic.clone()).or_default();
            *due = removed_at.or(*due);
            watcher.wake.notify_one();
        }
    }

    fn for_catalog_watchers(&mut self, mut act: impl FnMut(&mut Watcher)) {
        for id in &self.of_catalog {
            act(self.all.get_mut(id).expect("a watcher leaves every index as it goes"));
        }
    }
}

impl Watcher {
    fn start_over(&mut self) {
        self.whole_due = true;
        // A version that is partly sent is finished first. Otherwise a steady flow of changes could
        // keep a slow watcher from ever completing one.
        self.versions_due.retain(|version| version.sent > 0);
        self.wake.notify_one();
    }

    fn next_update(&mut self, catalog: &Catalog) -> Option<CatalogUpdate> {
        if self.versions_due.is_empty() && std::mem::take(&mut self.whole_due) {
            let (number, changes) = (catalog.version(), catalog.contents().into());
            self.versions_due.push_back(Version { number, whole: true, changes, sent: 0 });
        }
        let update = self.versions_due.front_mut()?.next_page();
        if !update.more {
            self.versions_due.pop_front();
        }
        Some(update)
    }

    fn next_route(&mut self, catalog: &Catalog) -> Option<response::Kind> {
        loop {
            let mut due = self.routes_due.first_entry()?;
            if let Some(catalog_version) = due.get_mut().take() {
                let topic = due.key().to_string();
                return Some(response::Kind::RouteRemoved(RouteRemoved { catalog_version, topic }));
            }
            if let Some(route) = catalog.route(&due.remove_entry().0) {
                return Some(response::Kind::Route(route));
            }
        }
    }
}

impl Version {
    fn next_page(&mut self) -> CatalogUpdate {
        fn add<T: Message>(list: &mut Vec<T>, item: T) -> usize {
            let bytes = item.encoded_len();
            list.push(item);
            bytes
        }
        let (catalog_version, reset) = (self.number, self.whole && self.sent == 0);
        let mut page = CatalogUpdate { catalog_version, reset, ..CatalogUpdate::default() };
        let mut bytes = 0;
        while let Some(change) = self.changes.get(self.sent).filter(|_| bytes < PAGE_BYTES) {
            self.sent += 1;
            bytes += match change {
                Change::Set(set) => add(&mut page.sets, set.view.clone()),
                Change::SetRemoved(name) => add(&mut page.removed_sets, name.clone()),
                Change::Topic(topic) => add(&mut page.topics, Topic::clone(topic)),
                Change::TopicRemoved(topic) => add(&mut page.removed_topics, topic.id),
                Change::Group(group) => add(&mut page.groups, Group::clone(group)),
                Change::GroupRemoved(group) => add(&mut page.removed_groups, group.id),
                Change::User(user) => add(&mut page.users, User::clone(user)),
                Change::UserRemoved(name) => add(&mut page.removed_users, name.clone()),
                Change::FormatLevel(level) => {
                    page.format_level = *level;
                    0
                }
                Change::ClusterId(_)
                | Change::NameserverLevel(..)
                | Change::Founders(_)
                | Change::Nameserver(_)
                | Change::NameserverRemoved(_)
                | Change::SetRetired(..)
                | Change::Retired(_) => 0,
            };
        }
        CatalogUpdate { more: self.sent < self.changes.len(), ..page }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Action;
    use crate::catalog::tests::{command, create_group, with_sets};

    struct Watched(Catalog, Watchers, WatcherId);

    impl Watched {
        fn new() -> Self {
            let mut watchers = Watchers::default();
            let id = watchers.add(Arc::default());
            Self(with_sets(&["a"]), watchers, id)
        }

        fn run(&mut self, action: Action) {
            let changes = self.0.run(&command(action)).unwrap();
            self.1.changed(&self.0, changes.into());
        }

        fn pushes(&mut self) -> impl Iterator<Item = response::Kind> {
            std::iter::from_fn(|| self.1.next_push(self.2, &self.0))
        }
    }

    #[test]
    fn a_watcher_that_is_behind_learns_of_the_last_deletion_and_the_last_route() {
        let mut watched = Watched::new();
        watched.1.watch_topic(watched.2, "t");
        for _ in 0..3 {
            watched.run(Action::UseTopic("t".into()));
            watched.run(Action::DeleteTopic("t".into()));
        }
        let removed = RouteRemoved { catalog_version: watched.0.version(), topic: "t".into() };
        watched.run(Action::UseTopic("t".into()));
        watched.run(Action::UseTopic("unwatched".into()));
        let route = response::Kind::Route(watched.0.route("t").unwrap());
        assert_eq!(
            watched.pushes().collect::<Vec<_>>(),
            [response::Kind::RouteRemoved(removed), route]
        );

        watched.1.remove(watched.2);
        assert!(watched.1.of_topic.is_empty() && watched.1.all.is_empty());
    }

    #[test]
    fn an_overflowing_queue_gives_way_to_a_whole_catalog_in_pages() {
        let mut watched = Watched::new();
        watched.1.watch_catalog(watched.2);
        assert_eq!(watched.pushes().count(), 1);
        for number in 0..1500 {
            watched.run(create_group(&format!("{number:0255}")));
        }
        let summary = |push| match push {
            response::Kind::CatalogUpdate(u) => {
                (u.catalog_version, u.reset, u.more, u.groups.len())
            }
            other => panic!("{other:?}"),
        };
        let (version, first) = (watched.0.version(), watched.pushes().next().map(summary).unwrap());
        assert_eq!((first.0, first.1, first.2), (version, true, true));
        watched.run(create_group("between-pages"));
        assert_eq!(
            watched.pushes().map(summary).collect::<Vec<_>>(),
            [(version, false, false, 1500 - first.3), (version + 1, false, false, 1)]
        );
    }
}
