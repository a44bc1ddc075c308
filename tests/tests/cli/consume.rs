use std::io::{PipeReader, Read};

use apogeemq_client::Client;
use apogeemq_tests::{Cluster, DEADLINE, Process, Server, Signal, wait_until};
use serde_json::{Value, json};

use crate::{apogee, closed_pipe, cluster_with, column, numbered_lines, succeed, total_lag};

/// Checks that exactly the messages from `offset` to `end` are left, and that none counts as tried.
#[track_caller]
fn assert_untouched(cluster: &Cluster, offset: u64, end: u64) {
    assert_eq!(total_lag(cluster), end - offset);
    let rest = succeed(cluster, &format!("consume t --group g --json --count {}", end - offset));
    let rest = rest.json_lines();
    assert!(column(&rest, "offset") == (offset..end).collect::<Value>());
    assert!(rest.iter().all(|message| message["attempt"] == 1));
}

/// A consumer that is stuck writing the topic's one message into a full pipe.
fn blocked_consumer() -> (Cluster, Process, PipeReader) {
    let cluster = cluster_with(format!("{}\n", "x".repeat(2 << 20)));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let consume = apogee(&cluster, "consume t --group g").stdout_to(writer).spawn();
    reader.read_exact(&mut [0]).unwrap();
    (cluster, consume, reader)
}

#[test]
fn a_count_acks_that_many_and_leaves_the_rest_unharmed() {
    let cluster = cluster_with(numbered_lines(100));
    assert_eq!(succeed(&cluster, "consume t --group g --count 7").stdout_text(), numbered_lines(7));
    assert_untouched(&cluster, 7, 100);
}

#[test]
fn a_count_of_zero_subscribes_and_reads_nothing() {
    let cluster = cluster_with(numbered_lines(3));
    assert_eq!(succeed(&cluster, "consume t --group g --count 0").stdout_text(), "");
    assert_untouched(&cluster, 0, 3);
}

#[test]
fn even_the_shortest_idle_time_reads_everything_that_waits() {
    let cluster = cluster_with(numbered_lines(30_000));
    let output = succeed(&cluster, "consume t --group g --idle 1ms");
    assert!(output.stdout_text() == numbered_lines(30_000));
    assert_eq!(total_lag(&cluster), 0);
    assert_eq!(succeed(&cluster, "consume t --group g --idle 50ms --count 5").stdout_text(), "");
}

#[test]
fn a_new_group_from_last_gets_only_what_comes_later() {
    let cluster = cluster_with("old\n");
    assert_eq!(succeed(&cluster, "consume t --group g --from last --idle 50ms").stdout_text(), "");
    succeed(&cluster, "send t new");
    let read = |group| succeed(&cluster, &format!("consume t --group {group} --idle 50ms")).stdout;
    assert_eq!(read("g --from first"), b"new\n", "a group that exists keeps its place");
    assert_eq!(read("other --from first"), b"old\nnew\n");
}

#[test]
fn a_body_that_is_not_utf8_is_base64_in_json() {
    let cluster = cluster_with(b"\xff\x00\x01\n");
    let message = succeed(&cluster, "consume t --group g --count 1 --json").json();
    assert_eq!((message.get("body"), &message["body_base64"]), (None, &json!("/wAB")));
    assert_eq!(
        ["tag", "keys", "properties"].map(|field| message.get(field).cloned()),
        [Some(Value::Null), Some(json!([])), Some(json!({}))]
    );
}

#[test]
fn a_signal_stops_it_with_its_acks_confirmed() {
    let cluster = cluster_with("");
    for signal in [Signal::INT, Signal::TERM] {
        let consume = apogee(&cluster, "consume t --group g").spawn();
        succeed(&cluster, "send t hello");
        consume.wait_for_stdout_lines(1);
        consume.signal(signal);
        assert_eq!(consume.finish().assert_success().stdout_text(), "hello\n");
        assert_eq!(total_lag(&cluster), 0);
    }
}

#[test]
fn a_signal_stops_it_even_while_nobody_reads_its_output() {
    let (cluster, consume, _pipe) = blocked_consumer();
    consume.signal(Signal::TERM);
    consume.finish().assert_success();
    assert_untouched(&cluster, 0, 1);
}

#[test]
fn what_could_not_be_written_is_not_acked() {
    let cluster = cluster_with(numbered_lines(50));
    let output = apogee(&cluster, "consume t --group g").stdout_to(closed_pipe()).run();
    assert_eq!(output.assert_success().stderr, "");
    if cfg!(target_os = "linux") {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = apogee(&cluster, "consume t --group g").stdout_to(full).run();
        output.assert_exit(1).assert_stderr("No space left");
    }
    assert_untouched(&cluster, 0, 50);
}

#[test]
fn a_killed_consumer_loses_nothing() {
    let (cluster, consume, _pipe) = blocked_consumer();
    drop(consume);
    assert_eq!(succeed(&cluster, "consume t --group g --count 1 --json").json()["attempt"], 2);
}

#[test]
fn idle_does_not_wait_for_what_another_member_holds() {
    let (cluster, _holder, _pipe) = blocked_consumer();
    assert_eq!(succeed(&cluster, "consume t --group g --idle 10ms").stdout_text(), "");
    assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0]["in_flight"], 1);
}

#[test]
fn idle_does_not_mistake_an_unreachable_broker_for_an_empty_topic() {
    for fault in [Server::kill, Server::pause] {
        let cluster = Cluster::builder().sets(2).start();
        succeed(&cluster, "consume t --group g --idle 10ms");
        fault(cluster.broker(1));
        let output = apogee(&cluster, "consume t --group g --idle 100ms --timeout 3s").run();
        output.assert_exit(1).assert_stderr("broker-b");
    }
}

#[test]
fn it_carries_on_across_a_restart_of_the_broker() {
    let cluster = cluster_with("before\n");
    let consume = apogee(&cluster, "consume t --group g --count 2").spawn();
    consume.wait_for_stdout_lines(1);
    wait_until("the ack", || total_lag(&cluster) == 0);
    assert!(cluster.broker(0).terminate().success());
    cluster.broker(0).start();
    succeed(&cluster, "send t after");
    assert_eq!(consume.finish().stdout_text(), "before\nafter\n");
}

#[test]
fn deleting_the_topic_ends_it_with_a_failure() {
    let cluster = cluster_with("one\n");
    let consume = apogee(&cluster, "consume t --group g").spawn();
    consume.wait_for_stdout_lines(1);
    succeed(&cluster, "topic delete t --yes");
    consume.finish().assert_exit(1).assert_stderr("topic");
}

#[test]
fn a_group_that_may_not_be_created_is_a_failure_until_it_exists() {
    let cluster = Cluster::builder().broker_flags(["--auto-create-groups", "false"]).start();
    succeed(&cluster, "send t hello");
    let consume = || apogee(&cluster, "consume t --group g --count 1").run();
    consume().assert_exit(1).assert_stderr("apogee group create");
    succeed(&cluster, "group create g");
    assert_eq!(consume().assert_success().stdout_text(), "hello\n");
}

#[test]
fn a_topic_that_never_had_a_message_is_pointed_out() {
    let output =
        Cluster::start().apogee(["consume", "ordrs", "--group", "g", "--idle", "10ms"]).run();
    output.assert_success().assert_stderr("ordrs has never had a message");
}

#[test]
fn an_ordered_group_is_printed_in_order_and_keeps_its_order() {
    let cluster = cluster_with(numbered_lines(5000));
    let first = succeed(&cluster, "consume t --group g --order queue --count 7");
    let rest = succeed(&cluster, "consume t --group g --idle 10ms");
    assert!(format!("{}{}", first.stdout_text(), rest.stdout_text()) == numbered_lines(5000));
    let other = apogee(&cluster, "consume t --group g --order key --count 0").run();
    other.assert_exit(1).assert_stderr("order");

    apogee(&cluster, "send u --order-key k").stdin(numbered_lines(3000)).run().assert_success();
    let keyed = succeed(&cluster, "consume u --group h --order key --idle 10ms");
    assert!(keyed.stdout_text() == numbered_lines(3000));
}

#[test]
fn each_broadcasting_member_reads_everything_and_a_named_one_goes_on_where_it_was() {
    let cluster = cluster_with("a\nb\nc\n");
    let read =
        |flags| succeed(&cluster, &format!("consume t --group g --broadcast {flags}")).stdout;
    assert_eq!(read("--member one --count 1"), b"a\n");
    assert_eq!(read("--idle 10ms"), b"a\nb\nc\n", "it does not wait for another member's lag");
    assert_eq!(read("--member one --idle 10ms"), b"b\nc\n");
    apogee(&cluster, "consume t --group g --member=").run().assert_exit(2).assert_stderr("255");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_shows_its_origin() {
    let cluster = cluster_with("bad\n");
    let client = Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.unwrap();
    let mut consumer = client.consumer("g").topic("t").subscribe().await.unwrap();
    consumer.try_next().await.unwrap().unwrap().reject("not a number").await.unwrap();
    let letter = succeed(&cluster, "consume %DLQ%g --group audit --count 1 --json").json();
    let origin =
        json!({"topic": "t", "queue": 0, "offset": 0, "attempts": 1, "reason": "not a number"});
    assert_eq!((&letter["body"], &letter["origin"]), (&json!("bad"), &origin));
}

#[test]
fn it_warns_of_messages_that_retention_took() {
    let cluster = Cluster::builder().broker_flags(["--retention", "1s"]).start();
    succeed(&cluster, "consume t --group g --count 0");
    apogee(&cluster, "send t").stdin(numbered_lines(3)).run().assert_success();
    wait_until("the messages to expire", || total_lag(&cluster) == 0);
    apogee(&cluster, "consume t --group g").spawn().wait_for_stderr("retention removed 3 messages");
}
