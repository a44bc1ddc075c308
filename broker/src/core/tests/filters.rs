use super::*;

fn set_filter(rig: &mut Rig, tags: &str, oldest_version: u64) {
    let mut group = group(GROUP, false);
    group.subscriptions[0].filter =
        Some(stored::Filter { tags: tags.into(), selector: String::new(), oldest_version });
    rig.catalog(stored::CatalogChange { groups: vec![group], ..Default::default() });
}

/// One run, with a message for each character, which is its tag and its body.
fn tagged(tags: &str) -> Operation {
    let mut run = RunBuilder::default();
    for tag in tags.chars().map(String::from) {
        run.push(
            &MessageId::from_bytes([1; 16]),
            &Attributes { tag: Some(&tag), ..Attributes::default() },
            tag.as_bytes(),
        );
    }
    let batch = Batch::from_runs(&[run.finish().unwrap()]);
    Operation::Append { targets: to(0), batch, numbering: None, mandatory: false }
}

#[test]
fn rejected_messages_take_no_credit_and_stay_done_after_a_restart() {
    let mut rig = Rig::new(Flush::Async);
    set_filter(&mut rig, "a || b", 1);
    rig.ask(PRODUCER, tagged("xxabxaxx")).unwrap();
    assert_eq!(rig.lag(), (8, 0, 0), "an upper bound until a consumer has come by");
    rig.open(1, 2);
    assert_eq!(rig.bodies(1), ["a", "b"]);
    rig.ack(1, 0, 2..4);
    assert_eq!(rig.bodies(1), ["a"]);
    rig.input(Input::Tick);
    assert_eq!(rig.lag(), (0, 1, 0));

    let mut rig = rig.after_kill();
    set_filter(&mut rig, "", 2);
    rig.open(1, 10);
    assert_eq!(rig.delivered(1), [(0, 5, "a".into(), 1)]);
}

#[test]
fn what_is_rejected_while_the_disk_is_low_leaves_the_lag_too() {
    let mut rig = Rig::new(Flush::Async);
    set_filter(&mut rig, "a", 1);
    rig.ask(PRODUCER, tagged("xx")).unwrap();
    rig.input(Input::Space(Space { total_bytes: 1 << 30, free_bytes: 1 << 20 }));
    rig.open(1, 2);
    rig.input(Input::Tick);
    assert_eq!(rig.lag(), (0, 0, 0));
}

#[test]
fn a_long_run_of_rejected_messages_takes_several_turns() {
    let mut rig = Rig::new(Flush::Async);
    set_filter(&mut rig, "a", 1);
    rig.ask(PRODUCER, tagged(&("x".repeat(20_000) + "a"))).unwrap();
    let open = Operation::OpenConsumer(opening(1));
    rig.core.step(
        rig.now,
        Input::Operation(
            Ticket { session: SessionId(1), request: 0, weight: 0, send: None },
            apogeemq_node::Principal::server(),
            open,
            None,
        ),
    );
    let mut effects = Vec::new();
    rig.core.end_turn(rig.now, &mut effects).unwrap();
    assert!(matches!(
        effects[..],
        [Effect::Output(_, Output::Answer(..)), Effect::Continue(TOPIC)]
    ));

    rig.input(Input::Continue(TOPIC));
    assert_eq!(rig.delivered(1), [(0, 20_000, "a".into(), 1)]);
}

#[test]
fn a_consumer_is_ended_when_its_filter_is_no_longer_allowed() {
    let mut rig = Rig::new(Flush::Async);
    set_filter(&mut rig, "a", 1);
    let open = |version| {
        Operation::OpenConsumer(Open { filter_version: Some(version), ..opening(version) })
    };
    rig.ask(SessionId(1), open(1)).unwrap();
    set_filter(&mut rig, "b", 1);
    rig.ask(PRODUCER, tagged("ab")).unwrap();
    assert_eq!(rig.bodies(1), ["b"]);

    rig.ask(SessionId(2), open(2)).unwrap();
    set_filter(&mut rig, "b", 2);
    assert_eq!(rig.bodies(2), ["b"]);
    assert!(
        matches!(&rig.outputs[..], [(SessionId(1), Output::ConsumerEnded { cause, .. })] if cause.cause == Cause::Conflict)
    );
    assert_eq!(cause(Some(rig.ask(SessionId(1), open(1)))), Cause::Conflict);
}

#[test]
fn a_paused_group_is_delivered_nothing_and_may_still_ack() {
    let mut rig = Rig::new(Flush::Async);
    let pause = |rig: &mut Rig, paused| {
        rig.catalog(stored::CatalogChange {
            groups: vec![stored::Group { paused, ..group(GROUP, false) }],
            ..Default::default()
        });
    };
    rig.open(1, 1);
    rig.send(0, &["a", "b"]);
    pause(&mut rig, true);
    rig.ack(1, 0, 0..1);
    assert_eq!((rig.bodies(1), rig.lag()), (vec!["a".into()], (1, 0, 0)));
    rig.assert_state_can_be_saved();
    pause(&mut rig, false);
    assert_eq!(rig.bodies(1), ["b"]);
}
