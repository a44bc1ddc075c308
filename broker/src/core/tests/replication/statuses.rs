//! What a send is told, and when its message is seen.

use super::*;

#[test]
fn consumers_see_only_what_every_in_sync_replica_holds_even_under_async_master() {
    let mut set = Set::new(3, policy(Flush::Async, false));
    set.rig(0).open(1, 10);
    set.nodes[2].is_cut_off = true;
    set.send_ok(0, "a");
    set.pass(100);
    assert_eq!(
        [set.log(1), set.visible(0), set.visible(1), set.rig(0).bodies(1).concat()],
        ["a", "", "", ""]
    );

    set.nodes[2].is_cut_off = false;
    set.pass(100);
    assert_eq!(
        [set.visible(0), set.visible(1), set.visible(2), set.rig(0).bodies(1).concat()],
        ["a"; 4]
    );
}

#[test]
fn under_sync_flush_a_slave_counts_once_it_has_synced() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    set.rig(1).stall_syncs = true;
    let ticket = set.send(0, "a");
    set.pass(300);
    assert_eq!((set.log(1), set.status(0, ticket)), ("a".into(), None));
    set.rig(1).stall_syncs = false;
    set.pass(50);
    assert_eq!(set.status(0, ticket), Some(Status::Ok));
}

#[test]
fn replication_does_not_wait_for_the_masters_own_disk() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    set.rig(0).stall_writes = true;
    let ticket = set.send(0, "a");
    assert_eq!((set.log(0), set.log(1), set.status(0, ticket)), (String::new(), "a".into(), None));
}

#[test]
fn a_needed_slave_that_is_silent_gives_flush_slave_timeout_and_then_slave_not_available() {
    let mut set = Set::new(2, policy(Flush::Async, true));
    set.nodes[1].is_cut_off = true;
    let ticket = set.send(0, "a");
    set.pass(4950);
    assert_eq!(set.status(0, ticket), None);
    set.pass(50);
    assert_eq!(set.status(0, ticket), Some(Status::FlushSlaveTimeout));

    set.pass(1000);
    let ticket = set.send(0, "b");
    assert_eq!(
        (set.in_sync(), set.status(0, ticket), set.visible(0)),
        (vec![0], Some(Status::SlaveNotAvailable), "ab".into())
    );
}

#[test]
fn with_a_copy_to_spare_a_silent_slave_costs_a_pause_and_no_status() {
    let mut set = Set::new(3, policy(Flush::Sync, true));
    set.nodes[1].is_cut_off = true;
    let ticket = set.send(0, "a");
    set.pass(1500);
    assert_eq!(
        (set.in_sync(), set.status(0, ticket), set.view.epoch),
        (vec![0, 2], Some(Status::Ok), Epoch(1))
    );
}

#[test]
fn an_ack_is_confirmed_only_once_it_would_survive_a_failover() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.send_ok(0, "a");
    set.send_ok(0, "b");
    set.nodes[1].is_cut_off = true;
    let settle = Operation::Settle(Settle { acked: vec![(0, 0..1)], ..set.rig(0).settlement(1) });
    let ticket = set.begin(0, settle);
    assert_eq!(set.rig(0).answer(ticket), None);
    set.nodes[1].is_cut_off = false;
    set.settle();
    assert_eq!(set.rig(0).answer(ticket), Some(Ok(Outcome::Settled { lapsed: Vec::new() })));

    set.elect(1);
    set.rig(1).open(1, 10);
    assert_eq!(set.rig(1).bodies(1), ["b"]);
}

#[test]
fn a_transaction_waits_for_the_slaves_even_under_async_master_and_a_new_master_knows_it() {
    use crate::core::tests::sessions::{one, transaction};

    let mut set = Set::new(2, policy(Flush::Async, false));
    set.send_ok(0, "a");
    set.rig(0).open(1, 10);
    let [first, repeat] = [(); 2].map(|()| transaction(set.rig(0), 0, &one(0..1), &["A"]));
    set.nodes[1].is_cut_off = true;
    let ticket = set.rig(0).begin(SessionId(1), Operation::Transact(first));
    set.pass(100);
    assert_eq!(set.status(0, ticket), None);
    set.nodes[1].is_cut_off = false;
    set.pass(100);
    assert_eq!(set.status(0, ticket), Some(Status::Ok));

    set.kill(0);
    (set.view.members[0].alive, set.view.members[0].in_sync) = (false, false);
    set.elect(1);
    set.pass(500);
    let ticket = set.begin(1, Operation::Transact(repeat));
    assert_eq!(set.status(1, ticket), Some(Status::Ok));
    set.rig(1).open(1, 10);
    assert_eq!(set.rig(1).bodies(1), ["A"]);
}
