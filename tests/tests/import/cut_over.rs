//! Positions, delayed messages, retries and dead letters.

use super::*;

fn due_ms(message: &Value) -> u64 {
    let due = message["due_at"].as_str().unwrap();
    apogeemq_protocol::Timestamp::from(humantime::parse_rfc3339(due).unwrap()).0
}

#[test]
fn a_delayed_message_comes_once_whether_or_not_it_has_just_fallen_due() {
    let (scene, now) = (Scene::with_queues(2), now_ms());
    let level = |name, level: u32| message(name).with("DELAY", level).bound_for("orders", 1);
    let timer = |name, due| message(name).due_at(due).bound_for("orders", 1);
    let aged = |draft, ms| Draft { stored_at: now - ms, ..draft };
    let far = now + 50 * HOUR_MS;
    {
        let mut a = scene.old.a();
        // The broker has delivered the first twin, and has not noted that yet.
        let parked = [level("noted", 1), level("twin", 1), level("twin", 1)];
        a.put(LEVELS, 0, parked.map(|draft| aged(draft, 2000)));
        a.delay_positions.insert(1, 1);
        a.put(LEVELS, 16, [Draft { stored_at: now, ..level("hour", 17) }]);
        let timers = [
            aged(timer("long ago", now - HOUR_MS), 2 * HOUR_MS),
            timer("just now", now - 3000),
            timer("overdue", now - 2000),
            timer("far", far),
            timer("recalled", far),
            timer("far", far).with("TIMER_ROLL_TIMES", 1),
            timer("marker", far).with("TIMER_DEL_UNIQKEY", "orders+id-recalled"),
            timer("too far", now + 400 * 24 * HOUR_MS),
            message("revival").due_at(far).bound_for("rmq_sys_REVIVE_LOG_DefaultCluster", 0),
        ];
        a.put(TIMERS, 0, timers.clone());
        let delivered = [
            aged(timers[0].clone(), HOUR_MS),
            level("noted", 1),
            level("twin", 1),
            timers[1].clone(),
        ];
        a.put("orders", 1, delivered);
        // And it delivers another as soon as the import has seen where the queues end.
        let mut overdue = Some(timers[2].clone());
        a.hook = Some(Box::new(move |a, request| {
            if request.code == 30 && request.fields.get("topic") == Some(LEVELS) {
                a.put("orders", 1, overdue.take());
            }
            None
        }));
    }
    let report = scene.import(CUT_OVER);
    assert_eq!((&report["messages"], &report["cut_over"]["delayed"]), (&json!(4), &json!(4)));
    assert_eq!(left_behind(&report), json!([["delayed_messages", "orders", 1]]));
    let mut got = names(&scene.take("orders", "reader", 6));
    got[4..].sort();
    assert_eq!(got, ["long ago", "noted", "twin", "just now", "overdue", "twin"]);
    let timers = scene.listed("timer list orders");
    assert_eq!(names(&timers), ["hour", "far"]);
    assert_eq!([due_ms(&timers[0]), due_ms(&timers[1])], [now + HOUR_MS, far]);
    assert_eq!(timers[0]["queue"], 1);
}

#[test]
fn retries_and_dead_letters_go_to_their_group_alone_with_their_attempts() {
    let scene = Scene::with_queues(1);
    {
        let mut a = scene.old.a();
        a.add_topic("refunds", 1);
        a.put("orders", 0, numbered(0..3));
        a.commit("billing", "orders", 0, 2);
        let retries =
            [("handled", 1), ("due", 3)].map(|(name, n)| message(name).failed_in("orders", n));
        a.put("%RETRY%billing", 0, retries);
        a.commit("billing", "%RETRY%billing", 0, 1);
        let waiting = message("waiting").failed_in("orders", 15).bound_for("%RETRY%billing", 0);
        a.put(LEVELS, 17, [waiting.with("DELAY", 18)]);
        let dead = [("dead", "orders"), ("refund", "refunds"), ("orphan", "deleted")];
        a.put("%DLQ%billing", 0, dead.map(|(name, topic)| message(name).failed_in(topic, 17)));
    }
    let counts = json!({"positions": 1, "delayed": 0, "retries": 2, "dead_letters": 2});
    assert_eq!(scene.import("--cut-over --dry-run")["cut_over"], counts);
    let report = scene.import(CUT_OVER);
    assert_eq!(report["cut_over"], counts);
    assert_eq!(left_behind(&report), json!([["dead_letters", "billing", 1]]));
    scene.assert_holds(0..3);

    let got = scene.take("orders", "billing", 2);
    let got =
        Vec::from_iter(got.iter().map(|it| json!([it["message_id"], it["topic"], it["attempt"]])));
    assert_eq!(got, [json!(["id-due", "orders", 4]), json!(["id-2", "orders", 1])]);
    assert_eq!(scene.ask("lag --group billing")["total"], 1);
    let letters = scene.listed("dlq list billing --topic refunds");
    assert_eq!(
        (names(&letters), &letters[0]["origin"]["attempts"]),
        (vec!["refund".into()], &json!(17))
    );
    scene.ask("dlq replay billing id-dead");
    assert_eq!(names(&scene.take("orders", "billing", 1)), ["dead"]);

    // Once it is complete, the target is left alone.
    assert_eq!(scene.import(CUT_OVER), report);
    assert_eq!(scene.ask("lag --group billing")["total"], 1);
    scene.refuse("--messages", "has been cut over");
}

#[test]
fn parts_can_be_left_behind() {
    let scene = Scene::with_queues(1);
    {
        let mut a = scene.old.a();
        a.put("orders", 0, numbered(0..3));
        a.commit("billing", "orders", 0, 2);
        a.put(TIMERS, 0, [message("timer").due_at(now_ms() + HOUR_MS).bound_for("orders", 0)]);
        a.put("%RETRY%billing", 0, [message("retry").failed_in("orders", 1)]);
        a.put("%DLQ%billing", 0, [message("dead").failed_in("orders", 1)]);
    }
    let report =
        scene.import(&format!("{CUT_OVER} --without positions,delayed,retries,dead-letters"));
    let expected = json!([
        ["delayed_messages", "orders", 1],
        ["retries", "billing", 1],
        ["dead_letters", "billing", 1]
    ]);
    assert_eq!(left_behind(&report), expected);
    assert_eq!(names(&scene.take("orders", "billing", 3)), ["0", "1", "2"]);
    assert!(
        scene.listed("timer list orders").is_empty() && scene.listed("dlq list billing").is_empty()
    );
}

#[test]
fn there_is_no_cut_over_while_rocketmq_is_in_use() {
    let scene = Scene::with_queues(1);
    scene.old.a().put("orders", 0, numbered(0..3));
    scene.old.a().commit("billing", "orders", 0, 1);
    scene.old.a().members.insert("billing".into(), json!({"subscriptionTable": {"orders": {}}}));
    scene.refuse(CUT_OVER, "still have consumers in RocketMQ: billing");
    scene.old.a().members.clear();

    type Use = fn(&mut mock::Broker);
    let uses: [(Use, _); 3] = [
        (|a| a.put("orders", 0, numbered(3..4)), "late messages of orders"),
        (|a| a.commit("billing", "orders", 0, 2), "moved position of billing"),
        (
            |a| a.put(LEVELS, 17, [message("later").bound_for("orders", 0)]),
            "late messages of orders",
        ),
    ];
    for (change, why) in uses {
        let mut change = Some(change);
        // The half messages are looked at after the copy, and before the check.
        scene.old.a().hook = Some(Box::new(move |a, request| {
            change
                .take_if(|_| request.fields.get("topic") == Some(mock::HALVES))
                .inspect(|it| it(a));
            None
        }));
        scene.refuse(CUT_OVER, why);
        assert!(scene.listed("timer list orders").is_empty());
    }
    scene.import(CUT_OVER);
    assert_eq!(names(&scene.take("orders", "billing", 2)), ["2", "3"]);
    assert_eq!(names(&scene.listed("timer list orders")), ["later"]);

    scene.old.a().put("orders", 0, [message("straggler")]);
    let report = scene.refuse(CUT_OVER, "RocketMQ has been used since").json();
    assert_eq!(report["left_behind"][0]["message_ids"], json!(["id-straggler"]));
}

#[test]
fn force_cuts_over_at_once_and_lists_what_came_later() {
    let scene = Scene::with_queues(1);
    scene.old.a().members.insert("billing".into(), json!({"subscriptionTable": {"orders": {}}}));
    let mut sent = 0;
    scene.old.a().hook = Some(Box::new(move |a, request| {
        if request.code == 30 && request.fields.get("topic") == Some("orders") {
            a.put("orders", 0, numbered(sent..sent + 2));
            sent += 2;
        }
        None
    }));
    let report = scene.import("--cut-over --force --quiet-for 1h");
    assert_eq!(left_behind(&report), json!([["late_messages", "orders", 2]]));
    scene.assert_holds(0..2);
}

#[test]
fn a_broker_that_is_down_is_missed_even_if_no_other_has_its_topics() {
    let scene = Scene::new(&["broker-a", "broker-b"], Cluster::start());
    scene.old.a().add_topic("audit", 1);
    scene.old.broker("broker-b").add_topic("orders", 1);
    let set_cluster = |name: &str| scene.old.broker("broker-b").cluster = name.into();
    let cut_over = format!("{CUT_OVER} --cluster DefaultCluster");
    for flags in ["", "--messages"] {
        scene.import(flags);
        set_cluster("Gone");
        scene.refuse(&cut_over, "no longer lists its broker \"broker-b\"");
        set_cluster("DefaultCluster");
    }
    scene.old.broker("broker-b").put("orders", 0, numbered(0..3));
    scene.import(&cut_over);
    scene.assert_holds(0..3);
    set_cluster("Gone");
    scene.refuse(&cut_over, "the cut-over is complete, but is not checked");
}

#[test]
fn what_a_group_has_in_topics_that_stay_is_listed() {
    let scene = Scene::with_queues(1);
    {
        let mut a = scene.old.a();
        a.add_topic("refunds", 1);
        a.commit("billing", "orders", 0, 0);
        a.commit("billing", "refunds", 0, 0);
        a.put("%RETRY%billing", 0, [message("retry").failed_in("refunds", 1)]);
        a.put("%DLQ%billing", 0, [message("dead").failed_in("refunds", 17)]);
    }
    let expected = json!([
        ["retries", "billing", 1],
        ["dead_letters", "billing", 1],
        ["position", "billing", null]
    ]);
    assert_eq!(left_behind(&scene.import(&format!("{CUT_OVER} --topic orders"))), expected);
}

#[test]
fn a_paused_group_gets_its_dead_letters_and_those_of_a_deleted_one_are_listed() {
    let scene = Scene::with_queues(1);
    for group in ["paused", "deleted"] {
        let mut a = scene.old.a();
        a.add_group(group)["consumeEnable"] = json!(false);
        a.commit(group, "orders", 0, 0);
        a.put(&format!("%DLQ%{group}"), 0, [message(group).failed_in("orders", 17)]);
    }
    scene.old.a().groups.remove("deleted");
    assert_eq!(left_behind(&scene.import(CUT_OVER)), json!([["dead_letters", "deleted", null]]));
    assert_eq!(names(&scene.listed("dlq list paused")), ["paused"]);
}
