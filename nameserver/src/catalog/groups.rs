//! Groups and their subscriptions.

use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{
    BrokerSet, Group, Refusal, RefusalCode, Start, Subscribe, Subscription,
};
use prost::Message;

use super::{Catalog, Change, Limits, Plan, check_name, invalid};

impl Catalog {
    pub(super) fn create_group(&self, name: &str, limits: &Limits) -> Plan {
        check_name(NameKind::Group, name)?;
        if self.groups.contains_key(name) {
            return Ok(Vec::new());
        }
        Ok(vec![Change::Group(self.new_group(name, self.last_id + 1, limits)?.into())])
    }

    pub(super) fn delete_group(&self, name: &str) -> Plan {
        check_name(NameKind::Group, name)?;
        let unknown =
            || Refusal::new(RefusalCode::UnknownGroup, format!("there is no group {name:?}"));
        Ok(vec![Change::GroupRemoved(self.groups.get(name).ok_or_else(unknown)?.clone())])
    }

    pub(super) fn subscribe(&self, request: &Subscribe, limits: &Limits) -> Plan {
        let Subscribe { group: name, start, .. } = request;
        check_name(NameKind::Group, name)?;
        Start::try_from(*start).map_err(|_| invalid(format_args!("start {start} is not known")))?;
        let (topic, mut changes) = self.use_topic(&request.topic, limits)?;
        if self.subscriptions.contains(&(topic.id, name.clone())) {
            return Ok(changes);
        }
        let forbids = |set: &&BrokerSet| !set.settings.is_some_and(|s| s.auto_create_groups);
        let mut group = match (self.group(name), self.sets_of(&topic).find(forbids)) {
            (Some(group), _) => group.clone(),
            (None, None) => self.new_group(name, self.last_id.max(topic.id) + 1, limits)?,
            (None, Some(set)) => {
                let reason = format!(
                    "there is no group {name:?}, and set {:?} does not create groups on first use; \
                     `apogee group create` makes one",
                    set.name
                );
                return Err(Refusal::new(RefusalCode::UnknownGroup, reason));
            }
        };
        self.check_room("subscriptions", self.subscriptions.len(), limits.subscriptions)?;
        group.subscriptions.push(Subscription { topic_id: topic.id, start: *start });
        changes.push(Change::Group(group.into()));
        Ok(changes)
    }

    pub(super) fn replace_group(&mut self, name: &str, new: Option<Arc<Group>>) {
        let old = self.groups.remove(name).unwrap_or_default();
        let subscriptions = new.as_ref().map_or(&[][..], |group| &group.subscriptions);
        // The usual change adds one at the end, and should not pay for those before it.
        let kept = old.subscriptions.iter().zip(subscriptions).take_while(|(a, b)| a == b).count();
        for gone in &old.subscriptions[kept..] {
            self.subscriptions.remove(&(gone.topic_id, name.into()));
        }
        self.subscriptions.extend(subscriptions[kept..].iter().map(|s| (s.topic_id, name.into())));
        self.bytes -= old.encoded_len();
        if let Some(group) = new {
            self.last_id = self.last_id.max(group.id);
            self.bytes += group.encoded_len();
            self.groups.insert(name.into(), group);
        }
    }

    fn new_group(&self, name: &str, id: u64, limits: &Limits) -> Result<Group, Refusal> {
        self.check_room("groups", self.groups.len(), limits.groups)?;
        Ok(Group { id, name: name.into(), subscriptions: Vec::new() })
    }
}
