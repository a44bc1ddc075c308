//! Several servers that fail at once.

use apogeemq_tests::{Cluster, Server};
use apogeemq_trial::Promise;

use crate::workload::Workload;
use crate::{Fault, SET, for_each_fault, shape};

for_each_fault!(the_master_and_the_leading_nameserver);

fn the_master_and_the_leading_nameserver(fault: Fault) {
    let cluster = fault.start(shape("SYNC_MASTER").master_flags(["--flush", "SYNC_FLUSH"]));
    let mut load = Workload::start(&cluster);
    let machine = [cluster.nameserver(cluster.wait_for_leader()), cluster.broker(SET)];
    machine.iter().for_each(|server| fault.inflict(&cluster, server));
    cluster.wait_for_new_master(SET, 0);
    load.wait_for_progress();
    machine.iter().for_each(|server| fault.repair(&cluster, server));
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn a_minority_with_the_master_a_slave_and_the_leading_nameserver_commits_nothing() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let mut load = Workload::start(&cluster);
    let leader = cluster.nameserver(cluster.wait_for_leader());
    // Clients reach both sides, and the old one has two copies to offer.
    cluster.network().split_off([leader, cluster.replica(SET, 0), cluster.replica(SET, 1)]);
    cluster.wait_for_set(SET, "broker 2 to lead", |view| view.master == Some(2));
    load.wait_for_too_few_copies();
    cluster.network().heal();
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn a_killed_master_a_frozen_slave_and_an_isolated_nameserver() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let mut load = Workload::start(&cluster);
    let faults = [
        (Fault::Isolate, cluster.nameserver(0)),
        (Fault::Freeze, cluster.replica(SET, 1)),
        (Fault::Kill, cluster.replica(SET, 0)),
    ];
    faults.iter().for_each(|(fault, server)| fault.inflict(&cluster, server));
    assert_eq!(cluster.wait_for_new_master(SET, 0), 2);
    load.wait_for_too_few_copies();
    faults.iter().for_each(|(fault, server)| fault.repair(&cluster, server));
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn every_server_is_killed_and_started_again() {
    restart_everything(|cluster| {
        cluster.servers().for_each(Server::pause);
        cluster.servers().for_each(Server::kill);
    });
}

#[test]
fn every_server_is_stopped_cleanly_and_started_again() {
    restart_everything(|cluster| {
        for server in cluster.replicas(SET).iter().chain(cluster.nameservers()) {
            assert!(server.terminate().success());
        }
    });
}

fn restart_everything(stop: impl Fn(&Cluster)) {
    let cluster = shape("SYNC_MASTER").start();
    let load = Workload::start(&cluster);
    stop(&cluster);
    cluster.servers().for_each(Server::launch);
    load.verify(Promise::NothingAcknowledgedIsLost);
}
