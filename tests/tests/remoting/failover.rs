//! Clients that hear of a new master only when they next poll.

use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::sys_flag::COMMITTED;
use apogeemq_tests::{Cluster, ClusterBuilder};
use serde_json::json;

use crate::stock::*;
use crate::transactions::{end, half};
use crate::{TOPIC, apogee, start};

fn shape() -> ClusterBuilder {
    Cluster::builder().replicas(3).master_flags(["--role", "SYNC_MASTER"])
}

#[test]
fn a_slave_relays_as_if_the_client_were_at_the_master() {
    let cluster = start(shape());
    let [mut direct, mut relayed] = [0, 1].map(|id| Stock::to(cluster.replica(0, id)));
    relayed.join("far", "a");
    direct.join("near", "a");
    relayed.send_tagged(&["a", "b"]);
    assert_eq!(texts(&relayed.ok(pull(TOPIC, 0))), ["a"]);
    relayed.expect(response::PULL_NOT_FOUND, pull(TOPIC, 2));
    relayed.ok(commit(TOPIC, 2));
    assert_eq!((direct.committed(), direct.members()), (2, json!(["far", "near"])));
}

#[test]
fn a_slave_relays_the_ids_of_a_large_batch() {
    let cluster = start(shape());
    // Its size, three unused numbers, a body of one byte, and no properties.
    let entry = [&[0, 0, 0, 23][..], &[0; 12], &[0, 0, 0, 1, b'x', 0, 0]].concat();
    let batch = send(TOPIC, "", &[]).with("m", true).with_body(entry.repeat(10_000));
    let sent = Stock::to(cluster.replica(0, 1)).ok(batch);
    assert_eq!(sent.fields.text("msgId").unwrap().split(',').count(), 10_000);
}

#[test]
fn a_new_master_has_the_positions_locks_and_handles_of_the_old() {
    let cluster = start(shape());
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    let [plain, open] = [send(TOPIC, "plain", &[]), half("open")].map(|it| handle(&stock.ok(it)));
    stock.ok(commit(TOPIC, 1));
    stock.ok(lock(request::LOCK_QUEUES, "one"));
    cluster.broker(0).kill();

    let mut stock = Stock::to(cluster.replica(0, cluster.wait_for_new_master(0, 0)));
    assert_eq!(stock.committed(), 1);
    assert_eq!(body(&stock.ok(lock(request::LOCK_QUEUES, "two")))["lockOKMQSet"], json!([]));
    stock.ok(end(open, 0, COMMITTED));
    stock.ok(send_back(plain, -1, 16));
    assert_eq!(texts(&stock.ok(held_pull(TOPIC, 1))), ["open"]);
    assert_eq!(texts(&stock.ok(held_pull("%DLQ%billing", 0))), ["plain"]);
}

#[test]
fn a_master_that_may_have_been_replaced_renews_no_lock() {
    let cluster = start(shape().replicas(2).partitionable());
    let (mut stock, renewal) = (Stock::to(cluster.broker(0)), lock(request::LOCK_QUEUES, "one"));
    stock.ok(renewal.clone());
    assert_ne!(body(&stock.ok(renewal.clone()))["lockOKMQSet"], json!([]));
    // It logs one more record when it is quiet, and that would hold up the renewal anyway.
    stock.expect(
        response::PULL_NOT_FOUND,
        pull(TOPIC, 0).with("sysFlag", 6).with("suspendTimeoutMillis", 500),
    );
    cluster.broker(0).pause();
    cluster.network().cut(cluster.broker(0), cluster.nameserver(0));
    cluster.network().cut(cluster.broker(0), cluster.replica(0, 1));
    cluster.wait_for_new_master(0, 0);
    cluster.broker(0).resume();
    assert_ne!(stock.ask(renewal).code, response::SUCCESS);
}

#[test]
fn a_master_that_is_told_to_stop_fails_no_send_and_goes_when_its_clients_have() {
    let cluster = start(shape());
    let (old, mut stock) = (cluster.broker(0), Stock::to(cluster.broker(0)));
    let mut sent = 0;
    let mut send_some = |stock: &mut Stock| {
        for opaque in stock.post((0..8).map(|_| send(TOPIC, "x", &[]))) {
            let response = stock.response(opaque);
            assert_eq!(response.code, 0, "{}", response.remark);
            sent += 1;
        }
    };
    send_some(&mut stock);
    old.ask_to_stop();
    while !old.log().contains("relaying for RocketMQ clients") {
        send_some(&mut stock);
    }
    send_some(&mut stock);
    drop(stock);
    assert!(old.wait_for_exit().success());
    assert_eq!(apogee(&cluster, "topic show orders")["messages"], sent);
}

#[test]
fn a_broker_that_stops_answers_the_pulls_that_it_has_relayed() {
    let cluster = start(shape());
    let mut stock = Stock::to(cluster.replica(0, 1));
    let held = stock.post([held_pull(TOPIC, 0)])[0];
    stock.ok(on_queue(request::MAX_OFFSET, TOPIC));
    cluster.replica(0, 1).ask_to_stop();
    assert_eq!(stock.response(held).code, response::SERVICE_NOT_AVAILABLE);
}

#[test]
fn a_held_pull_follows_a_switch() {
    let cluster = start(shape());
    let mut stock = Stock::to(cluster.broker(0));
    let held = stock.post([held_pull(TOPIC, 0)])[0];
    apogee(&cluster, "broker switch broker-a --to 2");
    stock.send_tagged(&["a"]);
    assert_eq!(texts(&stock.response(held)), ["a"]);
}

#[test]
fn a_held_pull_that_follows_a_switch_does_not_commit_its_old_offset_again() {
    let cluster = start(shape());
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    stock.send_tagged(&["a", "b"]);
    let committing = pull(TOPIC, 2).with("sysFlag", 3).with("commitOffset", 1);
    let held = stock.post([committing.with("suspendTimeoutMillis", 25_000)])[0];
    stock.ok(commit(TOPIC, 2));
    apogee(&cluster, "broker switch broker-a --to 2");
    stock.send_tagged(&["c"]);
    assert_eq!(texts(&stock.response(held)), ["c"]);
    assert_eq!(stock.committed(), 2);
}

#[test]
fn with_no_master_a_slave_serves_pulls_and_never_calls_a_position_missing() {
    let cluster = start(shape().replicas(2).master_flags(["--auto-failover", "false"]));
    // The second tells the slave that the first is committed.
    Stock::to(cluster.broker(0)).send_tagged(&["a", "b"]);
    let mut stock = Stock::to(cluster.replica(0, 1));
    assert!(cluster.broker(0).terminate().success());
    cluster.wait_for_set(0, "no master", |set| set.master.is_none());
    assert_eq!(texts(&stock.ok(held_pull(TOPIC, 0)))[0], "a");
    stock.post([on_queue(request::QUERY_OFFSET, TOPIC)]);
    stock.expect(response::SERVICE_NOT_AVAILABLE, on_queue(request::MAX_OFFSET, TOPIC));
    stock.expect(response::SERVICE_NOT_AVAILABLE, send(TOPIC, "b", &[]));
    assert_eq!(stock.unclaimed, []);
}

#[test]
fn a_query_for_a_position_does_not_wait_for_a_frozen_slave() {
    let cluster = start(shape());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b"]);
    stock.ok(commit(TOPIC, 1));
    // With no quorum to remove it, the slave holds up every commit.
    cluster.nameserver(0).pause();
    cluster.replica(0, 1).pause();
    stock.post([commit(TOPIC, 2).one_way()]);
    assert_eq!(stock.committed(), 2);
}
