//! Topics and groups, and reaching the source.

use apogeemq_tests::Port;

use super::*;

#[test]
fn topics_and_groups_come_with_their_settings_and_rocketmqs_own_do_not() {
    let scene = Scene::new(&["broker-a", "broker-b"], Cluster::builder().sets(2).start());
    for name in ["broker-a", "broker-b"] {
        let mut broker = scene.old.broker(name);
        broker.add_topic("orders", 4);
        *broker.add_group("billing") =
            json!({"consumeEnable": true, "retryMaxTimes": 3, "consumeTimeoutMinute": 2});
        broker.add_group("idle")["consumeEnable"] = json!(false);
        broker.commit("billing", "orders", 0, 0);
    }
    scene.old.broker("broker-b").add_topic("audit", 1);
    scene.old.a().put("orders", 0, numbered(0..5));

    let expected = json!({
        "dry_run": true,
        "topics": [
            {"name": "audit", "sets": ["broker-b"], "queues": 1},
            {"name": "orders", "sets": ["broker-a", "broker-b"], "queues": 4},
        ],
        "groups": ["billing", "idle"],
        "messages": 5,
        "cut_over": null,
        "left_behind": [],
    });
    assert_eq!(scene.import("--messages --dry-run"), expected);
    assert_eq!(scene.ask("topic list"), json!({"topics": []}));
    assert_eq!(scene.ask("group list"), json!({"groups": []}));
    assert_eq!(std::fs::read_dir(scene.state.path()).unwrap().count(), 0);

    let plain = ["import", "rocketmq", "--from", &scene.old.address];
    let output = scene.new.apogee(plain).run();
    assert!(
        output.assert_success().stdout_text().contains("Imported 2 topics, 2 groups\n"),
        "{output:?}"
    );
    assert_eq!(scene.ask("topic show orders")["queues"].as_array().unwrap().len(), 8);
    let groups = json!([
        {"name": "billing", "paused": false, "topics": ["orders"]},
        {"name": "idle", "paused": true, "topics": []},
    ]);
    assert_eq!(scene.ask("group list")["groups"], groups);
    let billing = scene.ask("group show billing");
    assert_eq!([&billing["max_retries"], &billing["consume_timeout_ms"]], [3, 120_000]);

    // Another run leaves what is in use alone.
    scene.ask("send orders first");
    assert_eq!(scene.take("orders", "billing", 1)[0]["body"], "first");
    scene.new.apogee(plain).run().assert_success();
    scene.ask("lag --group billing --max 0");
}

#[test]
fn what_has_no_counterpart_is_listed() {
    let scene = Scene::with_queues(2);
    {
        let mut a = scene.old.a();
        a.add_topic("bad.name\u{1b}[2J", 1);
        a.add_topic("batches", 1)["attributes"] = json!({"queue.type": "BatchCQ"});
        a.add_topic("closed", 1)["perm"] = json!(2);
        a.put("closed", 0, numbered(0..3));
        a.add_group("fans");
        let members = json!({"messageModel": "BROADCASTING", "subscriptionTable": {"orders": {}}});
        a.members.insert("fans".into(), members);
        a.commit("billing", "%RETRY%billing_orders", 0, 4);
        a.commit("fans", "%DLQ%billing", 0, 1);
        let half = |name| message(name).bound_for("orders", 0).with("PGROUP", "shop");
        let again = half("immune").with("TRAN_PREPARED_QUEUE_OFFSET", 1);
        a.put(
            mock::HALVES,
            0,
            [half("old"), half("immune"), half("open"), half("done"), half("open"), again],
        );
        a.put(mock::DECISIONS, 0, [message("1,3,")]);
        a.commit("CID_RMQ_SYS_TRANS", mock::HALVES, 0, 2);
        a.commit("CID_RMQ_SYS_TRANS", mock::DECISIONS, 0, 1);
    }
    let report = scene.import("--messages");
    let expected = json!([
        ["half_messages", "orders", 1],
        ["messages", "closed", 3],
        ["retries", "billing", null],
        ["position", "fans", null],
        ["position", "fans", null],
        ["topic", "bad.name\u{1b}[2J", null],
        ["topic", "batches", null],
        ["setting", "closed", null],
    ]);
    assert_eq!(left_behind(&report), expected);
    assert_eq!(report["left_behind"][0]["message_ids"], json!(["id-open"]));

    let output = scene.new.apogee(["import", "rocketmq", "--from", &scene.old.address]).run();
    let text = output.assert_success().stdout_text();
    assert!(
        text.contains("undecided, of the producers shop: id-open") && !text.contains('\u{1b}'),
        "{text}"
    );
}

#[test]
fn brokers_share_a_set_side_by_side_and_keep_their_places_when_a_topic_grows() {
    let scene = Scene::new(&["east", "west"], Cluster::builder().sets(2).start());
    for name in ["east", "west"] {
        scene.old.broker(name).add_topic("orders", 2);
        (0..2).for_each(|at| {
            scene.old.broker(name).put("orders", at, [message(format!("{name}{at}"))])
        });
    }
    scene.refuse("--messages", "--map east=SET");
    scene.refuse("--messages --map north=broker-a", "no broker of RocketMQ's");
    let report = scene.import("--messages --map east=broker-b --map west=broker-b");
    assert_eq!(report["topics"], json!([{"name": "orders", "sets": ["broker-b"], "queues": 4}]));
    scene.refuse("--messages --map east=broker-a", "already put");

    scene.old.broker("east").add_topic("orders", 3);
    scene.old.broker("east").put("orders", 2, [message("east2")]);
    assert_eq!(scene.import("--messages")["messages"], 1);
    scene.assert_holds(["east0", "east1", "west0", "west1", "east2"]);
}

#[test]
fn a_source_that_cannot_be_used_is_named() {
    let scene = Scene::new(&["broker-a", "broker-b"], Cluster::start());
    let (closed, run) = (Port::reserve(), |line: String| scene.apogee(&line).run());
    run(format!("import rocketmq --from {}", closed.address()))
        .assert_exit(1)
        .assert_stderr("cannot reach RocketMQ");
    run(format!("import rocketmq --from {},{}", closed.address(), scene.old.address))
        .assert_success();
    run(format!("import rocketmq --from {} --messages", scene.old.address))
        .assert_exit(2)
        .assert_stderr("--state");
    let own = format!("import rocketmq --from {}", scene.new.addresses());
    run(own).assert_exit(2).assert_stderr("the same cluster");
    scene.refuse("--topic TBW102", "no topic \"TBW102\"");

    scene.old.broker("broker-b").has_master = false;
    scene.refuse("", "\"broker-b\" has no master");
    scene.old.broker("broker-b").cluster = "Other".into();
    scene.refuse("", "--cluster");
    scene.import("--cluster DefaultCluster");

    let garbled = apogeemq_protocol::remoting::Command::success().with_body("{\"offsetTable\":{");
    scene.old.a().hook = Some(Box::new(move |_, _| Some(Answer::With(garbled.clone()))));
    scene.refuse("--cluster DefaultCluster", "the positions of RocketMQ's broker-a at 127.0.0.1");
    scene.old.a().hook = Some(Box::new(|_, _| Some(Answer::Hang)));
    scene.refuse("--cluster DefaultCluster --timeout 2s", "no answer in 2s");
}

#[test]
fn requests_are_signed() {
    let scene = Scene::with_queues(1);
    scene.old.a().put("orders", 0, numbered(0..3));
    scene.old.a().secret = Some("12345678");
    scene.refuse("--messages", "--access-key");
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags =
        format!("--messages --access-key admin --secret-key-file {}", file.path().display());
    std::fs::write(&file, "wrong\n").unwrap();
    scene.refuse(&flags, "check signature failed");
    std::fs::write(&file, "12345678\n").unwrap();
    assert_eq!(left_behind(&scene.import(&flags)), json!([["setting", "broker-a", null]]));
    scene.assert_holds(0..3);
}
