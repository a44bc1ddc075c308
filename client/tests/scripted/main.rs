//! The SDK against scripted servers on a paused clock, for what real ones cannot be made to do on
//! cue: exact timing, stale routes and odd answers. Real processes are in the workspace's `tests/`.

mod ack_modes;
mod connections;
mod consuming;
mod cursors;
mod delaying;
mod expiring;
mod joining;
mod leasing;
mod listening;
mod model;
mod moving;
mod network;
mod ordering;
mod reading;
mod resetting;
mod retrying;
mod sending;
mod settling;
mod suspects;
mod temporary;
mod terms;

use std::time::Duration;

use apogeemq_client::{Client, ClientBuilder, Message, Producer};
use apogeemq_protocol::wire::{self, response};

use network::{Asked, Host, Network};

/// Returns once every task is waiting, since only then does a paused clock move.
async fn idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// The route of `orders`, with four queues on a set for each of the masters' addresses. Each
/// version is a new epoch.
fn route(catalog_version: u64, masters: &[&str]) -> wire::Route {
    let sets = masters.iter().enumerate().map(|(index, address)| wire::BrokerSet {
        name: format!("set-{index}"),
        epoch: catalog_version,
        master: Some(0),
        brokers: vec![wire::Broker { address: address.to_string(), ..Default::default() }],
        ..Default::default()
    });
    let sets: Vec<_> = sets.collect();
    let shares = sets.iter().map(|set| wire::TopicShare {
        set: set.name.clone(),
        queues: 4,
        ..Default::default()
    });
    let topic = wire::Topic {
        id: 7,
        name: "orders".into(),
        shares: shares.collect(),
        ..Default::default()
    };
    wire::Route { catalog_version, topic: Some(topic), sets }
}

/// A client of the nameserver `ns:1`.
struct Rig {
    network: Network,
    nameserver: Host,
    client: Client,
}

impl Rig {
    async fn new() -> Self {
        Self::with(|builder| builder).await
    }

    async fn with(configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        let network = Network::default();
        let nameserver = network.host("ns:1");
        let builder = Client::builder("ns:1,ns:2").dialer(network.clone()).seed(1);
        Self { client: configure(builder).connect().await.unwrap(), network, nameserver }
    }

    /// A producer that has been given its route, and the request on which routes can be pushed.
    async fn producer(&mut self, masters: &[&str]) -> (Producer, Asked) {
        let producer = self.client.producer("orders");
        let oversized = producer.send(Message::new(vec![0; 5 << 20]));
        let (refused, asked) = tokio::join!(oversized, async {
            let asked = self.nameserver.asked().await;
            asked.answer(response::Kind::Route(route(10, masters)));
            asked
        });
        assert_eq!(refused.unwrap_err().status_name(), "NOT_STORED");
        idle().await;
        (producer, asked)
    }
}

/// Fails to compile if a handle or a future can no longer move to another task.
const _: fn(Client) = |client| {
    fn shareable(_: impl Clone + Send + Sync + 'static) {}
    shareable((client.producer("t"), client.admin(), client.clone()));
    tokio::spawn(async move {
        let (admin, producer) = (client.admin(), client.producer("t"));
        let receipt = producer.send_batch([Message::new("")]).await?.remove(0);
        admin.find_by_id("t", &receipt.message_id()).await?;
        admin.lag(None, None).await?;
        admin.topic("t").await?;
        admin.cluster().await?;
        admin.switch_master("s", None).await?;
        admin.delete_topic("t").await?;
        let mut reader = client.reader("t").open().await?;
        reader.seek(apogeemq_client::Seek::First).await?;
        reader.next().await;
        reader.commit().await?;
        let mut consumer = client.consumer("g").subscribe().await?;
        for delivery in consumer.next_batch(2, Duration::ZERO).await?.unwrap_or_default() {
            delivery.extend(Duration::ZERO).await?;
        }
        consumer.bind("t", apogeemq_client::Binding::Fanout).await?;
        consumer.ack_all().await?;
        consumer.close().await?;
        Ok::<_, apogeemq_client::HandlerError>(client.shutdown().await?)
    });
};
