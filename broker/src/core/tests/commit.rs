use super::*;

#[test]
fn under_sync_flush_nothing_is_confirmed_or_seen_before_the_sync() {
    let mut rig = Rig::new(Flush::Sync);
    rig.open(1, 10);
    rig.stall_syncs = true;
    let ticket = rig.begin(PRODUCER, append(0, &["a"]));
    assert_eq!((rig.answer(ticket), rig.bodies(1), rig.lag()), (None, vec![], (0, 0, 0)));

    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(status(rig.answer(ticket)), Some((Status::Ok, 0)));
    assert_eq!(rig.bodies(1), ["a"]);
    assert_eq!(rig.after_power_loss().lag(), (1, 0, 0));
}

#[test]
fn sends_that_wait_together_share_one_write_and_one_sync() {
    let mut rig = Rig::new(Flush::Sync);
    (rig.stall_writes, rig.stall_syncs) = (true, true);
    let tickets: Vec<_> =
        (0..10).map(|session| rig.begin(SessionId(session), append(0, &["a"]))).collect();
    let Some(Effect::Write(first)) = rig.jobs.pop_front() else { panic!("no write") };
    rig.store.append(&first).unwrap();
    rig.input(Input::Written(rig.store.tip().next));
    assert!(
        matches!(rig.jobs.make_contiguous(), [Effect::Write(rest), Effect::Sync] if rest.len() == 9)
    );

    rig.stall_writes = false;
    rig.input(Input::Tick);
    assert!(matches!(rig.jobs.pop_front(), Some(Effect::Sync)) && rig.jobs.is_empty());
    rig.input(Input::Synced(rig.store.sync().unwrap()));
    for (offset, ticket) in (0..).zip(tickets) {
        assert_eq!(status(rig.answer(ticket)), Some((Status::Ok, offset)));
    }
}

#[test]
fn under_async_flush_a_power_cut_loses_only_the_last_interval() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["old"]);
    rig.pass(rig.config.flush_interval);
    rig.send(0, &["new"]);
    rig.pass(rig.config.flush_interval / 2);
    assert_eq!(
        Rig::on(rig.fs.after_kill(), rig.config.clone(), rig.version, (rules(), rig.now)).lag(),
        (2, 0, 0)
    );
    assert_eq!(rig.after_power_loss().lag(), (1, 0, 0));
}

#[test]
fn under_async_flush_a_few_megabytes_do_not_wait_for_the_interval() {
    let (mut rig, body) = (Rig::new(Flush::Async), "x".repeat(1 << 20));
    (0..5).for_each(|_| rig.send(0, &[&body]));
    assert_eq!(rig.after_power_loss().lag(), (4, 0, 0));
}

#[test]
fn a_stalled_disk_is_reported_for_what_it_is() {
    let mut rig = Rig::new(Flush::Sync);
    rig.stall_syncs = true;
    let written = rig.begin(PRODUCER, append(0, &["a"]));
    rig.stall_writes = true;
    let unwritten = rig.begin(PRODUCER, append(0, &["b"]));
    rig.pass(Duration::from_millis(4999));
    assert_eq!(rig.answer(written), None);
    rig.pass(Duration::from_millis(1));
    assert_eq!(status(rig.answer(written)), Some((Status::FlushDiskTimeout, 0)));
    assert_eq!(cause(rig.answer(unwritten)), Cause::OutcomeUnknown);

    (rig.stall_writes, rig.stall_syncs) = (false, false);
    rig.input(Input::Tick);
    assert_eq!((rig.answer(written), rig.answer(unwritten), rig.lag()), (None, None, (2, 0, 0)));
}

#[test]
fn a_filling_disk_refuses_sends_takes_acks_and_recovers() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a"]);
    rig.input(Input::Space(Space { total_bytes: 100 << 30, free_bytes: (256 << 20) + 1000 }));
    rig.send(0, &[&"b".repeat(800)]);
    assert_eq!(cause(Some(rig.ask(PRODUCER, append(0, &[&"c".repeat(800)])))), Cause::DiskFull);
    rig.ack(1, 0, 0..2);
    rig.input(Input::Space(Space { total_bytes: 100 << 30, free_bytes: 1 << 30 }));
    rig.send(0, &["d"]);
    assert_eq!(rig.lag(), (1, 0, 0));
}

#[test]
fn a_write_that_finds_the_disk_full_is_tried_again() {
    let mut rig = Rig::new(Flush::Async);
    rig.fs.set_capacity(0);
    let ticket = rig.begin(PRODUCER, append(0, &[&"a".repeat(100_000)]));
    assert_eq!(rig.answer(ticket), None);
    assert_eq!(cause(Some(rig.ask(PRODUCER, append(0, &["b"])))), Cause::DiskFull);
    rig.fs.set_capacity(1 << 30);
    rig.input(Input::Tick);
    assert_eq!(status(rig.answer(ticket)), Some((Status::Ok, 0)));
}

#[test]
fn a_batch_with_one_bad_queue_is_not_stored_at_all() {
    let mut rig = Rig::new(Flush::Async);
    let Operation::Append { batch, .. } = append(0, &["a"]) else { unreachable!() };
    let batch = Batch::from_runs(&[batch.runs()[0].clone(), batch.runs()[0].clone()]);
    let queue = |topic, number| Target {
        queue: QueueId { topic: TopicId(topic), number },
        delay: None,
        half: false,
    };
    for (targets, expected) in [
        (vec![queue(1, 0), queue(1, 2)], Cause::Invalid),
        (vec![queue(1, 0), queue(9, 0)], Cause::UnknownTopic),
        (vec![queue(1, 0)], Cause::Invalid),
    ] {
        assert_eq!(
            cause(Some(rig.ask(
                PRODUCER,
                Operation::Append {
                    targets,
                    batch: batch.clone(),
                    numbering: None,
                    mandatory: false,
                }
            ))),
            expected
        );
    }
    let answer = rig.ask(
        PRODUCER,
        Operation::Append {
            targets: vec![queue(1, 0); 2],
            batch,
            numbering: None,
            mandatory: false,
        },
    );
    assert!(
        matches!(answer, Ok(Outcome::Stored { offsets, .. }) if offsets == [QueueOffset(0), QueueOffset(1)])
    );
}

#[test]
fn a_catalog_from_a_nameserver_that_is_behind_deletes_nothing() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a"]);
    let empty = stored::CatalogChange { survivors: Some(Default::default()), ..Default::default() };
    rig.input(Input::Catalog { version: rig.version, changes: vec![empty.clone()], view: None });
    assert_eq!(rig.lag(), (1, 0, 0));

    rig.catalog(empty);
    assert!(rig.core.state.topics.is_empty() && rig.core.state.groups.is_empty());
}

#[test]
fn a_record_of_an_unknown_kind_stops_the_replay() {
    // One change, of kind 15.
    let draft = Draft { note: vec![0x0A, 0x02, 0x7A, 0x00], ..Draft::default() };
    let refusal = State::default().apply(&Record::new(Default::default(), draft)).unwrap_err();
    assert_eq!(refusal, "record 0 is of an unknown kind");
}

#[test]
fn a_checkpoint_and_a_replay_give_the_same_state() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["a", "b", "c", "d", "e"]);
    let mut rig = rig.after_kill();
    rig.ask(PRODUCER, numbered(0, 0, &["f"])).unwrap();
    rig.open(1, 10);
    rig.ack(1, 0, 2..3);
    rig.fail(1, 0, 3..5);
    rig.fail(1, 0, 4..6);
    rig.expire_before(0, 1);
    let state = rig.core.state.clone();
    assert_eq!(State::restore(&state.save(), state.tip).as_ref(), Ok(&state));

    let replayed =
        Rig::on(rig.fs.after_kill(), rig.config.clone(), rig.version, (rules(), rig.now));
    rig.store.checkpoint(state.tip, state.save(), Sequence(0), &state.pins).unwrap();
    let restored = rig.after_kill();
    assert_eq!(
        (&restored.core.state.topics, &restored.core.state.groups),
        (&state.topics, &state.groups)
    );
    assert_eq!(
        (&replayed.core.state.topics, &replayed.core.state.groups),
        (&state.topics, &state.groups)
    );
}

#[test]
fn a_lag_report_that_would_be_huge_is_refused_and_a_narrower_one_is_not() {
    let mut rig = Rig::new(Flush::Async);
    let topics = vec![stored::Topic {
        id: TOPIC.0,
        name: "orders".into(),
        queues: 1024,
        ..Default::default()
    }];
    let groups = (10..210).map(|id| group(GroupId(id), false)).collect();
    rig.catalog(stored::CatalogChange { topics, groups, ..Default::default() });
    assert_eq!(
        cause(Some(rig.ask(PRODUCER, Operation::Lag { group: None, topic: None }))),
        Cause::OverLimit
    );
    assert_eq!(rig.lag(), (0, 0, 0));
}

#[test]
fn a_catalog_that_gives_a_known_id_to_something_else_stops_the_broker_and_is_not_logged() {
    let topic =
        |id, name: &str| stored::Topic { id, name: name.into(), queues: 2, ..Default::default() };
    for change in [
        stored::CatalogChange { topics: vec![topic(TOPIC.0, "public")], ..Default::default() },
        stored::CatalogChange { topics: vec![topic(GROUP.0, "public")], ..Default::default() },
        stored::CatalogChange {
            groups: vec![group(GroupId(TOPIC.0), false)],
            ..Default::default()
        },
    ] {
        let mut rig = Rig::new(Flush::Async);
        let (end, version) = (rig.core.journal.end(), rig.version + 1);
        rig.core.step(rig.now, Input::Catalog { version, changes: vec![change], view: None });
        let error = rig.core.end_turn(rig.now, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("older copy"), "{error}");
        assert_eq!(rig.core.journal.end(), end);
    }
}
