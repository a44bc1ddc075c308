//! Transactions against real servers, with producers and masters that are killed.

mod checking;
mod deciding;
mod example;
mod faults;
#[path = "../sdk/lossy.rs"]
mod lossy;
mod orders;
mod puppet;

use std::time::Duration;

use apogeemq_client::admin::{TransactionInfo, TransactionState, Undecided};
use apogeemq_client::{
    Check, CheckAnswer, Client, DecideError, Decision, Error, Message, StoredMessage,
    TransactionId, TransactionalProducer,
};
use apogeemq_tests::{Cluster, ClusterBuilder, DEADLINE, wait_until_async, within_deadline};

const TOPIC: &str = "orders";
const GROUP: &str = "order-service";
const HOUR: Duration = Duration::from_secs(3600);

/// Brokers that check after a tenth of a second, and then as often, up to `checks` times.
fn eager(checks: u32) -> ClusterBuilder {
    Cluster::builder()
        .broker_flags(["--transaction-check-after", "100ms"])
        .broker_flags(["--transaction-check-interval", "100ms"])
        .broker_flags(["--transaction-max-checks", &checks.to_string()])
}

/// Brokers that park nothing for as long as a test may take.
fn tireless() -> ClusterBuilder {
    eager(10_000)
}

fn replicated(shape: ClusterBuilder) -> Cluster {
    shape.replicas(3).master_flags(["--role", "SYNC_MASTER"]).start()
}

/// Kills the master, and returns once it is back as a slave of another.
fn fail_over(cluster: &Cluster) {
    let old = cluster.wait_for_master(0);
    cluster.replica(0, old).kill();
    cluster.wait_for_new_master(0, old);
    cluster.replica(0, old).launch();
    cluster.wait_in_sync(0, &[0, 1, 2]);
}

/// A client whose calls a busy machine cannot make time out.
async fn connect(cluster: &Cluster) -> Client {
    Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.unwrap()
}

/// A producer whose checker always gives `answer`.
async fn answering(client: &Client, answer: CheckAnswer) -> TransactionalProducer {
    let builder = client.transactional_producer(GROUP, TOPIC);
    builder.build(move |_| async move { Ok(answer) }).await.unwrap()
}

fn numbered(n: u32) -> Message {
    Message::new(n.to_string())
}

fn number(message: &StoredMessage) -> u32 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

/// Begins a transaction for each number, and leaves them undecided with no producer of theirs online.
async fn abandon(client: &Client, numbers: impl Iterator<Item = u32>) -> Vec<TransactionId> {
    let producer = answering(client, CheckAnswer::Unknown).await;
    let begun = futures_util::future::try_join_all(numbers.map(|n| producer.begin(numbered(n))));
    let begun = begun.await.unwrap();
    let ids = begun.into_iter().map(|transaction| transaction.id()).collect();
    producer.shutdown().await.unwrap();
    ids
}

/// Waits out a change of master.
async fn info(client: &Client, id: &TransactionId) -> TransactionInfo {
    let mut found = None;
    wait_until_async("a master", async || {
        found = client.admin().transaction(id).await.ok();
        found.is_some()
    })
    .await;
    found.unwrap()
}

async fn wait_for_state(client: &Client, id: &TransactionId, state: TransactionState) {
    let what = format!("{id} to be {state:?}");
    wait_until_async(&what, async || info(client, id).await.state == state).await;
}

async fn wait_for_totals(client: &Client, open: u64, parked: u64) {
    wait_until_async(&format!("{open} open and {parked} parked"), async || {
        let listing = client.admin().transactions(&Undecided::all()).await.unwrap();
        (listing.open(), listing.parked()) == (Some(open), Some(parked))
    })
    .await;
}

/// Every message that the queues of `topic` hold.
async fn stored(client: &Client, topic: &str) -> Vec<StoredMessage> {
    let details = client.admin().topic(topic).await.unwrap();
    assert!(details.unreachable.is_empty());
    let (mut reader, mut messages) = (client.reader(topic).open().await.unwrap(), Vec::new());
    for _ in 0..details.queues.iter().map(|queue| queue.end).sum() {
        messages.push(within_deadline("a message", reader.try_next()).await.unwrap().unwrap());
    }
    messages
}

async fn stored_numbers(client: &Client) -> Vec<u32> {
    let mut numbers: Vec<_> = stored(client, TOPIC).await.iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}
