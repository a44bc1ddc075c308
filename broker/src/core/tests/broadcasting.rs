use super::*;

fn broadcasting() -> Rig {
    let rules = stored::Rules {
        broadcasting: true,
        max_retries: Some(1),
        retry_delays_ms: vec![1000],
        ..rules()
    };
    Rig::under(Flush::Sync, rules)
}

fn join(rig: &mut Rig, session: u64, durable: bool, start_at_end: bool) {
    let open = Operation::OpenConsumer(Open { durable, start_at_end, ..opening(session) });
    assert_eq!(rig.ask(SessionId(session), open), Ok(Outcome::Done));
}

fn members(rig: &mut Rig) -> Vec<(String, u64)> {
    rig.report()
        .subscriptions
        .remove(0)
        .members
        .into_iter()
        .map(|(name, member)| (name, member.behind))
        .collect()
}

#[test]
fn every_member_gets_every_message_from_where_it_joined() {
    let mut rig = broadcasting();
    rig.send(0, &["a"]);
    join(&mut rig, 1, false, false);
    join(&mut rig, 2, false, true);
    rig.send(0, &["b"]);
    assert_eq!((rig.bodies(1).concat(), rig.bodies(2).concat()), ("ab".into(), "b".into()));
    rig.ack(1, 0, 0..1);
    let bounds = rig.ask(PRODUCER, Operation::Bounds { topic: TOPIC, group: Some(GROUP) });
    assert!(matches!(bounds, Ok(Outcome::Bounds { queues, .. }) if queues[0].floor.0 == 1));
    rig.assert_state_can_be_saved();

    let mut rig = rig.after_power_loss();
    rig.send(0, &["c"]);
    [1, 2].into_iter().for_each(|session| join(&mut rig, session, false, true));
    assert_eq!([rig.bodies(1), rig.bodies(2)], [["b", "c"], ["b", "c"]]);
}

#[test]
fn a_failure_is_retried_for_its_member_alone() {
    let mut rig = broadcasting();
    [1, 2].into_iter().for_each(|session| join(&mut rig, session, false, false));
    rig.send(0, &["a"]);
    rig.ack(2, 0, 0..1);
    rig.fail(1, 0, 0..1);
    rig.expire_before(0, 1);
    rig.pass(Duration::from_secs(1));
    rig.fail(1, 0, 0..1);
    assert_eq!(
        (rig.bodies(1).concat(), rig.bodies(2).concat(), rig.failing()),
        ("aa#2".into(), "a".into(), (0, 1))
    );
    let replay = Operation::ReleaseDead {
        group: GROUP,
        offsets: vec![(0, 0..1)],
        epoch: None,
        replay: true,
    };
    assert_eq!(cause(Some(rig.ask(PRODUCER, replay))), Cause::Conflict);
}

#[test]
fn members_are_forgotten_unless_they_are_durable_and_come_back() {
    let mut rig = broadcasting();
    (1..=3).for_each(|session| join(&mut rig, session, session == 3, false));
    rig.close(1);
    rig.crash(2);
    rig.close(3);
    rig.send(0, &["a"]);
    assert_eq!(members(&mut rig), [("m2".into(), 1), ("m3".into(), 1)]);
    (0..2).for_each(|_| rig.pass(Duration::from_secs(300)));
    assert_eq!((members(&mut rig), rig.lag()), (vec![("m3".into(), 1)], (1, 0, 0)));
    rig.pass(rig.config.retention);
    assert_eq!((members(&mut rig), rig.lag()), (vec![], (0, 0, 0)));
}
