//! Bindings, and mandatory sends.

use apogeemq_protocol::batch::Terms;

use super::terms::on_terms;
use super::*;

const OTHER: GroupId = GroupId(3);

fn bound(rules: stored::Rules, keys: &[&str]) -> Rig {
    let mut rig = Rig::under(Flush::Sync, rules);
    rig.remove_group(GROUP);
    rig.send_tagged(0, &["a/early"]);
    rig.bind(GROUP, keys);
    rig
}

fn mandatory(bodies: &[&str]) -> Operation {
    let messages = Vec::from_iter(bodies.iter().map(|body| (*body, Terms::default())));
    let Operation::Append { targets, batch, .. } = on_terms(0, &messages) else { unreachable!() };
    Operation::Append { targets, batch, numbering: None, mandatory: true }
}

fn unrouted(answer: Option<Answer>) -> Vec<u32> {
    let Some(Ok(Outcome::Stored { unrouted: Some(unrouted), .. })) = answer else {
        panic!("{answer:?}")
    };
    unrouted
}

#[test]
fn a_binding_counts_from_its_record_until_the_one_that_removes_it() {
    let mut rig = bound(rules(), &["a", "a"]);
    rig.send_tagged(0, &["a/1", "b/early", "a/2"]);
    rig.bind(GROUP, &["b"]);
    rig.send_tagged(1, &["a/late", "b/3"]);
    rig.assert_state_can_be_saved();
    assert_eq!(rig.lag(), (3, 0, 0));
    rig.open(1, 1);
    assert_eq!(rig.take_all(GROUP, 1), ["a/1", "a/2", "b/3"]);
    rig.send_tagged(0, &["c"]);
    assert!(rig.report().queues.iter().all(|row| row.floor == row.end && row.waiting == 0));
}

#[test]
fn an_idle_group_logs_nothing_and_wakes_for_its_own_messages_retries_and_returns() {
    let mut rig = bound(rules(), &["a"]);
    rig.open(1, 1);
    rig.open(2, 1);
    let end = rig.core.journal.end();
    rig.send_tagged(0, &["b"]);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.core.journal.end(), end.plus(1));
    rig.send_tagged(0, &["a"]);
    assert_eq!(rig.bodies(1), ["a"]);
    rig.crash(1);
    assert_eq!(rig.bodies(2), ["a#2"]);
    rig.fail(2, 0, 2..3);
    assert_eq!(rig.bodies(2), ["a#3"]);
}

#[test]
fn a_reset_replays_with_the_present_bindings() {
    let mut rig = bound(rules(), &["b"]);
    rig.send_tagged(0, &["a/1", "b/2"]);
    rig.bind(GROUP, &["a"]);
    let positions = vec![Position { queue: 0, offset: QueueOffset(0), epoch: None }];
    let reset = Reset { group: GROUP, topic: TOPIC, positions, drop_retries: false };
    assert_eq!(rig.ask(PRODUCER, Operation::Reset(reset)), Ok(Outcome::Done));
    rig.send_tagged(0, &["b/3", "a/4"]);
    rig.open(1, 1);
    assert_eq!(rig.take_all(GROUP, 1), ["a/early", "a/1", "a/4"]);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.lag(), (0, 0, 0));
}

#[test]
fn ordered_and_broadcasting_groups_may_be_bound() {
    let ordered = stored::Rules { order: stored::Order::Queue.into(), ..rules() };
    for rules in [ordered, stored::Rules { broadcasting: true, ..rules() }] {
        let mut rig = bound(rules, &["a"]);
        rig.ask(SessionId(1), Operation::OpenConsumer(Open { start_at_end: true, ..opening(1) }))
            .unwrap();
        rig.send_tagged(0, &["a/1", "b", "a/2"]);
        assert_eq!(rig.take_all(GROUP, 1), ["a/1", "a/2"]);
        assert_eq!(rig.lag(), (0, 0, 0));
        rig.assert_state_can_be_saved();
    }
}

#[test]
fn retention_counts_only_what_was_routed() {
    let mut rig = bound(rules(), &["a"]);
    rig.send_tagged(0, &["a/1", "b", "b", "a/2"]);
    rig.open(1, 1);
    rig.close(1);
    rig.outputs.clear();
    rig.expire_before(0, 4);
    assert_eq!(rig.lag(), (1, 0, 1));
    rig.open(2, 9);
    assert_eq!(rig.bodies(2), ["a/2"]);
}

#[test]
fn a_mandatory_send_hears_what_no_binding_and_no_filter_took() {
    let mut rig = bound(rules(), &["a"]);
    let mut plain = group(OTHER, true);
    plain.subscriptions[0].filter = Some(stored::Filter { tags: "b".into(), ..Default::default() });
    rig.set_group(plain);
    let ticket = rig.begin(PRODUCER, mandatory(&["a", "c", "b", "d"]));
    assert_eq!(unrouted(rig.answer(ticket)), [1, 3]);

    // The answer goes by the bindings at the send's place in the log, committed by then or not.
    rig.stall_syncs = true;
    let before = rig.begin(PRODUCER, mandatory(&["a"]));
    rig.bind(GROUP, &[]);
    let after = rig.begin(PRODUCER, mandatory(&["a"]));
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!([before, after].map(|it| unrouted(rig.answer(it))), [vec![], vec![0]]);
}
