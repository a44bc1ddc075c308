//! The requests of `mqadmin` and the dashboard.

mod figures;
mod groups;
mod rights;
mod topics;

use apogeemq_protocol::remoting::code::admin;
use apogeemq_protocol::remoting::{Command, dialect};
use serde_json::{Value, json};

use crate::GROUP;

fn about(code: i32, topic: &str) -> Command {
    Command::new(code).with("topic", topic)
}

fn of_group(code: i32) -> Command {
    Command::new(code).with("consumerGroup", GROUP).with("group", GROUP).with("groupName", GROUP)
}

fn with_json(code: i32, body: Value) -> Command {
    Command::new(code).with_body(body.to_string())
}

fn put_topic(topic: &str, [read, write, perm]: [i64; 3]) -> Command {
    let request = about(admin::PUT_TOPIC, topic).with("readQueueNums", read);
    request.with("writeQueueNums", write).with("perm", perm)
}

fn put_group(mut config: Value) -> Command {
    config["groupName"] = GROUP.into();
    with_json(admin::PUT_GROUP, config)
}

fn configure(lines: &'static str) -> Command {
    Command::new(admin::UPDATE_CONFIG).with_body(lines)
}

fn tree(response: &Command) -> Value {
    dialect::read(&response.body).unwrap()
}

/// What an `offsetTable` has for queue 0 of a topic on the first set.
fn row(response: &Command, topic: &str) -> Value {
    let key = json!({"brokerName": "broker-a", "queueId": 0, "topic": topic});
    tree(response)["offsetTable"][key.to_string()].take()
}
