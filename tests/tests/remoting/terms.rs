//! RocketMQ's clients on topics with priorities, times to live, and messages that are kept until taken.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::response;
use apogeemq_tests::{Cluster, wait_until};

use crate::stock::*;
use crate::{TOPIC, apogee, start};

#[test]
fn a_pull_goes_by_offset_and_leaves_expired_messages_to_the_dead_letters() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    stock.ok(commit(TOPIC, 0));
    for flags in ["low --priority 0", "stale --ttl 1ms", "high --priority 9", "stale --ttl 1ms"] {
        apogee(&cluster, &format!("send {TOPIC} {flags}"));
    }
    let dead = || apogee(&cluster, "lag --group billing")["groups"][0]["dead"].clone();
    wait_until("the dead letters", || dead() == 2);
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0))), ["low", "high"]);
    let skipped = stock.expect(response::PULL_RETRY_IMMEDIATELY, pull(TOPIC, 3));
    assert_eq!(number(&skipped, "nextBeginOffset"), 4);
    stock.ok(commit(TOPIC, 3));
    assert_eq!((stock.committed(), dead()), (4, 2.into()));
}

/// Starts the broker again, and pulls before it can have heard a nameserver.
fn pull_before_the_catalog(cluster: &Cluster) -> (Stock, Command) {
    cluster.nameserver(0).pause();
    cluster.broker(0).kill();
    cluster.broker(0).launch();
    cluster.broker(0).wait_for_log("listening");
    let mut stock = Stock::to(cluster.broker(0));
    let early = stock.post([held_pull(TOPIC, 0)])[0];
    cluster.nameserver(0).resume();
    let answer = stock.response(early);
    (stock, answer)
}

#[test]
fn a_pull_that_comes_before_the_catalog_gets_nothing_for_a_paused_group() {
    let cluster = start(Cluster::builder());
    Stock::to(cluster.broker(0)).join("one", "*");
    apogee(&cluster, &format!("send {TOPIC} waiting"));
    apogee(&cluster, "group pause billing");
    let (_, answer) = pull_before_the_catalog(&cluster);
    assert_eq!(texts(&answer), [""; 0]);
}

#[test]
fn a_pull_that_comes_before_the_catalog_leaves_dead_letters_too() {
    let cluster = start(Cluster::builder());
    // A group that has not committed gets its dead letters only from its pulls.
    Stock::to(cluster.broker(0)).join("one", "*");
    for flags in ["stale --ttl 1ms", "fresh"] {
        apogee(&cluster, &format!("send {TOPIC} {flags}"));
    }
    let (mut stock, mut answer) = pull_before_the_catalog(&cluster);
    wait_until("the message", || {
        answer.code == response::SUCCESS || {
            answer = stock.ask(held_pull(TOPIC, 0));
            false
        }
    });
    assert_eq!(texts(&answer), ["fresh"]);
    cluster.broker(0).wait_ready();
    stock.join("one", "*");
    stock.ok(commit(TOPIC, 2));
    assert_eq!(apogee(&cluster, "lag --group billing")["groups"][0]["dead"], 1);
}

#[test]
fn a_pull_finds_what_was_kept_past_retention() {
    let cluster = start(Cluster::builder().broker_flags(["--retention", "1s"]));
    apogee(&cluster, &format!("topic update {TOPIC} --keep-until-taken"));
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b"]);
    wait_until("retention", || {
        !cluster.broker(0).data_dir().join("log/00000000000000000000.log").exists()
    });
    stock.join("one", "*");
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0))), ["a", "b"]);
    stock.ok(commit(TOPIC, 2));
    let taken = stock.expect(response::PULL_RETRY_IMMEDIATELY, pull(TOPIC, 0));
    assert_eq!(number(&taken, "nextBeginOffset"), 2);
}
