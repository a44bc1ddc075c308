//! Topics, which these tools change set by set.

use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_tests::Cluster;

use super::*;
use crate::stock::*;
use crate::{TOPIC, apogee, start};

/// The read queues, write queues and permission on each set.
fn shape(nameserver: &mut Stock, topic: &str) -> Value {
    let route = tree(&nameserver.ok(about(request::GET_ROUTE, topic)));
    let queues = route["queueDatas"].as_array().unwrap().iter();
    queues.map(|it| json!([it["readQueueNums"], it["writeQueueNums"], it["perm"]])).collect()
}

#[test]
fn each_set_gets_its_own_queues_and_permission_and_they_outlast_a_restart() {
    let cluster = Cluster::builder().sets(2).start();
    let [mut a, mut b] = [0, 1].map(|set| Stock::to(cluster.broker(set)));
    a.ok(put_topic(TOPIC, [2, 2, 6]).with("attributes", "+message.type=FIFO"));
    b.expect(response::TOPIC_NOT_EXIST, about(admin::TOPIC_CONFIG, TOPIC));
    b.ok(put_topic(TOPIC, [5, 3, 6]));
    [&mut a, &mut b].into_iter().for_each(|set| set.send_tagged(&["x"]));

    a.ok(put_topic(TOPIC, [4, 4, 4]));
    b.ok(put_topic(TOPIC, [5, 3, 2]));
    a.expect(response::NO_PERMISSION, send(TOPIC, "y", &[]));
    assert_eq!(texts(&a.ok(held_pull(TOPIC, 0))), ["x"]);
    b.expect(response::NO_PERMISSION, held_pull(TOPIC, 0));
    b.send_tagged(&["y"]);
    let config = tree(&a.ok(about(admin::TOPIC_CONFIG, TOPIC)));
    assert_eq!(config["attributes"], json!({"message.type": "FIFO"}));

    cluster.nameserver(0).restart();
    let mut nameserver = Stock::to(cluster.nameserver(0));
    assert_eq!(shape(&mut nameserver, TOPIC), json!([[4, 4, 4], [5, 3, 2]]));
}

#[test]
fn what_cannot_be_honoured_is_refused_and_changes_nothing() {
    use response::{INVALID_PARAMETER as INVALID, NOT_SUPPORTED, SYSTEM_ERROR};
    let cluster = Cluster::start();
    let (mut stock, mut nameserver) =
        (Stock::to(cluster.broker(0)), Stock::to(cluster.nameserver(0)));
    stock.ok(put_topic(TOPIC, [4, 4, 6]));
    let wider = |attributes| put_topic(TOPIC, [8, 8, 6]).with("attributes", attributes);
    for (code, cause, request) in [
        (SYSTEM_ERROR, "cannot shrink", put_topic(TOPIC, [2, 2, 6])),
        (INVALID, "more than it reads", put_topic(TOPIC, [4, 8, 6])),
        (INVALID, "needs a queue", put_topic(TOPIC, [0, 0, 6])),
        (INVALID, "the limit is", put_topic(TOPIC, [1 << 31, 4, 6])),
        (INVALID, "readQueueNums", put_topic(TOPIC, [-1, 4, 6])),
        (INVALID, "perm", put_topic(TOPIC, [4, 4, 8])),
        (INVALID, "missing", about(admin::PUT_TOPIC, TOPIC)),
        (INVALID, "contains", put_topic("../x", [1, 1, 6])),
        (INVALID, "reserved", put_topic("%RETRY%billing", [1, 1, 6])),
        (INVALID, "system topic", put_topic("TBW102", [1, 1, 6])),
        (INVALID, "system topic", about(admin::DELETE_TOPIC, "broker-a")),
        (NOT_SUPPORTED, "COMPACTION", wider("+cleanup.policy=COMPACTION")),
        (NOT_SUPPORTED, "PRIORITY", wider("+message.type=PRIORITY")),
        (NOT_SUPPORTED, "nonsense", wider("nonsense")),
    ] {
        let remark = stock.expect(code, request).remark;
        assert!(remark.contains(cause), "{cause}: {remark}");
    }
    assert_eq!(shape(&mut nameserver, TOPIC), json!([[4, 4, 6]]));

    let value =
        |code, namespace| Command::new(code).with("namespace", namespace).with("key", TOPIC);
    let order = |code| value(code, "ORDER_TOPIC_CONFIG");
    nameserver.expect(NOT_SUPPORTED, value(admin::PUT_VALUE, "OTHER").with("value", "x"));
    nameserver.expect(response::QUERY_NOT_FOUND, order(admin::GET_VALUE));
    stock.ok(put_topic(TOPIC, [4, 4, 6]).with("order", true));
    nameserver.ok(order(admin::PUT_VALUE).with("value", "broker-a:4"));
    nameserver.expect(NOT_SUPPORTED, order(admin::PUT_VALUE).with("value", "broker-a:2"));
    nameserver.expect(NOT_SUPPORTED, order(admin::DELETE_VALUE));
    assert_eq!(nameserver.ok(order(admin::GET_VALUE)).fields.get("value"), Some("broker-a:4"));
}

#[test]
fn a_topic_goes_only_once_every_master_has_been_asked() {
    let cluster = start(Cluster::builder().sets(3));
    let [mut a, mut b] = [0, 1].map(|set| Stock::to(cluster.broker(set)));
    let (mut nameserver, delete) =
        (Stock::to(cluster.nameserver(0)), || about(admin::DELETE_TOPIC, TOPIC));
    b.send_tagged(&["kept"]);
    nameserver.expect(response::NOT_SUPPORTED, about(admin::DELETE_ROUTE, TOPIC));
    a.ok(delete());
    a.expect(response::NO_PERMISSION, send(TOPIC, "x", &[]));
    nameserver.expect(response::NOT_SUPPORTED, about(admin::DELETE_ROUTE, TOPIC));
    assert_eq!(shape(&mut nameserver, TOPIC), json!([[1, 1, 0], [1, 1, 6], [1, 1, 6]]));
    assert_eq!(apogee(&cluster, "topic show orders")["messages"], 1);

    cluster.broker(2).kill();
    cluster.wait_for_set(2, "no master", |set| set.master.is_none());
    b.ok(delete());
    (0..2).for_each(|_| _ = nameserver.ok(about(admin::DELETE_ROUTE, TOPIC)));
    nameserver.expect(response::TOPIC_NOT_EXIST, about(request::GET_ROUTE, TOPIC));
    b.ok(put_topic(TOPIC, [1, 1, 6]));
    assert_eq!(number(&b.ok(on_queue(request::MAX_OFFSET, TOPIC)), "offset"), 0);
}

#[test]
fn a_standard_topic_keeps_its_shape_with_its_first_message_and_pages_miss_no_topic() {
    let cluster = start(Cluster::builder());
    let (mut stock, mut nameserver) =
        (Stock::to(cluster.broker(0)), Stock::to(cluster.nameserver(0)));
    for (topic, expected) in [("DefaultCluster", [16, 16, 7]), ("broker-a", [1, 1, 7])] {
        assert_eq!(shape(&mut nameserver, topic), json!([expected]));
        stock.ok(send(topic, "ping", &[]));
        assert_eq!(shape(&mut nameserver, topic), json!([expected]));
    }

    let mut paged = Vec::new();
    loop {
        let request = Command::new(admin::ALL_TOPIC_CONFIGS).with("topicSeq", paged.len());
        let page = stock.ok(request.with("maxTopicNum", 1));
        paged.extend(tree(&page)["topicConfigTable"].as_object().unwrap().keys().cloned());
        // Where Java's tools stop.
        if paged.len() as u64 >= number(&page, "totalTopicNum") - 1 {
            break;
        }
    }
    assert_eq!(json!(paged), tree(&nameserver.ok(Command::new(admin::ALL_TOPICS)))["topicList"]);
}
