//! Who a master waits for.

use super::*;

#[test]
fn a_slave_is_waited_for_until_its_removal_is_committed() {
    let mut set = Set::new(3, policy(Flush::Async, true));
    set.has_quorum = false;
    set.kill(2);
    let ticket = set.send(0, "a");
    set.pass(1000);
    assert!(set.rig(0).core.outlook().proposal.is_some());
    assert_eq!((set.status(0, ticket), set.visible(0)), (None, String::new()));

    set.has_quorum = true;
    set.settle();
    assert_eq!((set.in_sync(), set.status(0, ticket)), (vec![0, 1], Some(Status::Ok)));
}

#[test]
fn a_master_syncs_its_own_log_before_it_proposes_a_removal() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.rig(0).stall_syncs = true;
    set.send_ok(0, "a");
    set.kill(1);
    set.pass(1000);
    assert_eq!(set.in_sync(), [0, 1]);

    set.rig(0).stall_syncs = false;
    set.pass(50);
    assert_eq!(set.in_sync(), [0]);
    set.restart(0, true);
    assert_eq!(set.log(0), "a");
}

#[test]
fn a_slave_is_waited_for_from_the_moment_that_its_addition_is_proposed() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.kill(1);
    set.pass(200);
    set.send_ok(0, "a");
    set.has_quorum = false;
    set.restart(1, false);
    assert!(set.rig(0).core.outlook().proposal.is_some() && set.in_sync() == [0]);

    set.kill(1);
    set.send_ok(0, "b");
    set.pass(1000);
    assert_eq!(
        set.visible(0),
        "a",
        "the addition may yet be committed, and the slave then be promoted"
    );
    set.has_quorum = true;
    set.pass(50);
    assert_eq!((set.in_sync(), set.visible(0), set.accepted.len()), (vec![0], "ab".into(), 3));
}

#[test]
fn without_nameservers_a_set_carries_on_and_takes_on_no_new_risk() {
    let mut set = Set::new(3, policy(Flush::Sync, true));
    set.nodes[2].is_cut_off = true;
    set.pass(2000);
    set.has_quorum = false;
    set.pass(2000);
    set.nodes[2].is_cut_off = false;
    set.send_ok(0, "a");
    set.pass(60_000);
    assert_eq!(set.log(2), "a");
    set.kill(2);
    set.send_ok(0, "b");
    assert_eq!(set.in_sync(), [0, 1]);
}

#[test]
fn an_isolated_master_refuses_sends_after_the_failover_timeout() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.isolate(0, true);
    set.pass(2500);
    set.send_ok(0, "a");
    set.pass(500);
    assert_eq!(set.refusal(0, append(0, &["b"])), Cause::Unavailable);

    set.nodes[0].is_cut_off = false;
    set.pass(200);
    set.send_ok(0, "c");
}

#[test]
fn a_new_slave_catches_up_from_the_disk_while_the_master_serves() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.kill(1);
    set.pass(200);
    let body = "x".repeat(50_000);
    (0..60).for_each(|_| set.send_ok(0, &body));
    set.rig(1).fs = SimulatedFileSystem::default();
    set.restart(1, false);
    set.send_ok(0, "y");
    set.pass(500);
    assert_eq!(set.in_sync(), [0, 1]);
    assert!(set.records(0) == set.records(1) && set.log(1).ends_with("xy"));
}

#[test]
fn what_an_earlier_run_of_a_slave_confirmed_does_not_count_and_it_is_vouched_for_once_it_has_all() {
    let mut set = Set::new(2, policy(Flush::Async, true));
    set.send_ok(0, "a");
    set.kill(1);
    set.nodes[1].is_cut_off = true;
    set.restart(1, true);
    assert_eq!(set.log(1), "");
    set.pass(500);
    assert!(set.view.members[1].suspect && !set.rig(1).core.outlook().ready);

    set.nodes[1].is_cut_off = false;
    set.pass(50);
    assert_eq!(set.log(1), "a");
    assert_eq!(set.accepted, [ViewChange::InSync { members: vec![0, 1], vouched: vec![1] }]);
}

#[test]
fn a_slave_that_has_found_damage_leaves_the_in_sync_set() {
    let mut set = Set::new(2, policy(Flush::Async, true));
    let (session, end) =
        (SessionId(set.nodes[1].link.unwrap().number), set.rig(0).store.tip().next);
    set.nodes[1].is_cut_off = true;
    set.rig(0).begin(
        session,
        Operation::Peer(PeerOperation::Progress(Progress {
            written: end,
            synced: end,
            unfit: true,
        })),
    );
    set.settle();
    assert_eq!(set.in_sync(), [0]);
}

#[test]
fn a_master_that_was_paused_blames_no_slave() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.rig(0).pass(Duration::from_secs(10));
    set.pass(500);
    assert_eq!(set.accepted, []);
}

#[test]
fn a_slave_behind_retention_starts_from_a_snapshot() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.kill(1);
    set.pass(200);
    (0..3).for_each(|_| set.send_ok(0, &"x".repeat(50_000)));
    let master = set.rig(0);
    let start = master.store.segment_start(master.store.tip().next);
    master.input(Input::LogStart(start));
    set.restart(1, false);
    let state = set.rig(0).core.state.clone();
    assert_eq!(
        set.rebuild(1),
        Some(Rebuild::Replace(Snapshot { start, tip: state.tip, state: state.save() }))
    );
}
