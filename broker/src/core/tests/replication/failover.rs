//! Changing the master.

use super::*;

fn follow(peer: Peer, epoch: u64) -> Operation {
    Operation::Peer(PeerOperation::Follow(
        peer,
        Follow { epoch: Epoch(epoch), ..Follow::default() },
    ))
}

#[test]
fn a_new_master_serves_only_once_a_record_of_its_epoch_is_committed() {
    let mut set = Set::new(3, policy(Flush::Async, true));
    set.nodes[2].is_cut_off = true;
    set.send(0, "a");
    set.kill(0);
    set.view.members[0].alive = false;
    set.elect(1);
    set.pass(500);
    assert_eq!(
        (set.in_sync(), set.refusal(1, append(0, &["b"])), set.visible(1)),
        (vec![1, 2], Cause::NotMaster, String::new())
    );

    set.nodes[2].is_cut_off = false;
    set.send(1, "");
    set.send_ok(1, "b");
    assert_eq!(set.visible(1), "ab");
}

#[test]
fn a_deposed_master_commits_nothing_and_then_cuts_only_its_fork() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    set.send_ok(0, "a");
    set.rig(0).open(1, 10);
    set.nodes[0].hears_nameservers = false;
    set.elect(1);
    let ticket = set.send(0, "x");
    set.pass(2000);
    assert_eq!(
        (set.status(0, ticket), set.log(0), set.log(1), set.in_sync()),
        (None, "ax".into(), "a".into(), vec![1])
    );
    set.send(1, "b");

    set.nodes[0].hears_nameservers = true;
    set.pass(500);
    assert_eq!(cause(set.rig(0).answer(ticket)), Cause::OutcomeUnknown);
    assert!(set.rig(0).outputs.iter().any(|(_, output)| matches!(output, Output::ConsumerEnded { cause, .. } if cause.cause == Cause::NotMaster)));
    assert_eq!((set.log(0), set.in_sync(), set.rebuild(0)), ("ab".into(), vec![0, 1], None));
    assert!(set.records(0) == set.records(1));
}

#[test]
fn a_slave_steps_back_over_epochs_that_its_master_never_saw() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.send_ok(0, "a");
    set.nodes.iter_mut().for_each(|node| node.is_cut_off = true);
    set.send_ok(0, "x");
    [1, 0, 1].into_iter().for_each(|node| set.elect(node));
    set.nodes.iter_mut().for_each(|node| node.is_cut_off = false);
    set.pass(100);
    set.send_ok(1, "b");
    assert_eq!(set.log(0), "ab");
    assert!(set.records(0) == set.records(1));
}

#[test]
fn a_slave_refuses_an_older_epoch_and_a_master_refuses_strangers() {
    let mut set = Set::new(2, policy(Flush::Async, true));
    set.elect(0);
    let link = set.nodes[1].link.unwrap().number;
    let stale = Shipment { epoch: Epoch(1), committed: Sequence(0), records: Vec::new() };
    set.rig(1).input(Input::FromMaster {
        link,
        epoch: Epoch(2),
        event: MasterEvent::Shipment(stale),
    });
    assert!(matches!(
        set.rig(1).jobs.pop_back(),
        Some(Effect::ToMaster(_, SlaveMessage::HangUp(_)))
    ));

    let slave = Peer::clone(&set.rig(1).core.me);
    assert_eq!(set.refusal(0, follow(Peer { cluster_id: 8, ..slave.clone() }, 2)), Cause::Conflict);
    assert_eq!(
        set.refusal(0, follow(Peer { set: "broker-z".into(), ..slave.clone() }, 2)),
        Cause::Conflict
    );
    assert_eq!(
        set.refusal(0, follow(Peer { incarnation: 9, ..slave.clone() }, 2)),
        Cause::NotMaster
    );
    assert_eq!(set.refusal(0, follow(slave, 1)), Cause::NotMaster);
}

#[test]
fn after_a_forced_election_a_longer_log_gives_up_committed_records_by_rebuilding() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    let fork = set.rig(0).store.tip().next;
    set.isolate(1, true);
    set.pass(2000);
    set.send_ok(0, "lost");
    set.isolate(1, false);
    set.force(1);
    assert_eq!(set.rebuild(0), Some(Rebuild::Rewind(fork)));
}

#[test]
fn a_promoted_slave_keeps_the_sets_modes_and_its_producers_numbers() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    set.send_ok(0, "a");
    set.begin(0, numbered(0, 0, &["b"]));
    set.elect(1);
    assert_eq!(set.rig(1).config.flush, None);
    let repeat = set.begin(1, numbered(0, 0, &["b"]));
    assert_eq!(status(set.rig(1).answer(repeat)), Some((Status::Ok, 1)));

    set.rig(1).stall_syncs = true;
    let ticket = set.send(1, "c");
    assert_eq!((set.status(1, ticket), set.visible(1)), (None, "ab".into()));
}

#[test]
fn a_slave_serves_committed_messages_and_lets_a_reader_that_is_ahead_wait() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.send_ok(0, "a");
    set.pass(100);
    set.kill(0);
    set.change_view(|view| view.master = None);
    assert_eq!((set.visible(1), set.refusal(1, append(0, &["b"]))), ("a".into(), Cause::NotMaster));

    let positions = vec![Position { queue: 0, offset: QueueOffset(5), epoch: Some(Epoch(3)) }];
    let read = Read {
        topic: TOPIC,
        positions,
        limit: Amount { messages: 1, bytes: 1 },
        wait: Duration::ZERO,
        expired: Expired::Skip(None),
    };
    let nothing = Outcome::Messages {
        epoch: Epoch(3),
        runs: Vec::new(),
        moved: Vec::new(),
        skipped: Vec::new(),
        clock: None,
    };
    assert_eq!(set.rig(1).ask(PRODUCER, Operation::Read(read)), Ok(nothing));
}

#[test]
fn a_slave_does_not_lead_a_groups_cursor_past_a_message_that_is_to_be_a_dead_letter() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.rig(0).send_on(0, &[("a", super::super::terms::ttl(1)), ("b", Default::default())]);
    set.pass(100);
    set.kill(0);
    set.change_view(|view| view.master = None);
    set.pass(2000);
    let queue = QueueId { topic: TOPIC, number: 0 };
    assert_eq!(set.rig(1).read_all(queue, 0, Expired::Skip(None)), ["b"]);
    assert_eq!(set.rig(1).read_all(queue, 0, Expired::Skip(Some(GROUP))), NOTHING);
}

#[test]
fn a_slave_leaves_the_queues_that_a_topic_has_gained_since_to_the_master() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.pass(100);
    let topic =
        stored::Topic { id: TOPIC.0, name: "orders".into(), queues: 3, ..Default::default() };
    let changes = vec![stored::CatalogChange { topics: vec![topic], ..Default::default() }];
    let bounds = || Operation::Bounds { topic: TOPIC, group: None };
    set.rig(1).ask(PRODUCER, bounds()).unwrap();
    set.rig(1).input(Input::Catalog { version: 1000, changes, view: None });
    assert_eq!(set.refusal(1, bounds()), Cause::NotMaster);
    assert_eq!(set.visible(1), "");
}

#[test]
fn a_planned_switch_waits_until_the_successor_has_every_acknowledged_message() {
    let mut set = Set::new(3, policy(Flush::Async, false));
    set.nodes[2].is_cut_off = true;
    set.send_ok(0, "a");
    let switch = set.begin(0, Operation::HandOver { successor: Some(2), leaving: false });
    assert_eq!((set.refusal(0, append(0, &["b"])), set.view.master), (Cause::NotMaster, Some(0)));

    set.nodes[2].is_cut_off = false;
    set.settle();
    assert_eq!(
        (set.rig(0).answer(switch), set.view.master, set.in_sync()),
        (Some(Ok(Outcome::Done)), Some(2), vec![0, 1, 2])
    );
    set.send_ok(2, "b");
    assert_eq!(set.visible(2), "ab");
}

#[test]
fn a_switch_that_cannot_be_made_is_refused_or_given_up() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    let switch = |successor| Operation::HandOver { successor, leaving: false };
    assert_eq!([Some(0), Some(5)].map(|to| set.refusal(0, switch(to))), [Cause::Conflict; 2]);
    assert_eq!(set.refusal(1, switch(None)), Cause::NotMaster);

    set.has_quorum = false;
    let ticket = set.begin(0, switch(None));
    set.pass(4000);
    assert_eq!(
        (cause(set.rig(0).answer(ticket)), set.refusal(0, switch(None))),
        (Cause::OutcomeUnknown, Cause::Unavailable)
    );

    // The resignation may yet be committed, so a send has to be on the successor.
    set.nodes[1].is_cut_off = true;
    let ticket = set.send(0, "a");
    assert_eq!(set.status(0, ticket), None);
    set.has_quorum = true;
    set.settle();
    set.send_ok(0, "b");
    assert_eq!((set.view.master, set.in_sync()), (Some(0), vec![0, 1]));
}

#[test]
fn a_master_with_a_stalled_disk_reports_that_and_then_gives_way() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    set.rig(0).stall_syncs = true;
    let ticket = set.send(0, "a");
    set.pass(5000);
    assert_eq!((set.status(0, ticket), set.view.master), (Some(Status::FlushDiskTimeout), Some(0)));
    set.pass(1000);
    assert_eq!((set.view.master, set.in_sync(), set.visible(1)), (Some(1), vec![1], "a".into()));
    set.pass(2000);
    assert_eq!(set.in_sync(), [1]);
}

#[test]
fn with_fixed_roles_a_master_that_lost_its_tail_leads_only_after_fetching_it() {
    let mut set = Set::new(2, Policy { auto_failover: false, ..policy(Flush::Async, true) });
    set.send_ok(0, "a");
    set.kill(0);
    set.restart(0, true);
    set.elect(0);
    let epoch = set.view.epoch;
    assert_eq!(
        (set.log(0), set.rig(0).core.outlook().duty),
        (String::new(), Duty::Complete { epoch })
    );

    let end = set.rig(0).store.tip().next;
    let tail = set.rig(1).store.read_log(end, usize::MAX).unwrap();
    [tail, Vec::new()]
        .into_iter()
        .for_each(|records| set.rig(0).input(Input::Tail(epoch, records)));
    set.pass(100);
    assert_eq!(
        (set.visible(0), set.log(1), set.view.members[0].suspect),
        ("a".into(), "a".into(), false)
    );
}

#[test]
fn a_stopping_master_passes_over_a_silent_slave_and_never_takes_a_send_again() {
    for silent in [&[1][..], &[1, 2]] {
        let mut set = Set::new(3, policy(Flush::Async, false));
        silent.iter().for_each(|&node| set.nodes[node].is_cut_off = true);
        set.send_ok(0, "a");
        let ticket = set.begin(0, Operation::HandOver { successor: None, leaving: true });
        set.pass(1600);
        assert!(set.rig(0).answer(ticket).is_some());
        assert_eq!(set.view.master, Some(if silent.len() == 1 { 2 } else { 0 }));
        set.pass(10_000);
        assert_eq!(set.refusal(0, append(0, &["b"])), Cause::NotMaster);
    }
}

#[test]
fn a_master_whose_folder_has_gone_back_in_time_gives_way_and_no_slave_follows_it() {
    let mut set = Set::new(2, policy(Flush::Sync, true));
    let older = set.rig(0).fs.after_kill();
    set.send_ok(0, "a");
    set.pass(300);
    (0..2).for_each(|node| set.kill(node));
    set.rig(0).fs = older;
    (0..2).for_each(|node| set.restart(node, false));
    assert_eq!(set.visible(1), "a", "a restarted slave knows what is committed");
    set.elect(0);
    assert_eq!(
        (set.rebuild(0), set.rebuild(1), set.log(1)),
        (Some(Rebuild::Distrust), None, "a".into())
    );
}

#[test]
fn after_a_forced_election_even_records_not_known_to_be_committed_are_kept_aside() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.kill(1);
    set.pass(500);
    set.send_ok(0, "a");
    set.kill(0);
    (0..2).for_each(|node| set.restart(node, false));
    set.force(1);
    assert!(matches!(set.rebuild(0), Some(Rebuild::Rewind(_))));
}

#[test]
fn a_snapshot_from_a_master_whose_log_has_since_been_given_up_is_replaced() {
    let mut set = Set::new(3, policy(Flush::Async, false));
    (1..3).for_each(|node| set.kill(node));
    set.pass(500);
    set.send_ok(0, "lost");
    let state = set.rig(0).core.state.clone();
    set.kill(0);

    let fs = SimulatedFileSystem::default();
    let fresh = Rig::unregistered(fs.clone(), Config::new("/data"), 0);
    fresh.store.replace(Tip::default(), state.tip, state.save(), &state.pins).unwrap();
    set.rig(2).fs = fs;
    (1..3).for_each(|node| set.restart(node, false));
    set.force(1);
    set.pass(500);
    assert!(
        matches!(set.rebuild(2), Some(Rebuild::Replace(snapshot)) if snapshot.tip.epoch == set.view.epoch)
    );
    assert_eq!(set.in_sync(), [1]);
}

#[test]
fn a_slave_from_before_the_remembered_epochs_starts_again_and_the_master_stays() {
    let mut set = Set::new(2, policy(Flush::Async, false));
    set.send_ok(0, "a");
    set.pass(300);
    set.kill(1);
    set.pass(500);
    set.elect(0);
    set.send_ok(0, "b");
    set.rig(0).core.state.epochs.remove(0);
    set.restart(1, false);
    set.pass(500);
    assert_eq!((set.rebuild(0), set.rebuild(1)), (None, Some(Rebuild::Rewind(Sequence(0)))));
}
