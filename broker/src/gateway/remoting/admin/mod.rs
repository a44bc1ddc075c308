//! The requests of `mqadmin` and the dashboard. `docs/mqadmin.md` says what each does here.
//!
//! A change of the catalog goes to a nameserver as the caller, which checks the right and audits it.

mod acls;
mod assignment;
mod clients;
mod figures;
mod groups;
mod progress;
mod settings;
mod topics;
mod users;

use std::sync::Arc;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::admin::*;
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::dialect::{self, MessageQueue};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::{GetCluster, Group, request};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::connection::Connection;
use super::dispatch::Answer;
use crate::membership::Listed;

/// Whether a request is about the catalog or about the broker that gets it, and so needs no master.
pub(super) fn is_for_any_broker(code: i32) -> bool {
    matches!(
        code,
        PUT_TOPIC
            | TOPIC_CONFIG
            | ALL_TOPIC_CONFIGS
            | SYSTEM_TOPICS_OF_BROKER
            | DELETE_TOPIC
            | GROUPS_OF_TOPIC
            | PUT_GROUP
            | GROUP_CONFIG
            | ALL_GROUP_CONFIGS
            | DELETE_GROUP
            | SET_CONSUME_MODE
            | RUNTIME
            | GET_CONFIG
            | UPDATE_CONFIG
            | CREATE_USER..=LIST_ACLS
    )
}

impl Connection<'_> {
    pub fn administer<'a>(
        &'a self,
        caller: &'a Caller,
        request: &'a Command,
    ) -> BoxFuture<'a, Answer> {
        match request.code {
            PUT_TOPIC => self.put_topic(caller, request).boxed(),
            TOPIC_CONFIG => self.topic_config(caller, request).boxed(),
            ALL_TOPIC_CONFIGS => self.all_topic_configs(caller, request).boxed(),
            SYSTEM_TOPICS_OF_BROKER => async { self.system_topics(caller) }.boxed(),
            DELETE_TOPIC => self.delete_topic(caller, request).boxed(),
            GROUPS_OF_TOPIC => self.groups_of_topic(caller, request).boxed(),
            PUT_GROUP => self.put_group(caller, request).boxed(),
            GROUP_CONFIG => self.group_config(caller, request).boxed(),
            ALL_GROUP_CONFIGS => self.all_group_configs(caller, request).boxed(),
            DELETE_GROUP => self.delete_group(caller, request).boxed(),
            TOPIC_STATS => self.topic_stats(caller, request).boxed(),
            CONSUME_STATS => self.consume_stats(caller, request).boxed(),
            RESET_OFFSET => self.reset_offset(caller, request).boxed(),
            CONSUMER_CONNECTIONS => self.consumer_connections(caller, request).boxed(),
            PRODUCER_CONNECTIONS => async { self.producer_connections(caller, request) }.boxed(),
            RUNNING_INFO => self.running_info(caller, request).boxed(),
            CONSUME_DIRECTLY => self.consume_directly(caller, request).boxed(),
            ASSIGNMENT => self.assignment(caller, request).boxed(),
            SET_CONSUME_MODE => self.set_consume_mode(caller, request).boxed(),
            RUNTIME => self.runtime(caller).boxed(),
            COUNTERS => async { self.counters(caller, request) }.boxed(),
            GET_CONFIG => async { self.get_config(caller) }.boxed(),
            UPDATE_CONFIG => self.update_config(caller, request).boxed(),
            CREATE_USER | UPDATE_USER => self.put_user(caller, request).boxed(),
            DELETE_USER => self.delete_user(caller, request).boxed(),
            GET_USER => self.get_user(caller, request).boxed(),
            LIST_USERS => self.list_users(caller, request).boxed(),
            CREATE_ACL | UPDATE_ACL => self.put_acl(caller, request).boxed(),
            DELETE_ACL => self.delete_acl(caller, request).boxed(),
            GET_ACL => self.get_acl(caller, request).boxed(),
            LIST_ACLS => self.list_acls(caller, request).boxed(),
            code => async move { Err(unsupported(format_args!("request {code}"))) }.boxed(),
        }
    }

    /// Lets this broker see the changes that have been made through others. Without nameservers
    /// there can have been none lately.
    async fn refresh_catalog(&self, caller: &Caller) {
        let _ = self.change_catalog(caller, request::Kind::GetCluster(GetCluster {})).await;
    }

    async fn find_group(&self, caller: &Caller, name: &str) -> Option<Arc<Listed<Group>>> {
        if self.gateway.directory.group(name).is_none() {
            self.refresh_catalog(caller).await;
        }
        self.gateway.directory.group(name)
    }

    async fn known_group(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<Arc<Listed<Group>>, Failure> {
        let missing =
            || Failure::new(response::GROUP_NOT_EXIST, format_args!("there is no group {name:?}"));
        self.find_group(caller, name).await.ok_or_else(missing)
    }

    /// One of this set's queues, as a key of an `offsetTable`.
    fn queue_key(&self, topic: &str, number: u32) -> String {
        MessageQueue {
            broker_name: self.gateway.set.clone(),
            queue_id: number as i32,
            topic: topic.into(),
        }
        .key()
    }

    /// Go's client reads the counter as 32 bits.
    fn data_version(&self) -> Value {
        let counter = self.gateway.directory.version() % (1 << 31);
        json!({ "counter": counter, "stateVersion": 0, "timestamp": 0 })
    }
}

fn require(caller: &Caller, need: Need<'_>) -> Result<(), Failure> {
    caller.principal().check(need).map_err(Failure::denied)
}

/// As [`require`], for a change that would not get as far as those who audit it.
fn require_for(caller: &Caller, need: Need<'_>, change: &str) -> Result<(), Failure> {
    let change: String = change.chars().take(1024).collect();
    require(caller, need).inspect_err(|denied| caller.principal().audit(change, Err(denied)))
}

/// The part of a sorted list that a request asks for, by the fields with these names. A tool that
/// knows no pages gets it all.
fn page<'a, T>(
    all: &'a [T],
    request: &Command,
    [first, most]: [&'static str; 2],
) -> Result<&'a [T], Failure> {
    let rest = all.get(request.fields.number_or(first, 0)?..).unwrap_or_default();
    let most = request.fields.number_or(most, usize::MAX)?.max(1);
    // Java's tools do not come back for a last page that has only one.
    Ok(if rest.len().saturating_sub(1) <= most { rest } else { &rest[..most] })
}

fn unsupported(what: impl std::fmt::Display) -> Failure {
    Failure::new(response::NOT_SUPPORTED, format_args!("{what} is not supported"))
}

fn reply(body: &Value) -> Answer {
    Ok(Command::success().with_body(dialect::write(body, &["offsetTable"])))
}
