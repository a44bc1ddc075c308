//! `apogee consume` with several topics or none, without a group, and with its other modes.

use std::io::Read;

use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use crate::{apogee, cluster_with, column, numbered_lines, sorted, succeed, total_lag};

#[test]
fn it_takes_the_topics_that_are_named_or_else_the_groups() {
    let cluster = Cluster::start();
    let send_to_all =
        || ["a", "b", "c"].map(|topic| succeed(&cluster, &format!("send {topic} to-{topic}")));
    succeed(&cluster, "group bind g c --fanout");
    send_to_all();
    let named = succeed(&cluster, "consume a b --group g --idle 1ms");
    assert_eq!(sorted(named.stdout_text()), ["to-a", "to-b"]);
    send_to_all();
    let all = succeed(&cluster, "consume --group g --idle 1ms");
    assert_eq!(sorted(all.stdout_text()), ["to-a", "to-b", "to-c", "to-c"]);
    assert_eq!(total_lag(&cluster), 0);
    apogee(&cluster, "consume --group missing").run().assert_exit(1).assert_stderr("no group");
}

#[test]
fn it_waits_for_a_groups_first_topic_and_warns_of_one_that_goes() {
    let cluster = Cluster::start();
    succeed(&cluster, "group create g");
    let consume = apogee(&cluster, "consume --group g --count 2").spawn();
    consume.wait_for_stderr("has no topic yet");
    succeed(&cluster, "group bind g a --fanout");
    succeed(&cluster, "send a first");
    wait_until("the ack", || total_lag(&cluster) == 0);
    succeed(&cluster, "topic delete a --yes");
    consume.wait_for_stderr("going on without a");
    succeed(&cluster, "group bind g b --fanout");
    succeed(&cluster, "send b second");
    assert_eq!(consume.finish().assert_success().stdout_text(), "first\nsecond\n");
}

#[test]
fn a_temporary_consumer_gets_what_matches_while_it_is_connected() {
    let cluster = cluster_with("");
    succeed(&cluster, "send t before --tag db.error");
    let consume = apogee(&cluster, "consume t --temporary --pattern *.error --count 2").spawn();
    consume.wait_for_stderr("Listening to t");
    succeed(&cluster, "send t other --tag db.info");
    succeed(&cluster, "send t first --tag db.error");
    consume.wait_for_stdout_lines(1);
    cluster.broker(0).restart();
    consume.wait_for_stderr("may have been missed");
    succeed(&cluster, "send t second --tag web.error");
    assert_eq!(consume.finish().assert_success().stdout_text(), "first\nsecond\n");
    assert_eq!(succeed(&cluster, "consume t --temporary --idle 50ms").stdout_text(), "");
}

#[test]
fn with_automatic_acks_a_crash_repeats_one_message_and_the_prefetch_bounds_what_is_held() {
    let cluster =
        cluster_with(format!("{}{}\nlast\nlast\n", numbered_lines(5), "x".repeat(2 << 20)));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let consume =
        apogee(&cluster, "consume t --group g --ack auto --prefetch 2").stdout_to(writer).spawn();
    // It is now stuck in the long message, with the acks before that confirmed.
    reader.read_exact(&mut vec![0; numbered_lines(5).len() + 1]).unwrap();
    assert_eq!(total_lag(&cluster), 3);
    let in_flight = || succeed(&cluster, "lag --json").json()["groups"][0]["in_flight"].clone();
    wait_until("the prefetch is full", || in_flight() == 2);
    drop(consume);

    let mut rest = succeed(&cluster, "consume t --group g --count 3 --json").json_lines();
    rest.sort_by_key(|message| message["offset"].as_u64());
    assert_eq!(column(&rest, "offset"), json!([5, 6, 7]));
    assert_eq!(column(&rest, "redelivered"), json!([true, true, false]));
}

#[test]
fn a_messages_terms_are_shown() {
    let cluster = cluster_with("");
    succeed(&cluster, "send t x --key k --priority 7 --ttl 1h --non-persistent");
    let message = succeed(&cluster, "consume t --group g --count 1 --json").json();
    assert_eq!([&message["priority"], &message["persistent"]], [&json!(7), &json!(false)]);
    assert!(message["expires_at"].as_str() > message["stored_at"].as_str());
    let shown = crate::rows(&succeed(&cluster, "message query t --key k"));
    let expires = format!("Expires {}", message["expires_at"].as_str().unwrap());
    for line in ["Priority 7", "Persistent no", &expires] {
        assert!(shown.iter().any(|row| row == line), "{shown:?}");
    }
}

#[test]
fn a_tail_is_not_held_up_by_expired_messages_at_the_end() {
    let cluster = cluster_with("kept\n");
    succeed(&cluster, "send t brief --ttl 1ms");
    let tail = succeed(&cluster, "message tail t --last 2 --count 1");
    assert_eq!(tail.stdout_text(), "kept\n");
}
