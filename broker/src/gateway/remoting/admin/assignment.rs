//! Sharing out a topic's queues, for the push consumers that leave that to a broker.

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::dialect::MessageQueue;
use apogeemq_protocol::remoting::terms::{READ, Shape};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::super::heartbeats::{HEARTBEAT_WAIT, parse_body};
use super::{Answer, Connection, reply, require, unsupported};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Question {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: String,
    message_model: String,
    mode: String,
}

impl Connection<'_> {
    /// It gives what the members that rebalance by themselves would leave, so a group may have both.
    pub(super) async fn assignment(&self, caller: &Caller, request: &Command) -> Answer {
        let Question {
            topic: name,
            consumer_group: group,
            client_id,
            strategy_name,
            message_model,
            ..
        } = parse_body(request)?;
        require(caller, Need::SeeTopic(&name))
            .and_then(|()| require(caller, Need::SeeGroup(&group)))?;
        self.find_topic(caller, &name).await?;
        let roster = &self.gateway.roster;
        let place = || {
            let members = roster.members(&group);
            Some((members.iter().position(|it| it.client_id == client_id)?, members.len()))
        };
        let broadcasts = message_model == "BROADCASTING";
        let _ = timeout(HEARTBEAT_WAIT, roster.wait_for(|| broadcasts || place().is_some())).await;
        let place = if broadcasts { Some((0, 1)) } else { place() };
        // With no list, the client keeps the queues that it has.
        let Some(((place, members), topic)) = place.zip(self.gateway.directory.topic(&name)) else {
            return reply(&json!({}));
        };
        let readable =
            topic.entry.shares.iter().filter(|it| Shape::of(it, None).permissions & READ != 0);
        let mut queues = Vec::from_iter(
            readable.flat_map(|share| (0..share.queues).map(|number| (&share.set, number))),
        );
        queues.sort_unstable();
        let (each, spare) = (queues.len() / members, queues.len() % members);
        let (first, count, step) = match &*strategy_name {
            _ if broadcasts => (0, queues.len(), 1),
            "AVG" => (place * each + place.min(spare), each + usize::from(place < spare), 1),
            "AVG_BY_CIRCLE" => (place, queues.len(), members),
            other => {
                return Err(unsupported(format_args!(
                    "the strategy {other:?}, unless the client applies it,"
                )));
            }
        };
        let own = queues.into_iter().skip(first).step_by(step).take(count).map(|(set, number)| {
            let queue = MessageQueue {
                broker_name: set.clone(),
                queue_id: number as i32,
                topic: name.clone(),
            };
            json!({ "messageQueue": queue, "mode": "PULL" })
        });
        reply(&json!({ "messageQueueAssignments": Value::from_iter(own) }))
    }

    /// Every group is in PULL mode, so there is nothing to keep.
    pub(super) async fn set_consume_mode(&self, caller: &Caller, request: &Command) -> Answer {
        let Question { topic, consumer_group: group, mode, .. } = parse_body(request)?;
        require(caller, Need::AdminGroup(&group))?;
        if mode != "PULL" {
            return Err(unsupported(format_args!("the consume mode {mode:?}")));
        }
        self.topic(caller, &topic).await?;
        self.known_group(caller, &group).await?;
        Ok(Command::success())
    }
}
