//! From the names that clients use to the core's ids, creating what their first use creates.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Caller;
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::standard::Standard;
use apogeemq_protocol::remoting::terms::{READ, Shape};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::{
    self, Group, Route, Sharing, Start, Subscribe, Subscribed, UseTopic, request,
};
use apogeemq_protocol::{QueueId, TopicId};
use tokio::time::timeout;

use super::connection::Connection;
use super::roster::{Member, Wish};
use crate::membership::Listed;

/// `mqadmin` and the dashboard read as this group, which has no position.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
const CATALOG_WAIT: Duration = Duration::from_secs(3);

/// A topic that has queues on this set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Local {
    pub id: TopicId,
    pub queues: u32,
    /// Its `perm`.
    pub permissions: u32,
    /// The version of the catalog to wait for.
    pub since: u64,
}

impl Local {
    /// Refuses to read or to write, if its `perm` lacks that bit.
    pub fn open_to(self, bit: u32) -> Result<Self, Failure> {
        let deed = if bit == READ { "pulls" } else { "sends" };
        let closed =
            || Failure::denied(format_args!("the topic's `perm` allows no {deed} on this set"));
        (self.permissions & bit != 0).then_some(self).ok_or_else(closed)
    }

    pub fn queue(&self, number: u32) -> Result<QueueId, Failure> {
        let missing = || {
            Failure::invalid(format_args!(
                "the topic has {} queues here, and so no queue {number}",
                self.queues
            ))
        };
        (number < self.queues).then_some(QueueId { topic: self.id, number }).ok_or_else(missing)
    }
}

impl Connection<'_> {
    pub fn local(&self, name: &str) -> Option<Local> {
        let Listed { entry, since } = &*self.gateway.directory.topic(name)?;
        let share = entry.shares.iter().find(|share| share.set == self.gateway.set)?;
        let Shape { read_queues: queues, permissions, .. } = Shape::of(share, None);
        Some(Local { id: TopicId(entry.id), queues, permissions, since: *since })
    }

    /// `None` means that this set really lacks it. The broker may hear of a new topic after the
    /// client has, and to call it missing could make that client skip its messages.
    pub async fn find_topic(&self, caller: &Caller, name: &str) -> Result<Option<Local>, Failure> {
        if let Some(local) = self.local(name) {
            return Ok(Some(local));
        }
        NameKind::Topic.check(name).map_err(Failure::invalid)?;
        match self
            .change_catalog(
                caller,
                request::Kind::GetRoute(wire::GetRoute { topic: name.into(), create: false }),
            )
            .await
        {
            Err(failure) if failure.code != response::TOPIC_NOT_EXIST => Err(failure),
            _ => Ok(self.local(name)),
        }
    }

    pub async fn topic(&self, caller: &Caller, name: &str) -> Result<Local, Failure> {
        self.find_topic(caller, name).await?.ok_or_else(|| self.no_topic(name))
    }

    /// The queue that a request names, unless this set lacks it.
    pub async fn find_queue(
        &self,
        caller: &Caller,
        request: &Command,
    ) -> Result<Option<(Local, QueueId)>, Failure> {
        let (name, number) =
            (request.fields.text("topic")?, request.fields.number::<i32>("queueId")?);
        let Ok(number) = u32::try_from(number) else { return Ok(None) };
        let mut local = self.find_topic(caller, name).await?;
        if local.is_some_and(|local| number >= local.queues) {
            // It may just have grown.
            let route = wire::GetRoute { topic: name.into(), create: false };
            self.change_catalog(caller, request::Kind::GetRoute(route)).await?;
            local = self.local(name);
        }
        Ok(local.and_then(|local| Some((local, local.queue(number).ok()?))))
    }

    /// Creates the topic if it is new and that is allowed.
    pub async fn use_topic(
        &self,
        caller: &Caller,
        name: &str,
        max_queues: u32,
    ) -> Result<Local, Failure> {
        self.change_catalog(
            caller,
            request::Kind::UseTopic(UseTopic { name: name.into(), max_queues }),
        )
        .await?;
        self.local(name).ok_or_else(|| self.no_topic(name))
    }

    pub fn no_topic(&self, name: &str) -> Failure {
        Failure::new(
            response::TOPIC_NOT_EXIST,
            format_args!("set {:?} has no topic {name:?}", self.gateway.set),
        )
    }

    pub fn standard(&self, topic: &str) -> Option<Standard> {
        Standard::of(topic, &self.gateway.cluster, |name| name == self.gateway.set)
    }

    /// A group that pulls. One that is not known is created only when it has something to store.
    pub fn reader(&self, name: &str) -> Result<Option<Arc<Listed<Group>>>, Failure> {
        let group = self.gateway.directory.group(name);
        let may_be_new = || {
            name == TOOLS_GROUP
                || self.gateway.enrolment.settings().is_none_or(|it| it.auto_create_groups)
        };
        if group.is_none() && !may_be_new() {
            let remark = format_args!(
                "there is no group {name:?}, and this set does not create groups on first use"
            );
            return Err(Failure::new(response::GROUP_NOT_EXIST, remark));
        }
        Ok(group)
    }

    /// Whether `group` would take the messages of a point-to-point topic, rather than look at them.
    pub fn takes_from_queue(&self, group: &str, topic: &str) -> bool {
        let settings = self.gateway.directory.topic(topic).and_then(|it| it.entry.settings);
        group != TOOLS_GROUP && settings.is_some_and(|it| it.point_to_point)
    }

    /// Refuses a group that RocketMQ's clients cannot be members of for `topic`.
    pub fn check_takes_stock(&self, group: &str, topic: &str) -> Result<(), Failure> {
        if self.takes_from_queue(group, topic) && self.broadcasts_in(group) {
            return Err(Failure::denied(format_args!(
                "topic {topic:?} is point-to-point, so each message is taken once, but this member \
                 of group {group:?} broadcasts"
            )));
        }
        let topic_id = self.local(topic).map_or(0, |local| local.id.0);
        let group = self.gateway.directory.group(group);
        let reason = group.and_then(|it| it.entry.why_not_for_stock_clients(topic_id));
        reason.map_or(Ok(()), |reason| Err(Failure::denied(reason)))
    }

    /// A connection that has had no heartbeat, as after a reconnect, goes by the group's others.
    fn broadcasts_in(&self, group: &str) -> bool {
        let roster = &self.gateway.roster;
        let own = roster.member(group, self.desk.session);
        let members = own.map_or_else(|| roster.members(group), |own| vec![own]);
        !members.is_empty() && members.iter().all(|member| member.broadcasts)
    }

    /// The group, which now subscribes to `topic` unless that is its own retry topic.
    pub async fn subscriber(
        &self,
        caller: &Caller,
        name: &str,
        (topic, local): (&str, Local),
    ) -> Result<Arc<Listed<Group>>, Failure> {
        self.check_takes_stock(name, topic)?;
        let reads = |group: &Arc<Listed<Group>>| {
            group.entry.retry_topic_id == local.id.0
                || group.entry.subscriptions.iter().any(|it| it.topic_id == local.id.0)
        };
        if let Some(group) = self.gateway.directory.group(name).filter(reads) {
            return Ok(group);
        }
        let subscribe = Subscribe {
            group: name.into(),
            topic: topic.into(),
            start: Start::Open.into(),
            any_filter: true,
            ..Subscribe::default()
        };
        self.change_catalog(caller, request::Kind::Subscribe(subscribe)).await?;
        let gone = || {
            Failure::new(response::GROUP_NOT_EXIST, format_args!("group {name:?} has been deleted"))
        };
        self.gateway.directory.group(name).filter(reads).ok_or_else(gone)
    }

    /// Subscribes a member's group to a topic that exists, with the filter that its members agree on.
    pub async fn follow_wish(
        &self,
        caller: &Caller,
        (name, topic): (&str, &str),
        member: &Member,
    ) -> Result<(), Failure> {
        self.check_takes_stock(name, topic)?;
        let (wish, group) = (&member.wishes[topic], self.gateway.directory.group(name));
        let (Some(local), Ok(filter), false) =
            (self.local(topic), &wish.filter, name == TOOLS_GROUP)
        else {
            return Ok(());
        };
        if group.as_ref().is_some_and(|it| it.entry.withdrawn_from.contains(&self.gateway.set)) {
            // As on RocketMQ, a member brings back a group that has been deleted here.
            let (group, topic, start) = (name.into(), topic.into(), Start::Open.into());
            let revive =
                Subscribe { group, topic, start, any_filter: true, ..Subscribe::default() };
            self.change_catalog(caller, request::Kind::Subscribe(revive)).await?;
        }
        let subscriptions = group.as_ref().map_or(&[][..], |it| &it.entry.subscriptions);
        if let Some(known) = subscriptions.iter().find(|it| it.topic_id == local.id.0) {
            let others = self.gateway.roster.members(name);
            let is_agreed = others
                .iter()
                .filter_map(|it| it.wishes.get(topic))
                .all(|it| it.filter == wish.filter);
            if known.start() != Start::Open
                || !is_agreed
                || filter_of(known).as_ref() == Some(filter)
            {
                return Ok(());
            }
        }
        let sharing = if member.broadcasts { Sharing::Broadcasting } else { Sharing::Clustering };
        let subscribe = Subscribe {
            group: name.into(),
            topic: topic.into(),
            start: Start::Open.into(),
            filter: Some(wish.text.clone()).filter(|_| !filter.takes_all()),
            sharing: subscriptions.is_empty().then_some(sharing.into()),
            ..Subscribe::default()
        };
        self.change_catalog(caller, request::Kind::Subscribe(subscribe)).await
    }

    /// Who shares a position with `member` in this topic, and takes other messages than `wish`.
    pub fn rivals(
        &self,
        name: &str,
        topic: &str,
        member: &Member,
        wish: &Wish,
    ) -> Vec<(String, Arc<Wish>)> {
        if member.broadcasts {
            return Vec::new();
        }
        let others = self
            .gateway
            .roster
            .members(name)
            .into_iter()
            .filter(|it| it.client_id != member.client_id && !it.broadcasts);
        let mut rivals: Vec<_> = others
            .filter_map(|other| {
                let theirs = other.wishes.get(topic).filter(|it| it.filter != wish.filter)?;
                Some((format!("member {:?}", other.client_id), theirs.clone()))
            })
            .collect();
        if let Some((group, local)) = self.gateway.directory.group(name).zip(self.local(topic))
            && let Some(fixed) = group
                .entry
                .subscriptions
                .iter()
                .find(|it| it.topic_id == local.id.0 && it.start() != Start::Open)
            && let Some(filter) = filter_of(fixed).filter(|it| Ok(it) != wish.filter.as_ref())
        {
            let text = fixed.filter.clone().unwrap_or_default();
            rivals.push((
                "the group, as `apogee group show` has it,".into(),
                Arc::new(Wish { text, filter: Ok(filter), version: 0 }),
            ));
        }
        rivals
    }

    /// Asks a nameserver as `caller`.
    pub async fn run_errand(
        &self,
        caller: &Caller,
        kind: request::Kind,
    ) -> Result<wire::response::Kind, wire::Refusal> {
        let _errand = self.errand.lock().await;
        self.gateway.errands.run(caller, kind).await
    }

    /// Returns once the directory has what the nameserver's answer shows.
    pub async fn change_catalog(
        &self,
        caller: &Caller,
        kind: request::Kind,
    ) -> Result<(), Failure> {
        let version = match self.run_errand(caller, kind).await? {
            wire::response::Kind::Route(Route { catalog_version, .. })
            | wire::response::Kind::Subscribed(Subscribed {
                route: Some(Route { catalog_version, .. }),
                ..
            })
            | wire::response::Kind::Cluster(wire::Cluster { catalog_version, .. }) => {
                catalog_version
            }
            _ => 0,
        };
        let behind = |_| {
            Failure::new(
                response::SERVICE_NOT_AVAILABLE,
                "the broker has not caught up with its nameservers",
            )
        };
        timeout(CATALOG_WAIT, self.gateway.directory.reach(version)).await.map_err(behind)
    }
}

fn filter_of(subscription: &wire::Subscription) -> Option<Filter> {
    let parse = |text: &wire::Filter| Filter::parse(&text.tags, &text.selector).ok();
    subscription.filter.as_ref().map_or(Some(Filter::default()), parse)
}
