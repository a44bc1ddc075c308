use super::*;

fn send(rig: &mut Rig, first: u64, settled_below: u64, bodies: &[&str]) -> Option<(Status, u64)> {
    status(Some(rig.ask(PRODUCER, numbered(first, settled_below, bodies))))
}

#[test]
fn a_repeat_gets_the_first_copys_offset_even_after_a_restart() {
    let mut rig = Rig::new(Flush::Async);
    rig.send(0, &["other"]);
    assert_eq!(send(&mut rig, 0, 0, &["a", "b"]), Some((Status::Ok, 1)));
    assert_eq!(send(&mut rig, 2, 0, &["c"]), Some((Status::Ok, 3)));
    let mut rig = rig.after_kill();
    assert_eq!(send(&mut rig, 0, 0, &["a", "b"]), Some((Status::Ok, 1)));
    assert_eq!(send(&mut rig, 2, 0, &["c"]), Some((Status::Ok, 3)));
    assert_eq!(cause(Some(rig.ask(PRODUCER, numbered(2, 0, &["c", "d"])))), Cause::Invalid);
    assert_eq!(rig.lag(), (4, 0, 0));
}

#[test]
fn a_repeat_waits_until_the_first_copy_is_safe() {
    let mut rig = Rig::new(Flush::Sync);
    rig.stall_syncs = true;
    let tickets = [0, 1].map(|session| rig.begin(SessionId(session), numbered(0, 0, &["a"])));
    assert_eq!(tickets.map(|ticket| rig.answer(ticket)), [None, None]);
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(tickets.map(|ticket| status(rig.answer(ticket))), [Some((Status::Ok, 0)); 2]);
    assert_eq!(rig.lag(), (1, 0, 0));
}

#[test]
fn a_batch_overtakes_only_those_that_were_given_up_and_they_stay_out() {
    let mut rig = Rig::new(Flush::Async);
    assert_eq!(cause(Some(rig.ask(PRODUCER, numbered(1, 0, &["b"])))), Cause::OutOfOrder);
    assert_eq!(send(&mut rig, 1, 1, &["b"]), Some((Status::Ok, 0)));
    assert_eq!(cause(Some(rig.ask(PRODUCER, numbered(0, 0, &["a"])))), Cause::OutcomeUnknown);
    assert_eq!(rig.lag(), (1, 0, 0));
}

#[test]
fn the_window_is_64_batches_and_an_hour() {
    let mut rig = Rig::new(Flush::Async);
    (0..65).for_each(|first| _ = send(&mut rig, first, 0, &["m"]));
    assert_eq!(cause(Some(rig.ask(PRODUCER, numbered(0, 0, &["m"])))), Cause::OutcomeUnknown);

    let mut other = 0;
    let mut repeat_after = |rig: &mut Rig, seconds| {
        rig.pass(Duration::from_secs(seconds));
        let Operation::Append { targets, batch, .. } = append(1, &["other"]) else {
            unreachable!()
        };
        let numbering = Some(Numbering { producer: [2; 16], first: other, settled_below: other });
        other += 1;
        rig.ask(PRODUCER, Operation::Append { targets, batch, numbering, mandatory: false })
            .unwrap();
        send(rig, 1, 1, &["m"])
    };
    assert_eq!(repeat_after(&mut rig, 3600), Some((Status::Ok, 1)));
    assert_eq!(repeat_after(&mut rig, 1), Some((Status::Ok, 65)));
}
