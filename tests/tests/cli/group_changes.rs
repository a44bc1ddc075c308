//! A group's settings, and `group reset`.

use apogeemq_tests::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::{apogee, cluster_with, column, numbered_lines, rows, succeed, total_lag};

fn settings(cluster: &Cluster, line: &str) -> Value {
    let group = succeed(cluster, &format!("{line} --json")).json();
    let names = ["broadcast", "order", "max_retries", "retry_delays_ms", "consume_timeout_ms"];
    names.into_iter().map(|name| group[name].clone()).collect()
}

#[test]
fn settings_are_created_shown_with_their_defaults_and_updated() {
    let cluster = cluster_with("");
    succeed(&cluster, "group create plain");
    assert_eq!(
        rows(&succeed(&cluster, "group show plain"))[2..7],
        [
            "Sharing clustering",
            "Order none",
            "Max retries 16",
            "Retry delays 10s,30s,1m,2m,3m,4m,5m,6m,7m,8m,9m,10m,20m,30m,1h,2h",
            "Consume time-out the broker's",
        ]
    );

    let create = "group create g --broadcast --order queue --max-retries 0 --retry-delays 1s,2m --consume-timeout 30s";
    for line in [create, create, "group create g"] {
        succeed(&cluster, line);
    }
    assert_eq!(
        settings(&cluster, "group show g"),
        json!([true, "queue", 0, [1000, 120_000], 30_000])
    );
    apogee(&cluster, "group create g --order key")
        .run()
        .assert_exit(1)
        .assert_stderr("group update");
    assert_eq!(
        settings(&cluster, "group update g --no-broadcast --order key --max-retries 3 --topic t"),
        json!([false, "key", 3, [1000, 120_000], 30_000])
    );
    assert_eq!(
        settings(
            &cluster,
            "group update g --max-retries default --retry-delays default --consume-timeout default"
        ),
        json!([false, "key", null, [1000], null])
    );
    apogee(&cluster, "group update g --order none")
        .run()
        .assert_exit(1)
        .assert_stderr("cannot change");
    apogee(&cluster, "group update typo --max-retries 1")
        .run()
        .assert_exit(1)
        .assert_stderr("typo");
}

#[test]
fn a_group_is_reset_to_either_end_a_time_or_an_offset() {
    let cluster = cluster_with(numbered_lines(4));
    let reset = |place: &str| {
        let report = succeed(&cluster, &format!("group reset g --topic t {place} --json")).json();
        [&report["queues"][0]["from"], &report["queues"][0]["to"]].map(|n| n.as_u64().unwrap())
    };
    succeed(&cluster, "consume t -g g --count 1");
    succeed(&cluster, "send t newest");
    assert_eq!(
        succeed(&cluster, "group reset g --topic t --to last --dry-run --json").json(),
        json!({
            "group": "g", "topic": "t", "dry_run": true, "drops_retries": true, "forward": 4, "back": 0,
            "queues": [{"broker": "broker-a", "queue": 0, "from": 1, "to": 5}],
        })
    );
    let unasked = apogee(&cluster, "group reset g --topic t --to last").run();
    unasked.assert_exit(2).assert_stderr("forward by 4 messages").assert_stderr("--yes");
    assert_eq!(total_lag(&cluster), 4);

    assert_eq!((reset("--to last -y"), total_lag(&cluster)), ([1, 5], 0));
    assert_eq!((reset("--to first -y"), total_lag(&cluster)), ([5, 0], 5));
    assert_eq!(reset("--set broker-a --queue 0 --offset 99 -y"), [0, 5]);
    assert_eq!(reset("--ago 1h -y"), [5, 0]);
    assert_eq!(reset("--set broker-a --queue 0 --offset 3 -y"), [0, 3]);
    let read = succeed(&cluster, "consume t -g g --count 2 --json").json_lines();
    assert_eq!(column(&read, "body"), json!(["line 3", "newest"]));
    assert_eq!(reset(&format!("--to {} -y", read[1]["stored_at"].as_str().unwrap())), [5, 4]);

    succeed(&cluster, "topic create u");
    for (line, cause) in [
        ("g -t t --set broker-a --queue 1 --offset 0", "no queue 1"),
        ("g -t u --to first", "does not subscribe"),
        ("typo -t t --to first", "no group"),
    ] {
        apogee(&cluster, &format!("group reset {line} -y"))
            .run()
            .assert_exit(1)
            .assert_stderr(cause);
    }
}

#[test]
fn a_running_consumer_goes_on_from_where_its_group_is_reset() {
    let cluster = cluster_with("a\nb\n");
    let consumer = apogee(&cluster, "consume t -g g --count 4").spawn();
    consumer.wait_for_stdout_lines(2);
    wait_until("the acks", || total_lag(&cluster) == 0);
    let report = rows(&succeed(&cluster, "group reset g -t t --to first -y"));
    assert_eq!(report[1], "broker-a 0 2 0");
    assert_eq!(consumer.finish().assert_success().stdout_text(), "a\nb\na\nb\n");
}

#[test]
fn no_set_is_reset_while_one_is_out_of_reach() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "consume t -g g --count 0");
    (0..8).for_each(|key| _ = succeed(&cluster, &format!("send t x --order-key {key}")));
    cluster.broker(1).terminate();
    let refused = apogee(&cluster, "group reset g -t t --to last -y").run();
    refused.assert_exit(1).assert_stderr("broker-b");
    cluster.broker(1).start();
    assert_eq!(total_lag(&cluster), 8);
}
