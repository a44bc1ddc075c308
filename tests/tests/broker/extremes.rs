//! Every kind of request, with numbers that are nearly right or as wrong as they can be.

use apogeemq_protocol::batch::{Attributes, Transaction};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::target::Delay;
use apogeemq_protocol::wire::{self, Request, response};
use apogeemq_tests::Cluster;

use crate::support::{Raw, batch_of, connect, send, take};

fn request(rng: &mut fastrand::Rng) -> Kind {
    let (choice, yes, no) = (rng.u8(..22), rng.bool(), rng.bool());
    let mut n =
        || [0, 1, 1, 1, 2, 2, 3, 9, u32::MAX.into(), u64::MAX - 1, u64::MAX][rng.usize(..11)];
    let ranges = vec![wire::OffsetRange { queue: n() as u32, start: n(), end: n() }];
    let positions = vec![wire::Position { queue: n() as u32, offset: n(), epoch: n() }];
    let (consumer_id, group_id, topic_id, epoch, limit, max_bytes) =
        (n(), n(), n(), n(), n() as u32, n());
    let settle = wire::Settle {
        group_id,
        topic_id,
        epoch,
        consumer_id,
        generation: n() % 3,
        ..Default::default()
    };
    let delays = [Delay::DelayMs(n()), Delay::DeliverAtMs(n()), Delay::DelayLevel(limit)];
    match choice {
        0 => Kind::Send(wire::Send {
            targets: vec![wire::Target {
                half: no,
                topic_id,
                queue: n() as u32,
                delay: delays.get(n() as usize).copied(),
            }],
            numbering: yes.then(|| wire::Numbering {
                producer: vec![1; 16],
                first: n(),
                settled_below: n(),
            }),
            mandatory: false,
        }),
        1 if yes => Kind::Settle(wire::Settle { acked: ranges, ..settle }),
        1 => Kind::Settle(wire::Settle { begun: ranges, ..settle }),
        2 if yes => Kind::Settle(wire::Settle {
            extended: vec![wire::Extension { ranges, lease_ms: n() }],
            ..settle
        }),
        2 => {
            let failed = vec![wire::Failure {
                ranges,
                delay_ms: Some(n()),
                reject: no,
                reason: "é".repeat(600),
                expired: false,
            }];
            Kind::Settle(wire::Settle { failed, ..settle })
        }
        3 => Kind::Read(wire::Read {
            topic_id,
            positions,
            max_messages: limit,
            max_bytes,
            wait_ms: 0,
            group_id: 0,
            with_expired: false,
        }),
        4 if yes && no => Kind::Rebind(wire::Rebind { consumer_id, bindings: bindings(n()) }),
        4 => Kind::OpenConsumer(wire::OpenConsumer {
            filter_version: n(),
            consumer_id,
            group_id,
            topic_id,
            max_messages: limit,
            max_bytes,
            member: n().to_string(),
            durable: yes,
            start_at_end: no,
            joined_us: n(),
            temporary: (group_id == 0).then(|| wire::Temporary {
                filter: None,
                bound: yes,
                bindings: bindings(n()),
            }),
        }),
        5 if yes => {
            let (generation, delay) = (n(), delays.get(n() as usize).copied());
            let acks = wire::Acks { consumer_id, group_id, topic_id, epoch, generation, ranges };
            let target = wire::Target { topic_id, queue: n() as u32, delay, half: n() == 0 };
            let (producer, first) = (vec![2; 16], n());
            Kind::Transact(wire::Transact {
                targets: vec![target; n() as usize % 3],
                acks: vec![acks; n() as usize % 3],
                numbering: Some(wire::Numbering { producer, first, settled_below: first }),
                withdraw: no,
            })
        }
        5 => Kind::CloseConsumer(wire::CloseConsumer { consumer_id, returning: false }),
        6 => Kind::FindOffsets(wire::FindOffsets { topic_id, time_ms: n() }),
        7 => Kind::Progress(wire::Progress { written: n(), synced: n(), unfit: false }),
        8 => Kind::Follow(wire::Follow { epoch, ..wire::Follow::default() }),
        9 => {
            Kind::FetchRecords(wire::FetchRecords { peer: None, sequence: n(), uncommitted: true })
        }
        10 if yes && no => {
            Kind::OpenReplyAddress(wire::OpenReplyAddress { key: vec![1; 31 + n() as usize % 3] })
        }
        10 if yes => {
            Kind::SendReply(wire::SendReply { address: "reply:".repeat(n() as usize % 1000) })
        }
        10 => Kind::SwitchMaster(wire::SwitchMaster { successor: Some(limit) }),
        11 if no && yes => Kind::PurgeTopic(wire::PurgeTopic { topic_id }),
        11 => {
            Kind::ResetGroup(wire::ResetGroup { group_id, topic_id, positions, drop_retries: yes })
        }
        12 => {
            let after = Some(wire::PendingPlace { due_ms: n(), queue: n() as u32, offset: n() });
            Kind::ListPending(wire::ListPending { topic_id, after, limit })
        }
        13 => Kind::CancelPending(wire::CancelPending { topic_id, ranges, epoch }),
        14 if no => {
            use wire::send_back::Fate;
            let fate = [Fate::Dead(yes), Fate::RetryAtMs(n())].get(n() as usize % 3).copied();
            let (topic, attempts) = ("t".repeat(n() as usize % 200), vec![limit; n() as usize % 3]);
            let reason = "é".repeat(n() as usize % 2000);
            Kind::SendBack(wire::SendBack { group_id, topic_id, topic, attempts, reason, fate })
        }
        14 => Kind::ReleaseDead(wire::ReleaseDead { group_id, ranges, epoch, replay: yes }),
        15 if yes => Kind::Decide(wire::Decide {
            topic_id,
            epoch,
            commit: ranges,
            roll_back: vec![],
            by_operator: true,
        }),
        15 => Kind::Decide(wire::Decide {
            topic_id,
            epoch,
            commit: vec![],
            roll_back: ranges,
            by_operator: false,
        }),
        16 if yes => Kind::Recheck(wire::Recheck { topic_id, epoch, ranges }),
        16 => Kind::OfferChecks(wire::OfferChecks {
            checker_id: consumer_id,
            producer_group: "g".into(),
            topic_id,
            credit: limit,
        }),
        17 | 18 => {
            let place = Some(wire::HalfPlace { topic_id, queue: n() as u32, offset: n() });
            if yes {
                Kind::GetTransaction(wire::GetTransaction { place, epoch })
            } else {
                Kind::ListTransactions(wire::ListTransactions {
                    topic_id,
                    parked_only: no,
                    after: place,
                    limit,
                })
            }
        }
        19 if yes && no => Kind::GetHealth(wire::GetHealth {}),
        19 => {
            use wire::trace_message::By;
            let needles = [By::Key("key-1".into()), By::MessageId("07".repeat(16))];
            let by = needles.get(n() as usize).cloned();
            Kind::TraceMessage(wire::TraceMessage { topic_id, by, limit })
        }
        21 => {
            let set = if limit == 0 { "other" } else { "broker-a" }.into();
            match (yes, no) {
                (true, true) => {
                    Kind::GetBackupPoint(wire::GetBackupPoint { set, with_state: n() > 1 })
                }
                (true, false) => Kind::CopyRecords(wire::CopyRecords { set, sequence: n() }),
                (false, true) => Kind::CopyPinned(wire::CopyPinned { set, start: n(), end: n() }),
                (false, false) => Kind::GetInventory(wire::GetInventory {}),
            }
        }
        _ if yes && no => Kind::GetHoldings(wire::GetHoldings {}),
        _ if yes => Kind::GetLag(wire::GetLag { topic_id, group_id }),
        _ => Kind::GetQueues(wire::GetQueues { topic_id, group_id }),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_with_extreme_numbers_are_all_answered() {
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    send(&client, 0..30).await;
    take(&client, "g", 1).await;
    let (mut raw, mut rng) =
        (Raw::open(&cluster.broker(0).address()).await, fastrand::Rng::with_seed(1));
    let attributes = Attributes {
        transaction: Some(Transaction { group: "g", check_after: None }),
        ..Attributes::default()
    };
    let (mut refused, mut served, mut purges) = (0, 0, Vec::new());
    for id in 1..6000 {
        let request = Request { id, catalog_version: 0, kind: Some(request(&mut rng)) };
        if matches!(request.kind, Some(Kind::PurgeTopic(_))) {
            purges.push(request);
            continue;
        }
        match raw.ask(&request, batch_of(&attributes, b"99")).await {
            response::Kind::Refusal(_) => refused += 1,
            _ => served += 1,
        }
    }
    assert!(refused > 500 && served > 500, "{refused} refused, {served} served");
    assert_eq!(take(&client, "fresh", 30).await, Vec::from_iter(0..30));

    // Last, since they take away the messages that show that the others did no harm.
    for purge in purges {
        raw.ask(&purge, batch_of(&attributes, b"99")).await;
    }
    assert_eq!(crate::support::lag(&client, "g").await, Some(0));
}

/// None, one or two, of which the second is of no kind.
fn bindings(number: u64) -> Vec<wire::Binding> {
    let kinds = [Some(wire::binding::Kind::Topic("#.".repeat(number as usize % 200))), None];
    kinds.into_iter().take(number as usize % 3).map(|kind| wire::Binding { kind }).collect()
}
