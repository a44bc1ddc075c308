//! The embedded broker. Each test here has the current-thread runtime of `tokio::test`, or none.

mod clock;
mod faults;
mod retention;

use std::net::TcpStream;

use apogeemq_client::admin::SubscriptionLag;
use apogeemq_embedded::{Embedded, blocking};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn embed() -> (Embedded, Client) {
    let broker = Embedded::start().await.unwrap();
    let client = client_of(&broker).await;
    (broker, client)
}

async fn client_of(broker: &Embedded) -> Client {
    broker.client_builder().timeout(DEADLINE).connect().await.unwrap()
}

/// How many messages the topic's queues hold.
async fn held(client: &Client) -> u64 {
    client.admin().topic(TOPIC).await.unwrap().queues.iter().map(|queue| queue.messages).sum()
}

async fn lag(client: &Client) -> SubscriptionLag {
    client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap().subscriptions.remove(0)
}

#[tokio::test]
async fn many_run_side_by_side_and_leave_no_folder() {
    let brokers = try_join_all((0..6).map(|_| Embedded::start())).await.unwrap();
    for (number, broker) in (1..).zip(brokers) {
        let client = Client::builder(broker.address()).timeout(DEADLINE).connect().await.unwrap();
        send_numbers(&client, 0..number).await;
        assert_eq!(held(&client).await, u64::from(number));
        let dir = broker.data_dir().to_owned();
        assert!(dir.join("broker-a").is_dir());
        // Its client is still connected, on the thread that a drop blocks.
        if number % 2 == 0 {
            drop(broker)
        } else {
            broker.shutdown().await.unwrap()
        }
        assert!(!dir.exists());
    }
}

#[tokio::test]
async fn a_lasting_folder_keeps_messages_positions_and_the_clock() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Embedded::builder().data_dir(dir.path().join("new"));
    let broker = builder.clone().configure(|it| it.default_queues = 1).start().await.unwrap();
    let client = client_of(&broker).await;
    send(&client, "first").await;
    next(&mut subscribe(&client).await).await.unwrap().ack().await.unwrap();
    broker.advance(HOUR).await.unwrap();
    client.producer(TOPIC).send(Message::new("second").delay(HOUR)).await.unwrap();
    client.shutdown().await.unwrap();

    let refusal = builder.clone().start().await.unwrap_err().to_string();
    assert!(refusal.contains("in use"), "{refusal}");
    drop(broker);

    let broker = builder.start().await.unwrap();
    let client = client_of(&broker).await;
    assert_eq!(client.admin().topic(TOPIC).await.unwrap().queues.len(), 1);
    broker.advance(HOUR).await.unwrap();
    assert_eq!(held(&client).await, 2);
    assert_eq!(next(&mut subscribe(&client).await).await.unwrap().body(), "second".as_bytes());
}

#[tokio::test]
async fn clients_carry_on_through_a_restart() {
    let (broker, client) = embed().await;
    send(&client, "before").await;
    let mut consumer = subscribe(&client).await;
    next(&mut consumer).await.unwrap().ack().await.unwrap();
    broker.restart().await.unwrap();
    client.producer(TOPIC).send(Message::new("after").delay(HOUR)).await.unwrap();
    broker.advance(HOUR).await.unwrap();
    assert_eq!(next(&mut consumer).await.unwrap().body(), "after".as_bytes());
    assert_eq!(held(&client).await, 2);
}

#[tokio::test]
async fn a_start_that_cannot_succeed_says_why() {
    let broker = Embedded::start().await.unwrap();
    let port = broker.address().rsplit(':').next().unwrap().parse().unwrap();
    let taken = Embedded::builder().port(port).start().await.unwrap_err().to_string();
    assert!(taken.contains(broker.address()), "{taken}");
    assert!(TcpStream::connect(broker.address()).is_ok());

    let builder = Embedded::builder().configure(|it| it.max_frame_bytes = Some(1));
    let wrong = builder.start().await.unwrap_err().to_string();
    assert!(wrong.contains("max_frame_size"), "{wrong}");
    let far = broker.advance(Duration::MAX).await.unwrap_err().to_string();
    assert!(far.contains("100 years"), "{far}");
}

#[test]
fn it_needs_no_runtime() {
    let broker = blocking::Embedded::start().unwrap();
    let client = broker.client().unwrap();
    client.producer(TOPIC).send(Message::new("later").deliver_at(broker.now() + HOUR)).unwrap();
    broker.restart().unwrap();
    broker.advance(HOUR).unwrap();
    let delivery = client.subscribe(GROUP, TOPIC).unwrap().receive(DEADLINE).unwrap().unwrap();
    assert_eq!(delivery.body(), "later".as_bytes());
    drop((delivery, client));
    broker.shutdown().unwrap();
}
