//! Filters and pauses.

use apogeemq_tests::{Cluster, Output, Program};
use serde_json::json;

/// Words are separated by spaces, and `_` is a space within one.
fn apogee(cluster: &Cluster, line: &str) -> Program {
    cluster.apogee(line.split(' ').map(|word| word.replace('_', " ")))
}

fn succeed(cluster: &Cluster, line: &str) -> Output {
    let output = apogee(cluster, line).run();
    output.assert_success();
    output
}

fn send_orders(cluster: &Cluster) {
    for (body, tag, cents) in
        [("a", "paid", 5), ("b", "refunded", 900), ("c", "paid", 1000), ("d", "lost", 70)]
    {
        succeed(cluster, &format!("send orders {body} --tag {tag} --property cents={cents}"));
    }
    succeed(cluster, "send orders e");
}

fn consume(cluster: &Cluster, flags: &str) -> String {
    succeed(cluster, &format!("consume orders --idle 50ms {flags}")).stdout_text().replace('\n', "")
}

#[test]
fn each_group_gets_what_its_filter_takes_and_is_then_done_with_the_rest() {
    let cluster = Cluster::start();
    send_orders(&cluster);
    assert_eq!(consume(&cluster, "-g tags --tag paid||refunded"), "abc");
    assert_eq!(consume(&cluster, "-g sql --selector cents_between_70_and_900"), "bd");
    assert_eq!(consume(&cluster, "-g both --tag paid --selector cents_>_99"), "c");
    assert_eq!(consume(&cluster, "-g null --selector cents_IS_NULL"), "e");
    assert_eq!(consume(&cluster, "-g all"), "abcde");
    assert_eq!(succeed(&cluster, "lag --json").json()["total"], 0);
}

#[test]
fn a_bad_selector_is_refused_with_its_position_and_creates_nothing() {
    let cluster = Cluster::start();
    apogee(&cluster, "consume orders -g g --selector cents_>_>_1")
        .run()
        .assert_exit(2)
        .assert_stderr(" 9");
    assert_eq!(succeed(&cluster, "group list --json").json()["groups"], json!([]));
}

#[test]
fn a_member_that_disagrees_is_refused_and_nothing_is_skipped() {
    let cluster = Cluster::start();
    succeed(&cluster, "consume orders -g g --tag paid||lost --count 0");
    send_orders(&cluster);
    for flags in ["--tag paid", "--count 9"] {
        let refusal = apogee(&cluster, &format!("consume orders -g g {flags}")).run();
        refusal
            .assert_exit(1)
            .assert_stderr("takes the tags \"paid||lost\"")
            .assert_stderr("apogee group update");
    }
    let lag = succeed(&cluster, "lag --json").json();
    assert_eq!((&lag["total"], &lag["groups"][0]["upper_bound"]), (&json!(5), &json!(true)));
    assert!(succeed(&cluster, "lag").stdout_text().contains("is an upper bound"));
    assert_eq!(consume(&cluster, "-g g --tag lost_||_paid --count 1"), "a");
    assert_eq!(consume(&cluster, "-g g --any-filter"), "cd");
}

#[test]
fn a_rolling_change_lets_old_members_stay_until_it_is_finished() {
    let cluster = Cluster::start();
    let old = apogee(&cluster, "consume orders -g g --tag paid").spawn();
    send_orders(&cluster);
    old.wait_for_stdout_lines(2);
    assert_eq!(consume(&cluster, "-g g --any-filter"), "");

    let shown =
        succeed(&cluster, "group update g --topic orders --tag lost --rolling --json").json();
    let (filter, previous) =
        (json!({"tags": "lost", "selector": ""}), json!({"tags": "paid", "selector": ""}));
    assert_eq!(
        shown["subscriptions"],
        json!([{
            "topic": "orders", "filter": filter, "filter_version": 2, "previous_filter": previous,
            "bindings": null,
        }])
    );
    assert!(succeed(&cluster, "group show g").stdout_text().contains("still allowed"));
    send_orders(&cluster);
    old.wait_for_stdout_lines(3);
    ["paid", "lost"].iter().for_each(|tag| {
        _ = succeed(&cluster, &format!("consume orders -g g --tag {tag} --count 0"))
    });

    succeed(&cluster, "group update g --topic orders --tag lost");
    let ended = old.finish();
    assert_eq!(
        ended.assert_exit(1).assert_stderr("filter has been changed").stdout_text(),
        "a\nc\nd\n"
    );
    apogee(&cluster, "consume orders -g g --tag paid").run().assert_exit(1);
}

#[test]
fn filters_and_pauses_outlast_a_failover_and_a_restart() {
    let cluster = Cluster::builder().replicas(2).master_flags(["--role", "SYNC_MASTER"]).start();
    let consumer = apogee(&cluster, "consume orders -g g --tag paid").spawn();
    succeed(&cluster, "send orders first --tag paid");
    consumer.wait_for_stdout_lines(1);
    succeed(&cluster, "group pause g");
    send_orders(&cluster);
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);
    cluster.nameserver(0).restart();
    cluster.broker(0).start();
    assert_eq!(
        succeed(&cluster, "group list --json").json()["groups"],
        json!([{"name": "g", "paused": true, "topics": ["orders"]}])
    );
    assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0]["waiting"], 5);

    succeed(&cluster, "group resume g");
    consumer.wait_for_stdout_lines(3);
    assert_eq!(consumer.stdout(), b"first\na\nc\n");
    apogee(&cluster, "group pause nobody").run().assert_exit(1).assert_stderr("no group");
}
