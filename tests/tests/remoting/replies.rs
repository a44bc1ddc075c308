//! Requests and replies between RocketMQ's clients and native ones.

use apogeemq_protocol::remoting::code::{push, request, response};
use apogeemq_protocol::remoting::{Command, properties};
use apogeemq_tests::{Cluster, wait_for, wait_until};
use serde_json::json;

use crate::stock::*;
use crate::{TOPIC, start};

fn hello(id: &str) -> Command {
    Command::new(request::HEARTBEAT).with_body(json!({"clientID": id}).to_string())
}

#[test]
fn a_native_responder_answers_a_stock_request() {
    let cluster = start(Cluster::builder());
    let mut asker = Stock::to(cluster.broker(0));
    asker.ok(hello("10.0.0.7@17"));
    asker.ok(send(TOPIC, "ping", &[("REPLY_TO_CLIENT", "10.0.0.7@17"), ("CORRELATION_ID", "c-1")]));
    let line = "reply orders pong --group billing --count 1 --content-type text/plain";
    cluster.apogee(line.split(' ')).run().assert_success();

    let pushed = asker.pushed(push::REPLY);
    let property = |name| properties::get(pushed.fields.text("properties").unwrap(), name);
    assert_eq!(pushed.body, "pong");
    assert_eq!(["CORRELATION_ID", "CONTENT_TYPE"].map(property), [Some("c-1"), Some("text/plain")]);
}

#[test]
fn a_stock_responder_answers_a_native_request_whose_address_no_heartbeat_can_take() {
    let cluster = start(Cluster::builder());
    let mut responder = Stock::to(cluster.broker(0));
    let asker = cluster.apogee(["request", TOPIC, "ping", "--timeout", "5m"]).spawn();
    let asked = wait_for("the request", || messages(&responder.ask(held_pull(TOPIC, 0))).pop());
    let pairs = ["REPLY_TO_CLIENT", "CORRELATION_ID", "TTL"].map(|it| (it, &*asked.properties[it]));
    let mut thief = Stock::to(cluster.broker(0));
    thief.ok(hello(pairs[0].1));

    let mut reply = send(&format!("{}_REPLY_TOPIC", asked.properties["CLUSTER"]), "pong", &pairs);
    reply.code = request::REPLY_SHORT;
    responder.ok(reply.clone());
    assert_eq!(asker.finish().assert_success().stdout_text(), "pong\n");
    wait_until("the requester is gone", || {
        let answer = responder.ask(reply.clone());
        answer.code == response::SYSTEM_ERROR && answer.remark.contains("is not connected")
    });
}
