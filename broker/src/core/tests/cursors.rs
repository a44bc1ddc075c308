use super::*;

const READER: SessionId = SessionId(1);

fn read(offset: u64, epoch: Option<Epoch>, messages: u32) -> Operation {
    let positions = vec![Position { queue: 0, offset: QueueOffset(offset), epoch }];
    Operation::Read(Read {
        topic: TOPIC,
        positions,
        limit: Amount { messages, bytes: 1 << 20 },
        wait: Duration::from_secs(10),
        expired: Expired::Skip(None),
    })
}

/// The bodies, and then any offset that the reader was moved to.
fn result(answer: Option<Answer>) -> Vec<String> {
    let Some(Ok(Outcome::Messages { runs, moved, .. })) = answer else { panic!("{answer:?}") };
    let bodies = runs.iter().flat_map(|found| messages_of(found, 0)).map(|(_, _, body, _)| body);
    bodies.chain(moved.iter().map(|(_, offset)| format!("moved to {offset}"))).collect()
}

#[test]
fn a_read_waits_for_a_message_or_for_its_time() {
    let mut rig = Rig::new(Flush::Async);
    let (first, second) =
        (rig.begin(READER, read(0, None, 10)), rig.begin(READER, read(0, None, 1)));
    rig.send(1, &["elsewhere"]);
    assert_eq!(rig.answer(first), None);
    rig.send(0, &["a", "b"]);
    assert_eq!(
        (result(rig.answer(first)), result(rig.answer(second))),
        (vec!["a".into(), "b".into()], vec!["a".into()])
    );

    let ticket = rig.begin(READER, read(2, None, 10));
    rig.pass(Duration::from_secs(9));
    assert_eq!(rig.answer(ticket), None);
    rig.pass(Duration::from_secs(1));
    assert_eq!(result(rig.answer(ticket)), NOTHING);
}

#[test]
fn old_messages_come_from_the_disk() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b"]);
    rig.send(0, &["c", "d"]);
    rig.pass(Duration::from_secs(60));
    assert_eq!(result(Some(rig.ask(READER, read(1, None, 2)))), ["b", "c"]);
}

#[test]
fn a_cursor_past_a_cut_resumes_at_the_fork() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["kept"]);
    rig.pass(Duration::from_secs(1));
    rig.send(0, &["lost", "lost"]);
    let before = Some(rig.epoch());
    let mut rig = rig.after_power_loss();
    assert_eq!(result(Some(rig.ask(READER, read(3, before, 10)))), ["moved to 1"]);

    rig.send(0, &["x", "y", "z"]);
    assert_eq!(result(Some(rig.ask(READER, read(3, before, 10)))), ["moved to 1"]);
    assert_eq!(result(Some(rig.ask(READER, read(1, before, 10)))), ["x", "y", "z"]);
    assert_eq!(result(Some(rig.ask(READER, read(3, Some(rig.epoch()), 10)))), ["z"]);
}

#[test]
fn a_cursor_behind_retention_is_moved_on() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b", "c"]);
    rig.expire_before(0, 2);
    assert_eq!(result(Some(rig.ask(READER, read(0, None, 10)))), ["moved to 2"]);
}

#[test]
fn a_waiting_read_ends_with_its_topic_or_its_session() {
    let mut rig = Rig::new(Flush::Async);
    let (mine, other) =
        (rig.begin(READER, read(0, None, 1)), rig.begin(SessionId(2), read(0, None, 1)));
    rig.input(Input::SessionEnded { session: READER, blameless: false });
    assert_eq!((cause(rig.answer(mine)), rig.answer(other)), (Cause::Unavailable, None));
    rig.catalog(stored::CatalogChange { removed_topics: vec![TOPIC.0], ..Default::default() });
    assert_eq!(cause(rig.answer(other)), Cause::UnknownTopic);
}

#[test]
fn no_read_has_the_core_walk_through_all_of_a_kept_queue() {
    let (mut state, queue) =
        (Rig::new(Flush::Async).core.state, QueueId { topic: DEAD, number: 0 });
    state.pins.insert(queue, 0..1_000_000);
    let stretch = state.stretch(queue, QueueOffset(0), u32::MAX);
    assert!((1..10_000).contains(&stretch.end.0), "{stretch:?}");
}
