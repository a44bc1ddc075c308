//! What a topic's settings may be, when they may change, and whom they let subscribe.

use apogeemq_protocol::limits::{MAX_RETENTION_BYTES, MAX_TOPIC_SPAN};
use apogeemq_protocol::routing::check_bindings;
use apogeemq_protocol::wire::{
    GroupSettings, Refusal, Routing, Sharing, Tenancy, Topic, TopicSettings, UpdateTopic,
};
use prost::Message;

use super::group_topics::check_own_topic;
use super::{
    Catalog, Change, Plan, conflict, difference, exclusive, group_settings, groups, invalid,
    unknown_topic,
};

pub(super) fn check(settings: &TopicSettings) -> Result<(), Refusal> {
    let TopicSettings { ttl_ms, retention_ms, retention_bytes, routing, .. } = *settings;
    Routing::try_from(routing)
        .map_err(|_| invalid(format_args!("routing {routing} is not known")))?;
    for (what, ms) in [("time to live", ttl_ms), ("retention time", retention_ms)] {
        if u128::from(ms) > MAX_TOPIC_SPAN.as_millis() {
            let days = MAX_TOPIC_SPAN.as_secs() / (24 * 3600);
            return Err(invalid(format_args!(
                "the {what} is {ms} ms but the limit is {days} days"
            )));
        }
    }
    if retention_bytes > MAX_RETENTION_BYTES {
        return Err(invalid(format_args!(
            "the retention size is {retention_bytes} bytes but the limit is {MAX_RETENTION_BYTES}"
        )));
    }
    if settings.point_to_point && settings.routing() != Routing::Any {
        return Err(invalid("a point-to-point topic takes no bindings, so it has no routing"));
    }
    Ok(())
}

/// Refuses to create a topic again with other settings.
pub(super) fn check_same(topic: &Topic, wanted: &TopicSettings) -> Result<(), Refusal> {
    let actual = topic.settings.unwrap_or_default();
    difference(describe(&actual), describe(wanted)).map_or(Ok(()), |difference| {
        Err(conflict(format_args!(
            "topic {:?} exists with {difference}; `apogee topic update` changes it",
            topic.name
        )))
    })
}

pub(super) fn unless_default(settings: TopicSettings) -> Option<TopicSettings> {
    (settings != TopicSettings::default()).then_some(settings)
}

pub(super) fn is_point_to_point(topic: &Topic) -> bool {
    topic.settings.is_some_and(|settings| settings.point_to_point)
}

impl Catalog {
    pub(super) fn update_topic(&self, request: &UpdateTopic) -> Plan {
        let name = &request.name;
        check_own_topic(name, "updated")?;
        let old = self.topic(name).ok_or_else(|| unknown_topic(name))?;
        let now = old.settings.unwrap_or_default();
        let point_to_point = request.point_to_point.unwrap_or(now.point_to_point);
        if point_to_point && request.keep_until_taken == Some(false) {
            return Err(invalid(
                "a point-to-point topic keeps its messages until they are taken; turn \
                 point-to-point off as well",
            ));
        }
        // What point-to-point implied stays on without it, or untaken messages would go at once.
        let keeps = now.keep_until_taken || now.point_to_point && !point_to_point;
        let settings = TopicSettings {
            ttl_ms: request.ttl_ms.unwrap_or(now.ttl_ms),
            retention_ms: request.retention_ms.unwrap_or(now.retention_ms),
            retention_bytes: request.retention_bytes.unwrap_or(now.retention_bytes),
            keep_until_taken: request.keep_until_taken.unwrap_or(keeps),
            point_to_point,
            routing: request.routing.unwrap_or(now.routing),
            auto_delete: request.auto_delete.unwrap_or(now.auto_delete),
        };
        if settings == now {
            return Ok(Vec::new());
        }
        check(&settings)?;
        self.check_subscribers_fit(old, &settings)?;
        let used = || self.is_held(old).then(Tenancy::default);
        let tenancy = old.tenancy.clone().or_else(used).filter(|_| settings.auto_delete);
        let topic = Topic { settings: unless_default(settings), tenancy, ..old.clone() };
        self.check_bytes(topic.encoded_len().saturating_sub(old.encoded_len()))?;
        Ok(vec![Change::Topic(topic.into())])
    }

    /// Refuses a new subscription to `topic` by the group `name` with these settings.
    pub(super) fn check_takes_subscriber(
        &self,
        topic: &Topic,
        name: &str,
        settings: &GroupSettings,
    ) -> Result<(), Refusal> {
        if is_point_to_point(topic) {
            if let Some(taker) = self.subscribers(topic.id).next() {
                return Err(conflict(format_args!(
                    "topic {:?} is point-to-point, and group {:?} takes its messages; consume as \
                     that group rather than {name:?}",
                    topic.name, taker.name
                )));
            }
            if settings.sharing() == Sharing::Broadcasting {
                return Err(conflict(format_args!(
                    "topic {:?} is point-to-point, so each message is taken once, but group \
                     {name:?} would broadcast",
                    topic.name
                )));
            }
        }
        if settings.exclusive { exclusive::check_on_one_set(topic, name) } else { Ok(()) }
    }

    fn check_subscribers_fit(&self, topic: &Topic, wanted: &TopicSettings) -> Result<(), Refusal> {
        for (place, group) in self.subscribers(topic.id).enumerate() {
            let Some(subscription) = group.subscription(topic.id) else { continue };
            if check_bindings(&subscription.bindings, wanted.routing()).is_err() {
                return Err(conflict(format_args!(
                    "topic {:?} cannot have {} routing while group {:?} has bindings of another \
                     kind; `apogee group unbind` removes them",
                    topic.name,
                    wanted.routing().name(),
                    group.name
                )));
            }
            let obstacle = match group_settings::settings_of(group).sharing() {
                _ if !wanted.point_to_point => continue,
                _ if place > 0 => "is a second subscriber",
                Sharing::Broadcasting => "broadcasts",
                _ if subscription.bound => "subscribes by bindings",
                _ if !groups::parse(&subscription.filter)?.takes_all() => "has a filter",
                Sharing::Clustering => continue,
            };
            return Err(conflict(format_args!(
                "topic {:?} cannot become point-to-point while group {:?} {obstacle}",
                topic.name, group.name
            )));
        }
        Ok(())
    }
}

fn describe(settings: &TopicSettings) -> [String; 7] {
    let limit = |what: &str, amount: u64, unit: &str| match amount {
        0 => format!("no {what}"),
        _ => format!("a {what} of {amount} {unit}"),
    };
    let switch = |what: &str, is_on: bool| format!("{what} {}", if is_on { "on" } else { "off" });
    [
        switch("point-to-point", settings.point_to_point),
        // A point-to-point topic keeps them either way.
        switch("keep-until-taken", settings.keep_until_taken || settings.point_to_point),
        limit("time to live", settings.ttl_ms, "ms"),
        limit("retention time", settings.retention_ms, "ms"),
        limit("retention size", settings.retention_bytes, "bytes"),
        format!("{} routing", settings.routing().name()),
        switch("auto-delete", settings.auto_delete),
    ]
}
