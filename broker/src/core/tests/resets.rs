use super::*;

fn reset(offset: u64, drop_retries: bool) -> Operation {
    let positions = vec![Position { queue: 0, offset: QueueOffset(offset), epoch: None }];
    Operation::Reset(Reset { group: GROUP, topic: TOPIC, positions, drop_retries })
}

#[test]
fn an_ack_from_before_a_reset_does_not_undo_it() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send(0, &["a", "b", "c"]);
    rig.open(1, 10);
    rig.ack(1, 0, 0..2);
    let late = |rig: &mut Rig| {
        let settle = Settle { acked: vec![(0, 0..3)], generation: Some(1), ..rig.settlement(1) };
        cause(Some(rig.ask(SessionId(1), Operation::Settle(settle))))
    };
    rig.stall_syncs = true;
    let ticket = rig.begin(PRODUCER, reset(1, false));
    assert_eq!((rig.ended(), late(&mut rig)), (vec![Cause::Reset], Cause::Reset));
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!((rig.answer(ticket), late(&mut rig)), (Some(Ok(Outcome::Done)), Cause::Reset));

    let mut rig = rig.after_power_loss();
    assert_eq!(late(&mut rig), Cause::Reset);
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), ["b", "c"]);
}

#[test]
fn a_reset_to_the_end_can_skip_the_retries_too() {
    for (drop_retries, left) in [(false, 2), (true, 0)] {
        let mut rig = Rig::new(Flush::Sync);
        rig.send(0, &["a", "b", "c"]);
        rig.open(1, 2);
        rig.fail(1, 0, 0..1);
        rig.fail_as(
            1,
            Failure {
                offsets: vec![(0, 1..2)],
                delay: Some(Duration::from_secs(5)),
                ..Failure::default()
            },
        );
        assert_eq!(rig.ask(PRODUCER, reset(u64::MAX, drop_retries)), Ok(Outcome::Done));
        assert_eq!((rig.lag(), rig.failing()), ((0, 0, 0), (left, 0)));
        rig.pass(Duration::from_secs(6));
        rig.open(2, 10);
        assert_eq!(rig.bodies(2).len() as u64, left);
    }
}

#[test]
fn a_master_that_has_been_replaced_takes_no_offsets_of_its_successor() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send(0, &["a", "b"]);
    let epoch = Some(Epoch(rig.epoch().0 + 1));
    let ack = |end| Settle { acked: vec![(0, 0..end)], epoch, ..rig.settlement(1) };
    let positions = vec![Position { queue: 0, offset: QueueOffset(2), epoch }];
    let reset = Reset { group: GROUP, topic: TOPIC, positions, drop_retries: false };
    let operations =
        [Operation::Settle(ack(1)), Operation::Settle(ack(9)), Operation::Reset(reset)];
    let causes = operations.map(|it| rig.ask(PRODUCER, it).err().map(|refused| refused.cause));
    assert_eq!((causes, rig.lag()), ([Some(Cause::NotMaster); 3], (2, 0, 0)));
}
