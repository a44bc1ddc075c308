use super::*;

impl Rig {
    fn drain(&mut self) {
        self.version += 1;
        let view = View { revision: self.version, drain: Drain::All, ..(*self.core.view).clone() };
        self.input(Input::Catalog { version: self.version, changes: Vec::new(), view: Some(view) });
    }

    fn holdings(&mut self) -> Vec<(HoldingKind, u64)> {
        let Ok(Outcome::Holdings(holdings)) = self.ask(PRODUCER, Operation::Holdings) else {
            panic!("no holdings");
        };
        assert_eq!(holdings.revision, self.version);
        holdings.rows.iter().map(|row| (row.kind, row.messages)).collect()
    }
}

#[test]
fn a_draining_set_answers_repeats_and_fires_timers_but_stores_nothing_new() {
    let mut rig = Rig::new(Flush::Async);
    rig.ask(PRODUCER, numbered(0, 0, &["a"])).unwrap();
    let Operation::Append { mut targets, batch, .. } = append(0, &["later"]) else {
        unreachable!()
    };
    targets[0].delay = Some(Delay::For(Duration::from_secs(5)));
    rig.ask(PRODUCER, Operation::Append { targets, batch, numbering: None, mandatory: false })
        .unwrap();
    rig.drain();
    assert_eq!(status(Some(rig.ask(PRODUCER, numbered(0, 0, &["a"])))), Some((Status::Ok, 0)));
    for new in [numbered(1, 0, &["b"]), append(1, &["c"])] {
        assert_eq!(cause(Some(rig.ask(PRODUCER, new))), Cause::Draining);
    }
    assert_eq!(rig.holdings(), [(HoldingKind::Unacked, 1), (HoldingKind::Timers, 1)]);
    rig.pass(Duration::from_secs(6));
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["a", "later"]);
    rig.ack(1, 0, 0..2);
    assert_eq!(rig.holdings(), []);
}

#[test]
fn a_send_counts_before_it_is_committed_and_an_ack_only_after() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send(0, &["a"]);
    rig.open(1, 10);
    rig.stall_syncs = true;
    rig.begin(PRODUCER, append(1, &["b", "c"]));
    let ack = Settle { acked: vec![(0, 0..1)], ..rig.settlement(1) };
    rig.begin(SessionId(1), Operation::Settle(ack));
    rig.drain();
    assert_eq!(rig.holdings(), [(HoldingKind::Unacked, 1), (HoldingKind::Uncommitted, 2)]);
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(rig.holdings(), [(HoldingKind::Unacked, 2)]);
}

#[test]
fn a_broadcasting_group_holds_what_its_slowest_member_has_not_acked() {
    let mut rig = Rig::under(Flush::Async, stored::Rules { broadcasting: true, ..rules() });
    rig.send(0, &["a", "b", "c"]);
    (1..3).for_each(|session| rig.open(session, 10));
    rig.ack(1, 0, 0..3);
    rig.ack(2, 0, 0..1);
    assert_eq!(rig.holdings(), [(HoldingKind::Unacked, 2)]);
}

#[test]
fn a_broadcasting_group_that_remembers_no_member_vouches_for_no_message() {
    let mut rig = Rig::under(Flush::Async, stored::Rules { broadcasting: true, ..rules() });
    rig.send(0, &["a", "b", "c"]);
    assert_eq!(rig.holdings(), [(HoldingKind::Unsubscribed, 3)]);
}
