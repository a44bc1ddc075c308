//! When each mode acks, and what it waits for.

use apogeemq_client::{AckMode, Consumer, Verdict};
use apogeemq_protocol::wire::{RefusalCode, request};
use tokio::sync::mpsc;

use crate::leasing::*;
use crate::network::{Asked, DONE, Host};
use crate::{Rig, idle};

async fn consumer_in(mode: AckMode) -> (Rig, Host, Consumer, Asked) {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let subscribe = billing(&rig).ack_mode(mode).subscribe();
    let (consumer, open) = tokio::join!(subscribe, admit(&mut rig.nameserver, &mut broker));
    (rig, broker, consumer.unwrap(), open)
}

async fn let_close(broker: &mut Host) {
    let asked = broker.asked().await;
    assert!(matches!(asked.kind, request::Kind::CloseConsumer(_)), "{asked:?}");
    asked.answer(DONE);
}

#[tokio::test(start_paused = true)]
async fn auto_acks_at_the_next_call_or_the_close_and_waits_for_the_confirmation() {
    let (_rig, mut broker, mut consumer, open) = consumer_in(AckMode::Auto).await;
    deliver(&open, 3);
    drop(next(&mut consumer).await);
    assert!(broker.asked_until_idle().await.is_empty(), "the work may not be done yet");
    assert!(is_quiet(&mut consumer).await && is_quiet(&mut consumer).await);
    confirm(&mut broker, "ack 0..1").await;
    assert_eq!(next(&mut consumer).await.offset(), 1);
    let (closed, ()) = tokio::join!(consumer.close(), async {
        confirm(&mut broker, "ack 1..2").await;
        let_close(&mut broker).await;
    });
    closed.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_on_after_an_automatic_ack_has_failed_and_its_close_tells() {
    let (_rig, mut broker, mut consumer, open) = consumer_in(AckMode::Auto).await;
    deliver(&open, 1);
    next(&mut consumer).await;
    assert!(is_quiet(&mut consumer).await);
    let mut asked = broker.asked().await;
    while let request::Kind::Settle(_) = asked.kind {
        asked.refuse(RefusalCode::Unavailable, "no room");
        asked = broker.asked().await;
    }
    asked.answer(DONE);
    deliver(&accept(&mut broker).await, 1);
    next(&mut consumer).await.ack();
    confirm(&mut broker, "ack 0..1").await;
    let (closed, ()) = tokio::join!(consumer.close(), let_close(&mut broker));
    assert!(closed.unwrap_err().to_string().contains("no room"));
}

#[tokio::test(start_paused = true)]
async fn lazy_acks_leave_together_and_a_dropped_consumer_fails_its_last_message() {
    let (_rig, mut broker, mut consumer, open) = consumer_in(AckMode::Lazy).await;
    deliver(&open, 9);
    for offset in 0..5 {
        assert_eq!(next(&mut consumer).await.offset(), offset);
    }
    confirm(&mut broker, "ack 0..4").await;
    drop(consumer);
    confirm(&mut broker, "retry 4..5 after 0").await;
    let_close(&mut broker).await;
}

#[tokio::test(start_paused = true)]
async fn one_call_settles_what_was_handed_out_and_is_not_settled() {
    let (_rig, mut broker, mut consumer, open) = consumer_in(AckMode::Cumulative).await;
    deliver(&open, 9);
    let [dropped, kept, rejected, _] = batch(&mut consumer, 4).await.try_into().unwrap();
    drop((dropped, rejected.reject("malformed")));
    confirm(&mut broker, "reject 2..3").await;
    let (acked, _) = tokio::join!(consumer.ack_all(), confirm(&mut broker, "ack 0..2 3..4"));
    acked.unwrap();
    assert!(kept.retry().await.unwrap_err().to_string().contains("already acked"));
    consumer.ack_all().await.unwrap();

    drop(batch(&mut consumer, 2).await);
    let (recovered, _) =
        tokio::join!(consumer.recover(), confirm(&mut broker, "retry 4..6 after 0"));
    recovered.unwrap();

    // What is unsettled at the close goes back with no failure.
    drop(next(&mut consumer).await);
    tokio::join!(consumer.close(), let_close(&mut broker)).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn modes_that_cannot_work_are_refused() {
    let (rig, _broker, consumer, _open) = consumer().await;
    for error in [consumer.ack_all().await, consumer.recover().await] {
        assert!(error.unwrap_err().to_string().contains("AckMode::Cumulative"));
    }
    let cumulative = billing(&rig).ack_mode(AckMode::Cumulative);
    let error = cumulative.listen(1, |_| async { Ok(Verdict::Success) }).await.unwrap_err();
    assert!(error.to_string().contains("a listener cannot have"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn only_an_automatic_listener_waits_for_each_confirmation() {
    for (mode, before_the_answer) in [(AckMode::Auto, 1), (AckMode::Lazy, 2)] {
        let mut rig = Rig::new().await;
        let (mut broker, (calls, handled)) = (rig.network.host("a:1"), mpsc::unbounded_channel());
        let listen = billing(&rig).ack_mode(mode).listen(1, move |_| {
            calls.send(()).unwrap();
            async { Ok(Verdict::Success) }
        });
        let (_listener, open) = tokio::join!(listen, admit(&mut rig.nameserver, &mut broker));
        deliver(&open, 2);
        let asked = broker.asked_until_idle().await;
        assert_eq!(handled.len(), before_the_answer);
        asked[0].answer(SETTLED);
        idle().await;
        assert_eq!(handled.len(), 2);
    }
}
