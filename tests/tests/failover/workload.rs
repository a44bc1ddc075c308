//! The load under which every fault happens: a producer for each [`Lane`](crate::history::Lane), a
//! group that takes leases, and a cursor reader that commits and watches both groups' floors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{Client, Consumer, Delivery, Message, Reader};
use apogeemq_tests::{Cluster, wait_until, wait_until_async, within_deadline};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::SET;
use crate::checker::{Promise, check};
use crate::history::{Event, History, LANES, Label, Outcome, Place};

const TOPIC: &str = "load";
const QUEUES: u32 = 3;
const LEASE_GROUP: &str = "leases";
const CURSOR_GROUP: &str = "cursor";
/// The least time between two sends of a lane.
pub const PACE: Duration = Duration::from_millis(20);
/// How many sends of a lane may be unanswered, so that a fault always catches several batches.
const WINDOW: usize = 16;

type Shared = Arc<Mutex<History>>;

pub struct Workload<'a> {
    cluster: &'a Cluster,
    history: Shared,
    /// Producers are not aborted, since a send that is cut short may still be stored.
    stop_sending: CancellationToken,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
    runtime: Runtime,
}

impl<'a> Workload<'a> {
    /// Returns once messages are flowing.
    pub fn start(cluster: &'a Cluster) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (history, mut producers, mut consumers) =
            (Shared::default(), JoinSet::new(), JoinSet::new());
        let stop_sending = CancellationToken::new();
        runtime.block_on(async {
            let (sending, receiving) = (connect(cluster).await, connect(cluster).await);
            sending.admin().create_topic(TOPIC, QUEUES, &[]).await.unwrap();
            let consumer = receiving.consumer(LEASE_GROUP).topic(TOPIC).subscribe().await.unwrap();
            let reader = receiving.reader(TOPIC).group(CURSOR_GROUP).open().await.unwrap();
            consumers.spawn(consume(consumer, history.clone()));
            consumers.spawn(read(reader, receiving, history.clone()));
            for lane in 0..LANES.len() {
                producers.spawn(produce(
                    sending.clone(),
                    lane,
                    history.clone(),
                    stop_sending.clone(),
                ));
            }
        });
        let mut workload = Self { cluster, history, stop_sending, producers, consumers, runtime };
        workload.wait_for_progress();
        workload
    }

    /// Waits until new sends of every lane get `SEND_OK`, and acks and commits are confirmed.
    #[track_caller]
    pub fn wait_for_progress(&mut self) {
        self.wait_for_sends(5);
        let seen = self.history.lock().events.len();
        self.wait("an ack and a commit", |history| {
            let events = &history.events[seen..];
            events.iter().any(|event| matches!(event, Event::Acked(_)))
                && events.iter().any(|event| matches!(event, Event::Floor(..)))
        });
    }

    /// Waits until `count` new sends of every lane have got `SEND_OK`.
    #[track_caller]
    pub fn wait_for_sends(&mut self, count: usize) {
        let earlier = self.history.lock().sends.each_ref().map(Vec::len);
        self.wait("sends to succeed", |history| {
            history.sends.iter().zip(earlier).all(|(sends, earlier)| {
                sends[earlier..].iter().filter(|s| matches!(s, Outcome::Ok(_))).count() >= count
            })
        });
    }

    /// Waits until a new send is answered with this shortfall.
    #[track_caller]
    pub fn wait_for_shortfall(&mut self, status: &str) {
        let earlier = self.history.lock().sends[0].len();
        self.wait(status, |history| {
            let mut sends = history.sends[0][earlier..].iter();
            sends.any(|sent| matches!(sent, Outcome::Shortfall(text) if text.contains(status)))
        });
    }

    /// Waits for every running broker to be in sync, ends the load, and asserts that `promise` was
    /// kept and that the replicas hold the same records. It leaves them stopped.
    #[track_caller]
    pub fn verify(self, promise: Promise) {
        let cluster = self.cluster;
        let violations = check(&self.finish(), promise);
        let first = &violations[..violations.len().min(10)];
        assert!(violations.is_empty(), "{} violations, first {first:#?}", violations.len());
        assert!(cluster.stop_and_compare(SET) > 0);
    }

    /// The first half of [`Self::verify`], for a test that expects violations.
    #[track_caller]
    pub fn finish(mut self) -> History {
        let replicas = self.cluster.replicas(SET).iter().zip(0..);
        let running: Vec<_> = replicas.filter(|(b, _)| b.is_running()).map(|(_, id)| id).collect();
        self.cluster.wait_in_sync(SET, &running);
        self.wait_for_progress();

        self.stop_sending.cancel();
        self.runtime.block_on(std::mem::take(&mut self.producers).join_all());
        self.wait("every send to be answered", |history| {
            history.outcomes().all(|(_, outcome)| *outcome != Outcome::Pending)
        });
        let stored = self.runtime.block_on(read_back(self.cluster));
        self.wait("the consumers to be alive", |_| true);
        self.runtime.block_on(self.consumers.shutdown());
        History { stored, ..self.history.lock().clone() }
    }

    #[track_caller]
    fn wait(&mut self, what: &str, condition: impl Fn(&History) -> bool) {
        wait_until(what, || {
            let ended = self.producers.try_join_next().or_else(|| self.consumers.try_join_next());
            assert!(ended.is_none(), "a task of the workload ended: {ended:?}");
            condition(&self.history.lock())
        });
    }
}

impl Drop for Workload<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let history = self.history.lock();
            for (lane, sends) in history.sends.iter().enumerate() {
                let last = sends.iter().rfind(|outcome| **outcome != Outcome::Pending);
                eprintln!("lane {lane} made {} sends, and last heard {last:?}", sends.len());
            }
        }
    }
}

async fn connect(cluster: &Cluster) -> Client {
    Client::connect(cluster.addresses()).await.unwrap()
}

async fn produce(client: Client, lane: usize, history: Shared, stop: CancellationToken) {
    let producer = client.producer(TOPIC).guarantee(LANES[lane].guarantee);
    let window = Arc::new(Semaphore::new(WINDOW));
    for number in 0.. {
        if stop.run_until_cancelled(sleep(PACE)).await.is_none() {
            return;
        }
        let room = window.clone().acquire_owned().await.unwrap();
        let message = Message::new(Label { lane, number }.body());
        let message = LANES[lane].order_key.into_iter().fold(message, Message::order_key);
        let (pending, history) = (producer.enqueue(message).await, history.clone());
        history.lock().sends[lane].push(Outcome::Pending);
        tokio::spawn(async move {
            let outcome = pending.await.into();
            history.lock().sends[lane][number] = outcome;
            drop(room);
        });
    }
}

async fn consume(mut consumer: Consumer, history: Shared) {
    let note = |delivery: Delivery| {
        history.lock().events.push(Event::Delivered(Place::of(&delivery), Label::of(&delivery)));
        delivery
    };
    let mut held = Vec::new();
    loop {
        if held.is_empty() {
            held.push(note(consumer.try_next().await.unwrap().unwrap()));
        }
        let acks = held.drain(..).map(|delivery| {
            let place = Place::of(&delivery);
            delivery.ack().map(move |result| result.ok().map(|()| Event::Acked(place)))
        });
        let confirmed = join_all(acks).await;
        // What is waiting now may have been handed out before those acks were stored.
        while let Some(next) = consumer.try_next().now_or_never() {
            held.push(note(next.unwrap().unwrap()));
        }
        history.lock().events.extend(confirmed.into_iter().flatten());
        sleep(PACE).await;
    }
}

/// Floors are asked for between commits, so that each answer is newer than what was noted before.
async fn read(mut reader: Reader, client: Client, history: Shared) {
    let mut positions = BTreeMap::new();
    loop {
        let mut next = Some(reader.try_next().await);
        while let Some(message) = next {
            let message = message.unwrap().unwrap();
            positions.insert(message.queue(), message.offset() + 1);
            history.lock().events.push(Event::Read(Place::of(&message), Label::of(&message)));
            next = reader.try_next().now_or_never();
        }
        let floor =
            |group: &str, queue, offset| Event::Floor(group.into(), Place { queue, offset });
        if reader.commit().await.is_ok() {
            let floors =
                positions.iter().map(|(&queue, &offset)| floor(CURSOR_GROUP, queue, offset));
            history.lock().events.extend(floors);
        }
        // Without nameservers there is no answer, and reading must go on.
        let admin = client.admin();
        if let Ok(Ok(lag)) = tokio::time::timeout(25 * PACE, admin.lag(None, Some(TOPIC))).await {
            let floors = lag.queues.iter().map(|row| floor(&row.group, row.queue, row.floor));
            history.lock().events.extend(floors);
        }
        sleep(3 * PACE).await;
    }
}

/// Everything in the topic, read by a new client once both groups have finished it.
async fn read_back(cluster: &Cluster) -> BTreeMap<Place, Label> {
    let client = connect(cluster).await;
    let admin = client.admin();
    // An acknowledged message counts as lag only once it is committed, and a record is committed
    // only with all before it. So a confirmed ack of a last message shows that nothing is to come.
    client.producer("last").send(Message::new("")).await.unwrap();
    let mut last = client.consumer("last").topic("last").subscribe().await.unwrap();
    within_deadline("the last ack", async { last.try_next().await?.unwrap().ack().await })
        .await
        .unwrap();

    let mut count = 0;
    wait_until_async("both groups to finish the topic", async || {
        let Ok(lag) = admin.lag(None, Some(TOPIC)).await else { return false };
        let rows = lag.queues.iter().filter(|row| row.group == LEASE_GROUP);
        count = rows.map(|row| row.end as usize).sum();
        lag.total() == Some(0)
    })
    .await;
    let (mut reader, mut stored) = (client.reader(TOPIC).open().await.unwrap(), BTreeMap::new());
    while stored.len() < count {
        let message =
            within_deadline("a stored message", reader.try_next()).await.unwrap().unwrap();
        stored.insert(Place::of(&message), Label::of(&message));
    }
    stored
}
