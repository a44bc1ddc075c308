//! Connecting, silence and routes.

use std::time::Duration;

use apogeemq_client::{Client, Error, Message, SendError};
use apogeemq_protocol::wire::{self, RefusalCode, SendStatus::SendOk, request, response};
use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::network::{DONE, Mode, Network};
use crate::{Rig, idle, route};

#[tokio::test(start_paused = true)]
async fn a_frozen_nameserver_barely_delays_connecting_to_the_next() {
    let network = Network::default();
    let (first, _second) = (network.host("ns:1"), network.host("ns:2"));
    first.set(Mode::Frozen);
    let started = Instant::now();
    Client::builder("ns:1,ns:2").dialer(network.clone()).connect().await.unwrap();
    assert!(started.elapsed() < Duration::from_secs(1));

    let error = Client::builder("ns:1,ns:3").dialer(network).connect().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot connect to a nameserver: ns:1: no answer within 4s; ns:3: connection refused"
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_is_noticed_within_seconds() {
    let mut rig = Rig::with(|client| client.timeout(Duration::from_secs(300))).await;
    let broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    broker.set(Mode::Frozen);
    let started = Instant::now();
    let error = producer.retries(0).send(Message::new("x")).await.unwrap_err();
    assert!(matches!(error, SendError::Unknown { cause: Error::ConnectionLost { .. }, .. }));
    assert!((4..=6).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn backpressure_is_not_taken_for_death_unless_it_never_ends() {
    let mut rig = Rig::with(|client| client.timeout(Duration::from_secs(300))).await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    broker.set(Mode::NotReading);
    let pending = producer.enqueue(Message::new(vec![0; 1 << 20])).await;
    sleep(Duration::from_secs(25)).await;
    broker.set(Mode::Serving);
    broker.asked().await.store(SendOk);
    pending.await.unwrap();

    broker.set(Mode::NotReading);
    let error = producer.retries(0).send(Message::new("x")).await.unwrap_err();
    assert!(matches!(error.cause(), Some(Error::ConnectionLost { .. })), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_pushed_route_moves_the_master_unless_it_is_older() {
    let mut rig = Rig::new().await;
    let (mut old, mut new) = (rig.network.host("a:1"), rig.network.host("a:2"));
    let (producer, pushes) = rig.producer(&["a:1"]).await;
    for (version, master) in [(12, "a:2"), (11, "a:1")] {
        pushes.push(response::Kind::Route(route(version, &[master])), Bytes::new());
        idle().await;
    }
    let removed = wire::RouteRemoved { catalog_version: 11, topic: "orders".into() };
    pushes.push(response::Kind::RouteRemoved(removed), Bytes::new());
    idle().await;

    producer.send_one_way(Message::new("x")).await.unwrap();
    assert_eq!(new.asked().await.catalog_version, 12);
    assert!(old.asked_until_idle().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_nameserver_that_stays_unavailable_is_left_for_another() {
    let mut rig = Rig::new().await;
    let (mut other, admin) = (rig.network.host("ns:2"), rig.client.admin());
    let servers = async {
        loop {
            tokio::select! {
                asked = rig.nameserver.asked() => asked.refuse(RefusalCode::Unavailable, "no quorum"),
                asked = other.asked() => break asked.answer(DONE),
            }
        }
    };
    tokio::join!(admin.create_group("billing"), servers).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_deletion_whose_answer_was_lost_does_not_fail_on_its_own_success() {
    let mut rig = Rig::new().await;
    let (mut other, admin) = (rig.network.host("ns:2"), rig.client.admin());
    let servers = async {
        rig.nameserver.asked().await;
        rig.nameserver.set(Mode::Down);
        other.asked().await.refuse(RefusalCode::UnknownGroup, "no such group");
    };
    tokio::join!(admin.delete_group("billing"), servers).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_conflict_after_a_lost_answer_does_not_claim_that_nothing_happened() {
    let mut rig = Rig::new().await;
    let (mut other, admin) = (rig.network.host("ns:2"), rig.client.admin());
    let servers = async {
        rig.nameserver.asked().await;
        rig.nameserver.set(Mode::Down);
        other.asked().await.refuse(RefusalCode::Conflict, "it has a live master");
    };
    let error = tokio::join!(admin.elect_master("a", 1, true), servers).0.unwrap_err();
    assert_eq!(error.refusal_code(), Some(apogeemq_client::RefusalCode::OutcomeUnknown));
    assert!(error.to_string().contains("it has a live master"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_does_not_know_the_topic_has_the_route_asked_for_again() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let pending = producer.enqueue(Message::new("x")).await;
    broker.asked().await.refuse(RefusalCode::UnknownTopic, "no topic 7");
    assert_eq!(pending.await.unwrap_err().status_name(), "NOT_STORED");

    let mut recreated = route(20, &["a:1"]);
    recreated.topic.as_mut().unwrap().id = 8;
    rig.nameserver.asked().await.answer(response::Kind::Route(recreated));
    idle().await;
    producer.send_one_way(Message::new("y")).await.unwrap();
    let request::Kind::Send(send) = broker.asked().await.kind else { panic!("not a Send") };
    assert_eq!(send.targets[0].topic_id, 8);
}

#[tokio::test(start_paused = true)]
async fn a_new_route_is_heard_at_once_from_a_nameserver_that_joined_later() {
    let mut rig = Rig::new().await;
    let (_old, mut new) = (rig.network.host("a:1"), rig.network.host("a:2"));
    let (producer, _) = rig.producer(&["a:1"]).await;
    let mut joined = rig.network.host("ns:3");
    let member = |id| wire::Nameserver { id, address: format!("ns:{id}") };
    rig.network.cluster.lock().nameservers = vec![member(1), member(3)];
    let pushes = joined.asked().await;
    pushes.answer(response::Kind::Route(route(10, &["a:1"])));

    let pending = producer.enqueue(Message::new("x")).await;
    idle().await;
    rig.nameserver.set(Mode::Frozen);
    let started = Instant::now();
    pushes.push_route(route(11, &["a:2"]));
    new.asked().await.store(SendOk);
    pending.await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);

    rig.nameserver.set(Mode::Down);
    let serve = async {
        loop {
            let asked = joined.asked().await;
            match asked.kind {
                request::Kind::CreateGroup(_) => break asked.answer(DONE),
                _ => asked.answer(response::Kind::Route(route(11, &["a:2"]))),
            }
        }
    };
    let admin = rig.client.admin();
    tokio::join!(admin.create_group("billing"), serve).0.unwrap();
}
