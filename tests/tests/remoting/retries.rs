//! Messages that are sent back.

use apogeemq_protocol::remoting::code::{admin, request, response, version};
use apogeemq_protocol::remoting::{Command, Language};
use apogeemq_tests::Cluster;

use crate::stock::*;
use crate::{TOPIC, apogee, start};

const RETRIES: &str = "%RETRY%billing";
const DEAD: &str = "%DLQ%billing";

#[test]
fn a_message_is_retried_until_it_dies_and_can_be_replayed() {
    let cluster = start(Cluster::builder().broker_flags(["--delay-levels", "1h 1h 10ms 20ms"]));
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    let sent = stock.ok(send(TOPIC, "bad", &[("UNIQ_KEY", "id-1")]));
    let mut last = handle(&sent);
    stock.ok(commit(TOPIC, 1));
    for (attempt, level) in (0..).zip(["3", "4", "4"]) {
        stock.ok(send_back(last, 0, 3));
        stock.ok(commit(RETRIES, attempt));
        let got = messages(&stock.ok(held_pull(RETRIES, 0))).remove(0);
        assert_eq!((got.offset, u64::from(got.reconsume_times)), (attempt, attempt + 1));
        let expected = [TOPIC, "id-1", level, RETRIES, sent.fields.text("msgId").unwrap()];
        let names = ["RETRY_TOPIC", "UNIQ_KEY", "DELAY", "REAL_TOPIC", "ORIGIN_MESSAGE_ID"];
        assert_eq!(names.map(|it| &*got.properties[it]), expected);
        assert_eq!(apogee(&cluster, "lag")["total"], 1);
        last = got.handle;
    }
    stock.ok(send_back(last, 0, 3));
    stock.ok(commit(RETRIES, 3));
    assert_eq!(apogee(&cluster, "lag")["total"], 0);
    let dead = messages(&stock.ok(held_pull(DEAD, 0))).remove(0);
    assert_eq!((dead.reconsume_times, &*dead.properties["DELAY"]), (4, "0"));

    apogee(&cluster, "dlq replay billing");
    let again = messages(&stock.ok(held_pull(RETRIES, 3))).remove(0);
    assert_eq!((&*again.body, again.reconsume_times), ("bad", 0));
}

#[test]
fn a_send_to_the_retry_topic_dies_when_the_group_consumes_in_order() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let retry = |text| send(RETRIES, text, &[("RETRY_TOPIC", TOPIC)]).with("j", 1).with("l", 16);
    stock.expect(response::GROUP_NOT_EXIST, retry("early"));
    stock.join("one", "*");
    stock.ok(retry("again"));
    stock.ok(lock(request::LOCK_QUEUES, "one"));
    stock.ok(retry("given up"));
    assert_eq!(texts(&stock.ok(held_pull(RETRIES, 0))), ["again"]);
    assert_eq!(texts(&stock.ok(held_pull(DEAD, 0))), ["given up"]);
}

#[test]
fn a_go_client_hears_nothing_of_a_failure_that_it_would_take_for_success() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.language = Language::GO;
    stock.post([send_back(1 << 60, 0, 16)]);
    stock.language = Language::JAVA;
    stock.expect(response::SYSTEM_ERROR, send_back(1 << 60, 0, 16));
    stock.send_tagged(&["a"]);
    assert_eq!(stock.unclaimed, []);
}

#[test]
fn a_retry_of_a_group_with_a_long_name_has_a_topic_that_its_client_can_read() {
    let cluster = start(Cluster::builder());
    let (mut stock, group) = (Stock::to(cluster.broker(0)), "g".repeat(121));
    let (sent, retries) = (handle(&stock.ok(send(TOPIC, "a", &[]))), format!("%RETRY%{group}"));
    let back = Command::new(request::SEND_BACK).with("group", &group).with("offset", sent);
    stock.ok(back.with("delayLevel", 1));
    for (version, topic) in [(version::V4_9_4, TOPIC), (version::V5_5_0, &retries)] {
        let mut pull = held_pull(&retries, 0);
        pull.version = version;
        assert_eq!(messages(&stock.ok(pull))[0].topic, topic);
    }
}

#[test]
fn deleting_a_group_on_one_set_spares_its_dead_letters_on_another() {
    let cluster = start(Cluster::builder().sets(2));
    let [mut a, mut b] = [0, 1].map(|set| Stock::to(cluster.broker(set)));
    let sent = b.ok(send(TOPIC, "bad", &[]));
    b.ok(send_back(handle(&sent), -1, 16));
    let delete = || Command::new(admin::DELETE_GROUP).with("groupName", "billing");
    let is_listed = |stock: &mut Stock| {
        body(&stock.ok(Command::new(admin::ALL_GROUP_CONFIGS)))["subscriptionGroupTable"]["billing"]
            .is_object()
    };

    a.ok(delete());
    assert_eq!([&mut a, &mut b].map(is_listed), [false, true]);
    a.join("one", "*");
    b.ok(delete());
    assert_eq!([&mut a, &mut b].map(is_listed), [true, false]);
    assert_eq!(texts(&b.ok(held_pull(DEAD, 0))), ["bad"]);
    a.ok(delete());
    assert_eq!(apogee(&cluster, "group list")["groups"], serde_json::json!([]));
}
