//! Operations in any order and on any offsets, as a confused client might send them.

use apogeemq_protocol::batch;

use super::*;
use crate::state::stored::Order;

fn operation(rig: &Rig, rng: &mut fastrand::Rng, session: u64) -> Operation {
    let (choice, yes, also) = (rng.u8(..24), rng.bool(), rng.bool());
    let mut some = || {
        let (queue, start) = (rng.choice([0, 0, 0, 1, RETRY_QUEUE]).unwrap(), rng.u64(..24));
        vec![(queue, start..start + rng.u64(..5))]
    };
    let (offsets, others, epoch) =
        (some(), some(), rng.choice([None, None, Some(Epoch(1))]).unwrap());
    let (wait, settle) =
        (Duration::from_secs(rng.u64(..3)), Settle { epoch, ..rig.settlement(session) });
    match choice {
        0..=3 => {
            let (mut run, transaction) = (
                RunBuilder::default(),
                Some(batch::Transaction { group: "g", check_after: Some(wait) }),
            );
            for _ in 0..3 {
                let attributes = Attributes {
                    order_key: rng.choice([None, Some("a"), Some("b")]).unwrap(),
                    transaction,
                    ..Attributes::default()
                };
                run.push(&MessageId::from_bytes([1; 16]), &attributes, b"m");
            }
            let targets = vec![Target {
                delay: yes.then_some(Delay::For(wait)),
                half: choice == 0,
                ..to(also.into())[0]
            }];
            Operation::Append {
                targets,
                batch: Batch::from_runs(&[run.finish().unwrap()]),
                numbering: None,
                mandatory: false,
            }
        }
        4..=6 => Operation::OpenConsumer(Open {
            durable: yes,
            start_at_end: also,
            ..opening(rng.u64(..3))
        }),
        7 => Operation::CloseConsumer { consumer: 1, is_returning: false },
        8..=9 => Operation::Settle(Settle { acked: offsets, ..settle }),
        10..=14 => {
            let failed = vec![Failure {
                offsets,
                delay: yes.then_some(wait),
                reject: choice == 10,
                ..Failure::default()
            }];
            Operation::Settle(Settle {
                failed,
                acked: if also { others } else { Vec::new() },
                ..settle
            })
        }
        15 => Operation::Settle(Settle {
            extended: vec![Extension { offsets, lease: wait }],
            ..settle
        }),
        16..=17 => Operation::Settle(Settle { begun: offsets, ..settle }),
        18 => {
            let positions =
                vec![Position { queue: yes.into(), offset: QueueOffset(rng.u64(..20)), epoch }];
            Operation::Reset(Reset { group: GROUP, topic: TOPIC, positions, drop_retries: also })
        }
        19 => Operation::CancelPending { topic: TOPIC, offsets, epoch },
        20 => Operation::ReleaseDead { group: GROUP, offsets, epoch, replay: yes },
        21 => Operation::Decide(Decide {
            by_operator: true,
            topic: TOPIC,
            epoch,
            commit: offsets,
            roll_back: if yes { others } else { Vec::new() },
        }),
        22 if yes => Operation::Recheck { topic: TOPIC, offsets, epoch },
        22 => {
            Operation::OfferChecks(Offer { checker: 2, group: "g".into(), topic: TOPIC, credit: 5 })
        }
        _ => Operation::Lag { group: None, topic: None },
    }
}

#[test]
fn all_are_answered_and_afterwards_the_group_can_finish_everything() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let order = rng.choice([Order::None, Order::Queue, Order::Key]).unwrap().into();
        let rules = stored::Rules {
            order,
            broadcasting: seed % 4 == 0,
            max_retries: Some(2),
            retry_delays_ms: vec![500],
            consume_timeout_ms: 4000,
            ..rules()
        };
        let (mut rig, mut tickets) = (Rig::under(Flush::Sync, rules), Vec::new());
        for _ in 0..400 {
            let session = rng.u64(..3);
            match rng.u8(..40) {
                0..=3 => rig.pass(Duration::from_millis(rng.u64(..3000))),
                4..=5 => rig.stall_syncs = rng.bool(),
                6 => rig.crash(session),
                7 if rng.u8(..4) == 0 => rig.expire_before(0, rng.u64(..12)),
                8 if rng.u8(..4) == 0 => (rig, tickets) = (rig.after_power_loss(), Vec::new()),
                _ => {
                    tickets.push(rig.begin(SessionId(session), operation(&rig, &mut rng, session)))
                }
            }
        }
        rig.stall_syncs = false;
        (0..3).for_each(|session| rig.crash(session));
        assert!(tickets.into_iter().all(|ticket| rig.answer(ticket).is_some()), "seed {seed}");

        rig.outputs.clear();
        (0..3).for_each(|session| rig.open(session, 1000));
        for _ in 0..10 {
            rig.pass(Duration::from_secs(1));
            while let Some((session, runs)) = (0..3)
                .map(|session| (session, rig.leased(session)))
                .find(|(_, runs)| !runs.is_empty())
            {
                runs.into_iter().for_each(|run| {
                    rig.ack(session, run.queue, run.found.offset.0..run.found.end().0)
                });
            }
        }
        let ((waiting, in_flight, _), (retrying, _)) = (rig.lag(), rig.failing());
        assert_eq!((waiting, in_flight, retrying), (0, 0, 0), "seed {seed}");
        rig.assert_state_can_be_saved();
    }
}
