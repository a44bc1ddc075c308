//! The cluster's format level, and those that its servers understand.

use apogeemq_protocol::format::FIRST_LEVEL;
use apogeemq_protocol::wire::ServerLevel;

use super::{Catalog, Change, Plan, conflict};

/// How many servers a refusal names.
const MAX_NAMED: usize = 10;

impl Catalog {
    pub fn format_level(&self) -> u32 {
        self.format_level.max(FIRST_LEVEL)
    }

    /// What each nameserver, and then each broker, understood when it last started.
    pub fn server_levels(&self) -> impl Iterator<Item = ServerLevel> {
        let or_first = |level: Option<&u32>| level.map_or(FIRST_LEVEL, |it| FIRST_LEVEL.max(*it));
        let nameservers = self.nameservers.keys().map(move |&id| ServerLevel {
            set: String::new(),
            id,
            level: or_first(self.nameserver_levels.get(&id)),
        });
        let brokers = self.sets.values().flat_map(move |set| {
            set.view.brokers.iter().map(move |broker| ServerLevel {
                set: set.view.name.clone(),
                id: broker.id.into(),
                level: or_first(set.levels.get(&broker.id)),
            })
        });
        nameservers.chain(brokers)
    }

    pub(super) fn note_level(&self, nameserver: &ServerLevel) -> Plan {
        let known = self.server_levels().find(|it| it.set.is_empty() && it.id == nameserver.id);
        let is_news = known.is_some_and(|known| known.level != nameserver.level.max(FIRST_LEVEL));
        Ok(Vec::from_iter(
            is_news.then_some(Change::NameserverLevel(nameserver.id, nameserver.level)),
        ))
    }

    /// A server that is down counts too, since it could not come back.
    pub(super) fn upgrade(&self, level: u32) -> Plan {
        if level <= self.format_level() {
            return Ok(Vec::new());
        }
        let behind = Vec::from_iter(self.server_levels().filter(|server| server.level < level));
        if behind.is_empty() {
            return Ok(vec![Change::FormatLevel(level)]);
        }
        let name = |ServerLevel { set, id, .. }: &ServerLevel| match set.as_str() {
            "" => format!("nameserver {id}"),
            set => format!("broker {id} of set {set:?}"),
        };
        let mut names = Vec::from_iter(behind.iter().take(MAX_NAMED).map(name));
        if behind.len() > MAX_NAMED {
            names.push(format!("{} more", behind.len() - MAX_NAMED));
        }
        Err(conflict(format_args!(
            "format level {level} is not understood by {}; start each with the new release, or remove \
             it if it is gone for good",
            names.join(", ")
        )))
    }
}
