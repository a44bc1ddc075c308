//! A replicated set and one client, for the tests of what timers and groups keep through a crash.

use apogeemq_client::admin::SubscriptionLag;
use apogeemq_client::{Client, Consumer, Delivery, Message, Receipt, StoredMessage};
use apogeemq_tests::{Cluster, DEADLINE, Server, wait_until_async, within_deadline};
use futures_util::future::try_join_all;

use crate::{ALL, SET, shape};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// The master is killed, and comes back as a slave of another.
    Master,
    /// Every broker and nameserver is killed at once, and started again.
    Everything,
}

pub const CRASHES: [Crash; 2] = [Crash::Master, Crash::Everything];

/// Its calls block, so a test needs a runtime with several threads to keep the client going.
pub struct Scene {
    pub client: Client,
    pub cluster: Cluster,
}

impl Scene {
    pub async fn start() -> Self {
        let cluster = shape("SYNC_MASTER").start();
        let client = connect(cluster.addresses()).await;
        client.admin().create_topic(TOPIC, 4, &[]).await.unwrap();
        Self { client, cluster }
    }

    /// Returns once the set is whole again and the client has found its master.
    pub async fn suffer(&self, crash: Crash) {
        let Self { cluster, client } = self;
        match crash {
            Crash::Master => {
                let old = cluster.wait_for_master(SET);
                cluster.replica(SET, old).kill();
                cluster.wait_for_new_master(SET, old);
                cluster.replica(SET, old).launch();
            }
            Crash::Everything => {
                cluster.servers().for_each(Server::pause);
                cluster.servers().for_each(Server::kill);
                cluster.servers().for_each(Server::launch);
            }
        }
        cluster.wait_in_sync(SET, ALL);
        let answers = async || client.admin().timers(TOPIC).await.ok()?.total();
        wait_until_async("the master to answer", async || answers().await.is_some()).await;
    }

    pub async fn send(&self, messages: impl Iterator<Item = Message>) -> Vec<Receipt> {
        let (producer, mut sends) = (self.client.producer(TOPIC), Vec::new());
        for message in messages {
            sends.push(producer.enqueue(message).await);
        }
        try_join_all(sends).await.unwrap()
    }

    pub async fn subscribe(&self) -> Consumer {
        self.client.consumer(GROUP).topic(TOPIC).max_in_flight(50).subscribe().await.unwrap()
    }

    /// The group's lag, or `None` while the set cannot be asked.
    pub async fn lag(&self) -> Option<SubscriptionLag> {
        let mut lag = self.client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap();
        lag.subscriptions.pop().filter(|lag| !lag.is_partial)
    }

    pub async fn unfinished(&self) -> Option<u64> {
        self.lag().await.map(|lag| lag.total())
    }
}

/// A client whose calls a busy machine cannot make time out.
pub async fn connect(addresses: String) -> Client {
    Client::builder(addresses).timeout(DEADLINE).connect().await.unwrap()
}

/// A message whose body is `n`. Its order key spreads such messages over the queues.
pub fn numbered(n: u32) -> Message {
    Message::new(n.to_string()).order_key(n.to_string())
}

pub fn number(message: &StoredMessage) -> u32 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

pub fn sorted(numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    numbers
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    within_deadline("a delivery", consumer.try_next()).await.unwrap().unwrap()
}

/// Acks `count` messages, all at their first attempt, and closes. Returns their numbers.
pub async fn finish(mut consumer: Consumer, count: u32) -> Vec<u32> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.attempt(), 1);
        numbers.push(number(&delivery));
        delivery.ack();
    }
    consumer.close().await.unwrap();
    numbers
}
