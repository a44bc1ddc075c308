//! Topic settings, bindings, made names and the exclusive consumer.

use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use crate::{apogee, column, rows, sorted, succeed, total_lag};

#[test]
fn a_topic_is_declared_updated_and_shown_with_its_settings() {
    let cluster = Cluster::start();
    let create = "topic create t --ttl 90s --retention 6h --retention-size 20GB --routing topic";
    assert!(rows(&succeed(&cluster, create)).contains(&"Routing topic".into()));
    succeed(&cluster, create);
    let other = apogee(&cluster, &format!("{create} --auto-delete")).run();
    other.assert_exit(1).assert_stderr("auto-delete off, not auto-delete on");
    succeed(&cluster, "topic update t --ttl none --keep-until-taken");
    let shown = succeed(&cluster, "topic show t --json").json();
    let fields = ["ttl_ms", "retention_ms", "retention_bytes", "keep_until_taken", "routing"];
    let expected = json!([null, 21_600_000, 20u64 << 30, true, "topic"]);
    assert_eq!(json!(fields.map(|field| &shown[field])), expected);

    for (line, status, words) in [
        ("topic update t", 2, "nothing to update"),
        ("topic update t --ttl 0s", 2, "above zero"),
        ("topic update t --retention-size lots", 2, "write a size"),
        ("topic update t --point-to-point", 1, "has no routing"),
        ("topic update u --ttl 1s", 1, "no topic"),
    ] {
        apogee(&cluster, line).run().assert_exit(status).assert_stderr(words);
    }
}

#[test]
fn a_group_with_a_made_name_is_bound_shown_and_unbound() {
    let cluster = Cluster::start();
    let made = succeed(&cluster, "group create --auto-delete --json").json();
    let group = made["name"].as_str().unwrap();
    let flags = "--direct a --pattern b.* --header format=pdf --header urgent --any";
    let bound = succeed(&cluster, &format!("group bind {group} t {flags} --json")).json();
    let headers = json!([{"name": "format", "value": "pdf"}, {"name": "urgent", "value": null}]);
    let expected = json!([
        {"kind": "direct", "key": "a"},
        {"kind": "topic", "key": "b.*"},
        {"kind": "any_header", "headers": headers},
    ]);
    assert_eq!(
        (&bound["auto_delete"], &bound["subscriptions"][0]["bindings"]),
        (&json!(true), &expected)
    );
    for send in ["1 --tag a", "2 --tag b.c", "3 --tag b", "4 --property urgent=very"] {
        succeed(&cluster, &format!("send t {send}"));
    }
    succeed(&cluster, &format!("group unbind {group} t --direct a"));
    succeed(&cluster, "send t 5 --tag a");
    let shown = rows(&succeed(&cluster, &format!("group show {group}")));
    assert!(shown.contains(&"t topic \"b.*\"".into()), "{shown:?}");
    assert_eq!(total_lag(&cluster), 3);
    let consumed = succeed(&cluster, &format!("consume t -g {group} --count 3"));
    assert_eq!(sorted(consumed.stdout_text()), ["1", "2", "4"]);
    apogee(&cluster, "group bind g t").run().assert_exit(2).assert_stderr("--fanout");
}

#[test]
fn a_standby_takes_over_from_an_exclusive_consumer_that_dies_or_freezes() {
    let cluster = Cluster::builder().sets(2).start();
    let members = || succeed(&cluster, "group show g --json").json()["members"].take();
    succeed(&cluster, "group create g --exclusive");
    let mut consumers = Vec::new();
    for name in ["c", "b", "a"] {
        consumers
            .push(apogee(&cluster, &format!("consume t -g g --exclusive --member {name}")).spawn());
        wait_until("the member", || members().as_array().unwrap().len() == consumers.len());
    }
    assert_eq!(
        succeed(&cluster, "topic show t --json").json()["sets"].as_array().unwrap().len(),
        1
    );
    let serves = |consumer: &apogeemq_tests::Process, line: &str| {
        succeed(&cluster, &format!("send t {line}"));
        consumer.wait_for_stdout_lines(1);
        wait_until("the ack", || total_lag(&cluster) == 0);
        assert_eq!(consumer.stdout(), format!("{line}\n").as_bytes());
    };
    serves(&consumers[0], "one");
    assert_eq!(column(members().as_array().unwrap(), "active"), json!([false, false, true]));
    assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0]["active_member"], "c");
    drop(consumers.remove(0));
    serves(&consumers[0], "two");
    consumers[0].pause();
    serves(&consumers[1], "three");

    succeed(&cluster, "topic create wide");
    apogee(&cluster, "consume wide -g h --exclusive")
        .run()
        .assert_exit(1)
        .assert_stderr("one broker set");
}
