//! Delayed sends, `timer`, and `topic grow`.

use std::time::{Duration, Instant};

use apogeemq_tests::Cluster;
use serde_json::{Value, json};

use crate::{apogee, cluster_with, column, numbered_lines, rows, sorted, succeed};

fn bodies(list: &Value) -> Value {
    column(list["messages"].as_array().unwrap(), "body")
}

#[test]
fn each_flag_delays_a_message_and_a_bad_delay_is_not_stored() {
    let cluster = Cluster::builder().broker_flags(["--delay-levels", "400ms"]).start();
    for flag in ["--delay 400ms", "--delay-level 1"] {
        let began = Instant::now();
        assert_eq!(succeed(&cluster, &format!("send t x {flag} --json")).json()["pending"], true);
        assert_eq!(succeed(&cluster, "consume t -g g --count 1").stdout_text(), "x\n");
        assert!(began.elapsed() >= Duration::from_millis(400));
    }
    let past = apogee(&cluster, "send t --at 2001-01-01T08:00:00+08:00").stdin("a\nb\n").run();
    past.assert_success();
    assert_eq!(sorted(succeed(&cluster, "consume t -g g --count 2").stdout_text()), ["a", "b"]);
    assert_eq!(succeed(&cluster, "send t x --delay 0s --json").json().get("pending"), None);

    for (flag, cause) in [
        ("--delay 367d", "366"),
        ("--at 9999-01-01T00:00:00Z", "366"),
        ("--delay-level 2", "level 2"),
    ] {
        let refused = apogee(&cluster, &format!("send t x {flag} --json")).run();
        assert_eq!(refused.assert_exit(1).assert_stderr(cause).json()["status"], "NOT_STORED");
    }
}

#[test]
fn timers_are_counted_listed_found_and_cancelled() {
    let cluster = cluster_with("plain\n");
    let id = succeed(&cluster, "send t late --delay 3h --json").json()["message_id"].clone();
    let id = id.as_str().unwrap();
    let sent = succeed(&cluster, "send t soon --delay 1h --tag \x1b[2J --key k");
    assert!(sent.stdout_text().ends_with("queue 0, pending\n"), "{sent:?}");
    apogee(&cluster, "send t --delay 2h --key many")
        .stdin(numbered_lines(2000))
        .run()
        .assert_success();

    let all = succeed(&cluster, "timer list t --limit 5000 --json").json();
    let messages = all["messages"].as_array().unwrap();
    assert_eq!(
        (&all["total"], messages.len(), &messages[2001]["message_id"]),
        (&json!(2002), 2002, &json!(id))
    );
    assert_eq!(
        succeed(&cluster, "timer list t --limit 0 --json").json(),
        json!({"total": 2002, "unreachable": [], "messages": []})
    );
    let table = rows(&succeed(&cluster, "timer list t --limit 1"));
    assert!(table[1].starts_with(messages[0]["due_at"].as_str().unwrap()), "{table:?}");
    assert!(table[1].ends_with(r"broker-a 0 \u{1b}[2J k"), "{table:?}");
    assert!(table[3].starts_with("Pending messages: 2,002."), "{table:?}");
    let shown = succeed(&cluster, "topic show t --json").json();
    assert_eq!((&shown["messages"], &shown["pending"]), (&json!(1), &json!(2002)));
    assert_eq!(succeed(&cluster, &format!("message get t {id} --json")).json(), messages[2001]);

    assert_eq!(
        rows(&succeed(&cluster, "timer cancel t --key many -y")),
        ["2,000 pending messages cancelled"]
    );
    assert_eq!(bodies(&succeed(&cluster, "timer list t --json").json()), json!(["soon", "late"]));
    let by_id = || apogee(&cluster, &format!("timer cancel t {id} -y --json")).run();
    assert_eq!(by_id().assert_success().json(), json!({"result": "cancelled", "messages": 1}));
    assert_eq!(by_id().assert_exit(1).assert_stderr("no pending message").json()["messages"], 0);
    for count in [1, 0] {
        assert_eq!(succeed(&cluster, "timer cancel t --all -y --json").json()["messages"], count);
    }
    assert_eq!(rows(&succeed(&cluster, "timer list t")), ["Pending messages: 0"]);
    apogee(&cluster, "timer list typo").run().assert_exit(1).assert_stderr("apogee topic list");
}

#[test]
fn a_topic_grows_and_its_order_keys_move_only_by_force() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t --queues 2 --set broker-a");
    let place = |key| {
        let sent = succeed(&cluster, &format!("send t x --order-key {key} --json")).json();
        (sent["broker"].clone(), sent["queue"].clone())
    };
    let places = || (0..10).map(place).collect::<Vec<_>>();
    let before = places();

    let grown = rows(&succeed(&cluster, "topic grow t --queues 3 --add-set broker-b"));
    assert_eq!(grown[0], "Topic t has 6 queues on broker-a,broker-b.");
    assert!(grown[1].starts_with("Order keys stay where they are, on 2 queues"), "{grown:?}");
    assert_eq!(places(), before);
    apogee(&cluster, "topic grow t --queues 2").run().assert_exit(1).assert_stderr("shrink");

    let forced = succeed(&cluster, "topic grow t --force --json").json();
    assert_eq!(column(forced["sets"].as_array().unwrap(), "keyless_queues"), json!([0, 0]));
    assert!(places().iter().any(|(set, _)| set == "broker-b"));
    assert_eq!(succeed(&cluster, "consume t -g g --count 30").stdout_text(), "x\n".repeat(30));
}
