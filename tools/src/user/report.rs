//! Users, for people and for scripts.

use std::fmt;

use apogeemq_client::admin::{Right, UserInfo};
use serde::Serialize;

use crate::output::Table;

#[derive(Serialize)]
pub struct Listing {
    users: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    name: String,
    rights: Vec<Grant>,
    max_connections: Option<u64>,
    max_rate: Option<u64>,
    max_byte_rate: Option<u64>,
}

#[derive(Serialize)]
struct Grant {
    kind: &'static str,
    pattern: Option<String>,
}

impl Listing {
    pub fn of(users: Vec<UserInfo>) -> Self {
        Self { users: users.into_iter().map(Row::of).collect() }
    }
}

impl Row {
    pub fn of(UserInfo { name, rights, limits, .. }: UserInfo) -> Self {
        let grant =
            |right: &Right| Grant { kind: right.kind(), pattern: right.pattern().map(Into::into) };
        Self {
            name,
            rights: rights.iter().map(grant).collect(),
            max_connections: limits.connections,
            max_rate: limits.messages_per_second,
            max_byte_rate: limits.bytes_per_second,
        }
    }

    fn rights(&self) -> String {
        let kinds = self.rights.chunk_by(|a, b| a.kind == b.kind).map(|grants| {
            let patterns: Vec<_> = grants.iter().filter_map(|it| it.pattern.as_deref()).collect();
            format!("{} {}", grants[0].kind, patterns.join(",")).trim_end().to_owned()
        });
        Some(kinds.collect::<Vec<_>>().join("; "))
            .filter(|all| !all.is_empty())
            .unwrap_or("none".into())
    }
}

fn table(f: &mut fmt::Formatter<'_>, users: &[Row]) -> fmt::Result {
    let limit = |limit: Option<u64>| limit.map_or("-".into(), |limit| limit.to_string());
    let rows = users.iter().map(|user| {
        let [connections, rate, byte_rate] =
            [user.max_connections, user.max_rate, user.max_byte_rate].map(limit);
        [user.name.clone(), connections, rate, byte_rate, user.rights()].map(Into::into)
    });
    write!(f, "{}", Table::new(["USER", "CONNECTIONS", "MESSAGES/S", "BYTES/S", "RIGHTS"], rows))
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(f, &self.users)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(f, std::slice::from_ref(self))
    }
}
