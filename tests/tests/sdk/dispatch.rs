//! How a group's messages are dealt out among its members.

use futures_util::future::select_all;

use super::*;

async fn member(client: &Client, prefetch: u32) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).max_in_flight(prefetch).subscribe().await.unwrap()
}

#[tokio::test]
async fn members_with_room_take_turns() {
    let (_cluster, client) = start().await;
    let mut members =
        [member(&client, 99).await, member(&client, 99).await, member(&client, 99).await];
    let mut takers = Vec::new();
    for _ in 0..12 {
        send(&client, "job").await;
        let any = select_all(members.iter_mut().map(StreamExt::next));
        let (delivery, taker, _) = within_deadline("a message", any).await;
        delivery.unwrap().unwrap().ack().await.unwrap();
        takers.push(taker);
    }
    assert_eq!(BTreeSet::from_iter(&takers[..3]).len(), 3, "{takers:?}");
    assert_eq!(takers, takers[..3].repeat(4));
}

#[tokio::test]
async fn a_burst_is_shared_evenly_too() {
    let (_cluster, client) = start().await;
    let mut members =
        [member(&client, 99).await, member(&client, 99).await, member(&client, 99).await];
    let burst = (0..12).map(|number| Message::new(number.to_string()));
    client.producer(TOPIC).send_batch(burst).await.unwrap();
    let mut all = Vec::new();
    for member in &mut members {
        all.extend(consume(member, 4).await);
    }
    assert_numbers(&all, 0..12);
}

#[tokio::test]
async fn with_a_prefetch_of_one_a_busy_member_gets_no_second_message() {
    let (_cluster, client) = start().await;
    let (mut slow, mut fast) = (member(&client, 1).await, member(&client, 1).await);
    send_numbers(&client, 0..30).await;
    let held = next(&mut slow).await.unwrap();
    let mut all = consume(&mut fast, 29).await;
    assert!(all.iter().all(|message| !message.redelivered()));
    all.push(held.clone());
    assert_numbers(&all, 0..30);

    fast.close().await.unwrap();
    send(&client, "later").await;
    let lag = client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap();
    assert_eq!((lag.subscriptions[0].in_flight, lag.subscriptions[0].waiting), (1, 1));
    held.ack();
    assert_eq!(text(&next(&mut slow).await.unwrap()), "later");
}
