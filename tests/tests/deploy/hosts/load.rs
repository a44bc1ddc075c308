//! A service that makes plain, ordered and transactional sends, and consumes them. Its client has
//! the SDK's default time-out and retries.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{
    CheckAnswer, Client, Consumer, Credentials, Decision, Message, Producer, StoredMessage,
    TlsFiles, TransactionalProducer,
};
use apogeemq_tests::wait_until;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinSet;

use super::Site;

const USER_SECRET: &str = "the secret of the shop";
const PLAIN: &str = "orders-plain";
const ORDERED: &str = "orders-ordered";
const TRANSACTIONAL: &str = "orders-transactional";
const TOPICS: [&str; 3] = [PLAIN, ORDERED, TRANSACTIONAL];
/// The sends of one topic that are made at once.
const ROUND: u64 = 16;
/// Enough for every set to have some, and few enough that a round has several messages of each.
const ORDER_KEYS: u64 = 8;
const PAUSE: Duration = Duration::from_millis(25);

/// A message's body is its number in its topic.
#[derive(Default)]
struct Ledger {
    /// How many were sent to each topic.
    sent: BTreeMap<&'static str, u64>,
    consumed: BTreeMap<&'static str, BTreeSet<u64>>,
    /// The sets that ordered messages came from.
    sets: BTreeSet<String>,
    faults: Vec<String>,
}

pub struct Load<'a> {
    site: &'a Site,
    ledger: Arc<Mutex<Ledger>>,
    /// Each round of sends holds it for reading.
    gate: Arc<RwLock<()>>,
    _tasks: JoinSet<()>,
    runtime: Runtime,
}

fn is_rolled_back(topic: &str, number: u64) -> bool {
    topic == TRANSACTIONAL && number.is_multiple_of(3)
}

fn number(message: &StoredMessage) -> u64 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

impl<'a> Load<'a> {
    /// Makes its user, topics and groups as an operator would, and returns once messages flow.
    pub fn start(site: &'a Site) -> Self {
        let run = |words: &str| site.apogee(words).run().assert_success().stdout_text().to_owned();
        for topic in TOPICS {
            run(&format!("topic create {topic} --queues 2"));
            let order = if topic == ORDERED { "key" } else { "none" };
            run(&format!("group create billing-{topic} --order {order}"));
        }
        create_user(site);

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (ledger, gate, mut tasks) = (Arc::default(), Arc::default(), JoinSet::new());
        runtime.block_on(async {
            let mut builder = Client::builder(&*site.plan.nameservers);
            if let Some(tls) = &site.plan.tls {
                let trust = TlsFiles::trusting(tls.join("ca.crt"));
                builder = builder.tls(trust.identity(tls.join("tls.crt"), tls.join("tls.key")));
            }
            let client =
                builder.credentials(Credentials::new("shop", USER_SECRET)).connect().await.unwrap();
            for topic in TOPICS {
                let consumer = client.consumer(format!("billing-{topic}")).topic(topic);
                tasks.spawn(consume(
                    consumer.subscribe().await.unwrap(),
                    topic,
                    Arc::clone(&ledger),
                ));
                let sender = Sender::new(&client, topic).await;
                tasks.spawn(sender.run(topic, Arc::clone(&ledger), Arc::clone(&gate)));
            }
        });
        let load = Self { site, ledger, gate, _tasks: tasks, runtime };
        load.wait_for_progress();
        load
    }

    /// Waits for two more rounds on each topic, the second of which begins after this call.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let sent = |ledger: &Ledger, topic| ledger.sent.get(topic).copied().unwrap_or(0);
        let goals = TOPICS.map(|topic| (topic, sent(&self.ledger.lock(), topic) + 2 * ROUND));
        self.wait("more sends", |ledger| goals.iter().all(|&(it, goal)| sent(ledger, it) >= goal));
    }

    /// Lets the sends that are under way end, and holds further ones back until this is dropped.
    pub fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        self.runtime.block_on(self.gate.clone().write_owned())
    }

    /// Asserts that no send failed, and that exactly what should be was consumed, in its order.
    #[track_caller]
    pub fn finish(self) {
        self.wait_for_progress();
        let _paused = self.pause();
        self.wait("every message to be consumed", |ledger| {
            ledger.sent.iter().all(|(topic, &sent)| {
                let due = (0..sent).filter(|&number| !is_rolled_back(topic, number));
                ledger.consumed.get(topic).into_iter().flatten().copied().eq(due)
            })
        });
        wait_until("every ack", || self.site.apogee("lag --max 0").run().status.success());
        let ledger = self.ledger.lock();
        assert!(ledger.faults.is_empty(), "{:#?}", ledger.faults);
        assert_eq!(ledger.sets.len(), self.site.groups().len() - 1, "a set had no order key");
        println!("sent and consumed: {:?}", ledger.sent);
    }

    #[track_caller]
    fn wait(&self, what: &str, condition: impl Fn(&Ledger) -> bool) {
        wait_until(what, || {
            let ledger = self.ledger.lock();
            assert!(ledger.faults.is_empty(), "{:#?}", ledger.faults);
            condition(&ledger)
        });
    }
}

/// Pipes its secret in, as the manual does, since a container has nowhere to write one.
fn create_user(site: &Site) {
    let (secret, mut pipe) = std::io::pipe().unwrap();
    writeln!(pipe, "{USER_SECRET}").unwrap();
    drop(pipe);
    let rights = "--publish orders* --consume orders* --group billing*";
    let create = site.apogee(&format!("user create shop {rights} --new-secret-file /dev/stdin"));
    create.stdin_from(secret).run().assert_success();
}

enum Sender {
    Plain(Producer),
    Ordered(Producer),
    Transactional(TransactionalProducer),
}

impl Sender {
    async fn new(client: &Client, topic: &str) -> Self {
        match topic {
            PLAIN => Self::Plain(client.producer(topic)),
            ORDERED => Self::Ordered(client.producer(topic)),
            _ => {
                // Each decision must get through by itself, so the check-back makes none.
                let builder = client.transactional_producer("billing-orders", topic);
                let producer = builder.build(|_| async { Ok(CheckAnswer::Unknown) }).await;
                Self::Transactional(producer.unwrap())
            }
        }
    }

    async fn run(self, topic: &'static str, ledger: Arc<Mutex<Ledger>>, gate: Arc<RwLock<()>>) {
        for first in (0..).step_by(ROUND as usize) {
            tokio::time::sleep(PAUSE).await;
            let _open = gate.read().await;
            let outcomes = join_all((first..first + ROUND).map(|number| self.send(number))).await;
            let (mut ledger, errors) =
                (ledger.lock(), outcomes.into_iter().filter_map(Result::err));
            ledger.faults.extend(errors.map(|error| format!("a send to {topic} failed: {error}")));
            ledger.sent.insert(topic, first + ROUND);
        }
    }

    async fn send(&self, number: u64) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let message = Message::new(number.to_string());
        match self {
            Self::Plain(producer) => _ = producer.send(message).await?,
            Self::Ordered(producer) => {
                producer.send(message.order_key(format!("order-{}", number % ORDER_KEYS))).await?;
            }
            Self::Transactional(producer) => {
                let is_undone = is_rolled_back(TRANSACTIONAL, number);
                let decision = if is_undone { Decision::RollBack } else { Decision::Commit };
                producer.run(message, async |_| std::io::Result::Ok(decision)).await?;
            }
        }
        Ok(())
    }
}

async fn consume(mut consumer: Consumer, topic: &'static str, ledger: Arc<Mutex<Ledger>>) {
    let ended = loop {
        let delivery = match consumer.try_next().await {
            Ok(Some(delivery)) => delivery,
            ended => break ended.map(drop),
        };
        let (Ledger { consumed, sets, faults, .. }, number) =
            (&mut *ledger.lock(), number(&delivery));
        let consumed = consumed.entry(topic).or_default();
        if topic == ORDERED {
            sets.insert(delivery.broker().into());
            if number.checked_sub(ORDER_KEYS).is_some_and(|earlier| !consumed.contains(&earlier)) {
                faults.push(format!("message {number} overtook an earlier one of its key"));
            }
        }
        if is_rolled_back(topic, number) {
            faults.push(format!("message {number} was rolled back, and delivered"));
        }
        consumed.insert(number);
        drop(delivery.ack());
    };
    ledger.lock().faults.push(format!("the consumer of {topic} ended: {ended:?}"));
}
