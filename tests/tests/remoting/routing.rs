//! RocketMQ's clients feed bindings, and are kept out of the groups that they cannot serve.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_tests::Cluster;
use serde_json::json;

use crate::stock::*;
use crate::{GROUP, TOPIC, apogee, start};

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

#[test]
fn only_one_of_their_groups_takes_from_a_point_to_point_topic_and_with_no_filter() {
    let cluster = start(Cluster::builder());
    apogee(&cluster, "topic update orders --point-to-point");
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a"]);
    assert_eq!(texts(&stock.ok(held_pull(TOPIC, 0))), ["a"]);
    for (group, tags, words) in
        [("other", "*", "takes its messages"), (GROUP, "b", "takes no filter")]
    {
        let pull = Command::new(request::PULL).with("consumerGroup", group).with("topic", TOPIC);
        let pull = pull.with("queueId", 0).with("queueOffset", 0);
        let refusal =
            format!("{:?}", stock.ask(pull.with("sysFlag", 4).with("subscription", tags)));
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn they_cannot_take_the_retries_of_a_bound_group() {
    let cluster = start(Cluster::builder());
    apogee(&cluster, "group bind billing orders --direct b");
    let (mut stock, retries) = (Stock::to(cluster.broker(0)), "%RETRY%billing");
    for request in [pull(retries, 0), commit(retries, 0)] {
        let refusal = stock.expect(response::NO_PERMISSION, request);
        assert!(refusal.remark.contains("has bindings"), "{refusal:?}");
    }
}

#[test]
fn a_broadcasting_member_neither_reads_a_point_to_point_topic_nor_takes_its_place() {
    let cluster = start(Cluster::builder());
    apogee(&cluster, "topic update orders --point-to-point");
    let [mut stock, mut unannounced] = [(); 2].map(|()| Stock::to(cluster.broker(0)));
    stock.send_tagged(&["a"]);
    let joining = heartbeat("one", json!({"topic": TOPIC, "subString": "*", "subVersion": 1}));
    let body = str::from_utf8(&joining.body).unwrap().replace("CLUSTERING", "BROADCASTING");
    let locking = lock(request::LOCK_QUEUES, "one");
    for request in [joining.with_body(body), pull(TOPIC, 0), commit(TOPIC, 1), locking] {
        let refusal = stock.expect(response::NO_PERMISSION, request);
        assert!(refusal.remark.contains("broadcasts"), "{refusal:?}");
    }
    unannounced.expect(response::NO_PERMISSION, held_pull(TOPIC, 0));
    assert_eq!(apogee(&cluster, "consume orders -g other --count 1")["body"], "a");
}
