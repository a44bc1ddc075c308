//! Groups' settings, members and positions.

use apogeemq_protocol::remoting::code::response;
use apogeemq_tests::Cluster;

use super::*;
use crate::stock::*;
use crate::{TOPIC, apogee, start};

#[test]
fn settings_that_are_sent_back_change_nothing_and_others_reach_the_group() {
    let cluster = start(Cluster::builder());
    let (mut stock, show) =
        (Stock::to(cluster.broker(0)), || apogee(&cluster, "group show billing"));
    for (code, config) in [
        (response::NOT_SUPPORTED, json!({"retryQueueNums": 0})),
        (response::NOT_SUPPORTED, json!({"groupRetryPolicy": {"type": "EXPONENTIAL"}})),
        (response::NOT_SUPPORTED, json!({"attributes": {"+priority.factor": "1"}})),
        (response::INVALID_PARAMETER, json!({"retryMaxTimes": -1})),
        (response::INVALID_PARAMETER, json!({"consumeTimeoutMinute": 100_000})),
    ] {
        stock.expect(code, put_group(config));
    }
    assert_eq!(
        tree(&stock.ok(Command::new(admin::ALL_GROUP_CONFIGS)))["subscriptionGroupTable"],
        json!({})
    );

    apogee(&cluster, "group create billing --order key --consume-timeout 90s");
    let (before, mut config) = (show(), tree(&stock.ok(of_group(admin::GROUP_CONFIG))));
    stock.ok(put_group(config.clone()));
    assert_eq!(show(), before);

    (config["retryMaxTimes"], config["consumeEnable"]) = (3.into(), false.into());
    stock.ok(put_group(config.clone()));
    assert_eq!(tree(&stock.ok(of_group(admin::GROUP_CONFIG))), config);
    stock.expect(response::NO_PERMISSION, held_pull(TOPIC, 0));
}

#[test]
fn progress_shows_what_is_pulled_and_committed_and_a_reset_stays_within_the_queue() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let reset = || of_group(admin::RESET_OFFSET).with("topic", TOPIC);
    stock.expect(response::GROUP_NOT_EXIST, reset().with("timestamp", 0));
    stock.join("one", "*");
    stock.send_tagged(&["a", "b", "c"]);
    let pulled = messages(&stock.ok(pull(TOPIC, 0)));
    stock.send_tagged(&["d"]);
    stock.ok(commit(TOPIC, 1));
    stock.ok(send_back(pulled[0].handle, 1, 16));
    stock.ok(held_pull("%RETRY%billing", 0));
    let offsets = |stock: &mut Stock, topic| {
        let row = row(&stock.ok(of_group(admin::CONSUME_STATS)), topic);
        ["consumerOffset", "pullOffset", "brokerOffset"].map(|name| row[name].as_u64().unwrap())
    };
    assert_eq!(
        [offsets(&mut stock, TOPIC), offsets(&mut stock, "%RETRY%billing")],
        [[1, 3, 4], [0, 1, 1]]
    );
    stock.ok(commit("%RETRY%billing", 1));
    assert_eq!(offsets(&mut stock, "%RETRY%billing"), [1; 3]);

    stock.expect(response::SYSTEM_ERROR, reset().with("queueId", 0).with("offset", 5));
    stock.expect(response::INVALID_PARAMETER, reset().with("queueId", 1).with("offset", 0));
    stock.expect(response::INVALID_PARAMETER, reset());
    let retries = of_group(admin::RESET_OFFSET).with("topic", "%RETRY%billing");
    stock.expect(response::NOT_SUPPORTED, retries.with("timestamp", 0));
    for (is_forced, expected) in [(false, 1), (true, 4)] {
        let moved = stock.ok(reset().with("timestamp", -1).with("isForce", is_forced));
        assert_eq!((row(&moved, TOPIC), stock.committed()), (expected.into(), expected));
    }
    assert_eq!(
        number(&stock.expect(response::PULL_OFFSET_MOVED, pull(TOPIC, 3)), "nextBeginOffset"),
        4
    );
}

#[test]
fn an_assignment_gives_every_queue_of_every_set_to_one_member() {
    let cluster = Cluster::builder().sets(2).start();
    let [mut one, mut two] = [(); 2].map(|()| Stock::to(cluster.broker(0)));
    Stock::to(cluster.broker(1)).ok(put_topic(TOPIC, [1, 1, 6]));
    one.ok(put_topic(TOPIC, [2, 2, 6]));
    one.join("one", "*");
    two.join("two", "*");
    let question = |id, strategy| {
        let body = json!({"topic": TOPIC, "consumerGroup": GROUP, "clientId": id, "strategyName": strategy});
        with_json(admin::ASSIGNMENT, body)
    };
    let mut share = |id, strategy| {
        let list = tree(&one.ok(question(id, strategy)))["messageQueueAssignments"].take();
        let queues = list.as_array()?.iter().map(|it| &it["messageQueue"]);
        Some(
            queues
                .map(|it| format!("{}{} ", &it["brokerName"].as_str().unwrap()[7..], it["queueId"]))
                .collect::<String>(),
        )
    };
    assert_eq!(["one", "two"].map(|id| share(id, "AVG").unwrap()), ["a0 a1 ", "b0 "]);
    assert_eq!(["one", "two"].map(|id| share(id, "AVG_BY_CIRCLE").unwrap()), ["a0 b0 ", "a1 "]);
    assert_eq!(share("unheard", "AVG"), None);
    one.expect(response::NOT_SUPPORTED, question("one", "CONSISTENT_HASH"));
}

#[test]
fn a_question_reaches_a_member_behind_a_slave_and_its_proxy_setting_is_hidden() {
    use std::io::Write;
    let cluster = start(Cluster::builder().replicas(2));
    let [mut operator, mut member] = [0, 1].map(|id| Stock::to(cluster.replica(0, id)));
    let question = || of_group(admin::RUNNING_INFO).with("clientId", "one");
    operator.expect(response::SYSTEM_ERROR, question());
    operator.expect(response::CONSUMER_NOT_ONLINE, of_group(admin::CONSUMER_CONNECTIONS));
    member.join("one", "a || b");
    assert_eq!(member.members(), json!(["one"]));
    let listed = tree(&operator.ok(of_group(admin::CONSUMER_CONNECTIONS)));
    assert_eq!(
        listed["connectionSet"][0]["clientAddr"],
        member.stream.local_addr().unwrap().to_string()
    );
    assert_eq!(listed["subscriptionTable"][TOPIC]["tagsSet"], json!(["a", "b"]));

    let asked = operator.post([question()])[0];
    let info = |proxy| json!({"properties": {"socksProxyConfig": proxy, "unitMode": "false"}});
    let answer = Command::success().with_body(info(r#"{"password":"sesame"}\"#).to_string());
    let answer = answer.answering(&member.pushed(admin::RUNNING_INFO));
    member.stream.write_all(&answer.encode().concat()).unwrap();
    assert_eq!(tree(&operator.response(asked)), info("[hidden]"));
}
