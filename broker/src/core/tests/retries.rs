use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn twice() -> Rig {
    Rig::under(
        Flush::Sync,
        stored::Rules { max_retries: Some(2), retry_delays_ms: vec![9_999, 29_999], ..rules() },
    )
}

fn reject(rig: &mut Rig, offsets: Range<u64>) {
    rig.fail_as(
        1,
        Failure {
            offsets: vec![(0, offsets)],
            reject: true,
            reason: "no".into(),
            ..Failure::default()
        },
    );
}

fn release(offsets: Range<u64>, replay: bool) -> Operation {
    Operation::ReleaseDead { group: GROUP, offsets: vec![(0, offsets)], epoch: None, replay }
}

/// As a cursor reads them: each one's body, and what its origin says.
fn dead_letters(rig: &mut Rig) -> Vec<String> {
    let (mut letters, mut offset) = (Vec::new(), QueueOffset(0));
    loop {
        let (positions, limit) = (
            vec![Position { queue: 0, offset, epoch: None }],
            Amount { messages: 100, bytes: 1 << 20 },
        );
        let read = Operation::Read(Read {
            topic: DEAD,
            positions,
            limit,
            wait: Duration::ZERO,
            expired: Expired::Skip(None),
        });
        let Ok(Outcome::Messages { runs, moved, .. }) = rig.ask(PRODUCER, read) else {
            panic!("no answer")
        };
        let Some(next) = runs.last().map(Found::end).or(moved.first().map(|(_, to)| *to)) else {
            return letters;
        };
        offset = next;
        letters.extend(runs.iter().flat_map(|found| found.run.messages()).map(|(entry, body)| {
            let (origin, body) = (entry.origin().unwrap(), String::from_utf8_lossy(body));
            format!(
                "{body} {}/{}/{} #{} {}",
                origin.topic, origin.queue, origin.offset, origin.attempts, origin.reason
            )
        }));
    }
}

#[test]
fn a_failure_follows_the_schedule_through_restarts_to_the_dead_letters() {
    let mut rig = twice();
    rig.send(1, &["a", "b"]);
    rig.open(1, 10);
    rig.ack(1, 1, 0..1);
    rig.fail(1, 1, 1..2);
    for (retry, wait, expected) in [(0, 10, "b#2"), (1, 30, "b#3")] {
        rig = rig.after_power_loss();
        rig.open(1, 10);
        rig.pass(SECOND * (wait - 1));
        assert_eq!((rig.bodies(1), rig.lag(), rig.failing()), (vec![], (0, 0, 0), (1, 0)));
        rig.pass(SECOND);
        assert_eq!(
            (rig.bodies(1), rig.lag(), rig.failing()),
            (vec![expected.into()], (0, 1, 0), (0, 0))
        );
        // So that it has to be read from the disk.
        rig.pass(SECOND * 60);
        rig.fail(1, RETRY_QUEUE, retry..retry + 1);
    }
    rig.assert_state_can_be_saved();
    let mut rig = rig.after_power_loss();
    assert_eq!((rig.lag(), rig.failing()), ((0, 0, 0), (0, 1)));
    assert_eq!(dead_letters(&mut rig), ["b orders/1/1 #3 busy"]);
}

#[test]
fn a_retry_goes_before_a_backlog_and_other_groups_see_none_of_it() {
    let (mut rig, other) = (twice(), GroupId(3));
    rig.catalog(stored::CatalogChange { groups: vec![group(other, false)], ..Default::default() });
    rig.send(0, &["a", "b", "c"]);
    rig.open(1, 1);
    rig.fail_as(1, Failure { offsets: vec![(0, 0..1)], delay: Some(SECOND), ..Failure::default() });
    rig.pass(SECOND * 2);
    rig.ack(1, 0, 1..2);
    rig.open_in(other, 2, Amount { messages: 10, bytes: 1000 });
    assert_eq!([rig.bodies(1), rig.bodies(2)], [["a", "b", "a#2"], ["a", "b", "c"]]);
}

#[test]
fn a_message_that_kills_its_consumers_dies_alone() {
    let mut rig = Rig::under(Flush::Sync, stored::Rules { max_retries: Some(4), ..rules() });
    rig.send(0, &["poison", "beside"]);
    for attempt in 1..=5 {
        rig.open(1, 10);
        let first = rig.leased(1).remove(0);
        assert_eq!((first.attempt, first.suspect), (attempt, attempt > 2));
        if first.suspect {
            rig.settle(1, Settle { begun: vec![(0, 0..1)], ..rig.settlement(1) });
        }
        rig.crash(1);
        rig = rig.after_power_loss();
    }
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["beside#3"]);
    assert_eq!(
        dead_letters(&mut rig),
        ["poison orders/0/0 #5 its consumer went away while at work on it"]
    );
}

#[test]
fn dead_letters_stay_until_each_is_replayed_or_purged_once() {
    let mut rig = twice();
    rig.send(0, &["a", "b", "c", "d"]);
    rig.open(1, 10);
    reject(&mut rig, 0..4);
    let starts = [(QueueId { topic: DEAD, number: 0 }, QueueOffset(4))].into();
    rig.input(Input::Expire(Expiry { before: Sequence(1), starts }));
    assert_eq!((rig.bodies(1).len(), rig.failing()), (4, (0, 4)));

    rig.pass(SECOND * 60);
    rig.stall_syncs = true;
    let tickets = [release(1..2, true), release(1..3, false), release(1..3, true)]
        .map(|order| rig.begin(PRODUCER, order));
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(
        tickets.map(|ticket| rig.answer(ticket)),
        [1, 1, 0].map(|count| Some(Ok(Outcome::Counted(count))))
    );
    assert_eq!(rig.bodies(1), ["b"]);
    assert_eq!(dead_letters(&mut rig), ["a orders/0/0 #1 no", "d orders/0/3 #1 no"]);
}

#[test]
fn another_group_reads_the_dead_letters_that_are_left() {
    let (mut rig, auditor) = (twice(), GroupId(3));
    rig.send(0, &["a", "b", "c", "d"]);
    rig.open(1, 10);
    reject(&mut rig, 0..4);
    rig.ask(PRODUCER, release(0..1, false)).unwrap();
    let mut reader = group(auditor, false);
    reader.subscriptions[0].topic_id = DEAD.0;
    rig.catalog(stored::CatalogChange { groups: vec![reader], ..Default::default() });
    let (credit, of) = (
        Amount { messages: 1, bytes: 1000 },
        Settle { group: auditor, topic: DEAD, ..rig.settlement(2) },
    );
    rig.ask(
        SessionId(2),
        Operation::OpenConsumer(Open { group: auditor, topic: DEAD, credit, ..opening(2) }),
    )
    .unwrap();
    rig.ask(PRODUCER, release(2..3, false)).unwrap();
    rig.settle(2, Settle { acked: vec![(0, 1..2)], ..of });
    assert_eq!((rig.bodies(2), rig.failing()), (vec!["b".into(), "d".into()], (0, 2)));
}

#[test]
fn with_a_full_disk_a_failed_message_waits_where_it_is() {
    let mut rig = twice();
    rig.send(0, &["a"]);
    rig.open(1, 10);
    rig.input(Input::Space(Space { total_bytes: 1 << 30, free_bytes: 1 << 20 }));
    rig.fail(1, 0, 0..1);
    assert_eq!((rig.bodies(1), rig.failing()), (vec!["a".into()], (1, 0)));
    rig.pass(SECOND * 10);
    assert_eq!(rig.delivered(1), [(0, 0, "a".into(), 2)]);
}

#[test]
fn retries_go_with_their_topic_and_dead_letters_do_not() {
    let mut rig = twice();
    rig.send(0, &["a", "b"]);
    rig.open(1, 10);
    rig.fail(1, 0, 0..1);
    reject(&mut rig, 1..2);
    rig.catalog(stored::CatalogChange { removed_topics: vec![TOPIC.0], ..Default::default() });
    assert_eq!(Vec::from_iter(rig.core.state.pins.queues()), [QueueId { topic: DEAD, number: 0 }]);
    assert_eq!(cause(Some(rig.ask(PRODUCER, release(0..9, true)))), Cause::Conflict);
    assert_eq!(rig.ask(PRODUCER, release(0..9, false)), Ok(Outcome::Counted(1)));
}
