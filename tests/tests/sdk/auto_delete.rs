//! Groups and topics that delete themselves.
//!
//! To show that something stays, a test waits for a **witness** to go, which was left no earlier.

use apogeemq_client::Binding;
use apogeemq_client::admin::{GroupOptions, TopicOptions};

use super::bindings::{drain, send_tags};
use super::*;

async fn new_group(client: &Client) -> String {
    client.admin().create_unnamed_group(&GroupOptions::new().auto_delete(true)).await.unwrap()
}

async fn names(client: &Client) -> BTreeSet<String> {
    let groups = client.admin().groups().await.unwrap().into_iter().map(|group| group.name);
    groups.chain(client.admin().topics().await.unwrap().into_iter().map(|it| it.name)).collect()
}

async fn until_gone(client: &Client, name: &str) {
    wait_until_async("the deletion", async || !names(client).await.contains(name)).await;
}

/// Waits for a group to go that has one short-lived consumer of `topic` now.
async fn outlast_a_witness(client: &Client, topic: &str) {
    let witness = new_group(client).await;
    client.consumer(&witness).topic(topic).subscribe().await.unwrap().close().await.unwrap();
    until_gone(client, &witness).await;
}

#[tokio::test]
async fn a_group_goes_after_its_last_consumer_once_every_set_can_say_so() {
    let (cluster, client) = start_sets(2).await;
    client.admin().create_topic("narrow", 1, &["broker-a"]).await.unwrap();
    let [unused, busy, left] =
        [new_group(&client).await, new_group(&client).await, new_group(&client).await];
    client.admin().bind(&unused, "narrow", [Binding::Fanout]).await.unwrap();
    let _consumer = client.consumer(&busy).topic("narrow").subscribe().await.unwrap();
    for (group, topic) in [(&busy, "narrow"), (&left, TOPIC)] {
        client.consumer(group).topic(topic).subscribe().await.unwrap().close().await.unwrap();
    }
    take_down(&cluster, &client, 1).await;
    outlast_a_witness(&client, "narrow").await;
    assert!(names(&client).await.contains(&left));

    cluster.broker(1).start();
    until_gone(&client, &left).await;
    let names = names(&client).await;
    assert!(names.contains(&unused) && names.contains(&busy) && names.contains(TOPIC));
    assert!(!names.contains(&format!("%DLQ%{left}")));
}

#[tokio::test]
async fn a_topic_goes_after_its_last_binding_once_what_was_routed_is_taken() {
    let (_cluster, client) = start_sets(2).await;
    let admin = client.admin();
    for topic in [TOPIC, "unused", "bound", "watched", "plain"] {
        admin.create_topic_with(topic, &TopicOptions::new().auto_delete(true)).await.unwrap();
    }
    admin.bind("keeper", "bound", [Binding::Fanout]).await.unwrap();
    drop(client.consumer("reader").topic("plain").subscribe().await.unwrap());
    let watcher = client.temporary_consumer().topic("watched").subscribe().await.unwrap();
    admin.bind(GROUP, TOPIC, [Binding::direct("k")]).await.unwrap();
    send_tags(&client, &["k"]).await;
    admin.unbind(GROUP, TOPIC, [Binding::direct("k")]).await.unwrap();
    outlast_a_witness(&client, "other").await;
    assert!(names(&client).await.is_superset(&["watched", "plain"].map(String::from).into()));

    assert_eq!(drain(&client, GROUP).await, ["k"]);
    watcher.close().await.unwrap();
    admin.delete_group("reader").await.unwrap();
    for topic in [TOPIC, "watched", "plain"] {
        until_gone(&client, topic).await;
    }
    assert!(names(&client).await.is_superset(&["unused", "bound", GROUP].map(String::from).into()));
}

#[tokio::test]
async fn a_group_outlasts_its_only_topic_while_its_consumer_waits_for_another() {
    let (_cluster, client) = start_sets(1).await;
    let (admin, group) = (client.admin(), new_group(&client).await);
    admin.bind(&group, "first", [Binding::Fanout]).await.unwrap();
    let mut consumer = client.consumer(&group).subscribe().await.unwrap();
    admin.delete_topic("first").await.unwrap();
    outlast_a_witness(&client, "other").await;

    admin.bind(&group, TOPIC, [Binding::Fanout]).await.unwrap();
    send_tags(&client, &["k"]).await;
    let delivery = within_deadline("a delivery", consumer.try_next()).await.unwrap().unwrap();
    delivery.ack().await.unwrap();
    consumer.close().await.unwrap();
    until_gone(&client, &group).await;
}

#[tokio::test]
async fn a_set_that_loses_its_master_has_to_say_again_that_a_group_is_unused() {
    let (cluster, client) = start_sets(2).await;
    client.admin().create_topic("narrow", 1, &["broker-a"]).await.unwrap();
    client.admin().create_topic("far", 1, &["broker-b"]).await.unwrap();
    let group = new_group(&client).await;
    client.admin().bind(&group, "far", [Binding::Fanout]).await.unwrap();
    let consumer = client.consumer(&group).topic("narrow").subscribe().await.unwrap();
    outlast_a_witness(&client, "far").await;
    take_down(&cluster, &client, 1).await;
    consumer.close().await.unwrap();
    outlast_a_witness(&client, "narrow").await;
    assert!(names(&client).await.contains(&group));

    cluster.broker(1).start();
    until_gone(&client, &group).await;
}
