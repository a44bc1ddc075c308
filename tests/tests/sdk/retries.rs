//! What a send does when an attempt fails.

use apogeemq_client::{Guarantee, Producer, SendError, SendStatus};

use super::lossy::Lossy;
use super::*;

/// Sends with `send`, and loses the answer once the message is stored.
async fn lose_first_answer<F: Future<Output = Result<Receipt, SendError>>>(
    cluster: &Cluster,
    send: impl FnOnce(Producer) -> F,
    meanwhile: impl FnOnce(),
) -> (Result<Receipt, SendError>, Vec<StoredMessage>) {
    let (observer, (lossy, client)) = (connect(cluster).await, Lossy::connect(cluster).await);
    // These open a connection to every set.
    send_numbers(&client, 0..20).await;
    let copies = async || observer.admin().find_by_key(TOPIC, "it", 9).await.unwrap().messages;
    wait_until_async("the first messages are committed", async || {
        stored_count(&observer).await == 20
    })
    .await;
    let loss = lossy.lose_answers();
    let (result, ()) = tokio::join!(send(client.producer(TOPIC)), async {
        wait_until_async("it is stored", async || !copies().await.is_empty()).await;
        // With every set cut off, a retry would go to whichever is reached again first.
        let (holder, status) =
            (copies().await.remove(0), observer.admin().cluster().await.unwrap());
        let others = status.sets.into_iter().filter(|set| set.name != holder.broker());
        lossy.spared.lock().extend(others.filter_map(|set| set.master));
        meanwhile();
        drop(loss);
    });
    if let Ok(receipt) = &result {
        let is_there = |copy: &StoredMessage| {
            (copy.broker(), copy.queue(), copy.offset())
                == (receipt.broker(), receipt.queue(), receipt.offset())
        };
        wait_until_async("the receipt is true", async || copies().await.iter().any(is_there)).await;
    }
    (result, copies().await)
}

fn it() -> Message {
    Message::new("it").key("it")
}

fn two_sets() -> Cluster {
    Cluster::builder().sets(2).start()
}

#[tokio::test]
async fn a_synchronous_send_moves_to_the_next_set_under_the_same_id() {
    let send = async |producer: Producer| producer.send(it()).await;
    let (result, copies) = lose_first_answer(&two_sets(), send, || ()).await;
    let receipt = result.unwrap();
    assert_eq!((receipt.status(), receipt.attempts(), copies.len()), (SendStatus::SendOk, 2, 2));
    assert_ne!(copies[0].broker(), copies[1].broker());
    assert!(copies.iter().all(|copy| copy.id() == receipt.message_id()));
}

#[tokio::test]
async fn asynchronous_ordered_and_exactly_once_sends_are_repeated_and_stored_once() {
    for kind in 0..3 {
        let send = async |producer: Producer| match kind {
            0 => producer.enqueue(it()).await.await,
            1 => producer.send(it().order_key("k")).await,
            _ => producer.guarantee(Guarantee::ExactlyOnce).send(it()).await,
        };
        let (result, copies) = lose_first_answer(&two_sets(), send, || ()).await;
        assert_eq!((result.unwrap().attempts(), copies.len()), (2, 1));
    }
}

#[tokio::test]
async fn at_most_once_and_a_producer_without_retries_leave_the_outcome_unknown() {
    let options: [fn(Producer) -> Producer; 2] =
        [|producer| producer.guarantee(Guarantee::AtMostOnce), |producer| producer.retries(0)];
    for configure in options {
        let send = async |producer| configure(producer).send(it()).await;
        let (result, copies) = lose_first_answer(&two_sets(), send, || ()).await;
        assert_eq!((result.unwrap_err().status_name(), copies.len()), ("UNKNOWN", 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_master_recognises_what_its_predecessor_stored() {
    let cluster = replicated(3);
    let send = async |producer: Producer| producer.enqueue(it()).await.await;
    let (result, copies) = lose_first_answer(&cluster, send, || cluster.broker(0).kill()).await;
    assert_eq!((result.unwrap().attempts(), copies.len()), (2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_key_keeps_its_queue_and_order_when_the_master_goes_silent() {
    let cluster = replicated(3);
    let client = connect(&cluster).await;
    let (producer, mut pending) = (client.producer(TOPIC), Vec::new());
    send_numbers(&client, 0..1).await;
    for n in 1..5000 {
        pending.push(producer.enqueue(Message::new(n.to_string()).order_key("0")).await);
        if n == 2000 {
            cluster.broker(0).pause();
        }
    }
    let receipts = try_join_all(pending).await.unwrap();
    assert!(receipts.iter().map(Receipt::offset).eq(1..5000));
    assert_eq!(receipts.iter().map(Receipt::attempts).max(), Some(2));
    let stored = take(&mut client.reader(TOPIC).open().await.unwrap(), 5000).await;
    assert!(stored.iter().map(number).eq(0..5000));
    assert_eq!(stored_count(&client).await, 5000);
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_new_master_spends_no_retry() {
    let cluster = replicated(3);
    let client = connect(&cluster).await;
    let mut events = client.events();
    send(&client, "0").await;
    cluster.nameserver(0).pause();
    cluster.broker(0).kill();
    wait_for_loss(&mut events, broker_a()).await;
    let pending = client.producer(TOPIC).retries(0).enqueue(Message::new("1")).await;
    cluster.nameserver(0).resume();
    assert_eq!(pending.await.unwrap().attempts(), 1);
}

#[tokio::test]
async fn nothing_is_sent_after_the_time_out() {
    let cluster = Cluster::start();
    let client = impatient_client(&cluster).await;
    let mut events = client.events();
    cluster.broker(0).kill();
    wait_for_loss(&mut events, broker_a()).await;
    let error = client.producer(TOPIC).send(it()).await.unwrap_err();
    assert!(matches!(error, SendError::NotStored { cause: Error::Timeout { .. }, .. }), "{error}");

    cluster.broker(0).start();
    let producer = client.producer(TOPIC);
    wait_until_async("sends work", async || producer.send(Message::new("x")).await.is_ok()).await;
    let found = connect(&cluster).await.admin().find_by_key(TOPIC, "it", 1).await.unwrap();
    assert!(found.messages.is_empty() && found.unreachable.is_empty());
}

/// Two `SYNC_MASTER` sets of two brokers each, and a client that has used both.
async fn two_pairs() -> (Cluster, Client) {
    let builder = Cluster::builder().sets(2).replicas(2).master_flags(["--role", "SYNC_MASTER"]);
    let cluster = builder.start();
    let client = connect(&cluster).await;
    send_numbers(&client, 0..20).await;
    (cluster, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_that_is_short_of_copies_is_avoided_until_it_is_whole() {
    let (cluster, client) = two_pairs().await;
    cluster.replica(0, 1).kill();
    let is_short = async || client.admin().cluster().await.unwrap().sets[0].short_of_copies;
    wait_until_async("the set is short of copies", is_short).await;
    // This asks for the route, whose push might otherwise still be on its way.
    client.admin().topic(TOPIC).await.unwrap();
    for _ in 0..10 {
        assert_eq!(send(&client, "free").await.broker(), "broker-b");
    }
    let pinned = client.producer(TOPIC).queue_selector(|_, _| 0).retry_shortfalls(true);
    assert_eq!(pinned.send(it()).await.unwrap_err().status_name(), "SLAVE_NOT_AVAILABLE");

    cluster.replica(0, 1).start();
    let is_used = async || send(&client, "free").await.broker() == "broker-a";
    wait_until_async("the set is used again", is_used).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shortfall_arrives_within_the_default_time_out_and_may_be_retried_elsewhere() {
    let (cluster, _) = two_pairs().await;
    let clients = [Client::connect(cluster.addresses()), Client::connect(cluster.addresses())];
    let clients = try_join_all(clients).await.unwrap();
    try_join_all(clients.iter().map(async |c| c.admin().topic(TOPIC).await)).await.unwrap();
    cluster.replica(0, 1).pause();
    // Sets take turns, so the first or the second send of each client meets the paused slave.
    let first_setback = async |producer: Producer| {
        for _ in 0..2 {
            match producer.send(Message::new("x")).await {
                Ok(receipt) if receipt.attempts() == 1 => {}
                setback => return setback,
            }
        }
        panic!("neither send went to broker-a");
    };
    let (kept, moved) = tokio::join!(
        first_setback(clients[0].producer(TOPIC)),
        first_setback(clients[1].producer(TOPIC).retry_shortfalls(true)),
    );
    let (error, moved) = (kept.unwrap_err(), moved.unwrap());
    let kept = error.receipt().unwrap_or_else(|| panic!("{error}"));
    assert_eq!((kept.status(), kept.attempts()), (SendStatus::FlushSlaveTimeout, 1));
    assert_eq!((kept.broker(), moved.broker(), moved.attempts()), ("broker-a", "broker-b", 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_set_is_avoided_and_tried_again_later() {
    let (cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..20).await;
    // With the nameserver away, only the client's own experience speaks against the set.
    cluster.nameserver(0).kill();
    cluster.broker(0).pause();
    let (producer, mut stuck) = (client.producer(TOPIC), Vec::new());
    let mut streak = 0;
    wait_until_async("several sends in a row avoid the set", async || {
        let mut pending = producer.enqueue(Message::new("x")).await;
        match tokio::time::timeout(Duration::from_millis(500), &mut pending).await {
            Ok(receipt) => streak += usize::from(receipt.unwrap().broker() == "broker-b"),
            Err(_) => {
                streak = 0;
                stuck.push(pending);
            }
        }
        streak == 5
    })
    .await;
    cluster.broker(0).resume();
    assert!(brokers(&try_join_all(stuck).await.unwrap()).contains(&"broker-a"));
    let is_used = async || send(&client, "x").await.broker() == "broker-a";
    wait_until_async("the set is used again", is_used).await;
}
