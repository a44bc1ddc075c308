//! What a temporary consumer tells its brokers, and when.

use std::pin::pin;

use apogeemq_client::{Binding, Consumer, Event, Order, Start};
use apogeemq_protocol::wire::{self, RefusalCode, request, response};
use futures_util::FutureExt;

use crate::leasing::*;
use crate::network::{Asked, DONE, Host};
use crate::{Rig, idle, route};

/// A consumer on two sets that is bound to the key `a`.
async fn bound() -> (Rig, [Host; 2], Consumer, [Asked; 2]) {
    let mut rig = Rig::new().await;
    let [mut a, mut b] = ["a:1", "b:1"].map(|address| rig.network.host(address));
    let builder = rig.client.temporary_consumer().topic("orders").bind(Binding::direct("a"));
    let (consumer, opens) = tokio::join!(builder.subscribe(), async {
        let asked = rig.nameserver.asked().await;
        let get = wire::GetRoute { topic: "orders".into(), create: false };
        assert_eq!(asked.kind, request::Kind::GetRoute(get));
        asked.answer(response::Kind::Route(route(10, &["a:1", "b:1"])));
        [accept(&mut a).await, accept(&mut b).await]
    });
    (rig, [a, b], consumer.unwrap(), opens)
}

/// The next request, which must open a consumer with these keys or rebind one to them.
async fn stating(broker: &mut Host, keys: &[&str]) -> Asked {
    let asked = broker.asked().await;
    let bindings = match &asked.kind {
        request::Kind::Rebind(rebind) => &rebind.bindings,
        _ => &opening(&asked).temporary.as_ref().unwrap().bindings,
    };
    let kinds = keys.iter().map(|&key| wire::binding::Kind::Direct(key.into()));
    let expected = kinds.map(|kind| wire::Binding { kind: Some(kind) });
    assert_eq!(*bindings, Vec::from_iter(expected));
    asked
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_every_set_and_a_new_connection_has_it() {
    let (rig, [mut a, mut b], mut consumer, [on_a, _]) = bound().await;
    let mut events = rig.client.events();
    let mut bind = pin!(consumer.bind("orders", Binding::direct("b")));
    assert!((&mut bind).now_or_never().is_none());
    stating(&mut a, &["a", "b"]).await.answer(DONE);
    stating(&mut b, &["a", "b"]).await.hang_up();
    let again = stating(&mut b, &["a", "b"]).await;
    assert!(opening(&again).group_id == 0 && (&mut bind).now_or_never().is_none());
    again.answer(DONE);
    bind.await.unwrap();

    idle().await;
    let events = std::iter::from_fn(|| events.next().now_or_never().flatten());
    let gaps = events.filter_map(|event| match event {
        Event::Interrupted { member, broker, .. } => Some((member, broker)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(gaps), [(consumer.member().into(), "set-1".into())]);

    consumer.bind("orders", Binding::direct("b")).await.unwrap();
    consumer.unbind("orders", Binding::direct("c")).await.unwrap();
    deliver(&on_a, 1);
    next(&mut consumer).await.ack();
    assert_eq!(settle(&confirm(&mut a, "ack 0..1").await).group_id, 0);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_one_set_refuses_is_undone_on_the_others() {
    let (_rig, [mut a, mut b], consumer, _opens) = bound().await;
    let (refused, ()) = tokio::join!(consumer.bind("orders", Binding::direct("b")), async {
        stating(&mut a, &["a", "b"]).await.answer(DONE);
        stating(&mut b, &["a", "b"]).await.refuse(RefusalCode::OverLimit, "too many");
        stating(&mut a, &["a"]).await.answer(DONE);
    });
    assert!(refused.unwrap_err().to_string().contains("too many"));
    let (unbound, ()) = tokio::join!(consumer.unbind("orders", Binding::direct("a")), async {
        stating(&mut a, &[]).await.answer(DONE);
        stating(&mut b, &[]).await.answer(DONE);
    });
    unbound.unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_makes_no_sense_is_refused_before_any_server_is_asked() {
    let (mut rig, _broker, member, _open) = consumer().await;
    let temporary = || rig.client.temporary_consumer().topic("orders");
    for (builder, fault) in [
        (rig.client.temporary_consumer(), "needs a topic"),
        (temporary().start(Start::First), "first message"),
        (temporary().any_filter(), "no group whose filter"),
        (temporary().ordered(Order::Key), "cannot be ordered"),
        (temporary().broadcast(), "cannot broadcast"),
        (temporary().member("me"), "cannot be named"),
        (temporary().bind(Binding::direct("k".repeat(256))), "limit is 255"),
        (billing(&rig).bind(Binding::Fanout), "Admin::bind"),
    ] {
        let error = builder.subscribe().await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
    let error = member.bind("orders", Binding::Fanout).await.unwrap_err();
    assert!(error.to_string().contains("Admin::bind"), "{error}");
    assert!(rig.nameserver.asked_until_idle().await.is_empty());
}
