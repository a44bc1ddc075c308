//! Consumer groups.

use std::collections::BTreeMap;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use tokio::time::Instant;

use super::Admin;
use crate::{Error, RefusalCode};

/// A consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// The topics that it subscribes to.
    pub topics: Vec<String>,
}

impl Admin {
    /// Creates a group. Repeating it is harmless.
    pub async fn create_group(&self, name: &str) -> Result<(), Error> {
        NameKind::Group.check(name)?;
        let create = request::Kind::CreateGroup(wire::CreateGroup { name: name.into() });
        self.nameservers().ask::<wire::Done>(create, self.deadline()).await.map(drop)
    }

    /// Deletes a group and its positions, and ends its consumers.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        NameKind::Group.check(name)?;
        let delete = request::Kind::DeleteGroup(wire::DeleteGroup { name: name.into() });
        self.nameservers().delete(delete, RefusalCode::UnknownGroup).await
    }

    /// Every group, by name.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>, Error> {
        let deadline = self.deadline();
        let groups = self.list_groups(deadline).await?;
        let topics = self.list_topics(deadline).await?;
        let names: BTreeMap<_, _> =
            topics.into_iter().map(|topic| (topic.id, topic.name)).collect();
        let describe = |group: wire::Group| {
            let topics = group.subscriptions.iter().filter_map(|s| names.get(&s.topic_id).cloned());
            GroupInfo { topics: topics.collect(), name: group.name }
        };
        Ok(groups.into_iter().map(describe).collect())
    }

    pub(super) async fn list_groups(&self, deadline: Instant) -> Result<Vec<wire::Group>, Error> {
        let mut groups = Vec::<wire::Group>::new();
        loop {
            let after = groups.last().map_or(String::new(), |group| group.name.clone());
            let list = request::Kind::ListGroups(wire::ListGroups { after });
            let page: wire::Groups = self.nameservers().ask(list, deadline).await?;
            self.nameservers().saw_version(page.catalog_version);
            groups.extend(page.groups);
            if !page.more {
                return Ok(groups);
            }
        }
    }
}
