//! Times to live.

use apogeemq_protocol::batch::Terms;
use apogeemq_protocol::retries::EXPIRED_REASON;

use super::terms::ttl;
use super::*;

const FIRST: QueueId = QueueId { topic: TOPIC, number: 0 };

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn letters(rig: &mut Rig) -> Vec<String> {
    rig.read_all(QueueId { topic: DEAD, number: 0 }, 0, Expired::Skip(None))
}

/// Moves the wall clock alone, so that no sweep comes first.
fn jump(rig: &mut Rig, by: Duration) {
    rig.now.wall = rig.now.wall.plus(by);
}

#[test]
fn an_expired_message_becomes_a_dead_letter_that_can_be_replayed() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send_on(0, &[("a", ttl(1)), ("b", Terms::default()), ("c", ttl(9)), ("d", ttl(1))]);
    jump(&mut rig, seconds(2));
    rig.open(1, 1);
    assert_eq!(rig.take_all(GROUP, 1), ["b", "c"]);
    rig.pass(seconds(60));
    assert_eq!(letters(&mut rig), ["a", "d"]);

    let replay = Operation::ReleaseDead {
        group: GROUP,
        offsets: vec![(0, 0..2)],
        epoch: None,
        replay: true,
    };
    assert_eq!(rig.ask(PRODUCER, replay), Ok(Outcome::Counted(2)));
    let replayed = rig.leased(1).remove(0).found.run;
    let origin = replayed.first().0.origin().unwrap();
    assert_eq!((origin.reason, origin.offset, replayed.first().1), (EXPIRED_REASON, 0, &b"a"[..]));
}

#[test]
fn messages_expire_with_no_consumer_even_behind_those_that_live() {
    let mut rig = Rig::new(Flush::Async);
    rig.send_on(0, &[("a", Terms::default()), ("b", ttl(20)), ("c", ttl(10))]);
    rig.assert_state_can_be_saved();
    let mut rig = rig.after_kill();
    for (wait, expected) in [(10, &[][..]), (1, &["c"]), (8, &["c"]), (2, &["c", "b"])] {
        rig.pass(seconds(wait));
        assert_eq!(letters(&mut rig), expected);
    }
    assert_eq!(rig.lag(), (1, 0, 0));
}

#[test]
fn the_shorter_of_the_topics_and_the_messages_own_counts() {
    let mut rig = Rig::new(Flush::Async);
    rig.set_topic(stored::TopicRules { ttl_ms: 10_000, ..Default::default() });
    rig.send_on(0, &[("a", Terms::default()), ("b", ttl(60)), ("c", ttl(1))]);
    rig.pass(seconds(6));
    rig.send(0, &["d"]);
    assert_eq!(letters(&mut rig), ["c"]);
    rig.pass(seconds(6));
    assert_eq!(letters(&mut rig), ["c", "a", "b"]);
    rig.set_topic(stored::TopicRules { ttl_ms: 1000, ..Default::default() });
    rig.pass(seconds(1));
    assert_eq!(letters(&mut rig), ["c", "a", "b", "d"]);
}

#[test]
fn a_held_message_is_left_to_its_consumer_and_a_retry_does_not_start_its_life_again() {
    let mut rig =
        Rig::under(Flush::Async, stored::Rules { retry_delays_ms: vec![3000], ..rules() });
    rig.set_topic(stored::TopicRules { ttl_ms: 10_000, ..Default::default() });
    rig.send(0, &["acked", "failed", "returned", "unbegun"]);
    rig.open(1, 10);
    rig.pass(seconds(8));
    rig.fail(1, 0, 1..2);
    rig.pass(Duration::from_millis(2500));
    assert_eq!(letters(&mut rig), NOTHING);
    rig.ack(1, 0, 0..1);
    rig.fail_as(1, Failure { offsets: vec![(0, 3..4)], expired: true, ..Failure::default() });
    rig.close(1);
    (0..3).for_each(|_| rig.pass(seconds(1)));
    assert_eq!(letters(&mut rig), ["unbegun", "returned", "failed"]);
    assert_eq!((rig.lag(), rig.failing()), ((0, 0, 0), (0, 3)));
}

#[test]
fn what_a_group_would_not_have_taken_is_no_dead_letter_of_its() {
    let mut rig = Rig::new(Flush::Async);
    let mut filtered = group(GROUP, false);
    filtered.subscriptions[0].filter =
        Some(stored::Filter { tags: "a".into(), ..Default::default() });
    rig.set_group(filtered);
    rig.send_on(0, &[("b", ttl(1)), ("a/filtered", ttl(1))]);
    rig.pass(seconds(2));
    assert_eq!((letters(&mut rig), rig.lag()), (vec!["a/filtered".into()], (0, 0, 0)));
    rig.remove_group(GROUP);
    rig.bind(GROUP, &["a"]);
    rig.send_on(0, &[("b", ttl(1)), ("a/bound", ttl(1))]);
    rig.pass(seconds(2));
    assert_eq!(letters(&mut rig), ["a/filtered", "a/bound"]);
}

#[test]
fn a_cursor_skips_expired_messages_and_its_group_gets_each_as_one_letter() {
    let mut rig = Rig::new(Flush::Async);
    rig.send_on(0, &[("a", ttl(1)), ("b", ttl(5)), ("c", ttl(1))]);
    jump(&mut rig, seconds(2));
    assert_eq!(rig.read_all(FIRST, 0, Expired::Show), ["a", "b", "c"]);
    assert_eq!(rig.read_all(FIRST, 0, Expired::Skip(None)), ["b"]);
    assert_eq!(letters(&mut rig), NOTHING);
    for _ in 0..2 {
        assert_eq!(rig.read_all(FIRST, 0, Expired::Skip(Some(GROUP))), ["b"]);
        // As a stock client does every few seconds, with what it has finished.
        let commit = Operation::Commit { group: GROUP, queue: FIRST, offset: QueueOffset(0) };
        assert_eq!(rig.ask(PRODUCER, commit), Ok(Outcome::Done));
    }
    rig.pass(seconds(10));
    assert_eq!(letters(&mut rig), ["a", "c"]);
}

#[test]
fn on_a_full_disk_an_expired_message_waits_and_holds_up_no_other() {
    let mut rig = Rig::new(Flush::Async);
    rig.send_on(0, &[("a", ttl(1)), ("b", Terms::default())]);
    let space = rig.store.space().unwrap();
    rig.input(Input::Space(Space { free_bytes: 0, total_bytes: 1 << 30 }));
    rig.pass(seconds(2));
    rig.open(1, 1);
    assert_eq!((rig.take_all(GROUP, 1), rig.failing().1), (vec!["b".into()], 0));
    rig.input(Input::Space(space));
    rig.pass(seconds(2));
    assert_eq!((letters(&mut rig), rig.bodies(1)), (vec!["a".into()], Vec::new()));
}

#[test]
fn a_backlog_that_expires_at_once_is_buried_over_several_turns() {
    let mut rig = Rig::new(Flush::Async);
    let body = "x".repeat(2000);
    (0..30).for_each(|_| rig.send_on(0, &[(&*body, ttl(1)); 100]));
    rig.pass(seconds(10));
    assert_eq!((rig.lag(), rig.failing()), ((0, 0, 0), (0, 3000)));
}

#[test]
fn a_group_that_has_yet_to_choose_its_start_is_not_swept() {
    let mut rig = Rig::new(Flush::Async);
    let mut open = group(GROUP, false);
    open.subscriptions[0].open = true;
    rig.set_group(open);
    rig.send_on(0, &[("a", ttl(1))]);
    rig.pass(seconds(2));
    let cursor = rig.ask(PRODUCER, Operation::Cursor { group: Some(GROUP), queue: FIRST });
    assert!(matches!(cursor, Ok(Outcome::Cursor { committed: None, .. })), "{cursor:?}");
    assert_eq!(letters(&mut rig), NOTHING);
}

#[test]
fn on_a_full_disk_a_groups_cursor_is_answered_with_nothing_until_there_is_room() {
    let mut rig = Rig::new(Flush::Async);
    rig.send_on(0, &[("a", ttl(1)), ("b", Terms::default())]);
    let space = rig.store.space().unwrap();
    rig.input(Input::Space(Space { free_bytes: 0, total_bytes: 1 << 30 }));
    rig.pass(seconds(2));
    assert_eq!(rig.read_all(FIRST, 0, Expired::Skip(Some(GROUP))), NOTHING);
    rig.input(Input::Space(space));
    assert_eq!(rig.read_all(FIRST, 0, Expired::Skip(Some(GROUP))), ["b"]);
}

#[test]
fn scattered_lifetimes_are_all_found_but_only_so_many_pages_at_a_time() {
    let mut rig = Rig::new(Flush::Async);
    let mut page = vec![("lasting", ttl(3600)); 1024];
    page[500] = ("brief", ttl(10));
    (0..12).for_each(|_| rig.send_on(0, &page));
    rig.pass(seconds(1));
    let dead = [10, 1, 1].map(|wait| {
        rig.pass(seconds(wait));
        rig.failing().1
    });
    assert_eq!(dead, [5, 10, 12]);
}

/// A group's read of two expired messages and one that lives, while nothing can be committed.
fn read_behind_a_stalled_sync() -> (Rig, Ticket) {
    let mut rig = Rig::new(Flush::Sync);
    ["a", "b"].into_iter().for_each(|body| rig.send_on(0, &[(body, ttl(1))]));
    rig.send(0, &["c"]);
    jump(&mut rig, seconds(2));
    rig.stall_syncs = true;
    let read = Read {
        topic: TOPIC,
        positions: vec![Position { queue: 0, offset: QueueOffset(0), epoch: None }],
        limit: Amount { messages: 100, bytes: usize::MAX },
        wait: Duration::ZERO,
        expired: Expired::Skip(Some(GROUP)),
    };
    let ticket = rig.begin(PRODUCER, Operation::Read(read));
    (rig, ticket)
}

#[test]
fn a_groups_cursor_passes_expired_messages_only_once_their_letters_are_committed() {
    let (mut rig, ticket) = read_behind_a_stalled_sync();
    rig.pass(Duration::from_millis(500));
    assert_eq!(rig.answer(ticket), None);

    rig.stall_syncs = false;
    rig.input(Input::Continue(DEAD));
    let Some(Ok(Outcome::Messages { runs, .. })) = rig.answer(ticket) else { panic!("no answer") };
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.offset.0)), [2]);
    assert_eq!(letters(&mut rig.after_power_loss()), ["a", "b"]);
}

#[test]
fn a_read_that_letters_hold_up_for_long_is_answered_with_nothing() {
    let (mut rig, ticket) = read_behind_a_stalled_sync();
    rig.pass(seconds(2));
    let Some(Ok(Outcome::Messages { runs, skipped, .. })) = rig.answer(ticket) else {
        panic!("no answer")
    };
    assert_eq!((runs, skipped), (Vec::new(), Vec::new()));
}
