//! Nameservers that fail while the brokers are well.

use apogeemq_tests::{Cluster, Server, wait_until};
use apogeemq_trial::Promise;

use crate::workload::{PACE, Workload};
use crate::{ALL, Fault, SET, epoch, for_each_fault, shape};

/// So many sends of a lane take longer than nameservers wait for a silent broker, so a false
/// election has had its chance.
const LONG_RUN: usize = 5500 / PACE.as_millis() as usize;

for_each_fault!(a_change_of_leader_causes_no_election);

fn a_change_of_leader_causes_no_election(fault: Fault) {
    let cluster = fault.start(shape("SYNC_MASTER"));
    let (mut load, first) = (Workload::start(&cluster), epoch(&cluster));
    let old = cluster.wait_for_leader();
    fault.inflict(&cluster, cluster.nameserver(old));
    wait_until("another leader", || cluster.wait_for_leader() != old);
    load.wait_for_sends(LONG_RUN / 2);
    fault.repair(&cluster, cluster.nameserver(old));
    load.wait_for_sends(LONG_RUN / 2);
    assert_undisturbed(&cluster, load, first);
}

for_each_fault!(the_set_carries_on_without_any_and_their_return_causes_no_election);

fn the_set_carries_on_without_any_and_their_return_causes_no_election(fault: Fault) {
    let cluster = fault.start(shape("SYNC_MASTER"));
    let (mut load, first) = (Workload::start(&cluster), epoch(&cluster));
    cluster.nameservers().iter().for_each(|nameserver| fault.inflict(&cluster, nameserver));
    load.wait_for_sends(LONG_RUN);
    load.wait_for_progress();

    cluster.nameservers().iter().for_each(|nameserver| fault.repair(&cluster, nameserver));
    cluster.wait_for_leader();
    load.wait_for_sends(LONG_RUN);
    assert_undisturbed(&cluster, load, first);
}

#[test]
fn a_master_that_dies_while_all_are_down_is_replaced_when_they_return() {
    let cluster = shape("SYNC_MASTER").start();
    let mut load = Workload::start(&cluster);
    cluster.nameservers().iter().for_each(Server::kill);
    load.wait_for_progress();
    cluster.broker(SET).kill();
    cluster.nameservers().iter().for_each(Server::launch);
    cluster.wait_for_new_master(SET, 0);
    load.verify(Promise::NothingAcknowledgedIsLost);
}

fn assert_undisturbed(cluster: &Cluster, load: Workload, first_epoch: u64) {
    let view = cluster.wait_in_sync(SET, ALL);
    assert_eq!((view.master, view.epoch), (Some(0), first_epoch));
    load.verify(Promise::NoSendFails);
}
