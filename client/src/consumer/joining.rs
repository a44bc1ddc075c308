//! Checking a member's settings, and finding the topics that it begins with.

use std::collections::BTreeMap;

use apogeemq_protocol::limits::{MAX_CREDIT_MESSAGES, MAX_MEMBER_BYTES};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::builder::DEFAULT_MAX_IN_FLIGHT;
use super::feed::Feed;
use super::member::{Member, Terms, Topic};
use super::subscription::Grounds;
use super::temporary::{self, Temporary};
use super::{ConsumerBuilder, Sharing, Start, following};
use crate::context::Context;
use crate::{Binding, Error, Filter};

/// What a member begins with.
#[derive(Default)]
struct Outset {
    topics: Vec<Topic>,
    sharing: Sharing,
    follows: Option<u64>,
}

impl ConsumerBuilder {
    pub(super) async fn join(
        &self,
        close: CancellationToken,
        is_listener: bool,
    ) -> Result<Feed, Error> {
        let messages = self.max_in_flight.unwrap_or(DEFAULT_MAX_IN_FLIGHT);
        if !(1..=MAX_CREDIT_MESSAGES).contains(&messages) {
            return Err(Error::invalid(format!(
                "max_in_flight is {messages} but must be from 1 to {MAX_CREDIT_MESSAGES}"
            )));
        }
        if let Some(bytes) = self.member.as_ref().map(String::len)
            && !(1..=MAX_MEMBER_BYTES).contains(&bytes)
        {
            return Err(Error::invalid(format!(
                "a member's name has {bytes} bytes but must have from 1 to {MAX_MEMBER_BYTES}"
            )));
        }
        self.group.iter().try_for_each(|group| NameKind::Group.check(group))?;
        self.topics.iter().try_for_each(|topic| NameKind::Topic.check(topic))?;

        let core = &self.client.core;
        let deadline = core.context.deadline();
        let Outset { topics, sharing, follows } = match &self.group {
            None => self.without_group(deadline).await?,
            Some(_) if !self.bindings.is_empty() => {
                let fault =
                    "only a temporary consumer states bindings; `Admin::bind` binds a group";
                return Err(Error::invalid(fault));
            }
            Some(group) if self.topics.is_empty() => self.following(group, deadline).await?,
            Some(group) => self.subscribing(group, deadline).await?,
        };
        let terms = Terms {
            group: self.group.as_deref().unwrap_or(temporary::GROUP).into(),
            follows,
            sharing,
            name: self.member.clone().unwrap_or_else(|| unique_name(&core.context)).into(),
            is_named: self.member.is_some(),
            is_listener,
            ack_mode: self.ack_mode,
            messages,
            bytes: self.max_in_flight_bytes.max(1),
        };
        let (member, attached) = Member::spawn(core, terms, topics, close, deadline);
        let feed = Feed::new(member);
        attached.await?;
        Ok(feed)
    }

    /// Each topic once, with its bindings if it is bound.
    fn named_topics(&self) -> BTreeMap<&str, Option<Vec<Binding>>> {
        let mut topics = BTreeMap::<_, Option<Vec<_>>>::new();
        for (index, topic) in self.topics.iter().enumerate() {
            let all = topics.entry(topic.as_str()).or_default();
            if let Some(bindings) = self.bindings.get(&index) {
                all.get_or_insert_default().extend_from_slice(bindings);
            }
        }
        topics
    }

    async fn subscribing(&self, group: &str, deadline: Instant) -> Result<Outset, Error> {
        let (routes, start) = (&self.client.core.routes, self.start.unwrap_or_default());
        let (mut outset, filter) = (Outset::default(), self.filter.as_ref());
        for topic in self.named_topics().into_keys() {
            let (wire::Subscribed { group_id: id, filter_version, settings, .. }, route) =
                routes.subscribe(group, topic, start, filter, self.mode, deadline).await?;
            let sharing = Sharing::from_wire(settings.unwrap_or_default().sharing());
            outset.topics.push((route, Grounds::Group { id, filter_version, sharing, start }));
            outset.sharing = sharing;
        }
        Ok(outset)
    }

    async fn following(&self, group: &str, deadline: Instant) -> Result<Outset, Error> {
        if self.filter.as_ref().is_some_and(|filter| *filter != Filter::default()) {
            let fault =
                "a consumer that names no topic takes the group's filters, and can state none";
            return Err(Error::invalid(fault));
        }
        let core = &self.client.core;
        let request = wire::GetGroupTopics { group: group.into(), ..Default::default() };
        let answer = following::ask(core, request, deadline).await?;
        let settings = answer.settings.clone().unwrap_or_default();
        self.mode.check(group, &settings)?;
        let start = self.start.unwrap_or_default();
        Ok(Outset {
            topics: following::routes(core, &answer, start, deadline).await?,
            sharing: Sharing::from_wire(settings.sharing()),
            follows: Some(answer.group_id),
        })
    }

    async fn without_group(&self, deadline: Instant) -> Result<Outset, Error> {
        let faults = [
            (self.topics.is_empty(), "needs a topic"),
            (self.start == Some(Start::First), "cannot start at the first message"),
            (self.filter.is_none(), "has no group whose filter it could accept"),
            (self.mode.order.is_some(), "cannot be ordered, which needs a group"),
            (self.mode.sharing.is_some(), "cannot broadcast, which needs a group"),
            (self.mode.exclusive.is_some(), "has no standby, which needs a group"),
            (self.member.is_some(), "cannot be named, since nothing is kept for it"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(applies, _)| *applies) {
            return Err(Error::invalid(format!("a temporary consumer {fault}")));
        }
        let (core, filter) =
            (&self.client.core, self.filter.clone().unwrap_or_default().to_wire()?);
        let mut outset = Outset::default();
        for (name, bindings) in self.named_topics() {
            let topic = Temporary::topic(core, name, filter.clone(), bindings.as_deref(), deadline);
            outset.topics.push(topic.await?);
        }
        Ok(outset)
    }
}

/// The host and the process are for people. Containers share both, so the random part tells apart.
fn unique_name(context: &Context) -> String {
    if context.is_seeded {
        return format!("seeded#{:016x}", context.random());
    }
    let host = gethostname::gethostname();
    let host: String = host.to_string_lossy().chars().filter(char::is_ascii).take(200).collect();
    format!("{host}@{}#{:016x}", std::process::id(), context.random())
}
