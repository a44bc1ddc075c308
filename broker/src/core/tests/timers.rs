use std::collections::BTreeMap;

use apogeemq_store::fs::FileSystem;

use super::*;

const MS: Duration = Duration::from_millis(1);

fn delayed(delay: Delay, bodies: &[&str]) -> Operation {
    let Operation::Append { targets, batch, numbering, .. } = append(0, bodies) else {
        unreachable!()
    };
    Operation::Append {
        targets: vec![Target { delay: Some(delay), ..targets[0] }],
        batch,
        numbering,
        mandatory: false,
    }
}

fn send_after(rig: &mut Rig, seconds: u64, bodies: &[&str]) {
    rig.ask(PRODUCER, delayed(Delay::For(Duration::from_secs(seconds)), bodies)).unwrap();
}

fn cancel(offsets: Range<u64>) -> Operation {
    Operation::CancelPending { topic: TOPIC, offsets: vec![(0, offsets)], epoch: None }
}

fn pending(rig: &mut Rig) -> Vec<String> {
    let (mut bodies, mut after) = (Vec::new(), None);
    loop {
        let Ok(Outcome::Messages { runs, .. }) =
            rig.ask(PRODUCER, Operation::ListPending { topic: TOPIC, after, limit: 2 })
        else {
            panic!("no list");
        };
        let Some(last) = runs.last() else { return bodies };
        let (queue, offset) = (crate::state::queue_of(last.queue), QueueOffset(last.end().0 - 1));
        after = Some(apogeemq_store::DueKey { time: last.due.unwrap(), queue, offset });
        bodies.extend(
            runs.iter().flat_map(|found| messages_of(found, 0)).map(|(_, _, body, _)| body),
        );
    }
}

#[test]
fn messages_come_in_the_order_of_their_times_and_never_early() {
    let mut rig = Rig::new(Flush::Async);
    rig.open(1, 10);
    rig.ask(PRODUCER, delayed(Delay::Level(2), &["level"])).unwrap();
    rig.ask(PRODUCER, delayed(Delay::Until(rig.now.wall.plus(MS * 700)), &["at"])).unwrap();
    rig.ask(PRODUCER, delayed(Delay::Until(Timestamp(0)), &["past"])).unwrap();
    send_after(&mut rig, 366 * 24 * 3600, &["year"]);
    assert_eq!(
        (rig.bodies(1), pending(&mut rig)),
        (vec!["past".into()], vec!["at".into(), "level".into(), "year".into()])
    );
    assert_eq!(rig.core.next_timer(rig.now), Some(MS * 700));
    rig.ack(1, 0, 0..1);
    for (wait, body, offset) in
        [(699, "at", 1), (4300, "level", 2), (366 * 24 * 3_600_000 - 5001, "year", 3)]
    {
        rig.pass(Duration::from_millis(wait));
        assert_eq!(rig.bodies(1), NOTHING);
        rig.pass(MS);
        assert_eq!(rig.bodies(1), [body]);
        rig.ack(1, 0, offset..offset + 1);
    }
}

#[test]
fn what_cannot_be_scheduled_is_refused() {
    let mut rig = Rig::new(Flush::Async);
    let too_far = [Delay::For(Duration::MAX), Delay::Until(Timestamp(u64::MAX))]
        .map(|delay| (delay, Cause::OverLimit));
    for (delay, expected) in
        [0, 19].map(|level| (Delay::Level(level), Cause::Invalid)).into_iter().chain(too_far)
    {
        assert_eq!(cause(Some(rig.ask(PRODUCER, delayed(delay, &["a"])))), expected);
    }
    let lane = crate::state::pending_lane(QueueId { topic: TOPIC, number: 0 });
    for queue in [lane, QueueId { topic: DEAD, number: 0 }] {
        let Operation::Append { batch, .. } = append(0, &["a"]) else { unreachable!() };
        let send = Operation::Append {
            targets: vec![Target { queue, delay: None, half: false }],
            batch,
            numbering: None,
            mandatory: false,
        };
        assert_eq!(cause(Some(rig.ask(PRODUCER, send))), Cause::Invalid);
    }
}

#[test]
fn a_message_is_cancelled_or_fired_but_not_both_even_before_either_is_committed() {
    let mut rig = Rig::new(Flush::Sync);
    send_after(&mut rig, 1, &["a", "b", "c"]);
    rig.stall_syncs = true;
    let early = rig.begin(PRODUCER, cancel(1..2));
    rig.pass(Duration::from_secs(2));
    let late = rig.begin(PRODUCER, cancel(0..u64::MAX));
    assert_eq!(rig.answer(late), None);
    rig.stall_syncs = false;
    rig.open(1, 10);
    assert_eq!(
        [early, late].map(|ticket| rig.answer(ticket)),
        [1, 0].map(|count| Some(Ok(Outcome::Counted(count))))
    );
    assert_eq!(rig.bodies(1), ["a", "c"]);
}

#[test]
fn they_fire_into_half_of_the_reserve_that_sends_may_not_touch() {
    let mut rig = Rig::new(Flush::Async);
    send_after(&mut rig, 1, &["a"]);
    rig.open(1, 10);
    for (free_bytes, expected) in [(100 << 20, ""), (200 << 20, "a")] {
        rig.input(Input::Space(Space { total_bytes: 1 << 40, free_bytes }));
        rig.pass(Duration::from_secs(2));
        assert_eq!(
            (cause(Some(rig.ask(PRODUCER, append(0, &["b"])))), &*rig.bodies(1).concat()),
            (Cause::DiskFull, expected)
        );
    }
}

#[test]
fn more_than_fits_in_memory_falls_due_at_once() {
    let (mut rig, padding) = (Rig::new(Flush::Async), "x".repeat(1 << 20));
    for number in (10..50).rev() {
        rig.ask(PRODUCER, delayed(Delay::For(MS * number), &[&format!("{number}{padding}")]))
            .unwrap();
    }
    rig.pass(MS * 100);
    rig.open(1, 100);
    let numbers: Vec<u32> = rig.bodies(1).iter().map(|body| body[..2].parse().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(10..50));
}

#[test]
fn an_unreadable_message_holds_up_no_other_and_fires_once_it_is_restored() {
    let mut rig = Rig::new(Flush::Async);
    send_after(&mut rig, 10, &["rotten"]);
    send_after(&mut rig, 11, &["sound"]);
    rig.open(1, 10);
    let file = rig.fs.open("/data/log/00000000000000000000.log".as_ref()).unwrap();
    let position =
        file.read(0, 4096).unwrap().windows(6).position(|bytes| bytes == b"rotten").unwrap() as u64;
    file.write(position, &[b"R"]).unwrap();
    (0..3).for_each(|_| rig.pass(Duration::from_secs(20)));
    assert_eq!(rig.bodies(1), ["sound"]);

    file.write(position, &[b"r"]).unwrap();
    let mut rig = rig.after_kill();
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["sound", "rotten"]);
}

#[test]
fn whatever_happens_each_message_fires_once_and_on_time_unless_it_was_cancelled() {
    for seed in 0..30 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(Flush::Sync));
        let (mut waiting, mut sent) = (BTreeMap::<u64, Timestamp>::new(), 0);
        rig.open(1, 1000);
        for _ in 0..200 {
            match rng.u8(..12) {
                0..=3 => {
                    let (wait, count) = (MS * rng.u32(1..30_000), rng.u64(1..4));
                    let bodies: Vec<_> =
                        (sent..sent + count).map(|number| format!("{number:2000}")).collect();
                    rig.ask(
                        PRODUCER,
                        delayed(
                            Delay::For(wait),
                            &bodies.iter().map(|body| &**body).collect::<Vec<_>>(),
                        ),
                    )
                    .unwrap();
                    waiting.extend(
                        (sent..sent + count).map(|number| (number, rig.now.wall.plus(wait + MS))),
                    );
                    sent += count;
                }
                4 => {
                    let offset = rng.u64(..=sent);
                    let was_waiting = waiting.remove(&offset).is_some();
                    assert_eq!(
                        rig.ask(PRODUCER, cancel(offset..offset + 1)),
                        Ok(Outcome::Counted(was_waiting.into()))
                    );
                }
                5 => {
                    rig.assert_state_can_be_saved();
                    rig = rig.after_power_loss();
                    rig.open(1, 1000);
                }
                6 => rig.now.wall = rig.now.wall.minus(MS * rng.u32(..15_000)),
                _ => rig.pass(MS * rng.u32(..5000)),
            }
            for (queue, offset, body, _) in rig.delivered(1) {
                let due = waiting.remove(&body.trim().parse().unwrap());
                assert!(due.is_some_and(|due| due <= rig.now.wall), "seed {seed}");
                rig.ack(1, queue, offset..offset + 1);
            }
            assert!(waiting.values().all(|&due| due > rig.now.wall), "seed {seed}");
        }
        assert_eq!(pending(&mut rig).len(), waiting.len(), "seed {seed}");
    }
}
