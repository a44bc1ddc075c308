//! A master that fails.

use std::time::Duration;

use apogeemq_client::{Client, Guarantee, Message, SendError};
use apogeemq_tests::{Cluster, Party, wait_for};
use apogeemq_trial::Fault::Lost;
use apogeemq_trial::{Promise, check};
use tokio::runtime::Runtime;

use crate::workload::{Workload, rules};
use crate::{ALL, Fault, SET, all_but, epoch, for_each_fault, shape};

for_each_fault!(it_is_replaced_and_rejoins_as_a_slave);

fn it_is_replaced_and_rejoins_as_a_slave(fault: Fault) {
    let cluster = fault.start(shape("SYNC_MASTER"));
    let (mut load, first) = (Workload::start(&cluster), epoch(&cluster));
    fault.inflict(&cluster, cluster.broker(SET));
    let successor = cluster.wait_for_new_master(SET, 0);
    load.wait_for_progress();

    fault.repair(&cluster, cluster.broker(SET));
    let view = cluster.wait_in_sync(SET, ALL);
    assert_eq!((view.master, view.epoch), (Some(successor), first + 1));
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn one_that_only_clients_still_reach_acknowledges_nothing_that_is_lost() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let mut load = Workload::start(&cluster);
    cluster.network().split_off([cluster.broker(SET)]);
    cluster.wait_for_new_master(SET, 0);
    load.wait_for_progress();
    cluster.network().heal();
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn one_that_reaches_its_slaves_but_no_nameserver_is_replaced() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let mut load = Workload::start(&cluster);
    for nameserver in cluster.nameservers() {
        cluster.network().cut(cluster.broker(SET), nameserver);
    }
    cluster.wait_for_new_master(SET, 0);
    load.wait_for_progress();
    cluster.network().heal();
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn two_failovers_in_quick_succession_lose_nothing() {
    let cluster = shape("SYNC_MASTER").start();
    let load = Workload::start(&cluster);
    cluster.broker(SET).kill();
    let second = cluster.wait_for_new_master(SET, 0);
    cluster.replica(SET, second).kill();
    let third = cluster.wait_for_new_master(SET, second);
    all_but(third).into_iter().for_each(|id| cluster.replica(SET, id).launch());
    assert_eq!(cluster.wait_in_sync(SET, ALL).master, Some(third));
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn a_promoted_slave_keeps_the_modes_of_the_set() {
    let flags = ["--flush", "SYNC_FLUSH", "--min-in-sync", "3"];
    let cluster = shape("SYNC_MASTER").master_flags(flags).start();
    let mut load = Workload::start(&cluster);
    let settings = cluster.wait_in_sync(SET, ALL).settings;
    cluster.broker(SET).kill();
    cluster.wait_for_new_master(SET, 0);
    assert_eq!(cluster.wait_in_sync(SET, &[1, 2]).settings, settings);
    // By its own flags the new master would be asynchronous, and content with two copies.
    load.wait_for_too_few_copies();
    cluster.broker(SET).launch();
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn a_killed_async_master_loses_nothing_that_was_seen() {
    let cluster = shape("ASYNC_MASTER").start();
    let mut load = Workload::start(&cluster);
    cluster.broker(SET).kill();
    cluster.wait_for_new_master(SET, 0);
    load.wait_for_progress();
    cluster.broker(SET).launch();
    load.verify(Promise::NothingSeenIsLost);
}

/// This is also the run in which the checker must find real losses.
#[test]
fn a_cut_off_async_master_comes_to_refuse_sends_and_later_cuts_its_fork() {
    let cluster = shape("ASYNC_MASTER").partitionable().start();
    let (mut load, runtime) = (Workload::start(&cluster), Runtime::new().unwrap());
    let client = Client::builder(cluster.addresses()).timeout(Duration::from_secs(4));
    let client = runtime.block_on(client.connect()).unwrap();
    let producer = client.producer("probes").guarantee(Guarantee::AtMostOnce).retries(0);
    let probe = || runtime.block_on(producer.send(Message::new("probe")));
    wait_for("a first probe to be stored", || probe().ok());

    cluster.network().split_off([cluster.broker(SET).into(), Party::Clients]);
    let refusal = wait_for("the master to refuse", || probe().err());
    assert!(matches!(refusal, SendError::NotStored { .. }), "{refusal}");
    assert!(refusal.to_string().contains("neither reach an in-sync slave"), "{refusal}");

    cluster.wait_for_new_master(SET, 0);
    cluster.network().heal();
    cluster.wait_in_sync(SET, ALL);
    load.wait_for_progress();
    assert_absent(&cluster, &refusal);
    let history = load.finish();
    assert_eq!(check(&history, rules(Promise::NothingSeenIsLost)), []);
    let losses = check(&history, rules(Promise::NothingAcknowledgedIsLost));
    assert!(losses.iter().any(|it| it.fault == Lost), "{losses:?}");
    cluster.stop_and_compare(SET);
}

fn assert_absent(cluster: &Cluster, refusal: &SendError) {
    let id = refusal.message_id().to_string();
    let search = cluster.apogee(["message", "get", "probes", &id]).run();
    search.assert_exit(1).assert_stderr("no message in probes");
}
