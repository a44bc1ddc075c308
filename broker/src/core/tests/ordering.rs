use std::collections::BTreeMap;

use super::*;
use crate::state::stored::Order;

const SECOND: Duration = Duration::from_secs(1);

fn ordered(order: Order, max_retries: Option<u32>) -> Rig {
    Rig::under(
        Flush::Sync,
        stored::Rules { order: order.into(), max_retries, retry_delays_ms: vec![1000], ..rules() },
    )
}

/// The first character of each body is its order key.
fn send(rig: &mut Rig, queue: u32, bodies: &[&str]) {
    let mut run = RunBuilder::default();
    for body in bodies {
        let attributes = Attributes { order_key: Some(&body[..1]), ..Attributes::default() };
        run.push(&MessageId::from_bytes([1; 16]), &attributes, body.as_bytes());
    }
    let batch = Batch::from_runs(&[run.finish().unwrap()]);
    rig.ask(
        PRODUCER,
        Operation::Append { targets: to(queue), batch, numbering: None, mandatory: false },
    )
    .unwrap();
}

#[test]
fn a_failing_key_holds_up_only_itself_and_is_shown() {
    let mut rig = ordered(Order::Key, None);
    send(&mut rig, 0, &["a1", "a2", "b1", "a3", "b2"]);
    rig.open(1, 30);
    assert_eq!(rig.bodies(1), ["a1", "a2", "b1"]);
    rig.fail(1, 0, 0..1);
    rig.ack(1, 0, 2..3);
    assert_eq!((rig.bodies(1), rig.lag(), rig.failing()), (vec!["b2".into()], (2, 1, 0), (1, 0)));
    let stuck =
        Stuck { queue: 0, offset: 0, order_key: "a".into(), attempts: 1, reason: "busy".into() };
    assert_eq!(rig.report().subscriptions[0].stuck, [stuck]);

    for attempt in 2..40 {
        rig.pass(SECOND);
        let leased = rig.leased(1);
        assert!(
            matches!(leased[..], [Leased { attempt: it, suspect: false, .. }] if it == attempt),
            "{leased:?}"
        );
        rig.fail(1, 0, 0..1);
    }
    rig.pass(SECOND);
    rig.ack(1, 0, 0..1);
    rig.ack(1, 0, 1..2);
    assert_eq!(rig.bodies(1), ["a1#40", "a2", "a3"]);
    assert_eq!(rig.report().subscriptions[0].stuck, []);
}

#[test]
fn a_stuck_message_keeps_its_wait_and_its_place_through_retention_and_a_restart() {
    for order in [Order::Key, Order::Queue] {
        let mut rig = ordered(order, None);
        send(&mut rig, 0, &["a1", "b1"]);
        rig.open(1, 3);
        rig.fail_as(
            1,
            Failure { offsets: vec![(0, 0..1)], delay: Some(SECOND * 60), ..Failure::default() },
        );
        send(&mut rig, 0, &["a2"]);
        rig.expire_before(0, 2);
        rig.assert_state_can_be_saved();

        let mut rig = rig.after_power_loss();
        assert_eq!((rig.lag(), rig.failing()), ((1, 0, 1), (1, 0)));
        assert_eq!(rig.report().subscriptions[0].stuck[0].order_key, "a");
        rig.open(1, 3);
        rig.pass(SECOND * 59);
        assert_eq!((rig.bodies(1), rig.core.state.pins.queues().count()), (vec![], 1));
        rig.pass(SECOND);
        assert_eq!(rig.bodies(1), ["a1#2"]);
        rig.ack(1, 0, 0..1);
        assert_eq!((rig.bodies(1), rig.core.state.pins.queues().count()), (vec!["a2".into()], 0));
    }
}

#[test]
fn a_late_ack_does_not_let_the_next_message_pass_the_new_holder() {
    let mut rig = ordered(Order::Key, None);
    rig.open(1, 30);
    send(&mut rig, 0, &["a1"]);
    send(&mut rig, 0, &["a2"]);
    rig.crash(1);
    rig.open(2, 30);
    assert_eq!(rig.settle(3, Settle { acked: vec![(0, 0..1)], ..rig.settlement(3) }), [(0, 0..1)]);
    assert_eq!(rig.bodies(2), ["a1#2"]);
    rig.ack(2, 0, 0..1);
    assert_eq!(rig.bodies(2), ["a2"]);
}

#[test]
fn with_a_limit_a_queue_goes_on_past_a_dead_letter() {
    let mut rig = ordered(Order::Queue, Some(1));
    send(&mut rig, 0, &["a", "b"]);
    rig.open(1, 30);
    rig.fail(1, 0, 0..1);
    send(&mut rig, 0, &["c"]);
    send(&mut rig, 1, &["d"]);
    assert_eq!(rig.bodies(1), ["a", "b", "d"]);
    rig.pass(SECOND);
    rig.fail(1, 0, 0..1);
    assert_eq!((rig.bodies(1), rig.failing()), (vec!["a#2".into(), "b".into()], (0, 1)));
}

#[test]
fn a_queue_changes_hands_once_its_owner_has_finished_and_with_a_higher_token() {
    let mut rig = ordered(Order::Queue, None);
    rig.open(1, 30);
    send(&mut rig, 1, &["a"]);
    let before = rig.leased(1)[0].fencing_token;
    rig.open(2, 30);
    send(&mut rig, 1, &["b"]);
    send(&mut rig, 0, &["c"]);
    rig.pass(SECOND * 60);
    assert_eq!((rig.bodies(1), rig.bodies(2)), (vec!["c".into()], vec![]));
    rig.ack(1, 1, 0..1);
    assert!(
        matches!(rig.leased(2)[..], [Leased { queue: 1, fencing_token, .. }] if fencing_token > before)
    );
    let members = rig.report().subscriptions.remove(0).members;
    assert_eq!(Vec::from_iter(members.into_values().map(|member| member.queues)), [[0], [1]]);
}

#[test]
fn a_hung_key_does_not_keep_its_queue_from_changing_hands() {
    let mut rig = ordered(Order::Key, None);
    rig.open(1, 30);
    send(&mut rig, 1, &["a1"]);
    rig.open(2, 30);
    send(&mut rig, 1, &["b1", "a2"]);
    rig.pass(SECOND * 5);
    assert_eq!(rig.bodies(2), ["b1"]);
    rig.ack(1, 1, 0..1);
    assert_eq!(rig.bodies(2), ["a2"]);
}

#[test]
fn a_new_master_waits_for_the_last_owner_unless_it_returns_or_had_left() {
    for (had_left, successor, wait) in [(false, 2, 5), (false, 1, 0), (true, 2, 0)] {
        let mut rig = ordered(Order::Queue, None);
        rig.open(1, 30);
        send(&mut rig, 0, &["a"]);
        if had_left {
            rig.close(1);
        }
        rig.assert_state_can_be_saved();
        let mut rig = rig.after_power_loss();
        rig.open(successor, 30);
        for _ in 0..wait {
            assert_eq!(rig.bodies(successor), NOTHING);
            rig.pass(SECOND);
        }
        assert_eq!(rig.bodies(successor), ["a"]);
    }
}

#[test]
fn a_stuck_key_with_a_long_tail_is_looked_past() {
    let mut rig = ordered(Order::Key, None);
    let bodies: Vec<_> = (0..2000).flat_map(|_| ["a", "b"]).collect();
    send(&mut rig, 0, &bodies);
    rig.open(1, 30);
    rig.fail(1, 0, 0..1);
    (0..2000).for_each(|number| rig.ack(1, 0, 2 * number + 1..2 * number + 2));
    assert_eq!(
        (rig.bodies(1).concat(), rig.lag()),
        (format!("a{}", "b".repeat(2000)), (1999, 0, 0))
    );
}

#[test]
fn whatever_happens_each_key_has_one_run_out_and_comes_in_order() {
    for (seed, order) in (0..60).zip([Order::Key, Order::Queue].into_iter().cycle()) {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), ordered(order, None));
        // The offsets that are not acked, and the runs that are out, each under its queue and key.
        let mut open = BTreeMap::<(u32, u8), VecDeque<u64>>::new();
        let (mut out, mut ends) = (BTreeMap::<(u32, u8), (u64, Range<u64>)>::new(), [0, 0]);
        let strand = |queue, key: u8| (queue, if order == Order::Key { key } else { 0 });
        (0..3).for_each(|session| rig.open(session, 12));
        for step in 0.. {
            let (is_calm, session) = (step > 300, rng.u64(..3));
            let chosen = rng.choice(out.clone());
            match (if is_calm { 5 } else { rng.u8(..20) }, chosen) {
                (0..=3, _) => {
                    let (queue, keys) =
                        (rng.u32(..2), [(); 4].map(|()| rng.choice(["a", "b", "c"]).unwrap()));
                    send(&mut rig, queue, &keys);
                    for key in keys {
                        open.entry(strand(queue, key.as_bytes()[0]))
                            .or_default()
                            .push_back(ends[queue as usize]);
                        ends[queue as usize] += 1;
                    }
                }
                (4..=12, Some((id, (holder, run)))) => {
                    rig.ack(holder, id.0, run.start..run.start + 1);
                    open.get_mut(&id).unwrap().pop_front();
                    out.insert(id, (holder, run.start + 1..run.end));
                    out.retain(|_, (_, run)| !run.is_empty());
                }
                (13..=15, Some((id, (holder, run)))) => {
                    assert_eq!(rig.fail(holder, id.0, run.start..run.start + 1), [], "seed {seed}");
                    out.remove(&id);
                }
                (16 | 17, _) => {
                    if rng.bool() {
                        rig.crash(session)
                    } else {
                        rig.close(session)
                    }
                    out.retain(|_, (holder, _)| *holder != session);
                    rig.open(session, 12);
                }
                (18, _) => {
                    rig = rig.after_power_loss();
                    out.clear();
                    (0..3).for_each(|session| rig.open(session, 12));
                }
                _ => rig.pass(SECOND),
            }
            for holder in 0..3 {
                for Leased { found, queue, .. } in rig.leased(holder) {
                    let (id, run) =
                        (strand(queue, found.run.first().1[0]), found.offset.0..found.end().0);
                    assert!(
                        open[&id].iter().copied().take(run.clone().count()).eq(run.clone()),
                        "seed {seed}"
                    );
                    assert_eq!(out.insert(id, (holder, run)), None, "seed {seed}");
                }
            }
            if is_calm && open.values().all(VecDeque::is_empty) {
                break;
            }
            assert!(step < 1000, "seed {seed}: it has stalled");
        }
        assert_eq!((rig.lag(), rig.failing()), ((0, 0, 0), (0, 0)), "seed {seed}");
    }
}
