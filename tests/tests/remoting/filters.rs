//! A pull passes only what nobody in its group wants.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{admin, request, response};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use crate::stock::*;
use crate::{TOPIC, apogee, start};

#[test]
fn tags_and_selectors_pick_messages() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b", "c", "d"]);
    stock.join("one", "a || c");
    let pulled = stock.ok(pull(TOPIC, 0));
    assert_eq!(
        (texts(&pulled), number(&pulled, "nextBeginOffset")),
        (vec!["a".into(), "c".into()], 4)
    );
    stock.expect(response::PULL_RETRY_IMMEDIATELY, pull(TOPIC, 3));

    let selector = |text| json!({"topic": TOPIC, "subString": text, "expressionType": "SQL92"});
    stock.ok(heartbeat("one", selector("TAGS = 'd'")));
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0))), ["d"]);
    assert_eq!(
        apogee(&cluster, "group show billing")["subscriptions"][0]["filter"]["selector"],
        "TAGS = 'd'"
    );
    let check = Command::new(request::CHECK_FILTER)
        .with_body(json!({"subscriptionData": selector("a >")}).to_string());
    stock.expect(response::SUBSCRIPTION_PARSE_FAILED, check);
}

#[test]
fn members_that_disagree_are_reported_and_skip_nothing() {
    let cluster = start(Cluster::builder());
    let [mut one, mut two] = [(); 2].map(|()| Stock::to(cluster.broker(0)));
    one.send_tagged(&["a", "x", "b", "a"]);
    one.join("one", "a");
    two.join("two", "b");
    cluster.broker(0).wait_for_log("members disagree");
    let pulled = one.ok(pull(TOPIC, 0));
    assert_eq!((texts(&pulled), number(&pulled, "nextBeginOffset")), (vec!["a".into()], 2));
    let refused = one.expect(response::SUBSCRIPTION_PARSE_FAILED, pull(TOPIC, 2));
    assert!(refused.remark.contains(r#"member "two" takes "b""#), "{}", refused.remark);

    two.ok(heartbeat("two", json!({"topic": "other", "subString": "b"})));
    assert_eq!(number(&one.ok(pull(TOPIC, 2)), "nextBeginOffset"), 4);
}

#[test]
fn a_filter_that_may_be_out_of_date_skips_nothing() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["b"]);
    stock.join("one", "a");
    stock.expect(response::SUBSCRIPTION_NOT_LATEST, pull(TOPIC, 0).with("subVersion", 2));
}

#[test]
fn a_filter_that_an_operator_gave_the_group_is_not_overruled() {
    let cluster = start(Cluster::builder());
    apogee(&cluster, "group create billing");
    apogee(&cluster, "group update billing --topic orders --tag b");
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["b"]);
    wait_until("the broker to know the group", || {
        stock.ask(on_queue(request::QUERY_OFFSET, TOPIC).with("setZeroIfNotFound", false)).code == 0
    });
    stock.join("one", "a");
    stock.expect(response::SUBSCRIPTION_PARSE_FAILED, pull(TOPIC, 0));
}

#[test]
fn a_message_that_does_not_fit_in_a_response_is_not_counted_as_served() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "a"]);
    stock.join("one", "a");
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0).with("maxMsgBytes", 1))), ["a"]);
    let figures = body(&stock.ok(Command::new(admin::RUNTIME)));
    assert_eq!(figures["table"]["msgGetTotalTodayNow"], "1");
}
