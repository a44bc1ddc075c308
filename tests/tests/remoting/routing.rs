//! RocketMQ's clients feed bindings, and are kept out of the groups that they cannot serve.

use apogeemq_protocol::remoting::code::response;
use apogeemq_tests::Cluster;
use serde_json::json;

use crate::stock::*;
use crate::{TOPIC, apogee, start};

#[test]
fn their_messages_are_routed_but_they_cannot_join_a_bound_group() {
    let cluster = start(Cluster::builder());
    apogee(&cluster, "group bind billing orders --direct b");
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b"]);
    let joining = heartbeat("one", json!({"topic": TOPIC, "subString": "*", "subVersion": 1}));
    for request in [held_pull(TOPIC, 0), commit(TOPIC, 2), joining] {
        let refusal = stock.expect(response::NO_PERMISSION, request);
        assert!(format!("{refusal:?}").contains("has bindings to the topic"), "{refusal:?}");
    }
    assert_eq!(apogee(&cluster, "consume orders -g billing --count 1")["body"], "b");
}
