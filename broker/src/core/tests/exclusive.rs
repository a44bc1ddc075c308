use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// With the members 3, 2 and 1, who have come in that order.
fn three_members() -> Rig {
    let mut rig = Rig::under(Flush::Sync, stored::Rules { exclusive: true, ..rules() });
    [3, 2, 1].into_iter().for_each(|session| rig.open(session, 30));
    rig
}

/// Who has been delivered something, and under which token, which must be one.
fn holder(rig: &mut Rig) -> Option<(u64, u64)> {
    let tokens = (1..=4).flat_map(|session| {
        rig.leased(session).into_iter().map(move |run| (session, run.fencing_token))
    });
    let mut tokens = BTreeSet::from_iter(tokens);
    assert!(tokens.len() <= 1, "{tokens:?}");
    tokens.pop_first()
}

#[test]
fn the_first_member_gets_every_queue_and_the_retries() {
    let mut rig = three_members();
    rig.send(0, &["a", "b"]);
    rig.send(1, &["c"]);
    assert_eq!(rig.bodies(3), ["a", "b", "c"]);
    rig.fail(3, 0, 0..1);
    rig.pass(SECOND);
    assert_eq!((rig.bodies(3), holder(&mut rig)), (vec!["a#2".into()], None));
}

#[test]
fn the_next_takes_over_at_once_after_a_close_and_later_after_a_loss() {
    let mut rig = three_members();
    rig.send(0, &["a"]);
    rig.send(1, &["b"]);
    let Some((3, first)) = holder(&mut rig) else { panic!() };
    rig.close(3);
    let Some((2, second)) = holder(&mut rig) else { panic!() };
    rig.crash(2);
    rig.open(4, 30);
    rig.pass(SECOND * 2);
    assert_eq!(holder(&mut rig), None);
    rig.pass(SECOND);
    let Some((1, third)) = holder(&mut rig) else { panic!() };
    assert!(0 < first && first < second && second < third);
}

#[test]
fn a_holder_that_closes_only_to_open_again_keeps_its_place() {
    let mut rig = three_members();
    rig.send(0, &["a"]);
    assert!(matches!(holder(&mut rig), Some((3, _))));
    let close = Operation::CloseConsumer { consumer: 1, is_returning: true };
    assert_eq!(rig.ask(SessionId(3), close), Ok(Outcome::Done));
    rig.pass(SECOND);
    assert_eq!(holder(&mut rig), None);
    rig.open(3, 30);
    rig.pass(SECOND * 3);
    assert!(matches!(holder(&mut rig), Some((3, _))));
}

#[test]
fn a_holder_that_returns_in_time_goes_on_under_a_new_token() {
    let mut rig = three_members();
    rig.send(0, &["a"]);
    let Some((3, first)) = holder(&mut rig) else { panic!() };
    rig.crash(3);
    rig.open(3, 30);
    assert_eq!(holder(&mut rig), None);
    rig.pass(SECOND * 3);
    assert!(matches!(holder(&mut rig), Some((3, second)) if second > first));
}

#[test]
fn a_new_master_waits_for_the_last_holder() {
    for (returns, next) in [(true, 3), (false, 1)] {
        let mut rig = three_members();
        rig.send(0, &["a"]);
        let mut rig = rig.after_kill();
        rig.open(1, 30);
        rig.pass(SECOND * 4);
        assert_eq!(holder(&mut rig), None);
        if returns {
            rig.open(3, 30)
        } else {
            rig.pass(SECOND)
        }
        assert_eq!(holder(&mut rig).unwrap().0, next);
    }
}
