//! Transacted sessions. The tests consume from queue 0, and send to queue 1.

use apogeemq_node::Principal;
use apogeemq_protocol::wire::{Permission, Right, UserLimits};

use super::*;
use crate::state::stored::Order;

pub(super) fn transaction(rig: &Rig, first: u64, acked: &[Range<u64>], sent: &[&str]) -> Transact {
    let (targets, batch) = match (!sent.is_empty()).then(|| append(1, sent)) {
        Some(Operation::Append { targets, batch, .. }) => (targets, Some(batch)),
        _ => (Vec::new(), None),
    };
    let offsets: Vec<_> = acked.iter().map(|range| (0, range.clone())).collect();
    let acks = (!offsets.is_empty()).then(|| Acks {
        consumer: 1,
        group: GROUP,
        topic: TOPIC,
        epoch: rig.epoch(),
        generation: 1,
        offsets,
    });
    let numbering = Numbering { producer: [5; 16], first, settled_below: first };
    Transact { targets, batch, acks: acks.into_iter().collect(), numbering, withdraw: false }
}

pub(super) fn one(offsets: Range<u64>) -> [Range<u64>; 1] {
    [offsets]
}

/// The offsets of its runs, or `None` if it is withdrawn.
fn commit(rig: &mut Rig, session: u64, transact: Transact) -> Result<Option<Vec<u64>>, Cause> {
    match rig.ask(SessionId(session), Operation::Transact(transact)) {
        Ok(Outcome::Stored { status: Status::Ok, offsets, .. }) => {
            Ok(Some(offsets.iter().map(|offset| offset.0).collect()))
        }
        Ok(Outcome::Done) => Ok(None),
        other => Err(cause(Some(other))),
    }
}

fn withdrawal(transact: Transact) -> Transact {
    Transact { batch: None, withdraw: true, ..transact }
}

/// Session 1 holds `a`, `b` and `c`.
fn holding(mut rig: Rig) -> Rig {
    rig.send(0, &["a", "b", "c"]);
    rig.open(1, 30);
    assert_eq!(rig.bodies(1), ["a", "b", "c"]);
    rig
}

/// What a new consumer gets, in the order of the alphabet.
fn left(rig: &mut Rig) -> String {
    rig.open(9, 100);
    let mut bodies: Vec<_> = rig.delivered(9).into_iter().map(|(_, _, body, _)| body).collect();
    bodies.sort();
    bodies.concat()
}

#[test]
fn a_power_loss_leaves_both_the_sends_and_the_acks_or_neither() {
    for (is_synced, expected) in [(false, "abc"), (true, "ABc")] {
        let mut rig = holding(Rig::new(Flush::Sync));
        rig.stall_syncs = !is_synced;
        let transact = transaction(&rig, 0, &one(0..2), &["A", "B"]);
        let ticket = rig.begin(SessionId(1), Operation::Transact(transact));
        assert_eq!(status(rig.answer(ticket)), is_synced.then_some((Status::Ok, 0)));
        assert_eq!(rig.bodies(1).concat(), if is_synced { "AB" } else { "" });
        assert_eq!(left(&mut rig.after_power_loss()), expected);
    }
}

#[test]
fn a_torn_write_leaves_both_or_neither() {
    let outcomes = (0..40).map(|seed| {
        let mut rig = holding(Rig::new(Flush::Sync));
        rig.stall_syncs = true;
        let transact = transaction(&rig, 0, &one(0..2), &["A", &"B".repeat(5000)]);
        rig.begin(SessionId(1), Operation::Transact(transact));
        let fs = rig.fs.after_power_loss(seed, 0.8);
        left(&mut Rig::on(fs, rig.config, rig.version, (rig.rules, rig.now)))
    });
    let outcomes: BTreeSet<_> = outcomes.collect();
    assert_eq!(outcomes, ["abc".into(), format!("A{}c", "B".repeat(5000))].into());
}

#[test]
fn nothing_changes_unless_every_acked_message_is_held_and_the_batch_is_taken() {
    let mut rig = holding(Rig::new(Flush::Async));
    rig.ack(1, 0, 2..3);
    rig.open(2, 30);
    let end = rig.core.journal.end();
    type Spoil = fn(&mut Transact);
    let cases: [(u64, Spoil, Cause); 11] = [
        (2, |_| (), Cause::Conflict),
        (3, |_| (), Cause::Conflict),
        (1, |it| it.acks[0].offsets.push((0, 2..3)), Cause::Conflict),
        (1, |it| it.acks[0].offsets.push((1, 0..u64::MAX)), Cause::Conflict),
        (1, |it| it.acks[0].offsets.push((7, 0..1)), Cause::Invalid),
        (1, |it| it.acks[0].generation = 2, Cause::Conflict),
        (1, |it| it.acks[0].group = GroupId(77), Cause::Conflict),
        (1, |it| it.acks[0].epoch = Epoch(99), Cause::NotMaster),
        (1, |it| it.acks.push(Acks { consumer: 2, ..it.acks[0].clone() }), Cause::Conflict),
        (1, |it| it.targets[0].queue.topic = TopicId(77), Cause::UnknownTopic),
        (1, |it| it.targets[0].delay = Some(Delay::For(Duration::MAX)), Cause::OverLimit),
    ];
    for (case, (session, spoil, cause)) in cases.into_iter().enumerate() {
        let mut transact = transaction(&rig, 0, &one(0..2), &["A"]);
        spoil(&mut transact);
        assert_eq!(commit(&mut rig, session, transact), Err(cause), "case {case}");
        assert_eq!((rig.core.journal.end(), rig.lag()), (end, (0, 2, 0)), "case {case}");
    }
    let transact = transaction(&rig, 0, &one(0..2), &["A"]);
    assert_eq!(commit(&mut rig, 1, transact), Ok(Some(vec![0])));
    assert_eq!((rig.core.journal.end(), rig.lag()), (end.plus(1), (0, 1, 0)));
}

#[test]
fn a_lease_that_has_timed_out_defeats_the_transaction() {
    let mut rig = holding(Rig::new(Flush::Async));
    rig.open(2, 30);
    rig.pass(rig.config.consume_timeout);
    let winner = if rig.bodies(2).contains(&"a#2".into()) { 2 } else { 1 };
    let loser = transaction(&rig, 0, &one(0..1), &["A"]);
    assert_eq!(commit(&mut rig, 3 - winner, loser), Err(Cause::Conflict));
    for (first, outcome) in [(1, Ok(Some(vec![0]))), (2, Err(Cause::Conflict))] {
        let transact = transaction(&rig, first, &one(0..1), &["A"]);
        assert_eq!(commit(&mut rig, winner, transact), outcome);
    }
}

#[test]
fn a_full_disk_refuses_the_sends_and_so_the_acks() {
    let mut rig = holding(Rig::new(Flush::Async));
    rig.core.disk.spend(usize::MAX);
    let [both, acks] = [&["A"][..], &[]].map(|sent| transaction(&rig, 0, &one(0..1), sent));
    assert_eq!((commit(&mut rig, 1, both), rig.lag()), (Err(Cause::DiskFull), (0, 3, 0)));
    assert_eq!((commit(&mut rig, 1, acks), rig.lag()), (Ok(Some(vec![])), (0, 2, 0)));
}

#[test]
fn a_draining_set_takes_sends_only_along_with_acks() {
    let mut rig = holding(Rig::new(Flush::Async));
    Arc::make_mut(&mut rig.core.view).drain = Drain::All;
    let [both, mut hollow] = [(); 2].map(|()| transaction(&rig, 0, &one(0..1), &["A"]));
    hollow.acks[0].offsets.clear();
    for refused in [hollow, transaction(&rig, 0, &[], &["A"])] {
        assert_eq!(commit(&mut rig, 1, refused), Err(Cause::Draining));
    }
    assert_eq!(commit(&mut rig, 1, both), Ok(Some(vec![0])));
}

#[test]
fn a_record_that_neither_sends_nor_acks_needs_room_and_counts_against_the_rate() {
    for withdraw in [true, false] {
        let mut rig = Rig::new(Flush::Async);
        let limits = UserLimits { messages_per_second: 1, ..Default::default() };
        let right = Right { permission: Permission::Monitor.into(), pattern: String::new() };
        let user = Principal::new("slow", vec![right], limits);
        let bare = |rig: &Rig, first| Transact { withdraw, ..transaction(rig, first, &[], &[]) };
        let [first, second] = [0, 1].map(|number| {
            let ticket = Ticket { session: PRODUCER, request: 900 + number, weight: 1, send: None };
            let operation = Operation::Transact(bare(&rig, number));
            rig.input(Input::Operation(ticket, user.clone(), operation, None));
            rig.answer(ticket)
        });
        assert!(matches!(first, Some(Ok(_))), "{first:?}");
        assert_eq!(cause(second), Cause::Throttled);

        rig.core.disk.spend(usize::MAX);
        let (end, [repeat, new]) =
            (rig.core.journal.end(), [0, 1].map(|number| bare(&rig, number)));
        assert!(commit(&mut rig, 1, repeat).is_ok());
        assert_eq!((commit(&mut rig, 1, new), rig.core.journal.end()), (Err(Cause::DiskFull), end));
    }
}

#[test]
fn a_repeat_learns_the_outcome_on_another_connection_and_after_a_restart() {
    for (sent, offsets, expected) in [(&["A"][..], vec![0], "Abc"), (&[], vec![], "bc")] {
        let mut rig = holding(Rig::new(Flush::Async));
        let [first, second, third, doubt] =
            [(); 4].map(|()| transaction(&rig, 0, &one(0..1), sent));
        assert_eq!(commit(&mut rig, 1, first), Ok(Some(offsets.clone())));
        assert_eq!(commit(&mut rig, 2, second), Ok(Some(offsets.clone())));
        let mut rig = rig.after_kill();
        assert_eq!(commit(&mut rig, 2, third), Ok(Some(offsets.clone())));
        assert_eq!(commit(&mut rig, 2, withdrawal(doubt)), Ok(Some(offsets)));
        assert_eq!(left(&mut rig), expected);
    }
}

#[test]
fn a_withdrawn_transaction_stays_out_though_its_first_copy_comes_late() {
    let mut rig = holding(Rig::new(Flush::Async));
    let [doubt, again, late] = [(); 3].map(|()| transaction(&rig, 0, &one(0..1), &[]));
    assert_eq!(commit(&mut rig, 2, withdrawal(doubt)), Ok(None));
    assert_eq!(commit(&mut rig, 1, late), Err(Cause::Conflict));
    rig.assert_state_can_be_saved();

    let mut rig = rig.after_kill();
    let [late, next] = [0, 1].map(|first| transaction(&rig, first, &[], &["A"]));
    assert_eq!(commit(&mut rig, 2, withdrawal(again)), Ok(None));
    assert_eq!(commit(&mut rig, 1, late), Err(Cause::Conflict));
    assert_eq!(commit(&mut rig, 1, next), Ok(Some(vec![0])));
    assert_eq!(left(&mut rig), "Aabc");
}

#[test]
fn in_an_ordered_group_no_ack_overtakes_a_message_that_it_follows() {
    let mut rig = Rig::under(Flush::Async, stored::Rules { order: Order::Queue.into(), ..rules() });
    rig = holding(rig);
    for acked in [&one(1..3)[..], &[0..1, 2..3]] {
        let transact = transaction(&rig, 0, acked, &[]);
        assert_eq!(commit(&mut rig, 1, transact), Err(Cause::Invalid));
    }
    rig.send(0, &["d"]);
    for (first, acked, next) in [(0, &[1..2, 0..1][..], ""), (1, &one(2..3), "d")] {
        let transact = transaction(&rig, first, acked, &[]);
        assert_eq!(commit(&mut rig, 1, transact), Ok(Some(vec![])));
        assert_eq!(rig.bodies(1).concat(), next);
    }
}

#[test]
fn one_transaction_acks_for_several_groups_and_may_delay_its_sends() {
    let (mut rig, other) = (holding(Rig::new(Flush::Async)), GroupId(3));
    rig.catalog(stored::CatalogChange { groups: vec![group(other, false)], ..Default::default() });
    let open = Open { consumer: 2, group: other, ..opening(1) };
    assert_eq!(rig.ask(SessionId(1), Operation::OpenConsumer(open)), Ok(Outcome::Done));
    assert_eq!(rig.bodies(1), ["a", "b", "c"]);

    let mut transact = transaction(&rig, 0, &one(0..3), &["A"]);
    transact.acks.push(Acks { consumer: 2, group: other, ..transact.acks[0].clone() });
    transact.targets[0].delay = Some(Delay::For(Duration::from_secs(5)));
    assert_eq!(commit(&mut rig, 1, transact), Ok(Some(vec![0])));
    rig.crash(1);
    rig.open(1, 30);
    rig.open_in(other, 2, opening(2).credit);
    assert_eq!([rig.bodies(1), rig.bodies(2)], [NOTHING; 2]);
    rig.pass(Duration::from_secs(6));
    assert_eq!([rig.bodies(1), rig.bodies(2)], [["A"]; 2]);
}
