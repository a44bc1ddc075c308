//! What a request needs, and whether a user's rights cover that.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;

use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use apogeemq_protocol::wire::{Permission, Right, UserLimits};
use tracing::info;

/// The target of the events that record who changed what. They are logged at every `log_level`.
pub(crate) const AUDIT: &str = "audit";

/// What a request needs of its sender. The texts are names of topics or groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    /// Any right at all.
    Any,
    /// Any right to the topic, or to monitor.
    SeeTopic(&'a str),
    /// Any right to the group, or to monitor.
    SeeGroup(&'a str),
    /// To write to the topic.
    Publish(&'a str),
    /// To read the topic's messages.
    Consume(&'a str),
    /// To be a member of the group.
    Join(&'a str),
    /// To change the topic.
    AdminTopic(&'a str),
    /// To change the group.
    AdminGroup(&'a str),
    /// To see every figure.
    Monitor,
    /// To change the cluster.
    Admin,
    /// To be one of its servers.
    Node,
}

/// A user at one moment.
#[derive(Debug, Default)]
pub(super) struct Standing {
    pub name: String,
    pub rights: Vec<Right>,
    pub limits: UserLimits,
    /// It is the cluster's own user, or nobody is checked.
    pub is_unrestricted: bool,
}

/// On whose behalf a request is made. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Principal {
    pub(super) standing: Arc<Standing>,
    pub(super) peer: Option<SocketAddr>,
}

impl Principal {
    /// The server itself.
    pub fn server() -> Self {
        Self { standing: Standing::unrestricted("(this server)"), peer: None }
    }

    /// A user with these rights and limits, whom nothing has checked.
    pub fn new(name: &str, rights: Vec<Right>, limits: UserLimits) -> Self {
        let standing = Standing { name: name.into(), rights, limits, is_unrestricted: false };
        Self { standing: standing.into(), peer: None }
    }

    /// The user's name.
    pub fn name(&self) -> &str {
        &self.standing.name
    }

    /// How much it may use.
    pub fn limits(&self) -> UserLimits {
        self.standing.limits
    }

    /// Whether its rights cover `need`.
    pub fn may(&self, need: Need<'_>) -> bool {
        self.standing.is_unrestricted || covers(&self.standing.rights, need)
    }

    /// The reason for a refusal, unless its rights cover `need`.
    pub fn check(&self, need: Need<'_>) -> Result<(), String> {
        if self.may(need) {
            return Ok(());
        }
        Err(format!("the user {:?} may not {need}", self.name()))
    }

    /// Logs that it asked for `change`, and what came of that.
    pub fn audit(&self, change: impl Display, outcome: Result<&str, impl Display>) {
        let (user, peer) = (self.name(), self.peer.map(tracing::field::display));
        match outcome {
            Ok(outcome) => info!(target: AUDIT, user, peer, %change, outcome, "audit"),
            Err(reason) => {
                info!(target: AUDIT, user, peer, %change, outcome = "failed", %reason, "audit");
            }
        }
    }
}

impl Standing {
    pub fn unrestricted(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), is_unrestricted: true, ..Self::default() })
    }
}

fn covers(rights: &[Right], need: Need<'_>) -> bool {
    use Permission::*;

    let has = |wanted| rights.iter().any(|right| right.permission() == wanted);
    let matching = |wanted: &[Permission], name: &str, is_fit: fn(&str) -> bool| {
        let mut rights = rights.iter().filter(|right| wanted.contains(&right.permission()));
        rights.any(|right| is_fit(&right.pattern) && matches(&right.pattern, name))
    };
    let on_group = |wanted, name| matching(wanted, name, |_| true);
    // A pattern such as `*` is not meant to open every group's dead letters.
    let on_topic = |wanted, name| match group_of(name) {
        None => matching(wanted, name, |_| true),
        Some(_) => matching(wanted, name, |pattern| pattern.starts_with('%')),
    };
    let through_group =
        |topic| group_of(topic).is_some_and(|group| on_group(&[Group, AdminGroups], group));
    let is_covered = match need {
        Need::Node => return false,
        Need::Admin => false,
        Need::Any => !rights.is_empty(),
        Need::Monitor => has(Monitor),
        Need::SeeTopic(topic) => {
            has(Monitor)
                || on_topic(&[Publish, Consume, AdminTopics], topic)
                || through_group(topic)
        }
        Need::SeeGroup(group) => has(Monitor) || on_group(&[Group, AdminGroups], group),
        Need::Publish(topic) => on_topic(&[Publish, AdminTopics], topic),
        Need::Consume(topic) => on_topic(&[Consume, AdminTopics], topic) || through_group(topic),
        Need::Join(group) => on_group(&[Group, AdminGroups], group),
        Need::AdminTopic(topic) => on_topic(&[AdminTopics], topic),
        Need::AdminGroup(group) => on_group(&[AdminGroups], group),
    };
    is_covered || has(Admin)
}

fn group_of(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX).or_else(|| topic.strip_prefix(DEAD_PREFIX))
}

/// Whether `name` fits `pattern`, in which `*` stands for any run of characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
    let skip_past = |name, part| str::split_once(name, part).map(|(_, after)| after);
    between.and_then(|between| middle.split('*').try_fold(between, skip_past)).is_some()
}

impl Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name may be a client's, of any length.
        let mut on =
            |deed, name: &str| write!(f, "{deed} {:?}", name.chars().take(300).collect::<String>());
        match self {
            Self::SeeTopic(name) => on("use the topic", name),
            Self::SeeGroup(name) => on("use the group", name),
            Self::Publish(name) => on("publish to the topic", name),
            Self::Consume(name) => on("consume the topic", name),
            Self::Join(name) => on("be a member of the group", name),
            Self::AdminTopic(name) => on("administer the topic", name),
            Self::AdminGroup(name) => on("administer the group", name),
            Self::Any => f.write_str("do anything, for it has no rights"),
            Self::Monitor => f.write_str("monitor the whole cluster"),
            Self::Admin => f.write_str("administer the cluster"),
            Self::Node => f.write_str("act as a server"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run_of_characters() {
        let fitting =
            [("*", ""), ("a*", "a"), ("*-eu", "x-eu"), ("a*b*c", "abbxc"), ("a**b", "ab")];
        fitting.iter().for_each(|(pattern, name)| assert!(matches(pattern, name), "{pattern}"));
        let others = [("a", "ab"), ("a*a", "a"), ("a*b*c", "ac"), ("*b*b", "ab"), ("a*", "ba")];
        others.iter().for_each(|(pattern, name)| assert!(!matches(pattern, name), "{pattern}"));
    }

    #[test]
    fn a_groups_topics_go_with_the_group_unless_a_pattern_names_them() {
        let may_read = |permission: Permission, pattern: &str| {
            let right = Right { permission: permission.into(), pattern: pattern.into() };
            covers(&[right], Need::Consume("%DLQ%billing"))
        };
        assert!(may_read(Permission::Group, "bill*") && may_read(Permission::Consume, "%DLQ%*"));
        assert!(!may_read(Permission::Group, "stock") && !may_read(Permission::Consume, "*"));
    }
}
