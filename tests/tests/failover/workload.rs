//! The load under which every fault happens: a producer for each [`Lane`], a group that takes leases,
//! and a cursor reader that commits and watches both groups' floors.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogeemq_client::{Client, Consumer, Delivery, Guarantee, Message, Reader, StoredMessage};
use apogeemq_tests::{Cluster, wait_until, wait_until_async, within_deadline};
use apogeemq_trial::{Event, History, Outcome, Party, Place, Promise, Rules, Terms, check};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{SET, SET_NAME};

const TOPIC: &str = "load";
const QUEUES: u32 = 3;
const LEASE_GROUP: &str = "leases";
const CURSOR_GROUP: &str = "cursor";
/// The least time between two sends of a lane.
pub const PACE: Duration = Duration::from_millis(20);
/// How many sends of a lane may be unanswered, so that a fault always catches several batches.
const WINDOW: usize = 16;

/// A stream of messages that are sent in the same way.
#[derive(Clone, Copy)]
struct Lane {
    /// The tag of its messages, and their order key if it is ordered.
    name: &'static str,
    guarantee: Guarantee,
    is_ordered: bool,
}

const LANES: [Lane; 5] = [
    Lane { name: "once-in-order", guarantee: Guarantee::ExactlyOnce, is_ordered: true },
    Lane { name: "once", guarantee: Guarantee::ExactlyOnce, is_ordered: false },
    Lane { name: "in-order", guarantee: Guarantee::AtLeastOnce, is_ordered: true },
    Lane { name: "at-least-once", guarantee: Guarantee::AtLeastOnce, is_ordered: false },
    Lane { name: "at-most-once", guarantee: Guarantee::AtMostOnce, is_ordered: false },
];

type Events = [(Duration, Event)];

/// There is no grace for a prefetched message, since the consumer takes all of those before it
/// records that an ack is confirmed.
pub fn rules(promise: Promise) -> Rules {
    Rules { promise, lease: Duration::ZERO, clock_error: Duration::ZERO }
}

pub struct Workload<'a> {
    cluster: &'a Cluster,
    history: History,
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
            (History::in_real_time(), JoinSet::new(), JoinSet::new());
        let stop_sending = CancellationToken::new();
        runtime.block_on(async {
            let (sending, receiving) = (connect(cluster).await, connect(cluster).await);
            sending.admin().create_topic(TOPIC, QUEUES, &[]).await.unwrap();
            let consumer = receiving.consumer(LEASE_GROUP).topic(TOPIC).subscribe().await.unwrap();
            let reader = receiving.reader(TOPIC).group(CURSOR_GROUP).open().await.unwrap();
            let party = Party { name: LEASE_GROUP.into(), topic: TOPIC, ..Party::default() };
            history.record(Event::Subscribed(party));
            consumers.spawn(consume(consumer, history.clone()));
            consumers.spawn(read(reader, receiving, history.clone()));
            for lane in LANES {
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
        self.wait("an ack and a commit", |events| {
            events.iter().any(|(_, event)| matches!(event, Event::Confirmed { .. }))
                && events.iter().any(|(_, event)| matches!(event, Event::Floor(..)))
        });
    }

    /// Waits until `count` new sends of every lane have got `SEND_OK`.
    #[track_caller]
    pub fn wait_for_sends(&mut self, count: usize) {
        self.wait("sends to succeed", |events| {
            answers(events).iter().all(|answers| {
                answers.iter().filter(|answer| matches!(answer, Outcome::Ok(_))).count() >= count
            })
        });
    }

    /// Waits until a new send gets `SLAVE_NOT_AVAILABLE`.
    #[track_caller]
    pub fn wait_for_too_few_copies(&mut self) {
        self.wait("too few copies", |events| answers(events)[0].contains(&&Outcome::ShortOfCopies));
    }

    /// Waits for every running broker to be in sync, ends the load, and asserts that `promise` was
    /// kept and that the replicas hold the same records. It leaves them stopped.
    #[track_caller]
    pub fn verify(self, promise: Promise) {
        let cluster = self.cluster;
        let violations = check(&self.finish(), rules(promise));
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
        let answered = std::mem::take(&mut self.producers).join_all();
        self.runtime.block_on(within_deadline("every send to be answered", answered));
        self.runtime.block_on(read_back(self.cluster, &self.history));
        self.wait("the consumers to be alive", |_| true);
        self.runtime.block_on(self.consumers.shutdown());
        self.history.clone()
    }

    /// Waits until the events from now on meet `condition`.
    #[track_caller]
    fn wait(&mut self, what: &str, condition: impl Fn(&Events) -> bool) {
        let earlier = self.history.read(<[_]>::len);
        wait_until(what, || {
            let ended = self.producers.try_join_next().or_else(|| self.consumers.try_join_next());
            assert!(ended.is_none(), "a task of the workload ended: {ended:?}");
            self.history.read(|events| condition(&events[earlier..]))
        });
    }
}

impl Drop for Workload<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.history.read(|events| {
                for (Lane { name, .. }, answers) in LANES.iter().zip(answers(events)) {
                    eprintln!("{name} had {} answers, last {:?}", answers.len(), answers.last());
                }
            });
        }
    }
}

/// By lane, the answers to the sends that begin among `events`.
fn answers(events: &Events) -> [Vec<&Outcome>; LANES.len()] {
    let (mut lanes, mut answers) = (BTreeMap::new(), LANES.map(|_| Vec::new()));
    for (_, event) in events {
        match event {
            Event::Sending(label, terms) => {
                lanes.insert(label, LANES.iter().position(|lane| Some(lane.name) == terms.tag));
            }
            Event::Sent(label, outcome) => {
                if let Some(lane) = lanes.remove(label).flatten() {
                    answers[lane].push(outcome);
                }
            }
            _ => {}
        }
    }
    answers
}

async fn connect(cluster: &Cluster) -> Client {
    Client::connect(cluster.addresses()).await.unwrap()
}

async fn produce(client: Client, lane: Lane, history: History, stop: CancellationToken) {
    let producer = client.producer(TOPIC).guarantee(lane.guarantee);
    let order_key = lane.is_ordered.then_some(lane.name);
    let terms = Terms {
        topic: TOPIC,
        tag: Some(lane.name),
        order_key: order_key.map(Into::into),
        ..Terms::default()
    };
    let mut unanswered = JoinSet::new();
    while stop.run_until_cancelled(sleep(PACE)).await.is_some() {
        if unanswered.len() == WINDOW {
            unanswered.join_next().await.unwrap().unwrap();
        }
        let label = history.sending(terms.clone());
        let message = Message::new(label.body(0)).tag(lane.name);
        let message = order_key.into_iter().fold(message, Message::order_key);
        let (pending, history) = (producer.enqueue(message).await, history.clone());
        unanswered.spawn(async move {
            history.record(Event::Sent(label, Outcome::of(TOPIC, pending.await.as_ref())));
        });
    }
    unanswered.join_all().await;
}

async fn consume(mut consumer: Consumer, history: History) {
    let (group, client) = (|| LEASE_GROUP.into(), history.number());
    let note = |delivery: Delivery| {
        let (place, label) = history.identify(&delivery).expect("a body of the workload's");
        let (party, member, token) = (group(), group(), None);
        history.record(Event::Delivered { party, client, member, place, label, token });
        delivery
    };
    let mut held = Vec::new();
    loop {
        if held.is_empty() {
            held.push(note(consumer.try_next().await.unwrap().unwrap()));
        }
        let acks = held.drain(..).map(|delivery| {
            let place = Place::of(&delivery);
            history.record(Event::Finished(group(), place.clone()));
            let confirmed = Event::Confirmed { party: group(), client, place };
            delivery.ack().map(|result| result.ok().map(|()| confirmed))
        });
        let confirmed = join_all(acks).await;
        // What is waiting now may have been handed out before those acks were stored.
        while let Some(next) = consumer.try_next().now_or_never() {
            held.push(note(next.unwrap().unwrap()));
        }
        confirmed.into_iter().flatten().for_each(|event| history.record(event));
        sleep(PACE).await;
    }
}

/// Floors are asked for between commits, so that each answer is newer than what was noted before.
async fn read(mut reader: Reader, client: Client, history: History) {
    let mut positions = BTreeMap::new();
    loop {
        let mut next = Some(reader.try_next().await);
        while let Some(message) = next {
            let message = message.unwrap().unwrap();
            positions.insert(message.queue(), message.offset() + 1);
            history.record(Event::Read(CURSOR_GROUP.into(), witness(&history, &message)));
            next = reader.try_next().now_or_never();
        }
        let floor = |group: &str, queue, offset| {
            history.record(Event::Floor(group.into(), Place::new(TOPIC, SET_NAME, queue, offset)));
        };
        if reader.commit().await.is_ok() {
            positions.iter().for_each(|(&queue, &offset)| floor(CURSOR_GROUP, queue, offset));
        }
        // Without nameservers there is no answer, and reading must go on.
        let admin = client.admin();
        if let Ok(Ok(lag)) = tokio::time::timeout(25 * PACE, admin.lag(None, Some(TOPIC))).await {
            lag.queues.iter().for_each(|row| floor(&row.group, row.queue, row.floor));
        }
        sleep(3 * PACE).await;
    }
}

fn witness(history: &History, message: &StoredMessage) -> Place {
    let (place, label) = history.identify(message).expect("a body of the workload's");
    history.record(Event::Seen(place.clone(), label));
    place
}

/// Has a new client read everything in the topic, once both groups have finished it.
async fn read_back(cluster: &Cluster, history: &History) {
    let client = connect(cluster).await;
    let admin = client.admin();
    // An acknowledged message counts as lag only once it is committed, and a record is committed
    // only with all before it. So a confirmed ack of a last message shows that nothing is to come.
    client.producer("last").send(Message::new("")).await.unwrap();
    let mut last = client.consumer("last").topic("last").subscribe().await.unwrap();
    within_deadline("the last ack", async { last.try_next().await?.unwrap().ack().await })
        .await
        .unwrap();

    let mut ends = Vec::new();
    wait_until_async("both groups to finish the topic", async || {
        let Ok(lag) = admin.lag(None, Some(TOPIC)).await else { return false };
        let rows = lag.queues.iter().filter(|row| row.group == LEASE_GROUP);
        ends = rows.map(|row| Place::new(TOPIC, SET_NAME, row.queue, row.end)).collect();
        lag.total() == Some(0)
    })
    .await;
    assert_eq!(ends.len(), QUEUES as usize);
    let (mut reader, mut stored) = (client.reader(TOPIC).open().await.unwrap(), BTreeSet::new());
    while (stored.len() as u64) < ends.iter().map(|end| end.offset).sum() {
        let message =
            within_deadline("a stored message", reader.try_next()).await.unwrap().unwrap();
        stored.insert(witness(history, &message));
    }
    for end in ends {
        let offsets =
            stored.iter().filter(|it| it.queue == end.queue).map(|it| it.offset).collect();
        history.record(Event::Audited { end, offsets: Some(offsets) });
    }
}
