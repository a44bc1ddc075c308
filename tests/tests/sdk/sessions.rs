//! Transacted sessions, which consume `orders` and send to `invoices`.

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{
    AckMode, CommitError, Compression, Order, RefusalCode, SendStatus, Session, blocking,
};

use super::*;
use crate::lossy::Lossy;

const OUT: &str = "invoices";

async fn count(client: &Client, topic: &str) -> u64 {
    client.admin().topic(topic).await.unwrap().queues.iter().map(|queue| queue.end).sum()
}

async fn outputs(client: &Client) -> Vec<StoredMessage> {
    let count = count(client, OUT).await as usize;
    take(&mut client.reader(OUT).open().await.unwrap(), count).await
}

async fn copy(session: &mut Session, delivery: Delivery) {
    session.send(OUT, delivery.to_message()).await.unwrap();
    session.ack(delivery).unwrap();
}

/// A session that is about to copy the only order.
async fn begin(client: &Client) -> (Consumer, Session) {
    send(client, "1").await;
    let (mut orders, mut session) = (subscribe(client).await, client.session());
    copy(&mut session, next(&mut orders).await.unwrap()).await;
    (orders, session)
}

#[track_caller]
fn not_committed(result: Result<Vec<Receipt>, CommitError>) -> Error {
    let Err(CommitError::NotCommitted { cause, .. }) = result else { panic!("{result:?}") };
    cause
}

#[tokio::test]
async fn a_commit_stores_sends_to_several_topics_and_acks_of_several_groups() {
    let (_cluster, client) = start().await;
    let (_orders, mut session) = begin(&client).await;
    let mut audit = client.consumer("audit").topic(TOPIC).subscribe().await.unwrap();
    session.ack(next(&mut audit).await.unwrap()).unwrap();
    let later = Message::new("later").delay(Duration::from_secs(3600));
    session.send("reminders", later).await.unwrap();
    session.send(OUT, Message::new("2").priority(9)).await.unwrap();
    assert_eq!((count(&client, OUT).await, lag(&client).await), (0, Some(1)));

    let receipts = session.commit().await.unwrap();
    assert!(receipts.iter().map(Receipt::is_pending).eq([false, true, false]));
    assert_eq!(client.admin().lag(None, Some(TOPIC)).await.unwrap().total(), Some(0));
    let stored = outputs(&client).await;
    assert_numbers(&stored, 1..=2);
    for (message, receipt) in stored.iter().zip([&receipts[0], &receipts[2]]) {
        assert_eq!(message.id(), receipt.message_id());
        assert_eq!((message.queue(), message.offset()), (receipt.queue(), receipt.offset()));
    }
    assert!(client.admin().cancel_timer(&receipts[1]).await.unwrap());
    assert_eq!(session.commit().await.unwrap(), []);
}

#[tokio::test]
async fn a_rollback_or_a_drop_sends_nothing_and_has_the_message_delivered_again() {
    let (_cluster, client) = start().await;
    let (mut orders, mut session) = begin(&client).await;
    session.rollback();
    let again = next(&mut orders).await.unwrap();
    assert_eq!(again.attempt(), 2);
    copy(&mut client.session(), again).await;
    let again = next(&mut orders).await.unwrap();
    assert_eq!((again.attempt(), count(&client, OUT).await), (3, 0));

    // With no sends, and twice, since such a commit has no message to number.
    session.ack(again).unwrap();
    assert_eq!(session.commit().await.unwrap(), []);
    send(&client, "2").await;
    session.ack(next(&mut orders).await.unwrap()).unwrap();
    session.commit().await.unwrap();
    assert_eq!((count(&client, OUT).await, lag(&client).await), (0, Some(0)));
}

#[tokio::test]
async fn temporary_and_broadcasting_consumers_ack_in_sessions_and_get_their_credit_back() {
    let (_cluster, client) = start().await;
    let builders = [client.temporary_consumer(), client.consumer(GROUP).broadcast()];
    let joins = builders.map(|builder| builder.topic(TOPIC).max_in_flight(1).subscribe());
    let (mut consumers, mut session) = (try_join_all(joins).await.unwrap(), client.session());
    let messages = [(1, 4), (2, 9)].map(|(n, rank)| Message::new(n.to_string()).priority(rank));
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    for expected in [2, 1] {
        for consumer in &mut consumers {
            let delivery = next(consumer).await.unwrap();
            assert_eq!(number(&delivery), expected);
            copy(&mut session, delivery).await;
        }
        session.commit().await.unwrap();
    }
    assert_numbers(&outputs(&client).await, [1, 1, 2, 2].into_iter());
}

#[tokio::test]
async fn of_two_members_only_the_one_that_holds_the_lease_commits() {
    let (cluster, client) = start().await;
    create_group(&client, GroupOptions::new().consume_timeout(Duration::from_millis(200))).await;
    let (slow_orders, mut slow) = begin(&client).await;
    let other = connect(&cluster).await;
    let (mut orders, mut session) = (subscribe(&other).await, other.session());
    wait_until_async("the other member to commit in time", async || {
        copy(&mut session, next(&mut orders).await.unwrap()).await;
        session.commit().await.is_ok()
    })
    .await;
    let late = slow.commit().await;
    assert!(late.as_ref().is_err_and(CommitError::is_transient));
    assert!(matches!(not_committed(late), Error::LeaseLapsed));
    slow_orders.close().await.unwrap();
    assert_eq!((count(&client, OUT).await, lag(&client).await), (1, Some(0)));
}

#[tokio::test]
async fn two_deliveries_of_one_message_are_not_committed_together() {
    let cluster = Cluster::builder().monitored().start();
    let client = connect(&cluster).await;
    create_group(&client, GroupOptions::new().consume_timeout(Duration::from_millis(500))).await;
    let (mut orders, mut session) = (subscribe(&client).await, client.session());
    // The client's only thread is held up, so it reads both copies at once and takes both for fresh.
    cluster.apogee(["send", TOPIC, "1"]).run().assert_success();
    apogeemq_tests::wait_until("a second delivery", || {
        let delivered = cluster.broker(0).metrics().sum("apogee_messages_delivered_total", &[]);
        delivered.unwrap() >= 2.0
    });
    for _ in 0..2 {
        copy(&mut session, next(&mut orders).await.unwrap()).await;
    }
    assert!(matches!(not_committed(session.commit().await), Error::LeaseLapsed));
    assert_eq!(count(&client, OUT).await, 0);
}

#[tokio::test]
async fn a_delivery_that_follows_a_failed_one_has_lapsed() {
    let (_cluster, client) = start().await;
    create_group(&client, GroupOptions::new().order(Order::Queue)).await;
    client.producer(TOPIC).send_batch(["1", "2"].map(Message::new)).await.unwrap();
    let (mut orders, mut session) = (subscribe(&client).await, client.session());
    let batch = within_deadline("a batch", orders.next_batch(2, DEADLINE)).await;
    let [first, recalled] = batch.unwrap().unwrap().try_into().unwrap();
    first.retry_after(Duration::ZERO).await.unwrap();
    copy(&mut session, next(&mut orders).await.unwrap()).await;
    session.commit().await.unwrap();

    let again = next(&mut orders).await.unwrap();
    copy(&mut session, recalled).await;
    assert!(matches!(not_committed(session.commit().await), Error::LeaseLapsed));
    copy(&mut session, again).await;
    session.commit().await.unwrap();
    assert_numbers(&outputs(&client).await, 1..=2);
}

#[tokio::test]
async fn a_delivery_that_its_consumer_would_ack_is_refused_and_comes_again() {
    let (_cluster, client) = start().await;
    send(&client, "1").await;
    for (group, mode) in [("auto", AckMode::Auto), ("lazy", AckMode::Lazy)] {
        let mut orders =
            client.consumer(group).topic(TOPIC).ack_mode(mode).subscribe().await.unwrap();
        let refused = client.session().ack(next(&mut orders).await.unwrap()).unwrap_err();
        assert!(refused.to_string().contains("AckMode::Auto"), "{refused}");
        assert_eq!(next(&mut orders).await.unwrap().attempt(), 2);
    }
}

#[tokio::test]
async fn a_draining_set_takes_the_sends_of_a_group_but_not_of_a_temporary_consumer() {
    let (cluster, client) = start().await;
    let mut passing = client.temporary_consumer().topic(TOPIC).subscribe().await.unwrap();
    let (_orders, mut session) = begin(&client).await;
    cluster.apogee(["broker", "drain", "broker-a"]).run().assert_success();
    wait_until_async("the drain", async || {
        client.producer(OUT).send(Message::new("")).await.is_err()
    })
    .await;
    session.commit().await.unwrap();
    copy(&mut session, next(&mut passing).await.unwrap()).await;
    assert_eq!(not_committed(session.commit().await).refusal_code(), Some(RefusalCode::Draining));
}

#[tokio::test]
async fn a_refused_send_spoils_the_whole_transaction() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1KB"]).start();
    let client = connect(&cluster).await;
    let (mut orders, mut session) = begin(&client).await;
    let refused = session.send(OUT, Message::new(vec![0; 2000])).await;
    assert!(matches!(refused, Err(Error::TooLarge(_))), "{refused:?}");
    assert!(matches!(not_committed(session.commit().await), Error::TooLarge(_)));

    copy(&mut session, next(&mut orders).await.unwrap()).await;
    session.send("doomed", Message::new("x")).await.unwrap();
    client.admin().delete_topic("doomed").await.unwrap();
    client.producer("after").send(Message::new("the broker has caught up")).await.unwrap();
    let cause = not_committed(session.commit().await);
    assert_eq!(cause.refusal_code(), Some(RefusalCode::UnknownTopic), "{cause}");
    assert_eq!((next(&mut orders).await.unwrap().attempt(), count(&client, OUT).await), (3, 0));

    let mut sent = Ok(());
    while sent.is_ok() {
        sent = session.send(OUT, Message::new(vec![0; 1000])).await;
    }
    assert!(matches!(sent, Err(Error::BatchTooLarge { .. })), "{sent:?}");
}

#[tokio::test]
async fn whatever_belongs_to_another_set_is_refused_as_it_is_added() {
    let (cluster, client) = start_sets(2).await;
    client.admin().create_topic("only-b", 1, &["broker-b"]).await.unwrap();
    let receipts = send_numbers(&client, 0..40).await;
    let key_on_b = receipts.iter().position(|receipt| receipt.broker() == "broker-b").unwrap();
    let mut orders = subscribe(&client).await;
    let mut parts = Session::split(take(&mut orders, 40).await);
    parts.sort_by_key(|part| part[0].broker().to_owned());
    let [mut on_a, mut on_b] = parts.try_into().unwrap();

    for case in 0..3 {
        let mut session = client.session();
        session.ack(on_a.pop().unwrap()).unwrap();
        assert_eq!(session.broker(), Some("broker-a"));
        let (refused, expected) = match case {
            0 => (session.ack(on_b.pop().unwrap()), "an acked message belongs to broker-b"),
            1 => (session.send("only-b", Message::new("x")).await, "has no queues there"),
            _ => {
                let keyed = Message::new("x").order_key(key_on_b.to_string());
                (session.send(OUT, keyed).await, "order key in \"invoices\" belongs to broker-b")
            }
        };
        let refused = refused.unwrap_err().to_string();
        assert!(
            refused.contains("confined to one broker set") && refused.contains(expected),
            "{refused}"
        );
        assert_eq!(not_committed(session.commit().await).to_string(), refused);
    }
    let foreign = connect(&cluster).await.session().ack(on_a.pop().unwrap()).unwrap_err();
    assert!(foreign.to_string().contains("its own client"), "{foreign}");

    // With no ack and no key, it goes to a set that its topics share.
    let mut session = client.session();
    for _ in 0..10 {
        session.send(OUT, Message::new("x")).await.unwrap();
        session.send("only-b", Message::new("x")).await.unwrap();
        assert_eq!(brokers(&session.commit().await.unwrap()), ["broker-b"]);
    }
}

#[tokio::test]
async fn compressed_ordered_batches_of_two_sets_are_copied_once_and_in_order() {
    let (_cluster, client) = start_sets(2).await;
    create_group(&client, GroupOptions::new().order(Order::Key)).await;
    let producer = client.producer(TOPIC).compression(Compression::Lz4);
    let message = |n: u32| Message::new(format!("{n:0500}")).order_key((n % 7).to_string());
    try_join_all((0..700).map(|n| producer.send(message(n)))).await.unwrap();

    let (mut orders, mut done) = (subscribe(&client).await, 0);
    let mut session = client.session().compression(Compression::Zstd);
    while done < 700 {
        let batch = within_deadline("a batch", orders.next_batch(50, Duration::ZERO)).await;
        for part in Session::split(batch.unwrap().unwrap()) {
            done += part.len();
            for delivery in part {
                assert_eq!(delivery.attempt(), 1);
                copy(&mut session, delivery).await;
            }
            session.commit().await.unwrap();
        }
    }
    let stored = outputs(&client).await;
    assert_numbers(&stored, 0..700);
    for key in 0..7 {
        assert!(stored.iter().map(number).filter(|n| n % 7 == key).is_sorted());
    }
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test]
async fn in_an_ordered_group_plain_acks_and_commits_may_take_turns() {
    let (_cluster, client) = start().await;
    create_group(&client, GroupOptions::new().order(Order::Queue)).await;
    let messages = (0..60).map(|n| Message::new(n.to_string()));
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    let (mut orders, mut session) = (subscribe(&client).await, client.session());
    for n in 0..60 {
        let delivery = next(&mut orders).await.unwrap();
        assert_eq!((number(&delivery), delivery.attempt()), (n, 1));
        if n % 5 < 4 {
            delivery.ack();
        } else {
            copy(&mut session, delivery).await;
            session.commit().await.unwrap();
        }
    }
    assert_numbers(&outputs(&client).await, (4..60).step_by(5));
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_answer_is_lost_learns_from_a_new_master_that_it_is_stored() {
    let cluster = replicated(3);
    let (watcher, (lossy, client)) = (connect(&cluster).await, Lossy::connect(&cluster).await);
    let (_orders, mut session) = begin(&client).await;
    let loss = lossy.lose_answers();
    let commit = tokio::spawn(async move { session.commit().await });
    wait_until_async("it is committed", async || count(&watcher, OUT).await == 1).await;
    cluster.broker(0).kill();
    drop(loss);
    let receipts = commit.await.unwrap().unwrap();
    assert!(receipts[0].offset() == 0 && receipts[0].attempts() > 1, "{receipts:?}");
    assert_eq!((count(&client, OUT).await, lag(&client).await), (1, Some(0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_a_dead_master_never_read_is_known_not_to_be_committed() {
    let cluster = replicated(3);
    let client = connect(&cluster).await;
    let (mut orders, mut session) = begin(&client).await;
    cluster.broker(0).pause();
    assert!(matches!(not_committed(session.commit().await), Error::LeaseLapsed));
    cluster.broker(0).resume();
    copy(&mut session, next(&mut orders).await.unwrap()).await;
    session.commit().await.unwrap();
    assert_eq!((count(&client, OUT).await, lag(&client).await), (1, Some(0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_master_leaves_it_unknown_and_too_few_copies_are_a_shortfall() {
    let cluster = Cluster::start();
    let mut session = impatient_client(&cluster).await.session();
    session.send(TOPIC, Message::new("x")).await.unwrap();
    cluster.broker(0).pause();
    let unknown = session.commit().await;
    assert!(matches!(unknown, Err(CommitError::Unknown { .. })), "{unknown:?}");

    let cluster = replicated(1);
    let client = connect(&cluster).await;
    let mut session = client.session();
    session.send(OUT, Message::new("1")).await.unwrap();
    let Err(CommitError::Shortfall { status, receipts, .. }) = session.commit().await else {
        panic!("no shortfall");
    };
    assert_eq!((status, receipts.len()), (SendStatus::SlaveNotAvailable, 1));
    assert_eq!(count(&client, OUT).await, 1);
}

#[test]
fn a_blocking_session_commits_and_rolls_back() {
    let cluster = Cluster::start();
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    client.producer(TOPIC).send(Message::new("1")).unwrap();
    let (mut orders, mut session) = (client.subscribe(GROUP, TOPIC).unwrap(), client.session());
    for attempt in 1..=2 {
        session.rollback();
        let delivery = orders.receive(DEADLINE).unwrap().unwrap();
        session.send(OUT, Message::new(format!("attempt {}", delivery.attempt()))).unwrap();
        assert_eq!(delivery.attempt(), attempt);
        session.ack(delivery).unwrap();
    }
    assert_eq!(session.commit().unwrap()[0].offset(), 0);
    let invoice = client.subscribe("mail", OUT).unwrap().receive(DEADLINE).unwrap().unwrap();
    assert_eq!(text(&invoice), "attempt 2");
}
