//! `topic`, `group`, `message`, `lag`, `cluster` and `broker`.

use apogeemq_tests::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::{apogee, cluster_with, column, numbered_lines, rows, succeed};

#[test]
fn a_topic_is_created_listed_shown_and_deleted() {
    let cluster = Cluster::builder().sets(2).start();
    let both = json!({
        "name": "both",
        "sets": [
            {"name": "broker-a", "queues": 3, "keyless_queues": 0},
            {"name": "broker-b", "queues": 3, "keyless_queues": 0},
        ],
        "ttl_ms": null, "retention_ms": null, "retention_bytes": null, "keep_until_taken": false,
        "point_to_point": false, "routing": "any", "auto_delete": false,
    });
    assert_eq!(succeed(&cluster, "topic create both --queues 3 --json").json(), both);
    assert_eq!(
        rows(&succeed(&cluster, "topic create both --queues 3")),
        ["Topic both has 6 queues on broker-a,broker-b"]
    );
    apogee(&cluster, "topic create both --queues 4").run().assert_exit(1).assert_stderr("both");
    apogee(&cluster, "topic create x --set nowhere").run().assert_exit(1).assert_stderr("nowhere");

    succeed(&cluster, "topic create one --queues 1 --set broker-b");
    apogee(&cluster, "send one").stdin("a\nb\n").run().assert_success();
    assert_eq!(succeed(&cluster, "topic list --json").json()["topics"][0], both);
    assert_eq!(
        rows(&succeed(&cluster, "topic list")),
        ["TOPIC QUEUES SETS", "both 6 broker-a,broker-b", "one 1 broker-b"]
    );
    assert_eq!(
        succeed(&cluster, "topic show one --json").json(),
        json!({
            "name": "one", "sets": [{"name": "broker-b", "queues": 1, "keyless_queues": 0}],
            "ttl_ms": null, "retention_ms": null, "retention_bytes": null, "keep_until_taken": false,
            "point_to_point": false, "routing": "any", "auto_delete": false,
            "messages": 2, "pending": 0,
            "queues": [
                {"broker": "broker-b", "queue": 0, "start": 0, "end": 2, "messages": 2, "pending": 0},
            ],
            "unreachable": [],
        })
    );
    assert_eq!(rows(&succeed(&cluster, "topic show one")).last().unwrap(), "broker-b 0 0 2 2 0");

    assert_eq!(
        succeed(&cluster, "topic delete one --yes --json").json(),
        json!({"result": "deleted", "kind": "topic", "name": "one"})
    );
    for line in ["topic show one", "topic delete one -y"] {
        apogee(&cluster, line).run().assert_exit(1).assert_stderr("apogee topic list");
    }
}

#[test]
fn a_deleted_group_starts_over() {
    let cluster = cluster_with("hello\n");
    succeed(&cluster, "group create idle");
    succeed(&cluster, "consume t --group busy --count 1");
    assert_eq!(
        succeed(&cluster, "group list --json").json(),
        json!({"groups": [
            {"name": "busy", "paused": false, "topics": ["t"]},
            {"name": "idle", "paused": false, "topics": []},
        ]})
    );
    assert_eq!(
        rows(&succeed(&cluster, "group list")),
        ["GROUP STATE TOPICS", "busy active t", "idle active -"]
    );

    succeed(&cluster, "group delete busy --yes");
    apogee(&cluster, "group delete busy --yes").run().assert_exit(1).assert_stderr("busy");
    assert_eq!(succeed(&cluster, "consume t --group busy --count 1").stdout_text(), "hello\n");
}

#[test]
fn messages_are_found_by_id_and_by_key() {
    let cluster = cluster_with("");
    let flags = "--key k --tag paid --order-key o --property a=b --json";
    let sent = apogee(&cluster, &format!("send t {flags}")).stdin("one\ntwo\nthree\n").run();
    let id = sent.json_lines()[1]["message_id"].as_str().unwrap().to_owned();
    succeed(&cluster, "send t other --key l");

    let found = succeed(&cluster, &format!("message get t {id} --json")).json();
    assert_eq!(
        ["message_id", "offset", "order_key", "body", "attempt"].map(|field| &found[field]),
        [&json!(id), &json!(1), &json!("o"), &json!("two"), &Value::Null]
    );
    assert_eq!(
        rows(&succeed(&cluster, &format!("message get t {id}")))[3..],
        ["Tag paid", "Key k", "Order key o", "Property a=b", "Body two"]
    );

    let query = |flags: &str| {
        let output = succeed(&cluster, &format!("message query t --json {flags}"));
        column(&output.json_lines(), "body")
    };
    assert_eq!(query("--key k"), json!(["three", "two", "one"]));
    assert_eq!(query("--key k --limit 1"), json!(["three"]));
    for line in ["message get t missing", "message query t --key missing"] {
        let output = apogee(&cluster, line).run();
        assert_eq!(output.assert_exit(1).assert_stderr("no message in t").stdout_text(), "");
    }
}

#[test]
fn lag_is_counted_filtered_and_checked() {
    let cluster = cluster_with(numbered_lines(10));
    succeed(&cluster, "send u x");
    for line in ["t --group a --count 4", "u --group a --count 0", "t --group b --count 10"] {
        succeed(&cluster, &format!("consume {line}"));
    }
    let lag = succeed(&cluster, "lag --group a --topic t --json").json();
    let age = lag["groups"][0]["oldest_age_ms"].as_u64().expect("an age");
    assert_eq!(
        lag,
        json!({"total": 6, "unreachable": [], "groups": [{
            "upper_bound": false, "partial": false, "oldest_held": null, "stuck": [],
            "retrying": 0, "dead": 0, "oldest_age_ms": age,
            "due_retries": 0, "oldest_retry_age_ms": null,
            "group": "a", "topic": "t", "total": 6, "waiting": 6, "in_flight": 0, "expired": 0,
            "queues": [{
                "broker": "broker-a", "queue": 0, "floor": 4, "end": 10, "oldest_age_ms": age,
                "total": 6, "waiting": 6, "in_flight": 0, "expired": 0,
            }],
        }]})
    );
    let table = rows(&succeed(&cluster, "lag --max 7"));
    assert_eq!(table[0], "GROUP TOPIC LAG WAITING IN_FLIGHT RETRYING DEAD EXPIRED OLDEST");
    for (row, counts) in table[1..].iter().zip(["a t 6 6 0 0 0 0 ", "a u 1 1 0 0 0 0 "]) {
        assert!(row.starts_with(counts) && row.ends_with('s'), "{row}");
    }
    assert_eq!(table[3..], ["b t 0 0 0 0 0 0 -", "", "Total lag: 7"]);
    assert_eq!(succeed(&cluster, "lag --topic u --json").json()["total"], 1);
    succeed(&cluster, "lag --group b --max 0");

    let over = apogee(&cluster, "lag --max 6 --json").run();
    assert_eq!(over.assert_exit(1).assert_stderr("above --max 6").json()["total"], 7);
    for line in ["lag --group typo", "lag --topic typo"] {
        apogee(&cluster, line).run().assert_exit(1).assert_stderr("typo");
    }
}

#[test]
fn a_set_out_of_reach_is_named_and_never_counted_as_zero() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "consume t --group g --count 0");
    cluster.broker(1).kill();
    for (line, total) in [
        ("lag --json", "total"),
        ("topic show t --json", "messages"),
        ("topic show t --json", "pending"),
        ("timer list t --json", "total"),
        ("dlq list g --json", "total"),
    ] {
        let report = apogee(&cluster, line).run().assert_exit(1).assert_stderr("broker-b").json();
        assert_eq!(report.get(total), Some(&Value::Null));
        assert_eq!(report["unreachable"][0]["broker"], "broker-b");
    }
    assert_eq!(rows(&apogee(&cluster, "lag").run()).last().unwrap(), "Total lag: unknown");
    let partial = apogee(&cluster, "lag --json").run().json()["groups"][0].take();
    assert_eq!([&partial["partial"], &partial["total"]], [&json!(true), &Value::Null]);
    assert!(rows(&apogee(&cluster, "lag").run())[1].starts_with("g t unknown "));
    let shown = apogee(&cluster, "group show g").run();
    assert_eq!(rows(shown.assert_exit(1)).last().unwrap(), "Members: unknown");
    apogee(&cluster, "message get t x").run().assert_exit(1).assert_stderr("search is incomplete");
}

#[test]
fn cluster_status_shows_who_leads_and_who_is_down() {
    let cluster = Cluster::builder().nameservers(3).start();
    let status = || succeed(&cluster, "cluster status --json").json();
    let nameservers = |field| column(status()["nameservers"].as_array().unwrap(), field);
    let address = cluster.broker(0).address();
    wait_until("every nameserver to know the broker", || status()["sets"][0]["master"] == address);
    assert_eq!(
        status()["sets"],
        json!([{
            "name": "broker-a", "epoch": 1, "master": address, "in_sync": [address],
            "flush": "ASYNC_FLUSH", "replication": "ASYNC_MASTER", "min_in_sync": 2,
            "auto_failover": true, "short_of_copies": false, "drain": "off",
            "brokers": [{
                "id": 0, "address": address, "role": "master", "alive": true, "in_sync": true,
                "suspect": false, "behind": 0, "format_level": 1,
            }],
        }])
    );
    assert_eq!(nameservers("address"), cluster.addresses().split(',').collect::<Value>());
    wait_until("a leader", || nameservers("leader").as_array().unwrap().contains(&json!(true)));

    cluster.nameserver(2).kill();
    cluster.broker(0).kill();
    wait_until("the master to be missed", || status()["sets"][0]["master"].is_null());
    assert_eq!(nameservers("alive"), json!([true, true, false]));
    let table = succeed(&cluster, "cluster status");
    table.assert_stderr("nameserver 3 does not answer");
    assert!(rows(&table).contains(&format!("3 {} down 1", cluster.nameserver(2).address())));
}

#[cfg(target_os = "linux")]
#[test]
fn a_nameserver_that_is_cut_off_is_no_follower_and_hides_no_failover() {
    let cluster = Cluster::builder().nameservers(3).replicas(2).partitionable().start();
    let index = (cluster.wait_for_leader() + 1) % 3;
    let (cut_off, id) = (cluster.nameserver(index), index + 1);
    let status = |flags: &[&str]| {
        let ask = apogeemq_tests::Program::apogee().args(["-n", &cut_off.address()]);
        ask.args(["cluster", "status"]).args(flags).run()
    };
    wait_until("it to have the catalog", || status(&[]).stdout_text().contains("2/2"));
    cluster.network().split_off([cut_off]);
    cluster.broker(0).kill();
    let master = cluster.replica(0, 1).address();
    wait_until("the failover to show", || {
        status(&["--json"]).json()["sets"][0]["master"] == master
    });
    let warning = format!("nameserver {id} knows of no leader");
    wait_until("the cut to show", || {
        let table = status(&[]);
        rows(&table).contains(&format!("{id} {} no-leader 1", cut_off.address()))
            && table.stderr.contains(&warning)
    });
}

#[test]
fn only_a_dead_broker_can_be_removed() {
    let cluster = Cluster::builder().sets(2).start();
    let remove = || apogee(&cluster, "broker remove broker-b 0 --yes").run();
    remove().assert_exit(1).assert_stderr("alive");
    cluster.broker(1).kill();
    let status = || succeed(&cluster, "cluster status --json");
    wait_until("a warning", || status().stderr.contains("broker-b has no master"));
    remove().assert_success().assert_stderr("the last in-sync copy");
    assert_eq!(column(status().json()["sets"].as_array().unwrap(), "name"), json!(["broker-a"]));
}
