//! Adding bindings to a group's subscription, and removing them.

use std::collections::BTreeSet;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::routing::{BindingError, MAX_TOPIC_WEIGHT, check_bindings, weight};
use apogeemq_protocol::wire::binding::Kind;
use apogeemq_protocol::wire::{
    Bind, Binding, Group, Refusal, RefusalCode, Start, Subscription, Topic, Unbind,
};
use prost::Message;

use super::topic_settings::is_point_to_point;
use super::{
    Catalog, Change, Limits, Plan, auto_delete, check_name, conflict, group_settings, group_topics,
    invalid, over_limit, unknown_topic,
};

/// Of one group, on all its topics. Each change sends the whole group to every broker.
const MAX_BINDING_BYTES: usize = 2 << 20;

/// Of all topics together, since one set may have them all.
const MAX_WEIGHT: usize = 16 * MAX_TOPIC_WEIGHT;

impl Catalog {
    pub(super) fn bind(&self, request: &Bind, limits: &Limits) -> Plan {
        let name = &request.group;
        check_name(NameKind::Group, name)?;
        group_topics::check_subscriber(name, &request.topic)?;
        let never_subscribed = Group::default();
        let known = self.group(name).unwrap_or(&never_subscribed);
        let settings = group_settings::settings_of(known);
        let (topic, changes) = self.use_topic_for(&request.topic, &settings, limits)?;
        if is_point_to_point(&topic) {
            return Err(conflict(format_args!(
                "topic {:?} is point-to-point, so its group takes every message and has no bindings",
                topic.name
            )));
        }
        let old = known.subscription(topic.id);
        old.map_or(Ok(()), |old| check_bound(old, name, &topic))?;
        let kept = old.map_or(&[][..], |old| &old.bindings);
        let bindings = self.with_added(known, &topic, kept, &request.bindings)?;
        let Some(old) = old else {
            let start = Start::Last.into();
            let new = Subscription { start, bound: true, bindings, ..Subscription::default() };
            return self.add_subscription((name, settings), (&topic, changes), new, limits);
        };
        Ok(rebound(known, &topic, old, bindings))
    }

    pub(super) fn unbind(&self, request: &Unbind) -> Plan {
        let group = self.named_group(&request.group)?;
        check_name(NameKind::Topic, &request.topic)?;
        let topic = self.topic(&request.topic).ok_or_else(|| unknown_topic(&request.topic))?;
        let Some(old) = group.subscription(topic.id) else {
            let reason = format!("group {:?} was never bound to {:?}", group.name, topic.name);
            return Err(Refusal::new(RefusalCode::UnknownGroup, reason));
        };
        check_bound(old, &group.name, topic)?;
        let gone: BTreeSet<_> =
            request.bindings.iter().map(|it| tidy(it).encode_to_vec()).collect();
        let kept = old.bindings.iter().filter(|it| !gone.contains(&it.encode_to_vec()));
        Ok(rebound(group, topic, old, kept.cloned().collect()))
    }

    /// `kept`, and then each of `wanted` that is new, if `group` may have all those to `topic`.
    fn with_added(
        &self,
        group: &Group,
        topic: &Topic,
        kept: &[Binding],
        wanted: &[Binding],
    ) -> Result<Vec<Binding>, Refusal> {
        let mut seen: BTreeSet<_> = kept.iter().map(Message::encode_to_vec).collect();
        let added = wanted.iter().map(tidy).filter(|it| seen.insert(it.encode_to_vec()));
        let all: Vec<_> = kept.iter().cloned().chain(added).collect();
        check_bindings(&all, topic.settings.unwrap_or_default().routing()).map_err(|error| {
            match error {
                BindingError::TooMany(_) => over_limit(error),
                BindingError::WrongKind(..) => conflict(error),
                _ => invalid(error),
            }
        })?;
        let more = bytes_of(&all[kept.len()..]);
        let total =
            more + group.subscriptions.iter().map(|it| bytes_of(&it.bindings)).sum::<usize>();
        if total > MAX_BINDING_BYTES {
            return Err(over_limit(format_args!(
                "the group's bindings would take {total} bytes but the limit is {MAX_BINDING_BYTES}"
            )));
        }
        self.check_weight(topic, weight(&all[kept.len()..]))?;
        self.check_bytes(more).map(|()| all)
    }

    fn check_weight(&self, topic: &Topic, more: usize) -> Result<(), Refusal> {
        if more == 0 {
            return Ok(());
        }
        let subscriptions = self.subscribers(topic.id).filter_map(|it| it.subscription(topic.id));
        let own = subscriptions.map(|it| weight(&it.bindings)).sum::<usize>();
        let totals = [
            ("the topic's", own + more, MAX_TOPIC_WEIGHT),
            ("the cluster's", self.binding_weight + more, MAX_WEIGHT),
        ];
        match totals.into_iter().find(|(_, weight, limit)| weight > limit) {
            Some((whose, weight, limit)) => {
                Err(over_limit(BindingError::TooHeavy { whose, weight, limit }))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn weight_of(group: &Group) -> usize {
    group.subscriptions.iter().map(|it| weight(&it.bindings)).sum()
}

/// What makes `bindings` those of `old`, from which they differ in number if at all.
fn rebound(
    group: &Group,
    topic: &Topic,
    old: &Subscription,
    bindings: Vec<Binding>,
) -> Vec<Change> {
    if bindings.len() == old.bindings.len() {
        return Vec::new();
    }
    let (new, mut group) = (Subscription { bindings, ..old.clone() }, group.clone());
    let occupied = auto_delete::occupy(topic, &new);
    if let Some(place) = group.subscriptions.iter_mut().find(|it| it.topic_id == topic.id) {
        *place = new;
    }
    occupied.into_iter().chain([Change::Group(group.into())]).collect()
}

fn check_bound(subscription: &Subscription, group: &str, topic: &Topic) -> Result<(), Refusal> {
    if subscription.bound {
        return Ok(());
    }
    Err(conflict(format_args!(
        "group {group:?} subscribes to all of {:?}, not by bindings, and that cannot change; bind \
         another group before it first consumes, or give this one a filter with `apogee group update`",
        topic.name
    )))
}

/// With its headers in order, so that equal bindings have equal bytes.
fn tidy(binding: &Binding) -> Binding {
    let mut binding = binding.clone();
    if let Some(Kind::Headers(test)) = &mut binding.kind {
        test.headers.sort_by(|a, b| (&a.name, &a.value).cmp(&(&b.name, &b.value)));
        test.headers.dedup();
    }
    binding
}

fn bytes_of(bindings: &[Binding]) -> usize {
    bindings.iter().map(Message::encoded_len).sum()
}
