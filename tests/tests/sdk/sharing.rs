//! Who is a member, and what each member of a broadcasting group gets.

use apogeemq_client::{RefusalCode, Start};

use super::*;

async fn members(client: &Client) -> BTreeSet<String> {
    let mut lag = client.admin().lag(Some(GROUP), None).await.unwrap();
    lag.subscriptions.remove(0).members.into_iter().map(|member| member.name).collect()
}

#[tokio::test]
async fn two_consumers_of_one_process_are_two_members() {
    let (_cluster, client) = start_sets(2).await;
    let builder = client.consumer(GROUP).topic(TOPIC).max_in_flight(5);
    let mut first = builder.clone().subscribe().await.unwrap();
    let mut second = builder.subscribe().await.unwrap();
    assert!(first.member().contains(&format!("@{}#", std::process::id())));
    assert_eq!(members(&client).await, [first.member().into(), second.member().into()].into());
    assert_ne!(first.member(), second.member());
    send_numbers(&client, 0..100).await;
    let held = [take(&mut first, 10).await, take(&mut second, 10).await];
    assert_eq!(BTreeSet::from_iter(held.iter().flatten().map(|m| number(m))).len(), 20);
}

#[tokio::test]
async fn each_broadcasting_member_gets_everything_and_retries_for_itself() {
    let (_cluster, client) = start_sets(2).await;
    let builder = client.consumer(GROUP).topic(TOPIC);
    let mut stating = builder.clone().broadcast().subscribe().await.unwrap();
    let mut adopting = builder.clone().subscribe().await.unwrap();
    send_numbers(&client, 0..200).await;
    let failed = next(&mut stating).await.unwrap();
    let id = failed.id();
    failed.retry_after(Duration::from_millis(10)).await.unwrap();
    for (consumer, failed) in [(&mut adopting, None), (&mut stating, Some(id))] {
        let messages = consume(consumer, 200).await;
        assert_numbers(&messages, 0..200);
        assert!(messages.iter().all(|m| m.attempt() == 1 + u32::from(Some(m.id()) == failed)));
    }
    wait_until_async("all are acked", async || lag(&client).await == Some(0)).await;

    let mut late = builder.start(Start::Last).subscribe().await.unwrap();
    send_numbers(&client, 200..220).await;
    assert_numbers(&consume(&mut late, 20).await, 200..220);
    assert!(client.reader(TOPIC).group(GROUP).open().await.is_err());
}

#[tokio::test]
async fn only_a_named_broadcasting_member_is_remembered_and_one_consumer_has_the_name() {
    let (cluster, client) = start().await;
    let unnamed = client.consumer(GROUP).topic(TOPIC).broadcast();
    let named = unnamed.clone().member("cache-1");
    send_numbers(&client, 0..50).await;
    let mut messages = Vec::new();
    for builder in [&unnamed, &named] {
        let mut consumer = builder.clone().subscribe().await.unwrap();
        messages = consume(&mut consumer, 20).await;
        consumer.close().await.unwrap();
    }
    cluster.broker(0).restart();
    wait_until_async("the broker is back", async || lag(&client).await == Some(30)).await;
    assert_eq!(members(&client).await, ["cache-1".into()].into());

    let mut second = named.clone().subscribe().await.unwrap();
    messages.extend(consume(&mut second, 30).await);
    assert_numbers(&messages, 0..50);
    let _third = named.subscribe().await.unwrap();
    assert_eq!(next(&mut second).await.unwrap_err().refusal_code(), Some(RefusalCode::Conflict));
}

#[tokio::test]
async fn a_broadcasting_member_goes_on_where_it_was_after_a_restart_of_the_broker() {
    let (cluster, client) = start().await;
    send_numbers(&client, 0..10).await;
    let builder = client.consumer(GROUP).topic(TOPIC).broadcast().start(Start::Last);
    let mut consumer = builder.max_in_flight(5).subscribe().await.unwrap();
    send_numbers(&client, 10..50).await;
    let mut messages = consume(&mut consumer, 20).await;
    wait_until_async("the acks are stored", async || lag(&client).await == Some(20)).await;
    let mut events = client.events();
    cluster.broker(0).restart();
    wait_for_loss(&mut events, broker_a()).await;
    messages.extend(consume(&mut consumer, 20).await);
    assert_numbers(&messages, 10..50);
}
