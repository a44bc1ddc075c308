//! Higher priorities go first.

use super::terms::priority;
use super::*;

#[test]
fn higher_goes_first_across_queues_and_equals_keep_their_order() {
    let mut rig = Rig::new(Flush::Sync);
    rig.send_on(0, &[("low", priority(0)), ("usual 1", priority(4)), ("high 1", priority(7))]);
    rig.send(1, &["usual 2"]);
    rig.send_on(1, &[("high 2", priority(7)), ("top", priority(9))]);
    rig.assert_state_can_be_saved();
    let mut rig = rig.after_kill();
    rig.open(1, 1);
    assert_eq!(rig.take_all(GROUP, 1), ["top", "high 1", "high 2", "usual 1", "usual 2", "low"]);
    assert_eq!(rig.lag(), (0, 0, 0));
}

#[test]
fn what_is_given_back_or_retried_keeps_its_priority() {
    let mut rig = Rig::new(Flush::Async);
    rig.send_on(0, &[("low", priority(1)), ("high", priority(8))]);
    rig.open(1, 2);
    assert_eq!(rig.bodies(1), ["high", "low"]);
    rig.fail(1, 0, 0..1);
    rig.close(1);
    rig.send(0, &["usual"]);
    rig.open(2, 1);
    assert_eq!(rig.take_all(GROUP, 2), ["high", "usual", "low"]);
}

#[test]
fn an_ordered_group_keeps_its_order() {
    let order = stored::Order::Queue.into();
    let mut rig = Rig::under(Flush::Async, stored::Rules { order, ..rules() });
    rig.send_on(0, &[("first", priority(0)), ("second", priority(9))]);
    rig.open(1, 10);
    assert_eq!(rig.take_all(GROUP, 1), ["first", "second"]);
}

#[test]
fn a_bound_group_takes_its_own_messages_by_priority_whatever_happens_to_its_consumers() {
    for seed in 0..30 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(Flush::Async));
        rig.remove_group(GROUP);
        rig.bind(GROUP, &["a"]);
        let (mut waiting, mut sent) = (std::collections::BTreeSet::new(), 0);
        for session in 1..20 {
            for _ in 0..rng.usize(..4) {
                let mut messages = Vec::new();
                for _ in 0..rng.usize(1..20) {
                    let (tag, rank) = (["a", "b"][rng.usize(..2)], [0, 4, 4, 5, 9][rng.usize(..5)]);
                    sent += 1;
                    messages.push((format!("{tag}/{sent}"), priority(rank)));
                    waiting.extend((tag == "a").then(|| (9 - rank, sent, format!("a/{sent}"))));
                }
                rig.send_on(
                    rng.u32(..2),
                    &Vec::from_iter(messages.iter().map(|(it, terms)| (&**it, *terms))),
                );
            }
            assert_eq!(rig.lag().0, waiting.len() as u64, "seed {seed}");
            let credit = rng.usize(1..15);
            rig.open(session, credit as u32);
            let seen = rig.delivered(session);
            let expected = waiting.iter().take(credit).map(|it| &it.2);
            assert!(
                seen.iter().map(|it| &it.2).eq(expected),
                "seed {seed}: {seen:?} of {waiting:?}"
            );
            rig.close(session);
            for (queue, offset, body, _) in seen.into_iter().filter(|_| rng.bool()) {
                rig.ack(session, queue, offset..offset + 1);
                waiting.retain(|it| it.2 != body);
            }
            rig.assert_state_can_be_saved();
        }
    }
}
