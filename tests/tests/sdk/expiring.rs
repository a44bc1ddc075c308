//! What consumers and readers make of a message's terms.

use std::time::Instant;

use apogeemq_client::Order;
use apogeemq_client::admin::{GroupOptions, TopicOptions};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
/// Long enough to be delivered on a busy machine. If it is not, the broker expires the message.
const BRIEF: Duration = Duration::from_secs(2);

/// Waits until what has arrived by now is older than `ttl`, by a broker's clock and by a client's.
async fn outlive(ttl: Duration) {
    let over = Instant::now() + ttl + Duration::from_millis(2);
    wait_until_async("its time is over", async || Instant::now() > over).await;
}

async fn dead_count(client: &Client) -> u64 {
    client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap().subscriptions[0].dead
}

#[tokio::test]
async fn a_message_shows_its_terms() {
    let (_cluster, client) = start().await;
    let options = TopicOptions::new().queues(1).ttl(2 * HOUR);
    client.admin().create_topic_with(TOPIC, &options).await.unwrap();
    let urgent = Message::new("urgent").priority(9).ttl(HOUR).persistent(false);
    client.producer(TOPIC).send_batch([urgent, Message::new("plain")]).await.unwrap();
    let terms = |message: &StoredMessage| {
        let life = message.expires_at().unwrap().duration_since(message.stored_at()).unwrap();
        (message.priority(), life, message.is_persistent())
    };
    let read = take(&mut client.reader(TOPIC).open().await.unwrap(), 2).await;
    for messages in [consume(&mut subscribe(&client).await, 2).await, read] {
        assert_eq!(
            Vec::from_iter(messages.iter().map(terms)),
            [(9, HOUR, false), (4, 2 * HOUR, true)]
        );
    }
}

#[tokio::test]
async fn one_that_expires_while_prefetched_becomes_a_dead_letter_and_the_rest_follow() {
    for order in [Order::None, Order::Queue, Order::Key] {
        let (_cluster, client) = start().await;
        create_group(&client, GroupOptions::new().order(order)).await;
        let mut consumer = subscribe(&client).await;
        let messages = [Message::new("0"), Message::new("brief").ttl(BRIEF), Message::new("1")];
        let messages = messages.map(|message| message.order_key("k"));
        client.producer(TOPIC).send_batch(messages).await.unwrap();
        let first = next(&mut consumer).await.unwrap();
        outlive(BRIEF).await;
        first.ack();

        let last = next(&mut consumer).await.unwrap();
        assert_eq!((text(&last), last.attempt()), ("1", 1));
        last.ack().await.unwrap();
        wait_until_async("a dead letter", async || dead_count(&client).await == 1).await;
        let [letter] = dead_letters(&client).await;
        assert_eq!((text(&letter), letter.origin().unwrap().attempts), ("brief", 0));
        assert!(letter.failure_reason().unwrap().contains("expired"), "{:?}", letter.origin());
        assert_eq!(lag(&client).await, Some(0));
    }
}

#[tokio::test]
async fn a_reader_passes_many_gaps_quietly_and_commits_across_them() {
    let (_cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let instant = Duration::from_millis(1);
    let messages =
        (0..1000).flat_map(|n| [Message::new(n.to_string()), Message::new("x").ttl(instant)]);
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    outlive(instant).await;

    assert_numbers(&take(&mut client.reader(TOPIC).open().await.unwrap(), 1000).await, 0..1000);
    let open = async || client.reader(TOPIC).group(GROUP).open().await.unwrap();
    let mut reader = open().await;
    assert_numbers(&take(&mut reader, 400).await, 0..400);
    reader.commit().await.unwrap();
    let mut reader = open().await;
    assert_numbers(&take(&mut reader, 600).await, 400..1000);
    reader.commit().await.unwrap();
    wait_until_async("all are dead letters", async || dead_count(&client).await == 1000).await;
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test]
async fn a_reader_leaves_out_what_expires_after_it_was_fetched() {
    let (_cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let mut reader = client.reader(TOPIC).group(GROUP).open().await.unwrap();
    let messages = [Message::new("0"), Message::new("brief").ttl(BRIEF), Message::new("1")];
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    assert_eq!(text(&next(&mut reader).await.unwrap()), "0");
    outlive(BRIEF).await;
    assert_eq!(text(&next(&mut reader).await.unwrap()), "1");
    reader.commit().await.unwrap();
    wait_until_async("a dead letter", async || dead_count(&client).await == 1).await;
}
