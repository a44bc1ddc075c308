//! What a consumer says to its broker.

use std::time::Duration;

use apogeemq_protocol::wire::{RefusalCode, request, response};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::leasing::*;
use crate::network::DONE;
use crate::{Rig, idle, route};

#[tokio::test(start_paused = true)]
async fn acks_leave_as_ranges_and_are_confirmed_before_the_consumer_closes() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 100);
    let mut deliveries = Vec::new();
    for _ in 0..10 {
        deliveries.push(consumer.try_next().await.unwrap().unwrap());
    }
    drop(deliveries.remove(4));
    deliveries.into_iter().rev().for_each(|delivery| drop(delivery.ack()));
    let closing = tokio::spawn(consumer.close());

    let [settle] = &broker.asked_until_idle().await[..] else { panic!("not one request") };
    assert_eq!(said(settle), "ack 0..4 5..10, retry 4..5 after 0");
    settle.answer(SETTLED);
    let close = broker.asked().await;
    assert!(matches!(close.kind, request::Kind::CloseConsumer(close) if !close.returning));
    close.answer(DONE);
    closing.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_closed_though_its_acks_have_used_up_the_time() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 5);
    drop(next(&mut consumer).await.ack());
    consumer.close().await.unwrap_err();
    let [_settle, close] = &broker.asked_until_idle().await[..] else { panic!("not two requests") };
    assert!(matches!(close.kind, request::Kind::CloseConsumer(_)));
}

#[tokio::test(start_paused = true)]
async fn a_lost_ack_reopens_the_consumer_so_that_its_credit_is_not_stuck() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 5);
    let confirmation = consumer.try_next().await.unwrap().unwrap().ack();
    broker.asked().await.refuse(RefusalCode::Unavailable, "not now");
    assert_eq!(said(&broker.asked().await), "ack 0..1");
    let error = confirmation.await.unwrap_err();
    assert_eq!(error.to_string(), "gave up after 10s: broker set set-0: not now");

    let close = broker.asked().await;
    assert!(matches!(close.kind, request::Kind::CloseConsumer(close) if close.returning));
    close.answer(DONE);
    let reopened = broker.asked().await;
    reopened.answer(DONE);
    idle().await;
    assert!(consumer.next().now_or_never().is_none(), "what was prefetched has gone back");
    deliver(&reopened, 1);
    let again = consumer.try_next().await.unwrap().unwrap();
    assert_eq!(again.offset(), 0);

    let (closed, ()) = tokio::join!(consumer.close(), async { broker.asked().await.answer(DONE) });
    assert_eq!(closed.unwrap_err().to_string(), error.to_string());
}

#[tokio::test(start_paused = true)]
async fn unconfirmed_acks_reach_the_new_master_before_the_consumer_does() {
    let mut rig = Rig::new().await;
    let (mut old, mut new) = (rig.network.host("a:1"), rig.network.host("a:2"));
    let (_, pushes) = rig.producer(&["a:1"]).await;
    let subscribe = rig.client.consumer("billing").topic("orders").subscribe();
    let (consumer, open) = tokio::join!(subscribe, admit(&mut rig.nameserver, &mut old));
    let mut consumer = consumer.unwrap();
    deliver(&open, 3);
    let lost = consumer.try_next().await.unwrap().unwrap().ack();
    drop(consumer.try_next().await);
    assert_eq!(said(&old.asked().await), "ack 0..1, retry 1..2 after 0");

    pushes.push_route(route(11, &["a:2"]));
    for code in [RefusalCode::NotMaster, RefusalCode::OutcomeUnknown] {
        let settle = new.asked().await;
        assert_eq!(said(&settle), "ack 0..1");
        settle.refuse(code, "not yet");
    }
    let settle = new.asked().await;
    assert!(matches!(&settle.kind, request::Kind::Settle(settle) if settle.epoch == 1));
    sleep(Duration::from_secs(1)).await;
    assert!(new.asked_until_idle().await.is_empty());
    settle.answer(SETTLED);
    lost.await.unwrap();

    let reopened = new.asked().await;
    reopened.answer(DONE);
    deliver(&reopened, 1);
    consumer.try_next().await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_its_master_ends_is_opened_again_within_milliseconds() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    end(&open, RefusalCode::NotMaster);
    let started = Instant::now();
    for _ in 0..5 {
        broker.asked().await.answer(DONE);
        broker.asked().await.refuse(RefusalCode::NotMaster, "not yet");
    }
    broker.asked().await.answer(DONE);
    let reopened = broker.asked().await;
    assert!((5..50).contains(&started.elapsed().as_millis()), "{:?}", started.elapsed());
    reopened.answer(DONE);
    deliver(&reopened, 1);
    consumer.try_next().await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_set_that_a_pushed_route_adds_is_attached() {
    let mut rig = Rig::new().await;
    let (mut a, mut b) = (rig.network.host("a:1"), rig.network.host("b:1"));
    let (_, pushes) = rig.producer(&["a:1"]).await;
    let subscribe = rig.client.consumer("billing").topic("orders").subscribe();
    let mut consumer = tokio::join!(subscribe, admit(&mut rig.nameserver, &mut a)).0.unwrap();

    pushes.push(response::Kind::Route(route(11, &["a:1", "b:1"])), Default::default());
    let open = b.asked().await;
    assert_eq!(open.catalog_version, 11);
    deliver(&open, 1);
    assert_eq!(consumer.try_next().await.unwrap().unwrap().broker(), "set-1");
}
