//! Groups and their subscriptions.

use std::sync::Arc;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::names::{MADE_PREFIX, NameKind};
use apogeemq_protocol::wire::{
    self, BrokerSet, CreateGroup, CreateUnnamedGroup, Group, GroupSettings, PauseGroup, Refusal,
    RefusalCode, SetFilter, Start, Subscribe, Subscription, Topic, UpdateGroup,
};
use prost::Message;

use super::topic_settings::is_point_to_point;
use super::{
    Catalog, Change, Limits, Plan, auto_delete, check_name, conflict, group_settings, group_topics,
    invalid, unknown_topic,
};

impl Catalog {
    pub(super) fn create_group(&self, request: &CreateGroup, limits: &Limits) -> Plan {
        let CreateGroup { name, settings } = request;
        check_name(NameKind::Group, name)?;
        settings.iter().try_for_each(group_settings::check)?;
        if let Some(group) = self.group(name) {
            settings.iter().try_for_each(|wanted| group_settings::check_same(group, wanted))?;
            return Ok(Vec::new());
        }
        let mut group = self.new_group(name, self.last_id + 1, limits)?;
        group.settings = Some(settings.clone().unwrap_or_default());
        Ok(vec![Change::Group(group.into())])
    }

    /// The token in the name lets a repeat find the group, and the id makes the name a new one.
    pub(super) fn create_unnamed_group(
        &self,
        request: &CreateUnnamedGroup,
        limits: &Limits,
    ) -> Plan {
        let new = || format!("{}{}", made_stem(request.token), self.last_id + 1);
        let name = self.made_group(request.token).map_or_else(new, |group| group.name.clone());
        self.create_group(&CreateGroup { name, settings: request.settings.clone() }, limits)
    }

    /// The group whose name was made for this token.
    pub fn made_group(&self, token: u64) -> Option<&Group> {
        let stem = made_stem(token);
        let (name, group) = self.groups.range(stem.clone()..).next()?;
        name.starts_with(&stem).then_some(group)
    }

    pub(super) fn update_group(&self, request: &UpdateGroup) -> Plan {
        let old = self.named_group(&request.name)?;
        let settings = group_settings::updated(old, request)?;
        let tenancy = old.tenancy.clone().filter(|_| settings.auto_delete);
        let settings = Some(settings);
        if settings == old.settings && old.withdrawn_from.is_empty() {
            return Ok(Vec::new());
        }
        let group = Group { settings, tenancy, withdrawn_from: Vec::new(), ..Group::clone(old) };
        self.check_bytes(group.encoded_len().saturating_sub(old.encoded_len()))?;
        Ok(vec![Change::Group(group.into())])
    }

    pub(super) fn delete_group(&self, name: &str) -> Plan {
        let group = self.named_group(name)?;
        let mut changes = vec![Change::GroupRemoved(group.clone())];
        changes.extend(self.remove_topics(&Vec::from_iter(self.topics_of(name))));
        Ok(changes)
    }

    pub(super) fn pause_group(&self, request: &PauseGroup) -> Plan {
        let (group, paused) = (self.named_group(&request.name)?, request.paused);
        Ok(Vec::from_iter(
            (group.paused != paused)
                .then(|| Change::Group(Group { paused, ..Group::clone(group) }.into())),
        ))
    }

    pub(super) fn set_filter(&self, request: &SetFilter, limits: &Limits) -> Plan {
        let SetFilter { group: name, topic, filter, rolling } = request.clone();
        let (wanted, mut group) = (parse(&filter)?, Group::clone(self.named_group(&name)?));
        check_name(NameKind::Topic, &topic)?;
        let source = self.topic(&topic).ok_or_else(|| unknown_topic(&topic))?;
        check_filter_fits(source, &filter)?;
        let topic_id = source.id;
        let Some(subscription) = group.subscriptions.iter_mut().find(|s| s.topic_id == topic_id)
        else {
            return self.subscribe(
                &Subscribe { group: name, topic, filter, ..Subscribe::default() },
                limits,
            );
        };
        if parse(&subscription.filter)? != wanted {
            self.check_bytes(1)?;
            let previous = std::mem::replace(&mut subscription.filter, filter).unwrap_or_default();
            subscription.previous_filter = rolling.then_some(previous);
            subscription.filter_version += 1;
        } else if rolling || subscription.previous_filter.take().is_none() {
            return Ok(Vec::new());
        }
        Ok(vec![Change::Group(group.into())])
    }

    /// The version of the filter that a member states, if the group allows it, or zero if it takes any.
    pub fn agreed_filter(&self, request: &Subscribe) -> Result<u64, Refusal> {
        let Subscribe { group: name, topic, any_filter, .. } = request;
        let topic_id = self.topic(topic).map(|topic| topic.id);
        let subscription = self
            .group(name)
            .and_then(|group| group.subscriptions.iter().find(|s| Some(s.topic_id) == topic_id));
        let Some(Subscription { filter, filter_version, previous_filter, .. }) =
            subscription.filter(|_| !any_filter)
        else {
            return Ok(0);
        };
        let stated = parse(&request.filter)?;
        if parse(filter)? == stated {
            return Ok(*filter_version);
        }
        if previous_filter.is_some() && parse(previous_filter)? == stated {
            return Ok(filter_version.saturating_sub(1));
        }
        Err(conflict(format_args!(
            "group {name:?} takes {} from {topic:?}, but this consumer asks for {}; use another \
             group, or change the filter with `apogee group update`",
            describe(filter),
            describe(&request.filter)
        )))
    }

    pub(super) fn subscribe(&self, request: &Subscribe, limits: &Limits) -> Plan {
        let Subscribe { group: name, start, filter, sharing, order, exclusive, .. } = request;
        check_name(NameKind::Group, name)?;
        Start::try_from(*start).map_err(|_| invalid(format_args!("start {start} is not known")))?;
        parse(filter)?;
        group_topics::check_subscriber(name, &request.topic)?;
        let never_subscribed = Group::default();
        let known = self.group(name).unwrap_or(&never_subscribed);
        let settings = group_settings::with_modes(known, *sharing, *order, *exclusive)?;
        let (topic, changes) = self.use_topic_for(&request.topic, &settings, limits)?;
        if request.start() == Start::Open
            && let Some(reason) = known.why_not_for_stock_clients(topic.id)
        {
            return Err(conflict(reason));
        }
        check_filter_fits(&topic, filter)?;
        if self.subscriptions.contains(&(topic.id, name.clone())) {
            if !known.withdrawn_from.is_empty() {
                let revived = Group { withdrawn_from: Vec::new(), ..known.clone() };
                return self.agreed_filter(request).map(|_| vec![Change::Group(revived.into())]);
            }
            let is_open = |it: &Subscription| it.topic_id == topic.id && it.start() == Start::Open;
            if request.start() == Start::Open
                && !request.any_filter
                && known.subscriptions.iter().any(is_open)
            {
                let (group, topic, filter) = (name.clone(), request.topic.clone(), filter.clone());
                return self
                    .set_filter(&SetFilter { group, topic, filter, rolling: false }, limits);
            }
            return self.agreed_filter(request).map(|_| changes);
        }
        let start = if is_point_to_point(&topic) { Start::First.into() } else { *start };
        let new = Subscription { start, filter: filter.clone(), ..Subscription::default() };
        self.add_subscription((name, settings), (&topic, changes), new, limits)
    }

    /// Subscribes a group, which may be new, to a topic, which `changes` may have yet to create.
    pub(super) fn add_subscription(
        &self,
        (name, settings): (&str, GroupSettings),
        (topic, mut changes): (&Topic, Vec<Change>),
        subscription: Subscription,
        limits: &Limits,
    ) -> Plan {
        self.check_takes_subscriber(topic, name, &settings)?;
        let forbids =
            |set: &&BrokerSet| !set.settings.as_ref().is_some_and(|s| s.auto_create_groups);
        let mut group = match (self.group(name), self.sets_of(topic).find(forbids)) {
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
        let retry_queue = group.retry_queues;
        // The topics come first, so that a broker never knows a subscription without its queues.
        changes.extend(self.add_retry_queue(&mut group, topic)?);
        changes.extend(auto_delete::occupy(topic, &subscription));
        group.settings = Some(settings);
        group.withdrawn_from.clear();
        group.subscriptions.push(Subscription {
            topic_id: topic.id,
            filter_version: 1,
            retry_queue,
            ..subscription
        });
        changes.push(Change::Group(group.into()));
        Ok(changes)
    }

    /// Only a topic that the asker does not know yet costs a walk through the topics.
    pub fn subscribed_topics(
        &self,
        request: &wire::GetGroupTopics,
    ) -> Result<wire::GroupTopics, Refusal> {
        let group = self.named_group(&request.group)?;
        let ids = group.subscriptions.iter().map(|subscription| subscription.topic_id);
        let mut ids = std::collections::BTreeSet::from_iter(ids);
        request.known.iter().for_each(|known| _ = ids.remove(known));
        let topics = self.topics().filter(|topic| ids.contains(&topic.id)).take(ids.len());
        Ok(wire::GroupTopics {
            catalog_version: self.version,
            group_id: group.id,
            settings: group.settings.clone(),
            topics: topics.map(|topic| topic.name.clone()).collect(),
        })
    }

    /// The groups that subscribe to the topic with this id.
    pub(super) fn subscribers(&self, topic_id: u64) -> impl Iterator<Item = &Group> {
        let range = (topic_id, String::new())..(topic_id + 1, String::new());
        self.subscriptions.range(range).filter_map(|(_, group)| self.group(group))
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
        self.queue_counts.replace_group(Some(&old), new.as_deref());
        self.bytes -= old.encoded_len();
        self.binding_weight -= super::bindings::weight_of(&old);
        if let Some(group) = new {
            self.last_id = self.last_id.max(group.id);
            self.bytes += group.encoded_len();
            self.binding_weight += super::bindings::weight_of(&group);
            self.groups.insert(name.into(), group);
        }
    }

    fn new_group(&self, name: &str, id: u64, limits: &Limits) -> Result<Group, Refusal> {
        self.check_room("groups", self.groups.len(), limits.groups)?;
        Ok(Group {
            id,
            name: name.into(),
            settings: Some(GroupSettings::default()),
            ..Group::default()
        })
    }

    pub(super) fn named_group(&self, name: &str) -> Result<&Arc<Group>, Refusal> {
        check_name(NameKind::Group, name)?;
        let unknown =
            || Refusal::new(RefusalCode::UnknownGroup, format!("there is no group {name:?}"));
        self.groups.get(name).ok_or_else(unknown)
    }
}

fn made_stem(token: u64) -> String {
    format!("{MADE_PREFIX}{token:016x}-")
}

/// A group is done with what its filter rejects, and nobody else could take that.
fn check_filter_fits(topic: &Topic, filter: &Option<wire::Filter>) -> Result<(), Refusal> {
    if is_point_to_point(topic) && !parse(filter)?.takes_all() {
        return Err(conflict(format_args!(
            "topic {:?} is point-to-point, so its group takes no filter: what that rejects would \
             be lost; use a topic for each kind of message, or bindings on an ordinary topic",
            topic.name
        )));
    }
    Ok(())
}

pub(super) fn parse(filter: &Option<wire::Filter>) -> Result<Filter, Refusal> {
    filter.as_ref().map_or(Ok(Filter::default()), |filter| {
        Filter::parse(&filter.tags, &filter.selector).map_err(invalid)
    })
}

fn describe(filter: &Option<wire::Filter>) -> String {
    let wire::Filter { tags, selector } = filter.clone().unwrap_or_default();
    match (tags.is_empty(), selector.is_empty()) {
        (true, true) => "every message".into(),
        (false, true) => format!("the tags {tags:?}"),
        (true, false) => format!("the messages where {selector:?}"),
        (false, false) => format!("the tags {tags:?} where {selector:?}"),
    }
}
