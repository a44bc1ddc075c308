//! What `apogee group show` and `apogee group update` print.

use std::fmt;

use apogeemq_client::admin::{GroupInfo, Lag, MemberInfo};
use serde::Serialize;

use super::settings::ShownSettings;
use super::state;
use crate::bindings::ShownBinding;
use crate::failure::MissingSets;
use crate::filter::ShownFilter;
use crate::lag::Stuck;
use crate::output::{Table, or_unknown};

/// What the nameservers know of a group.
#[derive(Serialize)]
pub struct Details {
    name: String,
    paused: bool,
    #[serde(flatten)]
    settings: ShownSettings,
    subscriptions: Vec<Subscription>,
}

#[derive(Serialize)]
struct Subscription {
    topic: String,
    filter: ShownFilter,
    filter_version: u64,
    previous_filter: Option<ShownFilter>,
    /// Missing if it takes the whole topic.
    bindings: Option<Vec<ShownBinding>>,
}

/// That, and what the brokers know.
#[derive(Serialize)]
pub struct Activity {
    #[serde(flatten)]
    details: Details,
    members: Vec<Member>,
    stuck: Vec<Stuck>,
    pub unreachable: MissingSets,
}

#[derive(Serialize)]
struct Member {
    topic: String,
    name: String,
    connected: bool,
    /// In an exclusive group: whether it gets the messages, rather than stand by.
    #[serde(skip_serializing_if = "Option::is_none")]
    active: Option<bool>,
    in_flight: u64,
    /// Only a broadcasting group's members have positions of their own.
    behind: Option<u64>,
    queues: Vec<OwnedQueue>,
}

#[derive(Serialize)]
struct OwnedQueue {
    broker: String,
    queue: u32,
}

impl From<GroupInfo> for Details {
    fn from(group: GroupInfo) -> Self {
        let subscriptions = group.subscriptions.into_iter().map(|subscription| Subscription {
            topic: subscription.topic,
            filter: subscription.filter.into(),
            filter_version: subscription.filter_version,
            previous_filter: subscription.previous_filter.map(ShownFilter::from),
            bindings: subscription.bindings.map(|all| all.into_iter().map(Into::into).collect()),
        });
        Self {
            name: group.name,
            paused: group.paused,
            settings: group.settings.into(),
            subscriptions: subscriptions.collect(),
        }
    }
}

impl Activity {
    pub fn new(details: Details, lag: &Lag) -> Self {
        let describe = |topic: &String, member: &MemberInfo| Member {
            topic: topic.clone(),
            name: member.name.clone(),
            connected: member.connected,
            active: details.settings.exclusive.then_some(!member.queues.is_empty()),
            in_flight: member.in_flight,
            behind: details.settings.broadcast.then_some(member.behind),
            queues: Vec::from_iter(
                member.queues.iter().cloned().map(|(broker, queue)| OwnedQueue { broker, queue }),
            ),
        };
        let members = lag.subscriptions.iter().flat_map(|subscription| {
            subscription.members.iter().map(|member| describe(&subscription.topic, member))
        });
        Self {
            members: members.collect(),
            stuck: lag.subscriptions.iter().flat_map(Stuck::of).collect(),
            unreachable: MissingSets::new(&lag.unreachable),
            details,
        }
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.subscriptions.iter().flat_map(|subscription| {
            let previous =
                subscription.previous_filter.as_ref().map(|filter| ("still allowed", filter));
            [("in effect", &subscription.filter)].into_iter().chain(previous).map(
                |(standing, filter)| {
                    [
                        (&subscription.topic).into(),
                        standing.into(),
                        (&filter.tags).into(),
                        (&filter.selector).into(),
                    ]
                },
            )
        });
        let table = Table::new(["TOPIC", "FILTER", "TAGS", "SELECTOR"], rows);
        let (name, state, settings) = (&self.name, state(self.paused), &self.settings);
        write!(f, "The group {name} is {state}.\n\n{settings}\n{table}")?;
        let mut bound = Vec::new();
        for Subscription { topic, bindings, .. } in &self.subscriptions {
            let Some(bindings) = bindings else { continue };
            bound.extend(bindings.iter().map(|binding| [topic.into(), (&binding.text).into()]));
            bound.extend(bindings.is_empty().then(|| [topic.into(), "none".into()]));
        }
        if !bound.is_empty() {
            write!(f, "\n{}", Table::new(["TOPIC", "BINDING"], bound))?;
        }
        Ok(())
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.details)?;
        let rows = self.members.iter().map(|member| {
            let queues =
                member.queues.iter().map(|owned| format!("{}/{}", owned.broker, owned.queue));
            [
                (&member.name).into(),
                (&member.topic).into(),
                match (member.connected, member.active) {
                    (false, _) => "away",
                    (true, None) => "connected",
                    (true, Some(true)) => "active",
                    (true, Some(false)) => "standby",
                }
                .into(),
                member.in_flight.into(),
                member.behind.map_or("".into(), Into::into),
                queues.collect::<Vec<_>>().join(",").into(),
            ]
        });
        if self.members.is_empty() {
            writeln!(f, "Members: {}", or_unknown(self.unreachable.is_empty().then_some(0)))?;
        } else {
            Table::new(["MEMBER", "TOPIC", "STATE", "IN_FLIGHT", "BEHIND", "QUEUES"], rows)
                .fmt(f)?;
        }
        Stuck::show(&self.stuck, f)
    }
}
