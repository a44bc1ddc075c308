//! Which runs, batches and queues delayed and keyed messages go into.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use apogeemq_client::{Message, Producer, Receipt, RefusalCode};
use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::wire::SendStatus::SendOk;
use apogeemq_protocol::wire::target::Delay::{DelayLevel, DelayMs, DeliverAtMs};
use futures_util::future::join_all;

use crate::network::{Asked, Host};
use crate::{Rig, idle, route};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Enqueues them all, and stores and returns the batches that they make.
async fn batches(
    producer: &Producer,
    broker: &mut Host,
    messages: impl IntoIterator<Item = Message>,
) -> Vec<Asked> {
    let (mut left, mut batches) = (0, Vec::new());
    for message in messages {
        producer.send_one_way(message).await.unwrap();
        left += 1;
    }
    while left > 0 {
        let send = broker.asked().await;
        left -= send.batch().message_count();
        send.store(SendOk);
        batches.push(send);
    }
    batches
}

#[tokio::test(start_paused = true)]
async fn delays_are_rounded_up_and_zero_is_none() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let (message, nanos) = (|| Message::new(""), Duration::from_nanos);
    for (message, delay) in [
        (message().delay(nanos(1)), Some(DelayMs(1))),
        (message().delay(MAX_DELAY), Some(DelayMs(366 * 86_400_000))),
        (message().deliver_at(UNIX_EPOCH + nanos(7_000_001)), Some(DeliverAtMs(8))),
        (message().deliver_at(UNIX_EPOCH - ms(5)), Some(DeliverAtMs(0))),
        (message().delay(ms(5)).delay_level(18), Some(DelayLevel(18))),
        (message().delay_level(3).delay(Duration::ZERO), None),
        (message().delay_level(0), None),
    ] {
        let pending = producer.enqueue(message).await;
        let send = broker.asked().await;
        send.store(SendOk);
        assert_eq!(send.send().targets[0].delay, delay);
        assert_eq!(pending.await.unwrap().is_pending(), delay.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_delay_fails_its_message_alone() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let (message, now) = (|| Message::new(""), SystemTime::now());
    for (message, code) in [
        (message().delay(MAX_DELAY + ms(1)), RefusalCode::OverLimit),
        (message().delay(Duration::MAX), RefusalCode::OverLimit),
        (message().deliver_at(now + 2 * MAX_DELAY), RefusalCode::OverLimit),
        (message().delay_level(19), RefusalCode::Invalid),
    ] {
        let error = producer.send_one_way(message).await.unwrap_err();
        assert_eq!(error.cause().unwrap().refusal_code(), Some(code), "{error}");
    }

    // The broker's clock decides about the one in the middle.
    let times = [now, now + MAX_DELAY - ms(1000), now];
    let sent = batches(&producer, &mut broker, times.map(|time| message().deliver_at(time))).await;
    assert!(sent.iter().all(|send| send.send().targets.len() == 1));
}

#[tokio::test(start_paused = true)]
async fn batches_of_different_due_times_are_small_and_spread_over_the_queues() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    // The body's size, how many different delays there are, and the most messages in a batch.
    for (size, delays, most) in [(1, 1000, 64), (10_000, 1000, 6), (10_000, 1, 25)] {
        let messages = (0..1000).map(|n| Message::new(vec![0; size]).delay(ms(1 + n % delays)));
        let sent = batches(&producer, &mut broker, messages).await;
        assert_eq!(sent.iter().map(|send| send.batch().message_count()).max(), Some(most));
        let targets = sent.iter().flat_map(|send| &send.send().targets);
        assert_eq!(BTreeSet::from_iter(targets.map(|target| target.queue)).len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_order_among_equal_delays_which_share_no_batch_with_plain_messages() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let messages = (0..6000).map(|n| Message::new(n.to_string()).order_key("k").delay(ms(n % 3)));
    let sent = batches(&producer, &mut broker, messages).await;
    assert!(sent.len() < 100, "{} batches", sent.len());

    let mut next = [0, 1, 2];
    for send in sent {
        let (targets, batch) = (&send.send().targets, send.batch());
        assert!(targets.len() == 1 || targets.iter().all(|target| target.delay.is_some()));
        for (target, run) in targets.iter().zip(batch.runs()) {
            let delay = if let Some(DelayMs(delay)) = target.delay { delay as usize } else { 0 };
            for (_, body) in run.messages() {
                assert_eq!(body, next[delay].to_string().as_bytes());
                next[delay] += 3;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_atomic_batch_stays_whole_and_in_its_place_whatever_its_delays() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let message = |delay| Message::new("").order_key("k").delay(ms(delay));
    let batches =
        [vec![message(0)], (0..200).map(|n| message(n % 100)).collect(), vec![message(0)]];
    let (receipts, runs) = tokio::join!(join_all(batches.map(|b| producer.send_batch(b))), async {
        let sent = broker.asked_until_idle().await;
        sent.iter().for_each(|send| send.store(SendOk));
        let last = if sent.len() < 3 { Some(broker.asked().await) } else { None };
        last.iter().for_each(|send| send.store(SendOk));
        sent.iter().chain(&last).map(|send| send.send().targets.len()).collect::<Vec<_>>()
    });
    assert_eq!(runs, [1, 100, 1]);
    let receipts = receipts[1].as_ref().unwrap();
    for (n, receipt) in (0..).zip(receipts) {
        assert_eq!((receipt.is_pending(), receipt.offset()), (n % 100 > 0, 100 + n / 100));
    }
    assert_eq!(BTreeSet::from_iter(receipts.iter().map(Receipt::queue)).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn keys_and_selectors_pass_over_keyless_queues() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, pushes) = rig.producer(&["a:1"]).await;
    let mut queues = async |producer: &Producer, key: Option<&str>| {
        let mut queues = Vec::new();
        for n in 0..20 {
            let message = key.iter().fold(Message::new(""), |m, k| m.order_key(format!("{k}{n}")));
            queues.push(batches(producer, &mut broker, [message]).await[0].send().targets[0].queue);
        }
        queues
    };
    let before = queues(&producer, Some("k")).await;

    let mut grown = route(11, &["a:1"]);
    let share = &mut grown.topic.as_mut().unwrap().shares[0];
    (share.queues, share.keyless_queues) = (7, 3);
    pushes.push_route(grown);
    idle().await;
    assert_eq!(queues(&producer, Some("k")).await, before);
    assert_eq!(BTreeSet::from_iter(queues(&producer, None).await).len(), 7);
    let last = producer.clone().queue_selector(|_, count| count - 1);
    assert_eq!(queues(&last, None).await, [3; 20]);
}
