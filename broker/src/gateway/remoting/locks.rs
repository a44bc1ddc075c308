//! The queue locks of orderly consumers.

use apogeemq_node::Caller;
use apogeemq_protocol::GroupId;
use apogeemq_protocol::remoting::code::request;
use apogeemq_protocol::remoting::{Command, Failure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::connection::Connection;
use super::dispatch::Answer;
use super::heartbeats::parse_body;
use crate::core::{Lock, Operation, Outcome};

const MAX_LOCKS: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LockBody {
    consumer_group: String,
    client_id: String,
    mq_set: Option<Vec<MessageQueue>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageQueue {
    broker_name: String,
    queue_id: u32,
    topic: String,
}

impl Connection<'_> {
    pub async fn lock(&self, caller: &Caller, request: &Command) -> Answer {
        let LockBody { consumer_group, client_id, mq_set } = parse_body(request)?;
        let (wanted, release) =
            (mq_set.unwrap_or_default(), request.code == request::UNLOCK_QUEUES);
        if wanted.len() > MAX_LOCKS {
            return Err(Failure::invalid(format_args!(
                "a request names at most {MAX_LOCKS} queues"
            )));
        }
        let (turn, mut queues, mut group, mut version) =
            (self.turn.lock().await, Vec::new(), None, 0);
        for named in &wanted {
            let Some(local) = self.local(&named.topic) else { continue };
            let subscriber =
                self.subscriber(caller, &consumer_group, (&named.topic, local)).await?;
            (group, version) = (
                Some(GroupId(subscriber.entry.id)),
                version.max(subscriber.since).max(local.since),
            );
            queues.extend(local.queue(named.queue_id).ok().map(|queue| (queue, named)));
        }
        let mut granted = Vec::new();
        if let Some(group) = group {
            let lock = Lock {
                group,
                member: client_id,
                queues: queues.iter().map(|it| it.0).collect(),
                release,
            };
            let asked =
                self.desk.submit(caller.principal(), version, Operation::Lock(lock)).await?;
            drop(turn);
            if let Outcome::Locked(mut locked) = asked.answer().await? {
                locked.sort_unstable();
                granted.extend(
                    queues.iter().filter(|it| locked.binary_search(&it.0).is_ok()).map(|it| it.1),
                );
            }
        }
        let body =
            if release { String::new() } else { json!({ "lockOKMQSet": granted }).to_string() };
        Ok(Command::success().with_body(body))
    }
}
