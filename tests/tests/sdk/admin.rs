//! Managing and inspecting a cluster.

use apogeemq_client::RefusalCode::{self, Conflict, UnknownGroup, UnknownTopic};

use super::*;

fn code<T: std::fmt::Debug>(result: Result<T, Error>) -> RefusalCode {
    result.unwrap_err().refusal_code().expect("a refusal")
}

#[tokio::test]
async fn topics_and_groups_are_created_listed_and_deleted() {
    let (_cluster, client) = start_sets(2).await;
    let admin = client.admin();
    let created = admin.create_topic(TOPIC, 1, &["broker-b"]).await.unwrap();
    assert_eq!(admin.create_topic(TOPIC, 1, &["broker-b"]).await.unwrap(), created);
    assert_eq!(code(admin.create_topic(TOPIC, 2, &["broker-b"]).await), Conflict);
    assert_eq!(admin.topics().await.unwrap(), [created]);

    send_numbers(&client, 0..7).await;
    let [queue] = &admin.topic(TOPIC).await.unwrap().queues[..] else { panic!("not one queue") };
    assert_eq!((&*queue.broker, queue.queue, queue.start, queue.end), ("broker-b", 0, 0, 7));

    admin.create_group("audit").await.unwrap();
    subscribe(&client).await.close().await.unwrap();
    let groups = admin.groups().await.unwrap();
    let groups = Vec::from_iter(groups.iter().map(|group| {
        (&*group.name, Vec::from_iter(group.subscriptions.iter().map(|s| &*s.topic)).join(","))
    }));
    assert_eq!(groups, [("audit", "".into()), (GROUP, TOPIC.into())]);

    admin.delete_group("audit").await.unwrap();
    admin.delete_topic(TOPIC).await.unwrap();
    assert_eq!(code(admin.delete_group("audit").await), UnknownGroup);
    assert_eq!(code(admin.delete_topic(TOPIC).await), UnknownTopic);
    assert_eq!(code(admin.topic(TOPIC).await), UnknownTopic);
}

#[tokio::test]
async fn a_producer_follows_its_topic_through_deletion() {
    let (cluster, client) = start().await;
    let other = connect(&cluster).await;
    send(&client, "old").await;
    client.admin().delete_topic(TOPIC).await.unwrap();
    send(&client, "new").await;
    assert_eq!(stored_count(&client).await, 1);

    other.admin().delete_topic(TOPIC).await.unwrap();
    other.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    wait_until_async("a send reaches the third topic", async || {
        _ = client.producer(TOPIC).send(Message::new("newest")).await;
        stored_count(&other).await > 0
    })
    .await;
}

#[tokio::test]
async fn lag_is_never_zero_for_what_is_unknown() {
    let (cluster, client) = start_sets(2).await;
    let admin = client.admin();
    subscribe(&client).await.close().await.unwrap();
    let receipts = send_numbers(&client, 0..100).await;
    let all = admin.lag(None, None).await.unwrap();
    assert_eq!((all.total(), all.queues.len()), (Some(100), 16));
    for row in &all.queues {
        let sent = receipts.iter().filter(|r| (r.broker(), r.queue()) == (&row.broker, row.queue));
        assert_eq!((&*row.group, &*row.topic, row.waiting), (GROUP, TOPIC, sent.count() as u64));
    }

    admin.create_group("idle").await.unwrap();
    assert_eq!(code(admin.lag(Some("typo"), None).await), UnknownGroup);
    assert_eq!(code(admin.lag(Some(GROUP), Some("typo")).await), UnknownTopic);
    assert_eq!(code(admin.lag(Some("idle"), Some(TOPIC)).await), UnknownGroup);

    cluster.broker(1).kill();
    let partial = admin.lag(Some(GROUP), None).await.unwrap();
    assert_eq!((partial.total(), partial.queues.len()), (None, 8));
    assert_eq!(partial.unreachable[0].broker, "broker-b");
    assert_eq!(admin.topic(TOPIC).await.unwrap().unreachable[0].broker, "broker-b");
}

#[tokio::test]
async fn messages_are_found_by_id_and_by_key_on_every_set() {
    let (cluster, client) = start_sets(2).await;
    let (admin, producer) = (client.admin(), client.producer(TOPIC));
    let mut receipts = Vec::new();
    for n in 0..9 {
        let message = Message::new(n.to_string()).key(format!("key-{}", n % 3));
        receipts.push(producer.send(message).await.unwrap());
    }
    for (n, receipt) in (0..).zip(&receipts) {
        let found = admin.find_by_id(TOPIC, &receipt.message_id()).await.unwrap();
        assert_numbers(&found.messages, n..n + 1);
    }
    let found = admin.find_by_key(TOPIC, "key-1", 10).await.unwrap().messages;
    assert_numbers(&found, [1, 4, 7].into_iter());
    assert!(found.iter().rev().map(StoredMessage::stored_at).is_sorted());
    assert_eq!(admin.find_by_key(TOPIC, "key-1", 2).await.unwrap().messages.len(), 2);
    assert!(admin.find_by_key(TOPIC, "absent", 10).await.unwrap().messages.is_empty());

    cluster.broker(0).kill();
    assert_eq!(admin.find_by_key(TOPIC, "key-1", 10).await.unwrap().unreachable.len(), 1);
}

#[tokio::test]
async fn the_cluster_shows_who_answers_who_leads_and_who_is_master() {
    let cluster = Cluster::builder().nameservers(3).sets(2).start();
    let client = connect(&cluster).await;
    let admin = client.admin();
    cluster.nameserver(2).kill();
    wait_until_async("one of the other two leads", async || {
        let nameservers = admin.cluster().await.unwrap().nameservers;
        nameservers.iter().map(|n| n.answers).eq([true, true, false])
            && nameservers.iter().filter(|n| n.is_leader).count() == 1
    })
    .await;
    let set = admin.cluster().await.unwrap().sets.remove(0);
    assert_eq!((&*set.name, set.master), ("broker-a", Some(cluster.broker(0).address())));
    assert!(set.epoch >= 1 && set.brokers[0].alive && set.brokers[0].in_sync);

    assert_eq!(code(admin.remove_broker("broker-b", 0, false).await), Conflict);
    take_down(&cluster, &client, 1).await;
    admin.remove_broker("broker-b", 0, false).await.unwrap();
    assert_eq!(admin.cluster().await.unwrap().sets.len(), 1);
}
