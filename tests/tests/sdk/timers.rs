//! Delayed messages: when they fire, and counting, listing and cancelling them.

use std::time::SystemTime;

use apogeemq_client::admin::{Listing, Timers};
use apogeemq_client::{RefusalCode, SendError};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn ms(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn numbered(n: u32) -> Message {
    Message::new(n.to_string())
}

async fn send_all(client: &Client, messages: impl Iterator<Item = Message>) -> Vec<Receipt> {
    let (producer, mut sends) = (client.producer(TOPIC), Vec::new());
    for message in messages {
        sends.push(producer.enqueue(message).await);
    }
    try_join_all(sends).await.unwrap()
}

async fn pending(client: &Client) -> Option<u64> {
    client.admin().timers(TOPIC).await.unwrap().total()
}

async fn listed(mut listing: Listing) -> Vec<StoredMessage> {
    let mut messages = Vec::new();
    while let Some(message) = listing.try_next().await.unwrap() {
        messages.push(message);
    }
    messages
}

/// Every message that has joined a queue, once none is pending.
async fn fired(client: &Client) -> Vec<StoredMessage> {
    wait_until_async("every timer to fire", async || pending(client).await == Some(0)).await;
    let count = stored_count(client).await as usize;
    take(&mut client.reader(TOPIC).open().await.unwrap(), count).await
}

#[tokio::test]
async fn no_form_of_delay_fires_early_and_levels_are_the_brokers() {
    let cluster = Cluster::builder().broker_flags(["--delay-levels", "300ms 700ms"]).start();
    let client = connect(&cluster).await;
    let (mut consumer, producer) = (subscribe(&client).await, client.producer(TOPIC));
    let began = SystemTime::now();
    let messages = [
        numbered(300).delay_level(1),
        numbered(700).delay_level(2),
        numbered(500).delay(ms(500)).tag("t").key("k").property("p", "v"),
        numbered(900).deliver_at(began + ms(900)),
        numbered(0).deliver_at(began - HOUR),
    ];
    let receipts = send_all(&client, messages.into_iter()).await;
    assert!(receipts.iter().all(Receipt::is_pending));
    let mut messages = Vec::new();
    for _ in &receipts {
        let message = consume(&mut consumer, 1).await.remove(0);
        assert!(SystemTime::now() >= began + ms(number(&message)), "{message:?}");
        messages.push(message);
    }
    assert_numbers(&messages, [0, 300, 500, 700, 900].into_iter());
    let full = messages.iter().find(|message| number(message) == 500).unwrap();
    assert_eq!(
        (full.id(), full.tag(), full.property("p")),
        (receipts[2].message_id(), Some("t"), Some("v"))
    );
    assert_eq!((full.attempt(), full.due_at()), (1, None));

    let refused = producer.send(numbered(0).delay_level(3)).await.unwrap_err();
    assert!(refused.to_string().contains("no delay level 3"), "{refused}");
}

#[tokio::test]
async fn a_year_is_accepted_and_more_is_refused_alone() {
    let (_cluster, client) = start().await;
    let (producer, year) = (client.producer(TOPIC), 366 * 24 * HOUR);
    let (longest, too_long, too_late, latest) = tokio::join!(
        producer.send(numbered(0).delay(year)),
        producer.send(numbered(1).delay(year + ms(1))),
        producer.send(numbered(2).deliver_at(SystemTime::now() + year + HOUR)),
        producer.send(numbered(3).deliver_at(SystemTime::now() + year - ms(1000))),
    );
    for error in [too_long.unwrap_err(), too_late.unwrap_err()] {
        assert!(matches!(error, SendError::NotStored { .. }));
        assert_eq!(error.cause().unwrap().refusal_code(), Some(RefusalCode::OverLimit));
    }
    assert!(longest.unwrap().is_pending() && latest.unwrap().is_pending());
    assert_eq!((pending(&client).await, stored_count(&client).await), (Some(2), 0));
}

#[tokio::test]
async fn each_fires_once_and_not_early_although_its_broker_is_killed() {
    const COUNT: u32 = 3000;
    let (cluster, client) = start().await;
    send(&client, "0").await;
    let began = SystemTime::now();
    let due = |n: u32| began + ms(n * 7919 % COUNT);
    send_all(&client, (1..COUNT).map(|n| numbered(n).deliver_at(due(n)))).await;
    for share in [4, 2] {
        wait_until_async("some to fire", async || {
            stored_count(&client).await > u64::from(COUNT / share)
        })
        .await;
        cluster.broker(0).kill();
        cluster.broker(0).start();
    }
    let messages = fired(&client).await;
    assert_numbers(&messages, 0..COUNT);
    assert!(messages.iter().skip(1).all(|m| number(m) == 0 || m.stored_at() >= due(number(m))));
}

#[tokio::test]
async fn a_key_keeps_its_order_among_equal_delays() {
    let (_cluster, client) = start().await;
    let message = |n: u32| numbered(n).order_key("k").delay(ms(n % 3 * 100));
    send_all(&client, (0..3000).map(message)).await;
    let messages = fired(&client).await;
    for rest in 0..3 {
        let numbers = messages.iter().map(number).filter(|n| n % 3 == rest);
        assert!(numbers.eq((rest..3000).step_by(3)));
    }
}

#[tokio::test]
async fn the_list_is_in_due_order_over_sets_and_pages() {
    const COUNT: u32 = 2500;
    let (_cluster, client) = start_sets(2).await;
    let began = SystemTime::UNIX_EPOCH
        + Duration::from_secs(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    // One long run has to be split between pages too.
    let due = |n: u32| began + HOUR + ms(if n < 1200 { 600 } else { n * 7919 % COUNT });
    let receipts = send_all(&client, (0..COUNT).map(|n| numbered(n).deliver_at(due(n)))).await;
    assert_eq!(brokers(&receipts).len(), 2);

    let listing = client.admin().timers(TOPIC).await.unwrap();
    assert_eq!(listing.total(), Some(COUNT.into()));
    let messages = listed(listing).await;
    assert_numbers(&messages, 0..COUNT);
    assert!(messages.iter().all(|message| message.due_at() == Some(due(number(message)))));
    assert!(messages.iter().map(StoredMessage::due_at).is_sorted());
}

#[tokio::test]
async fn timers_are_cancelled_by_receipt_id_key_or_all_and_stay_so() {
    let (cluster, client) = start_sets(2).await;
    let admin = client.admin();
    // More share the key than one look-up finds.
    let message = |n: u32| numbered(n).delay(HOUR).key(if n < 2500 { "many" } else { "few" });
    let receipts = send_all(&client, (0..2510).map(message)).await;
    let cancel = async |which| admin.cancel_timers(TOPIC, &which).await.unwrap();

    let found = admin.find_by_id(TOPIC, &receipts[7].message_id()).await.unwrap().messages;
    assert!(found.len() == 1 && found[0].due_at().is_some());
    assert!(admin.cancel_timer(&receipts[7]).await.unwrap());
    assert!(!admin.cancel_timer(&receipts[7]).await.unwrap());
    assert_eq!(cancel(Timers::Id(receipts[7].message_id())).await, 0);
    assert_eq!(cancel(Timers::Id(receipts[2509].message_id())).await, 1);
    assert_eq!(cancel(Timers::Key("many".into())).await, 2499);
    cluster.broker(0).restart();
    wait_until_async("the set is back", async || pending(&client).await.is_some()).await;
    assert_numbers(&listed(admin.timers(TOPIC).await.unwrap()).await, 2500..2509);
    assert_eq!([cancel(Timers::All).await, cancel(Timers::All).await], [9, 0]);
    assert!(admin.cancel_timer(&send(&client, "plain").await).await.is_err());
}

#[tokio::test]
async fn a_receipt_cancels_nothing_in_a_new_topic_of_the_same_name() {
    let (_cluster, client) = start().await;
    let (admin, producer) = (client.admin(), client.producer(TOPIC));
    let message = || numbered(0).order_key("k").delay(HOUR);
    let old = producer.send(message()).await.unwrap();
    admin.delete_topic(TOPIC).await.unwrap();
    let new = producer.send(message()).await.unwrap();
    assert_eq!((old.queue(), old.offset()), (new.queue(), new.offset()));
    let refusal = admin.cancel_timer(&old).await.unwrap_err().refusal_code();
    assert_eq!((refusal, pending(&client).await), (Some(RefusalCode::UnknownTopic), Some(1)));
}

#[tokio::test]
async fn a_cancellation_that_races_with_firing_counts_truly() {
    const COUNT: u32 = 600;
    let (_cluster, client) = start().await;
    let admin = client.admin();
    send(&client, "0").await;
    let began = SystemTime::now() + ms(200);
    let due = |n: u32| began + ms(2 * n);
    let receipts = send_all(&client, (1..COUNT).map(|n| numbered(n).deliver_at(due(n)))).await;

    let cancel = |(n, receipt): (u32, Receipt)| {
        let admin = admin.clone();
        async move {
            let lead = ms(n % 5);
            tokio::time::sleep(
                (due(n) - lead).duration_since(SystemTime::now()).unwrap_or_default(),
            )
            .await;
            admin.cancel_timer(&receipt).await.map(|cancelled| (!cancelled).then_some(n))
        }
    };
    let missed = try_join_all((1..COUNT / 2).zip(receipts).map(cancel)).await.unwrap();
    let rest = admin.cancel_timers(TOPIC, &Timers::All).await.unwrap();

    let (early, late): (Vec<_>, Vec<_>) =
        fired(&client).await.into_iter().partition(|m| number(m) < COUNT / 2);
    assert_numbers(&early, [0].into_iter().chain(missed.into_iter().flatten()));
    assert_eq!(late.len() as u64 + rest, u64::from(COUNT / 2));
}

#[tokio::test]
async fn an_atomic_batch_may_mix_delays_and_each_receipt_is_its_own() {
    let (_cluster, client) = start().await;
    let delays = [HOUR, Duration::ZERO, ms(50), HOUR, ms(60)];
    let messages = (0..).zip(delays).map(|(n, delay)| numbered(n).delay(delay));
    let receipts = client.producer(TOPIC).send_batch(messages).await.unwrap();
    let admin = client.admin();
    assert!(admin.cancel_timer(&receipts[3]).await.unwrap());
    wait_until_async("the short ones to fire", async || pending(&client).await == Some(1)).await;
    assert_numbers(&listed(admin.timers(TOPIC).await.unwrap()).await, 0..1);
    assert!(admin.cancel_timer(&receipts[0]).await.unwrap());
    assert_numbers(&fired(&client).await, [1, 2, 4].into_iter());
}

#[tokio::test]
async fn an_atomic_batch_has_a_limit_on_its_different_delays() {
    let (_cluster, client) = start().await;
    let producer = client.producer(TOPIC);
    let batch = |delays: u32| (0..5000).map(move |n| numbered(n).delay(HOUR + ms(n % delays)));
    let refused = producer.send_batch(batch(4097)).await.unwrap_err();
    assert!(matches!(refused, SendError::NotStored { .. }), "{refused}");
    assert!(refused.to_string().contains("4097 different delays"), "{refused}");
    assert_eq!(producer.send_batch(batch(4096)).await.unwrap().len(), 5000);
    assert_eq!(pending(&client).await, Some(5000));
}

#[tokio::test]
async fn a_set_out_of_reach_fails_a_cancellation_but_not_on_the_others() {
    let (cluster, client) = start_sets(2).await;
    let receipts =
        send_all(&client, (0..40).map(|n| numbered(n).order_key(n.to_string()).delay(HOUR))).await;
    let reachable = receipts.iter().filter(|receipt| receipt.broker() == "broker-a").count();
    take_down(&cluster, &client, 1).await;
    let listing = client.admin().timers(TOPIC).await.unwrap();
    assert_eq!((listing.total(), &*listing.unreachable()[0].broker), (None, "broker-b"));
    assert_eq!(listed(listing).await.len(), reachable);

    let error = client.admin().cancel_timers(TOPIC, &Timers::All).await.unwrap_err();
    assert!(
        matches!(&error, Error::Partial { done, .. } if *done == format!("cancelled {reachable}"))
    );
    assert!(error.to_string().contains("broker-b"), "{error}");
}
