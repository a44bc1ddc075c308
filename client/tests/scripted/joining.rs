//! What a member says about itself and its group.

use apogeemq_client::{Event, Order, RefusalCode, Start};
use apogeemq_protocol::wire::{self, request, response};

use crate::leasing::*;
use crate::{Rig, route};

fn broadcasting() -> wire::GroupSettings {
    wire::GroupSettings { sharing: wire::Sharing::Broadcasting.into(), ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn a_member_states_only_what_it_was_told_and_has_one_name_of_its_own() {
    let (mut rig, [mut a, _b], first, [on_a, on_b]) = consumer_of_two_sets().await;
    assert_eq!([&opening(&on_a).member, &opening(&on_b).member], [first.member(); 2]);
    assert!(first.member().starts_with("seeded#"));

    let stating = billing(&rig).ordered(Order::Key).broadcast();
    let stated = (Some(wire::Sharing::Broadcasting.into()), Some(wire::Order::Key.into()));
    for (builder, expected) in [(billing(&rig), (None, None)), (stating, stated)] {
        tokio::spawn(builder.subscribe());
        let asked = rig.nameserver.asked().await;
        let request::Kind::Subscribe(subscribe) = &asked.kind else { panic!("{asked:?}") };
        assert_eq!((subscribe.sharing, subscribe.order), expected);
        asked.answer(subscribed(&["a:1", "b:1"], Default::default()));
        let open = a.asked().await;
        assert!(opening(&open).member != first.member() && !opening(&open).durable);
    }
    for name in [String::new(), "x".repeat(256)] {
        let error = billing(&rig).member(name).subscribe().await.unwrap_err();
        assert!(error.to_string().contains("from 1 to 255"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broadcasting_member_keeps_its_position_and_skips_nothing_on_an_added_set() {
    let mut rig = Rig::new().await;
    let (mut a, mut b) = (rig.network.host("a:1"), rig.network.host("b:1"));
    let (_, pushes) = rig.producer(&["a:1"]).await;
    let subscribe = billing(&rig).member("cache-1").start(Start::Last).subscribe();
    let (consumer, open) = tokio::join!(subscribe, async {
        rig.nameserver.asked().await.answer(subscribed(&["a:1"], broadcasting()));
        accept(&mut a).await
    });
    let wire::OpenConsumer { member, durable, start_at_end, .. } = opening(&open);
    assert_eq!((&**member, *durable, *start_at_end), ("cache-1", true, true));
    pushes.push_route(route(11, &["a:1", "b:1"]));
    assert!(!opening(&accept(&mut b).await).start_at_end);

    // An open follows, with no close before it.
    end(&open, wire::RefusalCode::Unavailable);
    end(&accept(&mut a).await, wire::RefusalCode::Conflict);
    let error = consumer.unwrap().try_next().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::Conflict));
}

#[tokio::test(start_paused = true)]
async fn a_broker_can_tell_which_of_a_members_opens_is_the_latest() {
    let (_rig, mut broker, _consumer, open) = consumer().await;
    open.hang_up();
    let again = accept(&mut broker).await;
    let (first, second) = (opening(&open), opening(&again));
    assert!(first.joined_us != 0 && first.joined_us == second.joined_us);
    assert!(first.consumer_id < second.consumer_id);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_kept_waiting_says_why() {
    let mut rig = Rig::new().await;
    let (mut broker, subscribe) =
        (rig.network.host("a:1"), tokio::spawn(billing(&rig).subscribe()));
    rig.nameserver.asked().await.answer(subscribed(&["a:1"], Default::default()));
    broker.asked().await.refuse(wire::RefusalCode::Unavailable, "a later consumer has the name");
    let error = subscribe.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("a later consumer has the name"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn expiry_becomes_an_event() {
    let (rig, _broker, _consumer, open) = consumer().await;
    let mut events = rig.client.events();
    let expired = wire::Expired { consumer_id: opening(&open).consumer_id, messages: 12 };
    open.push(response::Kind::Expired(expired), Default::default());
    let Some(Event::Expired { group, topic, broker, messages, .. }) = events.next().await else {
        panic!("another event");
    };
    assert_eq!((&*group, &*topic, &*broker, messages), ("billing", "orders", "set-0", 12));
}
