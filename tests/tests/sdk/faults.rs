//! Servers that die, freeze, move and return.

use apogeemq_client::{SendError, Start};
use apogeemq_tests::Port;

use super::*;

#[tokio::test]
async fn cannot_connect_lists_each_address_with_its_cause() {
    let ports = [Port::reserve(), Port::reserve()];
    let addresses = ports.each_ref().map(Port::address);
    let error = Client::connect(addresses.join(";")).await.unwrap_err();
    let Error::CannotConnect { attempts, .. } = &error else { panic!("{error}") };
    assert!(attempts.iter().map(|attempt| &attempt.address).eq(&addresses));
    assert_eq!(error.to_string().matches("refused").count(), 2, "{error}");
}

#[tokio::test]
async fn producer_consumer_and_reader_carry_on_after_the_broker_is_killed() {
    let (cluster, client) = start().await;
    let (mut consumer, mut events) = (subscribe(&client).await, client.events());
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    send_numbers(&client, 0..10).await;
    assert_numbers(&take(&mut reader, 10).await, 0..10);
    let mut held = take(&mut consumer, 10).await;
    held.sort_by_key(|delivery| number(delivery));
    try_join_all(held.drain(..5).map(Delivery::ack)).await.unwrap();

    cluster.broker(0).kill();
    wait_for_loss(&mut events, broker_a()).await;
    let waiting = client.producer(TOPIC).enqueue(Message::new("10")).await;
    cluster.broker(0).start();
    waiting.await.unwrap();
    assert!(
        matches!(events.next().await, Some(Event::Connected { server, .. }) if server == broker_a())
    );

    assert_numbers(&take(&mut reader, 1).await, 10..11);
    assert_numbers(&consume(&mut consumer, 6).await, 5..11);
    consumer.close().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn under_load_no_send_fails_or_repeats_across_a_kill_and_a_clean_stop() {
    let (cluster, client) = start().await;
    let producer = client.producer(TOPIC);
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let load = tokio::spawn(async move {
        let mut results = Vec::new();
        while !*stopped.borrow() {
            let numbers = results.len()..results.len() + 200;
            let sends = numbers.map(|n| producer.send(Message::new(n.to_string()).order_key("k")));
            results.extend(futures_util::future::join_all(sends).await);
        }
        results
    });
    let progress = async || {
        let mut first = None;
        wait_until_async("more is stored", async || {
            let Ok(topic) = client.admin().topic(TOPIC).await else { return false };
            let count = topic.queues.iter().map(|queue| queue.end).max();
            count.is_some_and(|count| count > *first.get_or_insert(count))
        })
        .await;
    };
    progress().await;
    cluster.broker(0).restart();
    progress().await;
    assert!(cluster.broker(0).terminate().success());
    cluster.broker(0).start();
    progress().await;
    stop.send_replace(true);
    let results = load.await.unwrap();

    let count = stored_count(&client).await as usize;
    let stored = take(&mut client.reader(TOPIC).open().await.unwrap(), count).await;
    let stored: Vec<_> = stored.iter().map(number).collect();
    assert!(stored.is_sorted_by(|a, b| a < b), "in order, and none twice");
    for (n, result) in (0..).zip(results) {
        assert_eq!(Ok(result.unwrap().offset() as usize), stored.binary_search(&n));
    }
}

#[tokio::test]
async fn against_a_frozen_broker_a_written_send_is_unknown_and_a_later_one_is_not_stored() {
    let cluster = Cluster::start();
    let client = impatient_client(&cluster).await;
    let (producer, mut events) = (client.producer(TOPIC), client.events());
    cluster.broker(0).pause();
    let written = producer.send(Message::new("written").key("written")).await.unwrap_err();
    assert!(matches!(written, SendError::Unknown { .. }), "{written}");
    assert_eq!(client.admin().topic(TOPIC).await.unwrap().unreachable.len(), 1);

    wait_for_loss(&mut events, broker_a()).await;
    let unwritten = producer.send(Message::new("unwritten")).await.unwrap_err();
    assert!(matches!(unwritten, SendError::NotStored { cause: Error::Timeout { .. }, .. }));

    cluster.broker(0).resume();
    wait_until_async("sends work", async || producer.send(Message::new("x")).await.is_ok()).await;
    let admin = connect(&cluster).await.admin();
    assert!(admin.find_by_id(TOPIC, &unwritten.message_id()).await.unwrap().messages.is_empty());
    assert!(admin.find_by_key(TOPIC, "written", 10).await.unwrap().messages.len() <= 1);
}

#[tokio::test]
async fn while_a_set_is_down_free_sends_avoid_it_and_ordered_ones_wait_for_it() {
    let (cluster, client) = start_sets(2).await;
    let receipts = send_numbers(&client, 0..20).await;
    let (key, home) = receipts.iter().enumerate().find(|(_, r)| r.broker() == "broker-a").unwrap();
    let mut events = client.events();
    take_down(&cluster, &client, 0).await;
    wait_for_loss(&mut events, broker_a()).await;

    let ordered = Message::new("20").order_key(key.to_string());
    let ordered = client.producer(TOPIC).enqueue(ordered).await;
    for body in ["21", "22", "23"] {
        assert_eq!(send(&client, body).await.broker(), "broker-b");
    }
    let mut consumer = subscribe(&client).await;
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let mut late_reader = client.reader(TOPIC).start(Start::Last).open().await.unwrap();
    assert!(!ordered.is_finished());

    cluster.broker(0).start();
    let receipt = ordered.await.unwrap();
    assert_eq!((receipt.broker(), receipt.queue()), (home.broker(), home.queue()));
    assert_numbers(&consume(&mut consumer, 24).await, 0..24);
    assert_numbers(&take(&mut reader, 24).await, 0..24);
    assert_numbers(&take(&mut late_reader, 1).await, 20..21);
}

#[tokio::test]
async fn cached_routes_outlast_the_nameserver_and_pushes_resume_with_it() {
    let (cluster, client) = start().await;
    let (mut consumer, mut events) = (subscribe(&client).await, client.events());
    cluster.nameserver(0).kill();
    wait_for_loss(&mut events, Server::Nameserver).await;
    send_numbers(&client, 0..10).await;
    assert_numbers(&consume(&mut consumer, 10).await, 0..10);
    assert_numbers(&take(&mut client.reader(TOPIC).open().await.unwrap(), 10).await, 0..10);
    assert_eq!(stored_count(&client).await, 10);

    cluster.nameserver(0).start();
    cluster.broker(0).kill();
    wait_for_loss(&mut events, broker_a()).await;
    let new_port = Port::reserve();
    let _moved = cluster.broker(0).program_on(&new_port).spawn();
    send_numbers(&client, 10..20).await;
    let mut seen = BTreeSet::new();
    // Acks that were on their way when the broker died may be lost, which repeats their messages.
    while seen.range(10..).count() < 10 {
        seen.insert(number(&consume(&mut consumer, 1).await[0]));
    }
}

#[tokio::test]
async fn a_client_moves_on_to_the_next_nameserver() {
    let cluster = Cluster::builder().nameservers(3).start();
    let client = connect(&cluster).await;
    for index in 0..3 {
        cluster.nameserver(index).kill();
        client.producer(format!("topic-{index}")).send(Message::new("x")).await.unwrap();
        cluster.nameserver(index).start();
    }
    assert_eq!(client.admin().topics().await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_send_waits_for_the_first_broker_until_its_deadline() {
    let cluster = Cluster::builder().build();
    cluster.nameserver(0).start();
    let client = connect(&cluster).await;
    let patient = tokio::spawn(async move { send(&client, "x").await });

    let impatient = Client::builder(cluster.addresses()).timeout(SHORT).connect().await.unwrap();
    let error = impatient.producer(TOPIC).send(Message::new("x")).await.unwrap_err();
    assert!(matches!(error, SendError::NotStored { cause: Error::Timeout { .. }, .. }), "{error}");

    cluster.broker(0).start();
    assert_eq!(patient.await.unwrap().offset(), 0);
}
