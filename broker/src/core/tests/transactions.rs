use apogeemq_protocol::batch;

use super::*;
use crate::state::{Standing, half_lane};

const SECOND: Duration = Duration::from_secs(1);
const QUEUE: QueueId = QueueId { topic: TOPIC, number: 1 };

fn half(bodies: &[&str], check_after: Option<Duration>, delay: Option<Delay>) -> Operation {
    let attributes = Attributes {
        transaction: Some(batch::Transaction { group: "shop", check_after }),
        ..Attributes::default()
    };
    let mut run = RunBuilder::default();
    bodies
        .iter()
        .for_each(|body| run.push(&MessageId::from_bytes([1; 16]), &attributes, body.as_bytes()));
    let (targets, batch) = (
        vec![Target { queue: QUEUE, delay, half: true }],
        Batch::from_runs(&[run.finish().unwrap()]),
    );
    Operation::Append { targets, batch, numbering: None, mandatory: false }
}

fn begin(rig: &mut Rig, bodies: &[&str]) {
    rig.ask(PRODUCER, half(bodies, None, None)).unwrap();
}

fn decision(offsets: Range<u64>, commits: bool) -> Decide {
    let (decide, offsets) =
        (Decide { topic: TOPIC, ..Decide::default() }, vec![(QUEUE.number, offsets)]);
    if commits {
        Decide { commit: offsets, ..decide }
    } else {
        Decide { roll_back: offsets, ..decide }
    }
}

fn decide(rig: &mut Rig, decision: Decide) -> Decided {
    match rig.ask(PRODUCER, Operation::Decide(decision)) {
        Ok(Outcome::Decided(decided)) => decided,
        other => panic!("{other:?}"),
    }
}

fn offer(rig: &mut Rig, session: u64, group: &str, credit: u32) {
    let offer = Offer { checker: 7, group: group.into(), topic: TOPIC, credit };
    assert_eq!(rig.ask(SessionId(session), Operation::OfferChecks(offer)), Ok(Outcome::Done));
}

/// Lets `seconds` pass, and returns each check as its second, session, body and number.
fn checks(rig: &mut Rig, seconds: u32) -> Vec<String> {
    let mut checks = Vec::new();
    for second in 1..=seconds {
        (0..2).for_each(|_| rig.pass(SECOND / 2));
        for (session, output) in
            rig.outputs.extract_if(.., |(_, output)| matches!(output, Output::Check(_)))
        {
            let Output::Check(Check { half, number, .. }) = output else { unreachable!() };
            checks.push(format!("{second}s {} {}#{number}", session.0, messages_of(&half, 0)[0].2));
        }
    }
    checks
}

fn listing(rig: &mut Rig, selection: Selection) -> Listing {
    match rig.ask(PRODUCER, Operation::Transactions(selection)) {
        Ok(Outcome::Transactions(listing)) => listing,
        other => panic!("{other:?}"),
    }
}

fn standing(rig: &mut Rig, offset: u64) -> Standing {
    listing(rig, Selection::One((QUEUE, offset), None)).transactions[0].standing
}

#[test]
fn the_first_decision_stands_in_every_order_with_the_master_lost_at_every_step() {
    // Each bit of `order` is a decision. Each digit of `faults` says what happens while it is on its
    // way to the disk: nothing, the next one overtakes its sync, or the power fails before or after.
    for (order, faults) in (0..8).flat_map(|order| (0..64).map(move |faults| (order, faults))) {
        let mut rig = Rig::new(Flush::Sync);
        begin(&mut rig, &["a"]);
        let (mut tickets, mut answers) = (Vec::new(), Vec::new());
        for step in 0..3 {
            let (commits, fault) = (order >> step & 1 == 1, faults >> (2 * step) & 3);
            rig.stall_syncs = matches!(fault, 1 | 2);
            tickets
                .push((commits, rig.begin(PRODUCER, Operation::Decide(decision(0..1, commits)))));
            tickets.retain(|&(commits, ticket)| {
                rig.answer(ticket).map(|answer| answers.push((commits, answer))).is_none()
            });
            if fault >= 2 {
                (rig, tickets) = (rig.after_power_loss(), Vec::new());
            }
        }
        let mut rig = rig.after_power_loss();
        let is_committed = decide(&mut rig, decision(0..1, false)) != Decided::default();
        for (commits, answer) in answers {
            let contradicted = Vec::from_iter((commits != is_committed).then_some((1, 0..1)));
            assert_eq!(
                answer,
                Ok(Outcome::Decided(Decided { contradicted, ..Decided::default() })),
                "{order} {faults}"
            );
        }
        if faults & 3 == 0 {
            assert_eq!(is_committed, order & 1 == 1, "{order} {faults}");
        }
        rig.open(1, 10);
        assert_eq!(
            rig.delivered(1),
            Vec::from_iter(is_committed.then(|| (1, 0, "a".into(), 1))),
            "{order} {faults}"
        );
    }
}

#[test]
fn only_checks_that_reach_a_producer_of_the_group_count_and_then_it_is_parked() {
    let mut rig = Rig::new(Flush::Sync);
    rig.config.transaction_max_checks = 3;
    let mut rig = rig.after_kill();
    offer(&mut rig, 1, "shop", 100);
    offer(&mut rig, 2, "other", 100);
    begin(&mut rig, &["a", "b"]);
    decide(&mut rig, decision(1..2, true));
    assert_eq!(checks(&mut rig, 40), ["7s 1 a#1", "37s 1 a#2"]);

    rig.assert_state_can_be_saved();
    let mut rig = rig.after_power_loss();
    assert_eq!((checks(&mut rig, 600), standing(&mut rig, 0)), (vec![], Standing::Open));
    offer(&mut rig, 3, "shop", 100);
    assert_eq!(
        (checks(&mut rig, 100), standing(&mut rig, 0)),
        (vec!["1s 3 a#3".into()], Standing::Parked)
    );

    rig.assert_state_can_be_saved();
    let mut rig = rig.after_power_loss();
    offer(&mut rig, 3, "shop", 100);
    assert_eq!(checks(&mut rig, 100), NOTHING);
    let recheck = Operation::Recheck { topic: TOPIC, offsets: vec![(1, 0..u64::MAX)], epoch: None };
    assert_eq!(rig.ask(PRODUCER, recheck), Ok(Outcome::Counted(1)));
    assert_eq!(checks(&mut rig, 1), ["1s 3 a#1"]);
    decide(&mut rig, decision(0..1, false));
    assert_eq!((checks(&mut rig, 100), standing(&mut rig, 0)), (vec![], Standing::RolledBack));
}

#[test]
fn checks_keep_to_a_messages_own_time_and_to_the_checkers_credit() {
    let mut rig = Rig::new(Flush::Async);
    (1..=2).for_each(|session| offer(&mut rig, session, "shop", 1));
    rig.ask(PRODUCER, half(&["a", "b", "c"], Some(SECOND * 2), None)).unwrap();
    assert_eq!(checks(&mut rig, 10), ["3s 1 a#1", "3s 2 b#1"]);
    offer(&mut rig, 2, "shop", 1);
    assert_eq!(checks(&mut rig, 1), ["1s 2 c#1"]);
}

#[test]
fn one_undecided_among_a_million_is_all_that_is_watched_and_listed() {
    let mut rig = Rig::new(Flush::Async);
    for round in 0..1000 {
        begin(&mut rig, &["m"; 1000]);
        decide(
            &mut rig,
            decision(round * 1000 + u64::from(round == 40)..(round + 1) * 1000, round % 2 == 0),
        );
    }
    let mut rig = rig.after_kill();
    offer(&mut rig, 1, "shop", 100);
    assert_eq!(checks(&mut rig, 7), ["7s 1 m#1"]);
    let all = listing(
        &mut rig,
        Selection::Undecided { topic: None, parked_only: false, after: None, limit: 10 },
    );
    assert!(
        matches!(
            all.transactions[..],
            [Transaction { offset: 40_000, checks: 1, half: Some(_), .. }]
        ) && all.open == 1,
        "{all:?}"
    );
}

#[test]
fn a_commit_may_use_half_of_the_disk_reserve_and_is_refused_beyond_that() {
    let mut rig = Rig::new(Flush::Async);
    begin(&mut rig, &["a"]);
    rig.input(Input::Space(Space { total_bytes: 1 << 40, free_bytes: 100 << 20 }));
    assert_eq!(
        cause(Some(rig.ask(PRODUCER, Operation::Decide(decision(0..1, true))))),
        Cause::DiskFull
    );
    rig.input(Input::Space(Space { total_bytes: 1 << 40, free_bytes: 200 << 20 }));
    assert_eq!(decide(&mut rig, decision(0..1, true)), Decided::default());
}

#[test]
fn a_delayed_one_comes_at_its_time_or_at_its_commit_whichever_is_later() {
    let mut rig = Rig::new(Flush::Async);
    rig.open(1, 10);
    rig.ask(PRODUCER, half(&["a", "b"], None, Some(Delay::For(SECOND * 10)))).unwrap();
    decide(&mut rig, decision(0..1, true));
    rig.pass(SECOND * 10);
    assert_eq!(rig.bodies(1), NOTHING);
    rig.pass(SECOND);
    assert_eq!(rig.bodies(1), ["a"]);
    decide(&mut rig, decision(1..2, true));
    assert_eq!(rig.bodies(1), ["b"]);
}

#[test]
fn a_decision_never_hits_the_message_that_took_a_lost_ones_place() {
    let mut rig = Rig::new(Flush::Async);
    rig.pass(SECOND);
    begin(&mut rig, &["lost"]);
    let late = Decide { epoch: Some(rig.epoch()), ..decision(0..1, true) };
    let mut rig = rig.after_power_loss();
    begin(&mut rig, &["new"]);
    assert_eq!(decide(&mut rig, late), Decided { lost: vec![(1, 0..1)], ..Decided::default() });
    let newer = Decide { epoch: Some(Epoch(99)), ..decision(0..2, true) };
    assert_eq!(cause(Some(rig.ask(PRODUCER, Operation::Decide(newer)))), Cause::NotMaster);
    assert_eq!(standing(&mut rig, 0), Standing::Open);
}

#[test]
fn a_stalled_checker_holds_up_no_other_topic_of_its_group() {
    let (mut rig, other) = (Rig::new(Flush::Async), TopicId(5));
    let topics =
        vec![stored::Topic { id: other.0, name: "other".into(), queues: 2, ..Default::default() }];
    rig.catalog(stored::CatalogChange { topics, ..Default::default() });
    offer(&mut rig, 1, "shop", 0);
    let healthy = Offer { checker: 7, group: "shop".into(), topic: other, credit: 9 };
    rig.ask(SessionId(2), Operation::OfferChecks(healthy)).unwrap();
    begin(&mut rig, &["a"]);
    let mut later = half(&["b"], None, None);
    if let Operation::Append { targets, .. } = &mut later {
        targets[0].queue.topic = other;
    }
    rig.ask(PRODUCER, later).unwrap();
    assert_eq!(checks(&mut rig, 7), ["7s 2 b#1"]);
}

#[test]
fn a_decision_is_remembered_until_retention_passes_it() {
    let mut rig = Rig::new(Flush::Async);
    begin(&mut rig, &["a", "b"]);
    decide(&mut rig, decision(0..1, false));
    let expire = |rig: &mut Rig| {
        let starts = [(half_lane(QUEUE), QueueOffset(2))].into();
        rig.input(Input::Expire(Expiry { before: rig.core.state.tip.next, starts }));
    };
    expire(&mut rig);
    assert_eq!(
        decide(&mut rig, decision(0..2, true)),
        Decided { forgotten: vec![(1, 0..1)], ..Decided::default() }
    );
    rig.assert_state_can_be_saved();
    assert_eq!(standing(&mut rig, 1), Standing::Committed);
    expire(&mut rig);
    assert_eq!(standing(&mut rig, 1), Standing::Forgotten);
}

#[test]
fn a_half_message_waits_for_the_disk_even_if_it_is_not_persistent() {
    let attributes = Attributes {
        transaction: Some(batch::Transaction { group: "shop", check_after: None }),
        terms: batch::Terms { persistent: false, ..Default::default() },
        ..Attributes::default()
    };
    let (mut rig, mut run) = (Rig::new(Flush::Sync), RunBuilder::default());
    run.push(&MessageId::from_bytes([1; 16]), &attributes, b"a");
    let Operation::Append { targets, .. } = half(&["a"], None, None) else { unreachable!() };
    let batch = Batch::from_runs(&[run.finish().unwrap()]);
    rig.stall_syncs = true;
    let ticket = rig
        .begin(PRODUCER, Operation::Append { targets, batch, numbering: None, mandatory: false });
    assert_eq!(rig.answer(ticket), None);
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(status(rig.answer(ticket)), Some((Status::Ok, 0)));
}
