//! Groups that belong to one consumer.

use super::terms::direct;
use super::*;

const OWN: GroupId = GroupId(0);

fn opening_with(session: u64, keys: Option<&[&str]>) -> Operation {
    let temporary = Temporary { bindings: keys.map(direct), ..Temporary::default() };
    Operation::OpenTemporary(opening(session), temporary)
}

fn open(rig: &mut Rig, session: u64, keys: Option<&[&str]>) {
    assert_eq!(rig.ask(SessionId(session), opening_with(session, keys)), Ok(Outcome::Done));
}

#[test]
fn it_gets_what_is_sent_while_it_is_open_and_leaves_nothing_behind() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send_tagged(0, &["a/early"]);
    open(&mut rig, 1, None);
    open(&mut rig, 2, Some(&["a"]));
    rig.send_tagged(0, &["a/1", "b/2"]);
    let rebind = || Operation::Rebind { consumer: 1, bindings: direct(&["b"]) };
    assert_eq!(rig.ask(SessionId(2), rebind()), Ok(Outcome::Done));
    assert_eq!(rig.ask(SessionId(1), rebind()).unwrap_err().cause, Cause::Conflict);
    rig.send_tagged(0, &["a/3", "b/4"]);
    rig.input(whole_catalog(rig.version + 1, (*rig.core.view).clone(), rules()));
    rig.assert_state_can_be_saved();
    assert_eq!(rig.take_all(OWN, 1), ["a/1", "b/2", "a/3", "b/4"]);
    assert_eq!(rig.take_all(OWN, 2), ["a/1", "b/4"]);
    rig.close(1);
    rig.crash(2);
    assert_eq!(Vec::from_iter(rig.core.state.groups.keys()), [&GROUP]);
    let late = Settle { group: OWN, acked: vec![(0, 1..2)], ..rig.settlement(1) };
    assert_eq!(rig.ask(SessionId(1), Operation::Settle(late)).unwrap_err().cause, Cause::Reset);
}

#[test]
fn it_ends_with_its_master_and_with_a_session_that_goes_before_it_is_committed() {
    let mut rig = Rig::new(Flush::Sync);
    open(&mut rig, 1, None);
    let mut rig = rig.after_kill();
    rig.stall_syncs = true;
    rig.begin(SessionId(2), opening_with(2, None));
    rig.crash(2);
    rig.stall_syncs = false;
    rig.send(0, &["a"]);
    assert_eq!((rig.core.state.groups.len(), rig.bodies(2).len()), (1, 0));
}

#[test]
fn it_retries_in_place_and_drops_what_it_rejects() {
    let mut rig = Rig::new(Flush::Async);
    open(&mut rig, 1, None);
    rig.send(0, &["failed", "rejected"]);
    rig.delivered(1);
    let failure =
        |offsets, reject| Failure { offsets: vec![(0, offsets)], reject, ..Failure::default() };
    let failed = vec![failure(0..1, false), failure(1..2, true)];
    rig.settle(1, Settle { group: OWN, failed, ..rig.settlement(1) });
    rig.pass(Duration::from_secs(60));
    assert_eq!(rig.bodies(1), ["failed#2"]);
}

#[test]
fn nobody_else_can_use_it_and_a_topics_rules_bind_it() {
    let mut rig = Rig::new(Flush::Async);
    open(&mut rig, 1, None);
    let group = *rig.core.state.groups.keys().next_back().unwrap();
    let intruder = Operation::OpenConsumer(Open { group, ..opening(2) });
    assert_eq!(rig.ask(SessionId(2), intruder).unwrap_err().cause, Cause::UnknownGroup);
    let fanout = apogeemq_protocol::wire::Routing::Fanout.into();
    rig.set_topic(stored::TopicRules { routing: fanout, ..Default::default() });
    assert!(
        rig.ask(SessionId(2), opening_with(2, Some(&["a"]))).unwrap_err().reason.contains("fanout")
    );
    rig.set_topic(stored::TopicRules { point_to_point: true, ..Default::default() });
    assert_eq!(rig.ask(SessionId(2), opening_with(2, None)).unwrap_err().cause, Cause::Conflict);
}

#[test]
fn heavy_patterns_are_refused_until_others_have_gone() {
    use apogeemq_protocol::wire::{Binding, binding::Kind};
    let pattern = |n| Binding { kind: Some(Kind::Topic(format!("{n}.#{}", ".*".repeat(100)))) };
    let heavy = |session| {
        let bindings = Some((0..30).map(pattern).chain(direct(&["a"])).collect());
        Operation::OpenTemporary(opening(session), Temporary { bindings, ..Temporary::default() })
    };
    let mut rig = Rig::new(Flush::Async);
    open(&mut rig, 9, Some(&["a"]));
    for session in 1..4 {
        assert_eq!(rig.ask(SessionId(session), heavy(session)), Ok(Outcome::Done));
        assert!(rig.ask(SessionId(5), heavy(5)).unwrap_err().reason.contains("would weigh"));
        rig.send_tagged(0, &["a"]);
        assert_eq!([session, 9].map(|session| rig.bodies(session)), [["a"]; 2]);
        rig.close(session);
    }
}
