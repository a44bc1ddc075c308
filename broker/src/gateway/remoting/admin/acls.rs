//! Users' rights as RocketMQ's policies. A policy that no right matches is refused, not widened.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{Permission, Right, UpdateUser, User};
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::heartbeats::parse_body;
use super::{Answer, Connection, reply, require_for, unsupported};

const USER: &str = "User:";
/// More than a user can have rights.
const MAX_ENTRIES: usize = 1024;

#[derive(Deserialize)]
struct Acl {
    subject: String,
    policies: Vec<Policy>,
}

#[derive(Deserialize)]
struct Policy {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    resource: String,
    actions: Vec<String>,
    source_ips: Option<Vec<String>>,
    decision: String,
}

impl Connection<'_> {
    /// Each entry replaces what the user had for its resource.
    pub(super) async fn put_acl(&self, caller: &Caller, request: &Command) -> Answer {
        let Acl { subject, policies } = parse_body(request)?;
        let user = self.holder(caller, &subject).await?;
        let entries = Vec::from_iter(policies.iter().flat_map(|policy| &policy.entries));
        if entries.len() > MAX_ENTRIES {
            return Err(Failure::invalid(format_args!("an ACL has at most {MAX_ENTRIES} entries")));
        }
        let grant =
            entries.iter().map(|entry| entry.rights()).collect::<Result<Vec<_>, _>>()?.concat();
        let resources = BTreeSet::from_iter(grant.iter().filter_map(|it| Some(shown(it)?.0)));
        let is_replaced = |right: &Right| {
            shown(right).is_some_and(|it| resources.contains(&it.0)) && !grant.contains(right)
        };
        let revoke = user.rights.into_iter().filter(is_replaced).collect();
        let update = UpdateUser { name: user.name, grant, revoke, ..UpdateUser::default() };
        self.change_users(caller, Kind::UpdateUser(update)).await
    }

    pub(super) async fn delete_acl(&self, caller: &Caller, request: &Command) -> Answer {
        let (user, only) = (
            self.holder(caller, request.fields.text("subject")?).await?,
            request.fields.get("resource"),
        );
        let is_meant = |right: &Right| {
            shown(right).is_some_and(|it| only.is_none_or(|only| it.0 == tidy(only)))
        };
        let revoke = user.rights.into_iter().filter(is_meant).collect();
        self.change_users(
            caller,
            Kind::UpdateUser(UpdateUser { name: user.name, revoke, ..UpdateUser::default() }),
        )
        .await
    }

    /// For a user with no policy there is no body.
    pub(super) async fn get_acl(&self, caller: &Caller, request: &Command) -> Answer {
        let user = self.find_user(caller, user_of(request.fields.text("subject")?)?).await?;
        user.and_then(|user| acl(&user, "")).map_or(Ok(Command::success()), |acl| reply(&acl))
    }

    pub(super) async fn list_acls(&self, caller: &Caller, request: &Command) -> Answer {
        let [subject, resource] = ["subjectFilter", "resourceFilter"]
            .map(|it| request.fields.get(it).unwrap_or_default());
        let users = self.users(caller).await?;
        let wanted = users.iter().filter(|user| format!("{USER}{}", user.name).contains(subject));
        reply(&wanted.filter_map(|user| acl(user, resource)).collect())
    }

    async fn holder(&self, caller: &Caller, subject: &str) -> Result<User, Failure> {
        require_for(caller, Need::Admin, &format!("change the rights of {subject:?}"))?;
        let name = user_of(subject)?;
        let missing =
            || Failure::new(response::USER_NOT_EXIST, format_args!("there is no user {name:?}"));
        self.find_user(caller, name).await?.ok_or_else(missing)
    }
}

impl Entry {
    fn rights(&self) -> Result<Vec<Right>, Failure> {
        use Permission::*;
        if !self.decision.eq_ignore_ascii_case("Allow") {
            return Err(unsupported("a policy that does not allow"));
        }
        if self.source_ips.iter().flatten().any(|it| !["", "*"].contains(&it.trim())) {
            return Err(unsupported("a policy for certain addresses"));
        }
        let mut actions =
            BTreeSet::from_iter(self.actions.iter().map(|it| it.trim().to_ascii_lowercase()));
        // Every right includes them.
        let looks = actions.remove("get") | actions.remove("list");
        let resource = tidy(&self.resource);
        let (kind, pattern) = resource.split_once(':').unwrap_or((&resource, ""));
        let permissions: &[_] =
            match (kind, &Vec::from_iter(actions.iter().map(String::as_str))[..]) {
                ("*", []) if looks => &[Monitor],
                ("Topic", ["pub"]) => &[Publish],
                ("Topic", ["sub"]) => &[Consume],
                ("Topic", ["pub", "sub"]) => &[Publish, Consume],
                ("Topic", ["all", ..] | ["create", "delete", "pub", "sub", "update"]) => {
                    &[AdminTopics]
                }
                // One command gives the same actions to topics and to groups.
                ("Group", ["sub"] | ["pub", "sub"]) => &[Group],
                (
                    "Group",
                    ["all", ..]
                    | ["create", "delete", "sub", "update"]
                    | ["create", "delete", "pub", "sub", "update"],
                ) => &[AdminGroups],
                _ => {
                    return Err(unsupported(format_args!(
                        "a right to {:?} on {resource:?}",
                        self.actions
                    )));
                }
            };
        Ok(permissions
            .iter()
            .map(|it| Right { permission: (*it).into(), pattern: pattern.into() })
            .collect())
    }
}

fn user_of(subject: &str) -> Result<&str, Failure> {
    subject.strip_prefix(USER).ok_or_else(|| Failure::invalid("a subject is `User:` and a name"))
}

/// A resource's kind may be in any case.
fn tidy(resource: &str) -> String {
    match resource.trim().split_once(':') {
        Some((kind, name)) if kind.eq_ignore_ascii_case("Topic") => format!("Topic:{name}"),
        Some((kind, name)) if kind.eq_ignore_ascii_case("Group") => format!("Group:{name}"),
        _ => resource.trim().into(),
    }
}

/// A right's resource and actions. That to administer the cluster is the user's type instead.
fn shown(right: &Right) -> Option<(String, &'static [&'static str])> {
    let on = |kind| format!("{kind}:{}", right.pattern);
    Some(match right.permission() {
        Permission::Publish => (on("Topic"), &["Pub"]),
        Permission::Consume => (on("Topic"), &["Sub"]),
        Permission::AdminTopics => (on("Topic"), &["All"]),
        Permission::Group => (on("Group"), &["Sub"]),
        Permission::AdminGroups => (on("Group"), &["All"]),
        Permission::Monitor => ("*".into(), &["Get", "List"]),
        Permission::Admin | Permission::Unspecified => return None,
    })
}

/// With the resources whose names contain `part`, if there are any.
fn acl(user: &User, part: &str) -> Option<Value> {
    let mut actions = BTreeMap::<_, Vec<&str>>::new();
    for (resource, allowed) in user.rights.iter().filter_map(shown).filter(|it| it.0.contains(part))
    {
        actions.entry(resource).or_default().extend(allowed);
    }
    let entries = actions.iter().map(|(resource, actions)| {
        json!({ "resource": resource, "actions": actions, "sourceIps": [], "decision": "Allow" })
    });
    let policy = json!({ "policyType": "Custom", "entries": Value::from_iter(entries) });
    (!actions.is_empty())
        .then(|| json!({ "subject": format!("{USER}{}", user.name), "policies": [policy] }))
}
