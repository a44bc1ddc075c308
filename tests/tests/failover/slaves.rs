//! A slave that fails.

use apogeemq_tests::{Cluster, assert_same_records, read_records};
use apogeemq_trial::Promise;

use crate::workload::Workload;
use crate::{ALL, Fault, SET, epoch, for_each_fault, shape};

for_each_fault!(it_leaves_and_rejoins_the_in_sync_set_with_no_election);

fn it_leaves_and_rejoins_the_in_sync_set_with_no_election(fault: Fault) {
    let cluster = fault.start(shape("SYNC_MASTER"));
    let (mut load, first) = (Workload::start(&cluster), epoch(&cluster));
    fault.inflict(&cluster, cluster.replica(SET, 1));
    cluster.wait_in_sync(SET, &[0, 2]);
    cluster.wait_for_set(SET, "the slave to be missed", |view| !view.brokers[1].alive);
    load.wait_for_progress();

    fault.repair(&cluster, cluster.replica(SET, 1));
    assert_eq!(cluster.wait_in_sync(SET, ALL).epoch, first);
    load.verify(Promise::NoSendFails);
}

#[test]
fn one_that_the_master_cannot_reach_is_passed_over_at_the_next_failover() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let mut load = Workload::start(&cluster);
    // The nameservers go on hearing from it, and it has the lowest id.
    cluster.network().cut(cluster.broker(SET), cluster.replica(SET, 1));
    cluster.wait_in_sync(SET, &[0, 2]);
    load.wait_for_progress();
    cluster.broker(SET).kill();
    assert_eq!(cluster.wait_for_new_master(SET, 0), 2);
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
fn a_wiped_one_catches_up_under_load_and_can_then_lead() {
    let cluster = shape("SYNC_MASTER").replicas(2).start();
    let (mut load, slave) = (Workload::start(&cluster), cluster.replica(SET, 1));
    slave.kill();
    load.wait_for_too_few_copies();
    slave.wipe();
    cluster.wait_for_set(SET, "the slave to be missed", |view| !view.brokers[1].alive);
    slave.launch();
    cluster.wait_in_sync(SET, &[0, 1]);
    load.wait_for_progress();

    cluster.broker(SET).kill();
    cluster.wait_for_new_master(SET, 0);
    cluster.broker(SET).launch();
    load.verify(Promise::NothingAcknowledgedIsLost);
}

#[test]
#[should_panic(expected = "equal records")]
fn one_that_lacks_a_record_fails_the_comparison_of_logs() {
    let cluster = Cluster::builder().replicas(2).start();
    cluster.replica(SET, 1).kill();
    cluster.apogee(["send", "t", "missed"]).run().assert_success();
    cluster.replica(SET, 0).kill();
    let last = read_records(cluster.replica(SET, 0)).pop().unwrap();
    assert_same_records(cluster.replicas(SET), last.tip().next);
}
