//! Who is connected, in which groups, and with which filters. Only heartbeats say so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::wire;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Client;
use crate::core::SessionId;

#[derive(Debug, Default)]
pub(super) struct Roster {
    lists: Mutex<Lists>,
    /// After every heartbeat.
    pub changed: Notify,
}

#[derive(Debug, Default)]
struct Lists {
    entries: BTreeMap<SessionId, Entry>,
    by_group: BTreeMap<String, BTreeMap<SessionId, Arc<Member>>>,
    by_client_id: BTreeSet<(String, SessionId)>,
}

/// What one connection's last heartbeat said.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub client: Arc<Client>,
    pub client_id: String,
    pub user: String,
    /// By group.
    pub members: BTreeMap<String, Arc<Member>>,
    pub producer_groups: BTreeSet<String>,
}

/// A client in one consumer group.
#[derive(Debug)]
pub(super) struct Member {
    pub client: Arc<Client>,
    pub client_id: String,
    /// Whether it is a push consumer, whose pulls go by its heartbeats.
    pub is_passive: bool,
    pub broadcasts: bool,
    /// Where it starts in a queue that has no position, as RocketMQ names it.
    pub start: &'static str,
    /// By topic.
    pub wishes: BTreeMap<String, Arc<Wish>>,
}

/// What a member wants of a topic.
#[derive(Debug)]
pub(super) struct Wish {
    pub text: wire::Filter,
    pub filter: Result<Filter, String>,
    /// By the client's clock.
    pub version: i64,
}

impl Wish {
    pub fn new(expression: &str, kind: Option<&str>, version: i64) -> Self {
        let mut text = wire::Filter::default();
        match expression.trim() {
            "*" | "" => {}
            _ if kind == Some("SQL92") => text.selector = expression.into(),
            _ => text.tags = expression.into(),
        }
        let filter = match kind {
            None | Some("" | "TAG" | "SQL92") => {
                Filter::parse(&text.tags, &text.selector).map_err(|it| it.to_string())
            }
            Some(_) => Err("a filter's type is TAG or SQL92".into()),
        };
        Self { text, filter, version }
    }

    pub fn expression(&self) -> &str {
        [&self.text.selector, &self.text.tags]
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or("*", |it| it)
    }
}

impl Roster {
    /// Replaces or removes a connection's entry. Returns the members who have to share out anew.
    pub fn set(&self, session: SessionId, new: Option<Entry>) -> Vec<(String, Arc<Client>)> {
        let mut lists = self.lists.lock();
        let Lists { entries, by_group, by_client_id } = &mut *lists;
        let old = entries.remove(&session);
        let groups: BTreeSet<_> =
            old.iter().chain(&new).flat_map(|it| it.members.keys().cloned()).collect();
        let mut told = Vec::new();
        for group in groups {
            let members = by_group.entry(group.clone()).or_default();
            let (before, after) =
                (members.remove(&session), new.as_ref().and_then(|it| it.members.get(&group)));
            members.extend(after.map(|member| (session, member.clone())));
            let is_same = before.zip(after).is_some_and(|(before, after)| {
                before.client_id == after.client_id && before.wishes.keys().eq(after.wishes.keys())
            });
            let sharers = members.values().filter(|member| !is_same && !member.broadcasts);
            told.extend(sharers.map(|member| (group.clone(), member.client.clone())));
            if members.is_empty() {
                by_group.remove(&group);
            }
        }
        old.into_iter().for_each(|old| _ = by_client_id.remove(&(old.client_id, session)));
        if let Some(new) = new {
            // Anyone can state an id. Its replies stay with the user who has had it first.
            let holder = by_client_id.range(sessions_of(&new.client_id)).next();
            if holder.and_then(|(_, it)| entries.get(it)).is_none_or(|it| it.user == new.user) {
                by_client_id.insert((new.client_id.clone(), session));
            }
            entries.insert(session, new);
        }
        self.changed.notify_waiters();
        told
    }

    pub fn entry(&self, session: SessionId) -> Option<Entry> {
        self.lists.lock().entries.get(&session).cloned()
    }

    pub fn member(&self, group: &str, session: SessionId) -> Option<Arc<Member>> {
        self.lists.lock().by_group.get(group)?.get(&session).cloned()
    }

    /// Each once, by its newest connection, in the order of their ids.
    pub fn members(&self, group: &str) -> Vec<Arc<Member>> {
        let lists = self.lists.lock();
        let all = lists.by_group.get(group).into_iter().flat_map(BTreeMap::values);
        BTreeMap::from_iter(all.map(|member| (&member.client_id, member.clone())))
            .into_values()
            .collect()
    }

    /// Each once, by its newest connection and its id.
    pub fn producers(&self, group: &str) -> BTreeMap<String, Arc<Client>> {
        let lists = self.lists.lock();
        let entries = lists.entries.values().filter(|it| it.producer_groups.contains(group));
        entries.map(|it| (it.client_id.clone(), it.client.clone())).collect()
    }

    /// The newest connection of the client with this id.
    pub fn client(&self, id: &str) -> Option<Arc<Client>> {
        let lists = self.lists.lock();
        let (_, session) = lists.by_client_id.range(sessions_of(id)).next_back()?;
        Some(lists.entries.get(session)?.client.clone())
    }

    /// Returns once `is_met` holds, looking again after each heartbeat.
    pub async fn wait_for(&self, is_met: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if is_met() {
                return;
            }
            changed.await;
        }
    }
}

fn sessions_of(client_id: &str) -> RangeInclusive<(String, SessionId)> {
    (client_id.into(), SessionId(0))..=(client_id.into(), SessionId(u64::MAX))
}
