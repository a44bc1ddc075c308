//! Joining and leaving groups, and asking who is in one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::limits::MAX_MEMBER_BYTES;
use apogeemq_protocol::names::{NameKind, RETRY_PREFIX};
use apogeemq_protocol::remoting::code::{push, response};
use apogeemq_protocol::remoting::{Command, Failure, Language};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::CLIENT_PERIOD;
use super::connection::Connection;
use super::dispatch::Answer;
use super::roster::{Entry, Member, Wish};

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_GROUPS: usize = 1024;
const MAX_WISHES: usize = 4096;
/// How long a question waits for the heartbeat that may be just behind it.
pub(super) const HEARTBEAT_WAIT: Duration = Duration::from_millis(500);

/// A heartbeat, kept to introduce the client to a master.
pub(super) struct Pulse {
    /// With the requests to leave a group that have come since.
    pub requests: Vec<Command>,
    pub at: Instant,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<GroupData>>,
    consumer_data_set: Option<Vec<GroupData>>,
}

/// C++ clients give the enums by number.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupData {
    group_name: String,
    consume_type: Value,
    message_model: Value,
    consume_from_where: Value,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    sub_version: Value,
}

impl SubscriptionData {
    fn wish(&self) -> Wish {
        let version = self.sub_version.as_i64().or_else(|| self.sub_version.as_str()?.parse().ok());
        Wish::new(
            self.sub_string.as_deref().unwrap_or_default(),
            self.expression_type.as_deref(),
            version.unwrap_or(0),
        )
    }
}

pub(super) fn parse_body<T: DeserializeOwned>(request: &Command) -> Result<T, Failure> {
    if request.body.len() > MAX_BODY_BYTES {
        return Err(Failure::invalid("the request's body is over 1 MiB"));
    }
    serde_json::from_slice(&request.body)
        .map_err(|error| Failure::invalid(format_args!("the request's body is malformed: {error}")))
}

pub(super) fn check_filter(request: &Command) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        subscription_data: SubscriptionData,
    }
    let filter = parse_body::<Body>(request)?.subscription_data.wish().filter;
    filter
        .map(|_| Command::success())
        .map_err(|it| Failure::new(response::SUBSCRIPTION_PARSE_FAILED, it))
}

impl Connection<'_> {
    /// What is allowed of it takes effect, even if the rest is refused.
    pub async fn heartbeat(&self, caller: &Arc<Caller>, request: &Command) -> Answer {
        let principal = caller.principal();
        principal.check(Need::Any).map_err(Failure::denied)?;
        let Heartbeat { client_id, producer_data_set, consumer_data_set } = parse_body(request)?;
        let (producers, consumers) =
            (producer_data_set.unwrap_or_default(), consumer_data_set.unwrap_or_default());
        let wishes: usize =
            consumers.iter().flat_map(|it| &it.subscription_data_set).map(Vec::len).sum();
        if !(1..=MAX_MEMBER_BYTES).contains(&client_id.len())
            || producers.len().max(consumers.len()) > MAX_GROUPS
            || wishes > MAX_WISHES
        {
            return Err(Failure::invalid(format_args!(
                "a client has an id of 1 to {MAX_MEMBER_BYTES} bytes, and at most {MAX_GROUPS} groups of each kind and {MAX_WISHES} subscriptions"
            )));
        }
        self.client.release.get_or_init(|| (request.language, request.version));
        let (mut members, mut fault) = (BTreeMap::new(), None);
        for data in consumers {
            let allowed = NameKind::Group.check(&data.group_name).map_err(Failure::invalid);
            match allowed.and_then(|()| {
                principal.check(Need::Join(&data.group_name)).map_err(Failure::denied)
            }) {
                Ok(()) => {
                    _ = members
                        .insert(data.group_name.clone(), Arc::new(self.member(&client_id, data)))
                }
                Err(failure) => fault = Some(failure),
            }
        }
        let producer_groups = producers
            .into_iter()
            .map(|it| it.group_name)
            .filter(|it| NameKind::Group.check(it).is_ok())
            .collect();
        let (client, user) = (self.client.clone(), principal.name().into());
        let entry = Entry { client, client_id, user, members, producer_groups };
        self.transactions.answer_for(caller, &entry.producer_groups);
        *self.pulse.lock() = Some(Pulse { requests: vec![request.clone()], at: Instant::now() });
        let earlier = self.gateway.roster.entry(self.desk.session);
        self.enrol(Some(entry.clone()));
        self.relay_too(request).await;

        for (group, member) in entry.members.iter().filter(|_| self.gateway.leads()) {
            for (topic, wish) in
                member.wishes.iter().filter(|(topic, _)| !topic.starts_with(RETRY_PREFIX))
            {
                let before =
                    earlier.as_ref().and_then(|it| it.members.get(group)?.wishes.get(topic));
                let rival = self.rivals(group, topic, member, wish).into_iter().next();
                if let Some((who, other)) =
                    rival.filter(|_| before.is_none_or(|it| it.text != wish.text))
                {
                    warn!(
                        ?group,
                        ?topic,
                        "members disagree: {:?} takes {:?}, but {who} takes {:?}",
                        member.client_id,
                        wish.expression(),
                        other.expression()
                    );
                }
                fault = self.follow_wish(caller, (group, topic), member).await.err().or(fault);
            }
        }
        fault.map_or(Ok(Command::success()), Err)
    }

    pub async fn unregister(&self, request: &Command) -> Answer {
        if let Some(mut entry) = self.gateway.roster.entry(self.desk.session) {
            let has_left =
                request.fields.get("consumerGroup").and_then(|it| entry.members.remove(it));
            if let Some(pulse) = self.pulse.lock().as_mut().filter(|_| has_left.is_some()) {
                pulse.requests.extend((request.body.is_empty()).then(|| request.clone()));
            }
            if let Some(group) = request.fields.get("producerGroup") {
                entry.producer_groups.remove(group);
                self.transactions.stop_answering_for(group);
            }
            self.enrol(Some(entry));
        }
        self.relay_too(request).await;
        Ok(Command::success())
    }

    pub async fn list_members(&self, caller: &Caller, request: &Command) -> Answer {
        let (group, roster) = (request.fields.text("consumerGroup")?, &self.gateway.roster);
        caller.principal().check(Need::SeeGroup(group)).map_err(Failure::denied)?;
        // A member that finds itself missing drops its queues. One that has reconnected, or that
        // uses the VIP port, asks on a connection that has had no heartbeat.
        let is_known = || self.pulse.lock().is_some();
        let is_known = timeout(HEARTBEAT_WAIT, roster.wait_for(is_known)).await.is_ok();
        let members = roster.members(group);
        let is_early = !is_known
            && self.gateway.began.elapsed() < CLIENT_PERIOD
            && request.language == Language::GO;
        if members.is_empty() || is_early {
            return Err(Failure::new(
                response::SYSTEM_ERROR,
                format_args!("no member of group {group:?} has sent a heartbeat here"),
            ));
        }
        let ids = Value::from_iter(members.iter().map(|member| &*member.client_id));
        Ok(Command::success().with_body(json!({ "consumerIdList": ids }).to_string()))
    }

    pub fn leave_groups(&self) {
        self.enrol(None);
    }

    fn enrol(&self, entry: Option<Entry>) {
        for (group, client) in self.gateway.roster.set(self.desk.session, entry) {
            if self.gateway.leads() {
                client.tell(Command::new(push::MEMBERS_CHANGED).with("consumerGroup", group));
            }
        }
    }

    fn member(&self, client_id: &str, data: GroupData) -> Member {
        let is = |value: &Value, name: &str, ordinal: u64| *value == name || *value == ordinal;
        let wishes = data
            .subscription_data_set
            .iter()
            .flatten()
            .map(|it| (it.topic.clone(), Arc::new(it.wish())));
        Member {
            client: self.client.clone(),
            client_id: client_id.into(),
            is_passive: !is(&data.consume_type, "CONSUME_ACTIVELY", 0),
            broadcasts: is(&data.message_model, "BROADCASTING", 0),
            start: [("CONSUME_FROM_FIRST_OFFSET", 4), ("CONSUME_FROM_TIMESTAMP", 5)]
                .into_iter()
                .find(|(name, ordinal)| is(&data.consume_from_where, name, *ordinal))
                .map_or("CONSUME_FROM_LAST_OFFSET", |it| it.0),
            wishes: wishes.collect(),
        }
    }
}
