//! Members, their positions and their locks.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{push, request, response};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use crate::stock::*;
use crate::{TOPIC, apogee, start};

#[test]
fn a_new_group_starts_as_it_does_on_rocketmq_and_a_commit_outlasts_a_crash() {
    let cluster = start(Cluster::builder());
    let (mut stock, query) =
        (Stock::to(cluster.broker(0)), || on_queue(request::QUERY_OFFSET, TOPIC));
    stock.join("one", "*");
    stock.expect(response::QUERY_NOT_FOUND, query());
    stock.send_tagged(&["a", "b", "c"]);
    assert_eq!(stock.committed(), 0);
    stock.expect(response::QUERY_NOT_FOUND, query().with("setZeroIfNotFound", false));

    stock.ok(commit(TOPIC, 0));
    stock.ok(query().with("setZeroIfNotFound", false));
    stock.post([
        commit(TOPIC, 3).one_way(),
        commit(TOPIC, 1).one_way(),
        commit(TOPIC, 2).one_way(),
    ]);
    assert_eq!(stock.committed(), 2);
    let lag = apogee(&cluster, "lag --group billing");
    assert_eq!(lag["total"], 1);
    assert_eq!(apogee(&cluster, "group show billing")["members"][0]["name"], "one");

    for stop in
        [|it: &apogeemq_tests::Server| it.kill(), |it: &apogeemq_tests::Server| _ = it.terminate()]
    {
        stop(cluster.broker(0));
        cluster.broker(0).start();
        assert_eq!(Stock::to(cluster.broker(0)).committed(), 2);
    }
}

#[test]
fn a_new_group_chooses_its_own_start_in_a_queue_that_began_long_ago() {
    let sizes = ["--segment-size", "1MiB", "--recent-log-size", "2MiB"];
    let cluster = start(Cluster::builder().broker_flags(sizes));
    let (mut stock, large) = (Stock::to(cluster.broker(0)), "x".repeat(900 << 10));
    stock.ok(send(TOPIC, &large, &[]));
    assert_eq!(stock.committed(), 0);
    (0..6).for_each(|_| _ = stock.ok(send(TOPIC, &large, &[])));
    stock.expect(response::QUERY_NOT_FOUND, on_queue(request::QUERY_OFFSET, TOPIC));
}

#[test]
fn a_pull_is_full_even_if_its_messages_take_several_reads_of_the_disk() {
    let cluster = start(Cluster::builder());
    // The more queues a topic has, the less is read of each at a time.
    apogee(&cluster, "topic create wide --queues 1024");
    let (mut stock, text) = (Stock::to(cluster.broker(0)), "x".repeat(2000));
    (0..40).for_each(|_| _ = stock.ok(send("wide", &text, &[("TAGS", "a")])));
    for tags in ["*", "a"] {
        cluster.broker(0).terminate();
        cluster.broker(0).start();
        let request = pull("wide", 3).with("sysFlag", 4).with("subscription", tags);
        let response = Stock::to(cluster.broker(0)).ok(request);
        assert_eq!((messages(&response).len(), number(&response, "nextBeginOffset")), (32, 35));
    }
}

#[test]
fn a_pull_says_where_to_go_on() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.expect(response::SUBSCRIPTION_NOT_EXIST, pull(TOPIC, 0));
    stock.join("one", "*");
    let held = stock.post([held_pull(TOPIC, 0)])[0];
    stock.expect(response::PULL_NOT_FOUND, pull(TOPIC, 0));
    let large = "x".repeat(100 << 10);
    (0..4).for_each(|_| _ = stock.ok(send(TOPIC, &large, &[])));
    assert_eq!(messages(&stock.response(held)).len(), 1);

    let mut next =
        |code, offset| number(&stock.expect(code, pull(TOPIC, offset)), "nextBeginOffset");
    assert_eq!(next(response::SUCCESS, 0), 2);
    assert_eq!(next(response::PULL_NOT_FOUND, 4), 4);
    stock.expect(response::TOPIC_NOT_EXIST, pull("missing", 0));
    apogee(&cluster, "group pause billing");
    wait_until("the pause", || stock.ask(pull(TOPIC, 0)).code == response::NO_PERMISSION);
}

/// Where the broker sends a client whose pull it does not follow.
#[track_caller]
fn moved_to(stock: &mut Stock, pull: Command) -> u64 {
    number(&stock.expect(response::PULL_OFFSET_MOVED, pull), "nextBeginOffset")
}

#[test]
fn a_cursor_past_the_end_does_not_take_its_group_past_unread_messages() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b", "c"]);
    assert_eq!(moved_to(&mut stock, held_pull(TOPIC, 9)), 3, "a plain pull consumer");
    stock.join("one", "*");
    stock.ok(commit(TOPIC, 1));
    assert_eq!(moved_to(&mut stock, pull(TOPIC, 9).with("sysFlag", 1).with("commitOffset", 9)), 1);
    stock.expect(response::INVALID_PARAMETER, commit(TOPIC, 9));
    assert_eq!(stock.committed(), 1);
}

#[test]
fn a_cursor_into_a_deleted_topic_skips_nothing_of_the_next_one_with_its_name() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    stock.send_tagged(&["a", "b"]);
    stock.ok(pull(TOPIC, 0));
    apogee(&cluster, "topic delete orders --yes");
    wait_until("the deletion", || stock.ask(pull(TOPIC, 2)).code == response::TOPIC_NOT_EXIST);
    apogee(&cluster, "topic create orders --queues 1");
    wait_until("the new topic", || stock.ask(send(TOPIC, "c", &[])).code == response::SUCCESS);
    stock.send_tagged(&["d", "e"]);

    assert_eq!(moved_to(&mut stock, pull(TOPIC, 2).with("sysFlag", 1).with("commitOffset", 2)), 0);
    stock.expect(response::INVALID_PARAMETER, commit(TOPIC, 2));
    assert_eq!(Stock::to(cluster.broker(0)).committed(), 0);
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0))), ["c", "d", "e"]);
    stock.ok(commit(TOPIC, 3));
    assert_eq!(stock.committed(), 3);
}

#[test]
fn a_reset_moves_a_waiting_member_and_its_old_cursor_does_not_undo_it() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    stock.send_tagged(&["a", "b"]);
    stock.ok(commit(TOPIC, 2));
    apogee(&cluster, "group reset billing --topic orders --to first --yes");
    stock.ok(commit(TOPIC, 2));
    assert_eq!(stock.committed(), 0);
    assert_eq!(
        number(&stock.expect(response::PULL_OFFSET_MOVED, pull(TOPIC, 2)), "nextBeginOffset"),
        0
    );
    stock.ok(commit(TOPIC, 2));
    assert_eq!(stock.committed(), 2);

    let held = stock.post([held_pull(TOPIC, 2)])[0];
    apogee(&cluster, "group reset billing --topic orders --to first --yes");
    assert_eq!(stock.response(held).code, response::PULL_OFFSET_MOVED);
}

#[test]
fn a_reset_reaches_a_queues_owner_while_the_last_owner_still_has_a_pull_held() {
    let cluster = start(Cluster::builder());
    let mut members = [(); 2].map(|()| Stock::to(cluster.broker(0)));
    members[0].send_tagged(&["a", "b"]);
    members[0].ok(commit(TOPIC, 2));
    let held = members.each_mut().map(|member| {
        let held = member.post([held_pull(TOPIC, 2)])[0];
        assert_eq!(member.committed(), 2);
        held
    });
    apogee(&cluster, "group reset billing --topic orders --to first --yes");
    for (member, held) in members.iter_mut().zip(held) {
        assert_eq!(member.response(held).code, response::PULL_OFFSET_MOVED);
    }
}

#[test]
fn members_are_listed_once_and_told_of_each_other() {
    let cluster = start(Cluster::builder());
    let [mut one, mut again, mut two] = [(); 3].map(|()| Stock::to(cluster.broker(0)));
    one.join("one", "*");
    one.pushed(push::MEMBERS_CHANGED);
    Stock::to(cluster.nameserver(0))
        .ok(Command::new(request::GET_ROUTE).with("topic", "%RETRY%billing"));
    two.join("two", "*");
    one.pushed(push::MEMBERS_CHANGED);
    again.join("one", "*");
    assert_eq!(one.members(), json!(["one", "two"]));

    two.ok(Command::new(request::UNREGISTER)
        .with("clientID", "two")
        .with("consumerGroup", "billing"));
    assert_eq!(one.members(), json!(["one"]));
    two.join("two", "*");
    drop((one, again));
    wait_until("the closed connections to leave", || two.members() == json!(["two"]));
}

#[test]
fn a_lock_has_one_holder_even_after_a_restart() {
    let cluster = start(Cluster::builder());
    let takes = |member| {
        let response = Stock::to(cluster.broker(0)).ok(lock(request::LOCK_QUEUES, member));
        body(&response)["lockOKMQSet"] != json!([])
    };
    let unlock = |member| _ = Stock::to(cluster.broker(0)).ok(lock(request::UNLOCK_QUEUES, member));
    assert_eq!(["one", "two", "one"].map(takes), [true, false, true]);
    unlock("two");
    assert!(!takes("two"));
    unlock("one");
    assert!(takes("two"));
    cluster.broker(0).restart();
    assert_eq!(["one", "two"].map(takes), [false, true]);
}

#[test]
fn pulled_messages_count_as_read() {
    let cluster = start(Cluster::builder().monitored());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b"]);
    stock.join("one", "*");
    assert_eq!(texts(&stock.ok(pull(TOPIC, 0))), ["a", "b"]);
    assert_eq!(cluster.broker(0).metrics().sum("apogee_messages_read_total", &[]), Some(2.0));
}
