//! Users, their rights and their limits.

use std::fmt;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, Permission, request};

use super::Admin;
use crate::{Error, RefusalCode, Secret};

/// Something that a user may do. A text is a pattern of names, in which `*` stands for any characters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Right {
    /// Send to these topics, and decide transactions and cancel timers there.
    Publish(String),
    /// Read these topics' messages.
    Consume(String),
    /// Be a member of these groups, and read their retries and dead letters.
    Group(String),
    /// Create, change and delete these topics, and publish to and consume them.
    AdminTopics(String),
    /// Create, change, reset and delete these groups, and be a member of them.
    AdminGroups(String),
    /// See every figure, but no message.
    Monitor,
    /// Do everything, including managing users.
    Admin,
}

/// How much a user may use. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserLimits {
    /// Connections to each server.
    pub connections: Option<u64>,
    /// Messages sent to each set.
    pub messages_per_second: Option<u64>,
    /// Bytes sent to each set, after compression.
    pub bytes_per_second: Option<u64>,
}

/// A user. Its secret cannot be read back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// Its name.
    pub name: String,
    /// What it may do, as far as this version of the SDK knows the kinds.
    pub rights: Vec<Right>,
    /// How much it may use.
    pub limits: UserLimits,
}

/// What to give a new user, or to change about one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UserOptions(wire::UpdateUser);

impl UserOptions {
    /// Nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its secret, of 7 to 256 bytes. A new user needs one. It travels to the nameserver as it is, so
    /// use TLS.
    pub fn secret(mut self, secret: &Secret) -> Self {
        self.0.secret = Some(wire::Secret { text: secret.reveal().into() });
        self
    }

    /// Adds a right.
    pub fn grant(mut self, right: Right) -> Self {
        self.0.grant.push(right.into_wire());
        self
    }

    /// Takes a right away. It is a [`RefusalCode::Conflict`] if a wider pattern of its kind would stay.
    pub fn revoke(mut self, right: Right) -> Self {
        self.0.revoke.push(right.into_wire());
        self
    }

    /// The most connections to each server, or 0 for no limit.
    pub fn max_connections(mut self, count: u64) -> Self {
        self.0.connections = Some(count);
        self
    }

    /// The most messages a second to each set, or 0 for no limit.
    pub fn max_messages_per_second(mut self, rate: u64) -> Self {
        self.0.messages_per_second = Some(rate);
        self
    }

    /// The most bytes a second to each set, or 0 for no limit.
    pub fn max_bytes_per_second(mut self, rate: u64) -> Self {
        self.0.bytes_per_second = Some(rate);
        self
    }
}

impl Admin {
    /// Creates a user. Repeating it is harmless; a user that differs is a [`RefusalCode::Conflict`].
    ///
    /// ```no_run
    /// # use apogeemq_client::admin::{Admin, Right, UserOptions};
    /// # use apogeemq_client::Secret;
    /// # async fn run(admin: Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let secret = Secret::generate()?;
    /// let options = UserOptions::new().secret(&secret).grant(Right::Publish("orders*".into()));
    /// admin.create_user("shop", &options).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_user(&self, name: &str, options: &UserOptions) -> Result<(), Error> {
        NameKind::User.check(name)?;
        let UserOptions(options) = options.clone();
        let limits = Some(wire::UserLimits {
            connections: options.connections(),
            messages_per_second: options.messages_per_second(),
            bytes_per_second: options.bytes_per_second(),
        });
        let wire::UpdateUser { secret, grant: mut rights, revoke, .. } = options;
        rights.retain(|right| !revoke.contains(right));
        let create = wire::CreateUser { name: name.into(), secret, rights, limits };
        self.change(request::Kind::CreateUser(create)).await
    }

    /// Changes what `options` state. If the user loses a right or its secret, servers close its
    /// connections.
    pub async fn update_user(&self, name: &str, options: &UserOptions) -> Result<(), Error> {
        NameKind::User.check(name)?;
        let update = wire::UpdateUser { name: name.into(), ..options.0.clone() };
        self.change(request::Kind::UpdateUser(update)).await
    }

    /// Deletes a user, and has servers close its connections.
    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        NameKind::User.check(name)?;
        let delete = request::Kind::DeleteUser(wire::DeleteUser { name: name.into() });
        self.nameservers().delete(delete, RefusalCode::UnknownUser).await
    }

    /// One user.
    pub async fn user(&self, name: &str) -> Result<UserInfo, Error> {
        NameKind::User.check(name)?;
        let found = self.users().await?.into_iter().find(|user| user.name == name);
        let reason = format!("there is no user {name:?}");
        found.ok_or(Error::Refused { code: RefusalCode::UnknownUser, reason })
    }

    /// Every user but the built-in one, by name.
    pub async fn users(&self) -> Result<Vec<UserInfo>, Error> {
        let (mut users, deadline) = (Vec::<UserInfo>::new(), self.deadline());
        loop {
            let after = users.last().map_or(String::new(), |user| user.name.clone());
            let list = request::Kind::ListUsers(wire::ListUsers { after });
            let page: wire::Users = self.nameservers().ask(list, deadline).await?;
            users.extend(page.users.into_iter().map(UserInfo::from_wire));
            if !page.more {
                return Ok(users);
            }
        }
    }
}

impl UserInfo {
    fn from_wire(user: wire::User) -> Self {
        let (limits, unless_zero) = (user.limits.unwrap_or_default(), |n| (n > 0).then_some(n));
        Self {
            name: user.name,
            rights: user.rights.into_iter().filter_map(Right::from_wire).collect(),
            limits: UserLimits {
                connections: unless_zero(limits.connections),
                messages_per_second: unless_zero(limits.messages_per_second),
                bytes_per_second: unless_zero(limits.bytes_per_second),
            },
        }
    }
}

impl Right {
    /// The name by which the CLI knows its kind, such as `admin-topics`.
    pub fn kind(&self) -> &'static str {
        self.parts().0
    }

    /// Its pattern, if its kind has one.
    pub fn pattern(&self) -> Option<&str> {
        self.parts().2
    }

    fn parts(&self) -> (&'static str, Permission, Option<&str>) {
        match self {
            Self::Publish(pattern) => ("publish", Permission::Publish, Some(pattern)),
            Self::Consume(pattern) => ("consume", Permission::Consume, Some(pattern)),
            Self::Group(pattern) => ("group", Permission::Group, Some(pattern)),
            Self::AdminTopics(pattern) => ("admin-topics", Permission::AdminTopics, Some(pattern)),
            Self::AdminGroups(pattern) => ("admin-groups", Permission::AdminGroups, Some(pattern)),
            Self::Monitor => ("monitor", Permission::Monitor, None),
            Self::Admin => ("admin", Permission::Admin, None),
        }
    }

    fn into_wire(self) -> wire::Right {
        let (_, permission, pattern) = self.parts();
        wire::Right { permission: permission.into(), pattern: pattern.unwrap_or_default().into() }
    }

    fn from_wire(right: wire::Right) -> Option<Self> {
        Some(match right.permission() {
            Permission::Publish => Self::Publish(right.pattern),
            Permission::Consume => Self::Consume(right.pattern),
            Permission::Group => Self::Group(right.pattern),
            Permission::AdminTopics => Self::AdminTopics(right.pattern),
            Permission::AdminGroups => Self::AdminGroups(right.pattern),
            Permission::Monitor => Self::Monitor,
            Permission::Admin => Self::Admin,
            Permission::Unspecified => return None,
        })
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        self.pattern().map_or(Ok(()), |pattern| write!(f, " {pattern}"))
    }
}
