//! Users, their rights and their limits.

use std::sync::Arc;

use apogeemq_node::matches;
use apogeemq_protocol::login::CLUSTER_USER;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{Permission, Refusal, RefusalCode, Right, User, UserLimits, Users};
use prost::Message;

use super::command::UserUpdate;
use super::{Catalog, Change, Plan, check_name, conflict, invalid, over_limit, page};

const MAX_USERS: usize = 10_000;
const MAX_RIGHTS: usize = 256;
/// That of the longest name, which is a group's retry topic.
const MAX_PATTERN_BYTES: usize = 262;

impl Catalog {
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// Without their secrets.
    pub fn users_after(&self, after: &str) -> Users {
        let (mut users, more) = page(&self.users, after);
        users.iter_mut().for_each(|user| user.sealed_secret.clear());
        Users { users, more }
    }

    pub(super) fn create_user(&self, wanted: &User) -> Plan {
        check_name(NameKind::User, &wanted.name)?;
        if wanted.name == CLUSTER_USER {
            return Err(invalid(format_args!("the user {CLUSTER_USER:?} is built in")));
        }
        let (rights, limits) = (tidy(&wanted.rights)?, Some(wanted.limits.unwrap_or_default()));
        let wanted = User { rights, limits, ..wanted.clone() };
        let difference = match self.users.get(&wanted.name) {
            None if self.users.len() >= MAX_USERS => {
                return Err(over_limit(format_args!("there may be {MAX_USERS} users at most")));
            }
            Some(known) if known.sealed_secret != wanted.sealed_secret => "another secret",
            Some(known) if known.rights != wanted.rights => "other rights",
            Some(known) if known.limits != wanted.limits => "other limits",
            _ => return self.put_user(wanted),
        };
        Err(conflict(format_args!("the user {:?} exists, with {difference}", wanted.name)))
    }

    pub(super) fn update_user(&self, update: &UserUpdate) -> Plan {
        let UserUpdate { request, sealed_secret, replaces } = update;
        let (known, revoked) = (self.user(&request.name)?, tidy(&request.revoke)?);
        if replaces.as_ref().is_some_and(|earlier| *earlier != known.sealed_secret) {
            return Ok(Vec::new());
        }
        let mut rights = [&known.rights[..], &tidy(&request.grant)?].concat();
        rights.retain(|right| !revoked.contains(right));
        for (kept, gone) in rights.iter().flat_map(|kept| revoked.iter().map(move |it| (kept, it)))
        {
            if kept.permission == gone.permission && matches(&kept.pattern, &gone.pattern) {
                return Err(conflict(format_args!(
                    "the user would keep that right to {:?} through the pattern {:?}; revoke that too",
                    gone.pattern, kept.pattern
                )));
            }
        }
        let limits = known.limits.unwrap_or_default();
        let limits = UserLimits {
            connections: request.connections.unwrap_or(limits.connections),
            messages_per_second: request.messages_per_second.unwrap_or(limits.messages_per_second),
            bytes_per_second: request.bytes_per_second.unwrap_or(limits.bytes_per_second),
        };
        self.put_user(User {
            name: known.name.clone(),
            rights: tidy(&rights)?,
            limits: Some(limits),
            sealed_secret: sealed_secret.as_ref().unwrap_or(&known.sealed_secret).clone(),
        })
    }

    pub(super) fn delete_user(&self, name: &str) -> Plan {
        Ok(vec![Change::UserRemoved(self.user(name)?.name.clone())])
    }

    pub(super) fn replace_user(&mut self, name: &str, new: Option<Arc<User>>) {
        self.bytes -= self.users.remove(name).map_or(0, |old| old.encoded_len());
        if let Some(new) = new {
            self.bytes += new.encoded_len();
            self.users.insert(name.into(), new);
        }
    }

    fn user(&self, name: &str) -> Result<&User, Refusal> {
        check_name(NameKind::User, name)?;
        let unknown =
            || Refusal::new(RefusalCode::UnknownUser, format!("there is no user {name:?}"));
        self.users.get(name).map(Arc::as_ref).ok_or_else(unknown)
    }

    fn put_user(&self, user: User) -> Plan {
        let known = self.users.get(&user.name).map(Arc::as_ref);
        self.check_bytes(user.encoded_len().saturating_sub(known.map_or(0, User::encoded_len)))?;
        Ok(Vec::from_iter((known != Some(&user)).then(|| Change::User(user.into()))))
    }
}

/// Checked, sorted and without repeats.
fn tidy(rights: &[Right]) -> Result<Vec<Right>, Refusal> {
    let mut rights = rights.to_vec();
    rights.sort_by(|a, b| (a.permission, &a.pattern).cmp(&(b.permission, &b.pattern)));
    rights.dedup();
    if let count @ MAX_RIGHTS.. = rights.len().saturating_sub(1) {
        return Err(over_limit(format_args!(
            "the user would have {} rights but the limit is {MAX_RIGHTS}; use patterns",
            count + 1
        )));
    }
    rights.iter().try_for_each(check_right).map(|()| rights)
}

fn check_right(right @ Right { pattern, .. }: &Right) -> Result<(), Refusal> {
    let is_allowed = |c: char| c == '*' || NameKind::Topic.allows(c);
    Err(invalid(match (right.permission(), pattern.chars().find(|&c| !is_allowed(c))) {
        (Permission::Unspecified, _) => {
            "a right is of a kind that this nameserver does not know".into()
        }
        (Permission::Monitor | Permission::Admin, _) if pattern.is_empty() => return Ok(()),
        (Permission::Monitor | Permission::Admin, _) => {
            "the rights to monitor and to administer the cluster take no pattern".into()
        }
        _ if !(1..=MAX_PATTERN_BYTES).contains(&pattern.len()) => {
            format!("a pattern has 1 to {MAX_PATTERN_BYTES} characters, not {}", pattern.len())
        }
        (_, Some(stray)) => format!(
            "the pattern {pattern:?} contains {stray:?}, which no name does; `*` stands for any characters"
        ),
        (_, None) => return Ok(()),
    }))
}
