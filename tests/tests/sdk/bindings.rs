//! Bindings of durable groups, and the settings that govern them.

use apogeemq_client::admin::{GroupOptions, Rollout, Routing, TopicOptions};
use apogeemq_client::{Binding, Filter, RefusalCode, Seek, Start};

use super::*;

/// Sends each tag as its own body, to queues on every set. The empty one stands for no tag.
pub async fn send_tags(client: &Client, tags: &[&str]) {
    for &tag in tags {
        let message = Message::new(tag.to_owned()).order_key(format!("key {tag}"));
        let message = if tag.is_empty() { message } else { message.tag(tag) };
        client.producer(TOPIC).send(message).await.unwrap();
    }
}

/// Takes as many messages as the group's lag says, which must leave none. Returns their bodies.
pub async fn drain(client: &Client, group: &str) -> Vec<String> {
    let behind = async || client.admin().lag(Some(group), Some(TOPIC)).await.unwrap().total();
    let count = behind().await.unwrap() as usize;
    let mut consumer = client.consumer(group).topic(TOPIC).subscribe().await.unwrap();
    let mut bodies =
        Vec::from_iter(consume(&mut consumer, count).await.iter().map(text).map(String::from));
    consumer.close().await.unwrap();
    assert_eq!(behind().await, Some(0));
    bodies.sort();
    bodies
}

#[track_caller]
fn assert_conflict<T>(result: Result<T, Error>, words: &str) {
    let error = result.err().expect("a refusal");
    let is_it = error.refusal_code() == Some(RefusalCode::Conflict);
    assert!(is_it && error.to_string().contains(words), "{error}");
}

#[tokio::test]
async fn each_kind_routes_by_the_tag_and_a_group_takes_a_message_once() {
    let (_cluster, client) = start_sets(2).await;
    let long = "x".repeat(256);
    let all = ["", "db", "db.error", "db.error.disk", "error", &long];
    let groups: [(&str, Vec<Binding>, &[&str]); 7] = [
        ("direct", vec![Binding::direct("db")], &["db"]),
        ("untagged", vec![Binding::direct("")], &[""]),
        ("star", vec![Binding::topic("*.error")], &["db.error"]),
        ("hash", vec![Binding::topic("#.error.#")], &["db.error", "db.error.disk", "error"]),
        ("everything", vec![Binding::topic("#")], &all[..5]),
        ("fanout", vec![Binding::Fanout, Binding::direct("db")], &all),
        (
            "overlap",
            vec![Binding::topic("db.#"), Binding::topic("*.error"), Binding::direct("db.error")],
            &all[1..4],
        ),
    ];
    for (group, bindings, _) in &groups {
        client.admin().bind(group, TOPIC, bindings.clone()).await.unwrap();
    }
    send_tags(&client, &all).await;
    for (group, _, expected) in groups {
        assert_eq!(drain(&client, group).await, expected, "{group}");
    }
    assert_eq!(stored_count(&client).await, all.len() as u64);
}

#[tokio::test]
async fn headers_route_by_all_or_any_of_the_properties() {
    let (_cluster, client) = start().await;
    let headers = vec![("format".to_owned(), Some("pdf".to_owned())), ("urgent".to_owned(), None)];
    assert_eq!(Binding::all_headers([("format", "pdf")]), Binding::AllHeaders(headers[..1].into()));
    assert_eq!(Binding::any_header([("format", "pdf")]), Binding::AnyHeader(headers[..1].into()));
    client.admin().bind("all", TOPIC, [Binding::AllHeaders(headers.clone())]).await.unwrap();
    client.admin().bind("any", TOPIC, [Binding::AnyHeader(headers)]).await.unwrap();
    for message in [
        Message::new("both").property("format", "pdf").property("urgent", "yes"),
        Message::new("pdf").property("format", "pdf"),
        Message::new("urgent").property("format", "zip").property("urgent", "very"),
        Message::new("zip").property("format", "zip"),
    ] {
        client.producer(TOPIC).send(message).await.unwrap();
    }
    assert_eq!(drain(&client, "all").await, ["both"]);
    assert_eq!(drain(&client, "any").await, ["both", "pdf", "urgent"]);
}

#[tokio::test]
async fn a_binding_counts_from_its_bind_to_its_unbind() {
    let (cluster, client) = start_sets(2).await;
    let (admin, producer) = (connect(&cluster).await.admin(), client.producer(TOPIC));
    let send = async |n: u32| {
        let message = Message::new(n.to_string()).order_key(n.to_string()).tag("k");
        producer.send(message).await.unwrap()
    };
    admin.bind(GROUP, TOPIC, []).await.unwrap();
    let mut consumer = subscribe(&client).await;
    for round in 0..20 {
        send(2 * round).await;
        admin.bind(GROUP, TOPIC, [Binding::direct("k")]).await.unwrap();
        send(2 * round + 1).await;
        admin.unbind(GROUP, TOPIC, [Binding::direct("k")]).await.unwrap();
    }
    assert_eq!(lag(&client).await, Some(20));
    assert_numbers(&consume(&mut consumer, 20).await, (1..40).step_by(2));
    assert_eq!(admin.group(GROUP).await.unwrap().subscriptions[0].bindings, Some(Vec::new()));
}

#[tokio::test]
async fn a_set_that_was_down_has_the_binding_before_it_takes_a_send() {
    let (cluster, client) = start_sets(2).await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    cluster.broker(1).kill();
    client.admin().bind(GROUP, TOPIC, [Binding::Fanout]).await.unwrap();
    cluster.broker(1).start();
    assert_eq!(brokers(&send_numbers(&client, 0..20).await), ["broker-a", "broker-b"]);
    assert_numbers(&consume(&mut subscribe(&client).await, 20).await, 0..20);
}

#[tokio::test]
async fn a_filter_applies_on_top_and_a_reset_replays_through_the_present_bindings() {
    let (_cluster, client) = start().await;
    let admin = client.admin();
    admin.bind(GROUP, TOPIC, [Binding::topic("eu.*")]).await.unwrap();
    admin
        .set_filter(GROUP, TOPIC, &Filter::new("eu.paid || us.paid", ""), Rollout::AtOnce)
        .await
        .unwrap();
    send_tags(&client, &["eu.paid", "eu.lost", "us.paid", "us.lost"]).await;
    let mut consumer = client.consumer(GROUP).topic(TOPIC).any_filter().subscribe().await.unwrap();
    let mut takes_only = async |body| {
        assert_eq!(text(&consume(&mut consumer, 1).await[0]), body);
        wait_until_async("the end", async || lag(&client).await == Some(0)).await;
    };
    takes_only("eu.paid").await;
    admin.unbind(GROUP, TOPIC, [Binding::topic("eu.*")]).await.unwrap();
    admin.bind(GROUP, TOPIC, [Binding::topic("us.*")]).await.unwrap();
    admin.reset_group(GROUP, TOPIC, &Seek::First).await.unwrap();
    takes_only("us.paid").await;
}

#[tokio::test]
async fn the_most_bindings_go_in_one_call_and_dead_letters_can_be_routed_too() {
    let (_cluster, client) = start().await;
    let (admin, key) = (client.admin(), |n: u32| format!("{n:0255}"));
    admin.bind(GROUP, TOPIC, (0..4096).map(|n| Binding::direct(key(n)))).await.unwrap();
    let refused = admin.bind(GROUP, TOPIC, [Binding::Fanout]).await.unwrap_err();
    assert_eq!(refused.refusal_code(), Some(RefusalCode::OverLimit));
    admin.bind("coroner", DEAD, [Binding::direct(key(4095))]).await.unwrap();
    admin.update_group(GROUP, &GroupOptions::new().max_retries(0)).await.unwrap();
    send_tags(&client, &[&key(0), &key(4095), &key(4096)]).await;
    assert_eq!(lag(&client).await, Some(2));
    let mut consumer = subscribe(&client).await;
    for delivery in take(&mut consumer, 2).await {
        delivery.retry().await.unwrap();
    }
    let mut coroner = client.consumer("coroner").topic(DEAD).subscribe().await.unwrap();
    assert_eq!(admin.lag(Some("coroner"), None).await.unwrap().total(), Some(1));
    assert_eq!(number(&consume(&mut coroner, 1).await[0]), 4095);
}

#[tokio::test]
async fn a_topic_keeps_its_settings_and_refuses_what_contradicts_them() {
    let (cluster, client) = start().await;
    let (admin, hour) = (client.admin(), Duration::from_secs(3600));
    let options = TopicOptions::new().queues(2).routing(Routing::Direct).ttl(hour);
    let created = admin.create_topic_with(TOPIC, &options).await.unwrap();
    cluster.nameserver(0).restart();
    assert_eq!(admin.create_topic_with(TOPIC, &options).await.unwrap(), created);
    assert_conflict(admin.create_topic_with(TOPIC, &options.ttl(hour * 2)).await, "7200000 ms");
    assert_conflict(admin.bind(GROUP, TOPIC, [Binding::Fanout]).await, "takes no fanout binding");
    admin.update_topic(TOPIC, &TopicOptions::new().ttl(Duration::ZERO)).await.unwrap();
    let settings = admin.topic(TOPIC).await.unwrap().settings;
    assert_eq!((settings.ttl, settings.routing), (None, Routing::Direct));

    let _plain = subscribe(&client).await;
    assert_conflict(admin.bind(GROUP, TOPIC, [Binding::direct("k")]).await, "bind another group");
}

#[tokio::test]
async fn a_point_to_point_topic_gives_everything_to_its_one_group() {
    let (_cluster, client) = start().await;
    let options = TopicOptions::new().point_to_point(true);
    client.admin().create_topic_with(TOPIC, &options).await.unwrap();
    send(&client, "early").await;
    let join = |group| client.consumer(group).topic(TOPIC).start(Start::Last).subscribe();
    assert_eq!(text(&consume(&mut join(GROUP).await.unwrap(), 1).await[0]), "early");
    assert_conflict(join("other").await, "group \"billing\" takes its messages");
}
