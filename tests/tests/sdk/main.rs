//! The Rust SDK against real nameservers and brokers.

mod ack_modes;
mod admin;
mod auto_delete;
mod backlogs;
mod bindings;
mod bodies;
mod classic_uses;
mod consuming;
mod crashes;
mod dead_letters;
mod dispatch;
mod embedded;
mod examples;
mod expiring;
mod faults;
mod filters;
mod following;
mod growth;
mod lifecycle;
mod limits;
mod listening;
mod lossy;
mod ordering;
mod outbox;
mod queues;
mod reading;
mod redelivery;
mod released;
mod requests;
mod retiring;
mod retries;
mod sending;
mod sessions;
mod several_topics;
mod sharing;
mod temporary;
mod timers;
mod tls;

use std::collections::BTreeSet;
use std::time::Duration;

use apogeemq_client::{
    Client, Consumer, Delivery, Error, Event, Events, Message, Receipt, Server, StoredMessage,
};
use apogeemq_tests::{Cluster, DEADLINE, wait_until_async, within_deadline};
use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const DEAD: &str = "%DLQ%billing";
const SHORT: Duration = Duration::from_secs(2);

/// A client whose calls a busy machine cannot make time out.
async fn connect(cluster: &Cluster) -> Client {
    Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.unwrap()
}

async fn start() -> (Cluster, Client) {
    start_sets(1).await
}

async fn start_sets(sets: usize) -> (Cluster, Client) {
    let cluster = Cluster::builder().sets(sets).start();
    let client = connect(&cluster).await;
    (cluster, client)
}

/// One `SYNC_MASTER` set.
fn replicated(replicas: u32) -> Cluster {
    Cluster::builder().replicas(replicas).master_flags(["--role", "SYNC_MASTER"]).start()
}

async fn subscribe(client: &Client) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).subscribe().await.unwrap()
}

async fn create_group(client: &Client, options: apogeemq_client::admin::GroupOptions) {
    client.admin().create_group_with(GROUP, &options).await.unwrap();
}

/// The group's dead letters, which must be that many.
async fn dead_letters<const N: usize>(client: &Client) -> [StoredMessage; N] {
    let lag = client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap();
    assert_eq!(lag.subscriptions[0].dead, N as u64);
    take(&mut client.reader(DEAD).open().await.unwrap(), N).await.try_into().unwrap()
}

async fn send(client: &Client, body: &'static str) -> Receipt {
    client.producer(TOPIC).send(Message::new(body)).await.unwrap()
}

/// Sends each number as a body, spread over the queues by using it as the order key too.
async fn send_numbers(client: &Client, numbers: impl Iterator<Item = u32>) -> Vec<Receipt> {
    let producer = client.producer(TOPIC);
    let message = |n: u32| Message::new(n.to_string()).order_key(n.to_string());
    try_join_all(numbers.map(|n| producer.send(message(n)))).await.unwrap()
}

/// The next item of a consumer or a reader.
async fn next<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> T {
    within_deadline("a message", stream.next()).await.expect("the stream has not ended")
}

async fn take<T>(
    stream: &mut (impl Stream<Item = Result<T, Error>> + Unpin),
    count: usize,
) -> Vec<T> {
    let mut items = Vec::new();
    while items.len() < count {
        items.push(next(stream).await.unwrap());
    }
    items
}

/// Takes and acks `count` messages.
async fn consume(consumer: &mut Consumer, count: usize) -> Vec<StoredMessage> {
    let mut messages = Vec::new();
    while messages.len() < count {
        let delivery: Delivery = next(consumer).await.unwrap();
        messages.push(delivery.clone());
        delivery.ack();
    }
    messages
}

fn text(message: &StoredMessage) -> &str {
    std::str::from_utf8(message.body()).unwrap()
}

fn number(message: &StoredMessage) -> u32 {
    text(message).parse().unwrap()
}

/// Checks that `messages` are exactly these numbers, in any order.
#[track_caller]
fn assert_numbers(messages: &[StoredMessage], expected: impl Iterator<Item = u32>) {
    let mut numbers: Vec<_> = messages.iter().map(number).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(expected));
}

fn brokers(receipts: &[Receipt]) -> Vec<&str> {
    receipts.iter().map(Receipt::broker).collect::<BTreeSet<_>>().into_iter().collect()
}

async fn lag(client: &Client) -> Option<u64> {
    client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap().total()
}

async fn stored_count(client: &Client) -> u64 {
    client.admin().topic(TOPIC).await.unwrap().queues.iter().map(|queue| queue.end).sum()
}

/// Kills a set's broker, and waits until the nameserver says that the set has no master.
async fn take_down(cluster: &Cluster, client: &Client, set: usize) {
    cluster.broker(set).kill();
    let master = async || client.admin().cluster().await.unwrap().sets[set].master.clone();
    wait_until_async("the set has no master", async || master().await.is_none()).await;
}

async fn wait_for_loss(events: &mut Events, of: Server) {
    let is_it = |event| matches!(event, Event::Disconnected { server, .. } if server == of);
    within_deadline("a lost connection", async { while !is_it(events.next().await.unwrap()) {} })
        .await;
}

fn broker_a() -> Server {
    Server::Broker("broker-a".into())
}

/// A client with a short time-out that has sent once, however busy the machine is.
async fn impatient_client(cluster: &Cluster) -> Client {
    let mut client = None;
    wait_until_async("a first send", async || {
        client = Client::builder(cluster.addresses()).timeout(SHORT).connect().await.ok();
        let Some(client) = &client else { return false };
        client.producer(TOPIC).send(Message::new("first")).await.is_ok()
    })
    .await;
    client.unwrap()
}
