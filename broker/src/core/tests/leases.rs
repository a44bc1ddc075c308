use std::collections::BTreeMap;

use apogeemq_store::fs::FileSystem;

use super::*;

#[test]
fn credit_bounds_what_is_held_and_a_slow_message_holds_up_no_other() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b", "c", "d"]);
    rig.open(1, 2);
    assert_eq!((rig.bodies(1), rig.lag()), (vec!["a".into(), "b".into()], (2, 2, 0)));
    for (offset, next) in [(1, "c"), (2, "d")] {
        rig.ack(1, 0, offset..offset + 1);
        assert_eq!(rig.bodies(1), [next]);
    }
    assert_eq!(rig.lag(), (0, 2, 0));

    let mut rig = rig.after_kill();
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["a", "d"]);
}

#[test]
fn byte_credit_lets_one_message_of_any_size_through() {
    let (mut rig, large) = (Rig::new(Flush::Async), "x".repeat(5000));
    rig.send(0, &[&large, &large]);
    rig.open_in(GROUP, 1, Amount { messages: 100, bytes: 1000 });
    assert_eq!(rig.delivered(1).len(), 1);
    rig.ack(1, 0, 0..1);
    assert_eq!(rig.delivered(1).len(), 1);
}

#[test]
fn messages_come_in_the_order_of_the_log_from_memory_and_from_disk() {
    for cold in [false, true] {
        let mut rig = Rig::new(Flush::Async);
        let bodies: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        for (number, pair) in bodies.chunks(2).enumerate() {
            rig.send(u32::from(number % 3 == 0), &[&pair[0], &pair[1]]);
        }
        let mut rig = if cold { rig.after_kill() } else { rig };
        rig.pass(Duration::from_secs(if cold { 60 } else { 0 }));
        rig.open(1, 100);
        assert_eq!(rig.bodies(1), bodies);
    }
}

#[test]
fn a_burst_is_shared_by_more_consumers_than_there_are_queues() {
    let mut rig = Rig::new(Flush::Async);
    (1..=3).for_each(|session| rig.open(session, 100));
    rig.send(0, &["a", "b", "c", "d", "e", "f"]);
    assert_eq!([1, 2, 3].map(|session| rig.bodies(session).concat()), ["ab", "cd", "ef"]);
    ["g", "h", "i"].iter().for_each(|body| rig.send(1, &[body]));
    assert_eq!([1, 2, 3].map(|session| rig.bodies(session).concat()), ["g", "h", "i"]);
}

#[test]
fn only_a_clean_close_gives_messages_back_without_an_attempt() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a"]);
    (1..=3).for_each(|session| rig.open(session, 1));
    assert_eq!(
        rig.ask(SessionId(1), Operation::CloseConsumer { consumer: 1, is_returning: false }),
        Ok(Outcome::Done)
    );
    assert_eq!(rig.bodies(2), ["a"]);
    rig.input(Input::SessionEnded { session: SessionId(2), blameless: false });
    assert_eq!(rig.bodies(3), ["a#2"]);
    assert_eq!(rig.fail(1, 0, 0..1), [(0, 0..1)]);
    assert_eq!(rig.bodies(3), NOTHING, "only its holder can fail a message");
    rig.fail(3, 0, 0..1);
    assert_eq!(rig.bodies(3), ["a#3"]);

    let mut rig = rig.after_kill();
    rig.open(1, 1);
    assert_eq!(rig.bodies(1), ["a#3"]);
}

#[test]
fn a_message_held_too_long_is_delivered_again_and_a_late_ack_still_counts() {
    let mut rig = Rig::new(Flush::Async);
    rig.open(1, 2);
    rig.send(0, &["a"]);
    rig.pass(Duration::from_secs(60));
    rig.send(0, &["b"]);
    rig.open(2, 2);
    rig.pass(Duration::from_secs(14 * 60 - 1));
    assert_eq!((rig.bodies(1).concat(), rig.bodies(2).concat()), ("ab".into(), String::new()));
    rig.pass(Duration::from_secs(1));
    assert_eq!([rig.bodies(1), rig.bodies(2)].concat(), ["a#2"]);
    rig.ack(3, 0, 0..1);
    rig.pass(Duration::from_secs(60));
    assert_eq!([rig.bodies(1), rig.bodies(2)].concat(), ["b#2"]);
    assert_eq!(rig.lag(), (0, 1, 0));
}

#[test]
fn an_ack_from_before_a_cut_spares_the_messages_that_took_those_offsets() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["kept"]);
    rig.pass(Duration::from_secs(1));
    rig.send(0, &["lost"]);
    let late = Settle { acked: vec![(0, 0..2)], ..rig.settlement(1) };
    let mut rig = rig.after_power_loss();
    rig.send(0, &["new"]);
    rig.settle(1, late);
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["new"]);
}

#[test]
fn an_ack_of_what_does_not_exist_is_refused() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a"]);
    for offsets in [(0, 0..2), (2, 0..0), (0, Range { start: 1, end: 0 }), (0, 0..u64::MAX)] {
        let settle =
            Operation::Settle(Settle { acked: vec![(0, 0..1), offsets], ..rig.settlement(1) });
        assert_eq!(cause(Some(rig.ask(SessionId(1), settle))), Cause::Invalid);
    }
    assert_eq!(rig.lag(), (1, 0, 0));
}

#[test]
fn a_group_that_starts_at_the_end_gets_exactly_what_follows_its_record() {
    let (mut rig, late) = (Rig::new(Flush::Sync), GroupId(3));
    rig.send(0, &["committed"]);
    rig.stall_syncs = true;
    rig.begin(PRODUCER, append(1, &["written"]));
    rig.catalog(stored::CatalogChange { groups: vec![group(late, true)], ..Default::default() });
    assert!(rig.core.outlook().answering_version < Some(rig.version));
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    rig.send(1, &["after"]);

    rig.catalog(stored::CatalogChange { groups: vec![group(late, true)], ..Default::default() });
    rig.open_in(late, 1, Amount { messages: 10, bytes: 1000 });
    assert_eq!(rig.bodies(1), ["after"]);
}

#[test]
fn retention_moves_a_group_on_and_counts_what_it_missed() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b", "c", "d"]);
    rig.open(1, 2);
    rig.ack(1, 0, 1..2);
    assert_eq!(rig.bodies(1), ["a", "b", "c"]);
    rig.expire_before(0, 3);
    assert_eq!(rig.lag(), (1, 0, 2));
    rig.fail(1, 0, 0..3);
    assert_eq!(rig.bodies(1), ["d"]);
    assert_eq!(rig.outputs, [(SessionId(1), Output::Expired { consumer: 1, messages: 2 })]);

    rig.input(Input::Tick);
    let mut rig = rig.after_kill();
    rig.expire_before(0, 4);
    rig.open(1, 2);
    assert_eq!(rig.outputs, [(SessionId(1), Output::Expired { consumer: 1, messages: 1 })]);
}

#[test]
fn an_extension_moves_the_end_of_a_lease_that_is_still_held() {
    let mut rig = Rig::under(Flush::Async, stored::Rules { consume_timeout_ms: 10_000, ..rules() });
    rig.send(0, &["a", "b"]);
    rig.open(1, 2);
    assert_eq!(rig.bodies(1), ["a", "b"]);
    let extend = |rig: &mut Rig, session| {
        let extended = vec![Extension { offsets: vec![(0, 1..2)], lease: Duration::from_secs(60) }];
        rig.settle(session, Settle { extended, ..rig.settlement(session) })
    };
    assert_eq!((extend(&mut rig, 1), extend(&mut rig, 2)), (vec![], vec![(0, 1..2)]));
    rig.pass(Duration::from_secs(59));
    assert_eq!(rig.bodies(1), ["a#2"]);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.bodies(1), ["b#2"]);
}

#[test]
fn lag_gives_the_age_of_the_oldest_message_that_waits() {
    let mut rig = Rig::new(Flush::Async);
    for body in ["a", "b", "c"] {
        rig.send(0, &[body]);
        rig.pass(Duration::from_secs(10));
    }
    let ages =
        |rig: &mut Rig| rig.report().queues.iter().map(|row| row.oldest_age_ms).collect::<Vec<_>>();
    assert_eq!(ages(&mut rig), [Some(30_000), None]);
    rig.open(1, 1);
    assert_eq!(ages(&mut rig), [Some(20_000), None]);
    assert!(matches!(&rig.outputs[..], [(_, Output::Delivery(Delivery { backlog: 2, .. }))]));
}

#[test]
fn a_member_that_comes_back_takes_the_place_of_its_old_consumer() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a"]);
    rig.open(1, 1);
    assert_eq!(rig.ask(SessionId(2), Operation::OpenConsumer(opening(1))), Ok(Outcome::Done));
    assert_eq!((rig.bodies(2), rig.ended()), (vec!["a#2".into()], vec![Cause::Conflict]));
}

#[test]
fn consumers_end_with_their_group() {
    let mut rig = Rig::new(Flush::Async);
    rig.open(1, 2);
    rig.catalog(stored::CatalogChange { removed_groups: vec![GROUP.0], ..Default::default() });
    assert_eq!(rig.ended(), [Cause::UnknownGroup]);
    rig.send(0, &["a"]);
    assert_eq!(rig.bodies(1), NOTHING);
}

#[test]
fn damage_is_neither_skipped_nor_served_and_other_queues_go_on() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["before"]);
    rig.send(0, &["rotten"]);
    rig.send(0, &["behind"]);
    rig.send(1, &["beside"]);
    rig.pass(Duration::from_secs(60));
    let file = rig.fs.open("/data/log/00000000000000000000.log".as_ref()).unwrap();
    let position =
        file.read(0, 4096).unwrap().windows(6).position(|bytes| bytes == b"rotten").unwrap();
    file.write(position as u64, &[b"R"]).unwrap();

    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["before", "beside"]);
    rig.ack(1, 0, 0..1);
    assert_eq!(rig.ended(), []);
    rig.ack(1, 1, 0..1);
    assert_eq!((rig.ended(), rig.lag()), (vec![Cause::Damaged], (2, 0, 0)));
}

#[test]
fn a_consumer_that_acks_without_reading_gets_no_more_until_it_reads() {
    let (mut rig, body) = (Rig::new(Flush::Async), "x".repeat(100_000));
    (0..100).for_each(|_| rig.send(0, &[&body]));
    rig.reading = false;
    rig.open(1, 1000);
    let unread = rig.delivered(1).len() as u64;
    assert!((30..45).contains(&unread), "{unread}");
    rig.ack(1, 0, 0..unread);
    assert_eq!(rig.delivered(1).len(), 0);
    rig.reading = true;
    rig.input(Input::Sent(SessionId(1), usize::MAX));
    assert_eq!(rig.delivered(1).len() as u64, 100 - unread);
}

#[test]
fn whatever_happens_each_message_has_one_holder_and_is_delivered_until_acked() {
    for seed in 0..40 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(Flush::Sync));
        let mut retries = 0;
        // The holder, if any, of each message that is not acked.
        let (mut unacked, mut ends) = (BTreeMap::<(u32, u64), Option<u64>>::new(), [0, 0]);
        let credit = |session: u64| 1 + 3 * session as u32;
        (0..3).for_each(|session| rig.open(session, credit(session)));
        for _ in 0..300 {
            let session = rng.u64(..3);
            let held: Vec<_> = unacked
                .iter()
                .filter(|(_, holder)| **holder == Some(session))
                .map(|(key, _)| *key)
                .collect();
            match (rng.u8(..20), rng.choice(held.iter().copied())) {
                (0..=3, _) => {
                    let (queue, count) = (rng.u32(..2), rng.u64(1..5));
                    rig.send(queue, &vec!["m"; count as usize]);
                    let end = &mut ends[queue as usize];
                    unacked.extend((*end..*end + count).map(|offset| ((queue, offset), None)));
                    *end += count;
                }
                (4..=13, Some((queue, offset))) => {
                    rig.ack(session, queue, offset..offset + 1);
                    unacked.remove(&(queue, offset));
                }
                (14..=16, Some((queue, offset))) => {
                    rig.fail(session, queue, offset..offset + 1);
                    unacked.remove(&(queue, offset));
                    unacked.insert((RETRY_QUEUE, retries), None);
                    retries += 1;
                }
                (17, _) => {
                    rig.input(Input::SessionEnded {
                        session: SessionId(session),
                        blameless: false,
                    });
                    unacked.extend(held.iter().map(|key| (*key, None)));
                    rig.open(session, credit(session));
                }
                (18, _) => {
                    rig.pass(rig.config.consume_timeout);
                    unacked.values_mut().for_each(|holder| *holder = None);
                }
                (19, _) => {
                    rig = rig.after_power_loss();
                    unacked.values_mut().for_each(|holder| *holder = None);
                    (0..3).for_each(|session| rig.open(session, credit(session)));
                }
                _ => {}
            }
            for session in 0..3 {
                for (queue, offset, ..) in rig.delivered(session) {
                    assert_eq!(
                        unacked.insert((queue, offset), Some(session)),
                        Some(None),
                        "seed {seed}"
                    );
                }
                assert!(
                    unacked.values().filter(|holder| **holder == Some(session)).count()
                        <= credit(session) as usize
                );
            }
            let in_flight = unacked.values().flatten().count();
            assert_eq!(in_flight, unacked.len().min(12), "seed {seed}: credit was left unused");
            let ((waiting, held, _), (retrying, _)) = (rig.lag(), rig.failing());
            assert_eq!(
                (waiting + retrying, held),
                ((unacked.len() - in_flight) as u64, in_flight as u64),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn an_open_that_is_read_late_does_not_displace_a_later_one() {
    let mut rig = Rig::new(Flush::Async);
    let mut open = |session, consumer, joined| {
        let open = Open { consumer, joined: Some(joined), ..opening(1) };
        rig.ask(SessionId(session), Operation::OpenConsumer(open)).map_err(|refused| refused.cause)
    };
    assert_eq!(open(1, 5, 77), Ok(Outcome::Done));
    assert_eq!(open(2, 4, 77), Err(Cause::Unavailable));
    assert_eq!(open(3, 9, 66), Err(Cause::Unavailable));
    assert_eq!(open(4, 6, 77), Ok(Outcome::Done));
    assert_eq!(open(5, 1, 88), Ok(Outcome::Done));
}

#[test]
fn offsets_that_a_settlement_repeats_are_looked_at_once() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b", "c"]);
    rig.open(1, 1);
    let offsets = || vec![(0, 0..2), (0, 1..3), (0, 0..3)];
    let extension = || Extension { offsets: offsets(), lease: Duration::ZERO };
    let failure = || Failure { offsets: offsets(), ..Failure::default() };
    for settle in [
        Settle { begun: offsets(), ..rig.settlement(1) },
        Settle { extended: vec![extension(), extension()], ..rig.settlement(1) },
        Settle { failed: vec![failure(), failure()], ..rig.settlement(1) },
    ] {
        assert_eq!(rig.settle(1, settle), [(0, 1..2), (0, 2..3)]);
    }
}
