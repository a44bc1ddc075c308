//! The feature `metrics`.

use std::collections::BTreeSet;

use apogeemq_client::{Check, Decision, Guarantee, Order};
use apogeemq_tests::Metrics;
use metrics::set_default_local_recorder;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use super::lossy::Lossy;
use super::*;

const PREFIX: &str = "apogeemq_client_";
const OF_TOPIC: &[(&str, &str)] = &[("topic", TOPIC)];
const OF_GROUP: &[(&str, &str)] = &[("group", GROUP), ("topic", TOPIC)];

struct Figures(PrometheusRecorder);

impl Figures {
    fn new() -> Self {
        Self(PrometheusBuilder::new().build_recorder())
    }

    fn scrape(&self) -> Metrics {
        Metrics::from_text(self.0.handle().render())
    }

    #[track_caller]
    fn get(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let metrics = self.scrape();
        let sum = metrics.sum(&format!("{PREFIX}{name}"), labels);
        sum.unwrap_or_else(|| panic!("no {name} with {labels:?} in {}", metrics.text()))
    }

    /// Checks the figure for each value of the label `key`, and that other values have none.
    #[track_caller]
    fn assert(&self, name: &str, labels: &[(&str, &str)], key: &str, expected: &[(&str, u32)]) {
        for &(value, count) in expected {
            let labels = [labels, &[(key, value)]].concat();
            assert_eq!(self.get(name, &labels), f64::from(count), "{name} {labels:?}");
        }
        let total: u32 = expected.iter().map(|(_, count)| count).sum();
        assert_eq!(self.get(name, labels), f64::from(total), "{name} in all");
    }
}

async fn connect(cluster: &Cluster) -> Client {
    Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.unwrap()
}

fn messages(count: usize) -> Vec<Message> {
    vec![Message::new("x"); count]
}

#[tokio::test]
async fn the_manual_names_exactly_the_metrics_that_the_sdk_describes() {
    let (cluster, figures, folder) = (start(), Figures::new(), tempfile::tempdir().unwrap());
    let _recording = set_default_local_recorder(&figures.0);
    let client = connect(&cluster).await;
    let listener = client.consumer(GROUP).topic(TOPIC).listen(1, async |_| Ok(Verdict::Success));
    let _listener = listener.await.unwrap();
    let _outbox = client.outbox(folder.path()).open().await.unwrap();
    let producer = client.transactional_producer("shop", TOPIC);
    let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    producer.begin(Message::new("x")).await.unwrap().commit().await.unwrap();

    let metrics = figures.scrape();
    let names = |prefix| -> BTreeSet<_> {
        metrics.text().lines().filter_map(|it| it.strip_prefix(prefix)?.split(' ').next()).collect()
    };
    assert_eq!(names("# TYPE "), names("# HELP "), "each metric needs a description");
    let manual = include_str!("../../../docs/monitoring.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let listed: BTreeSet<_> = rows.filter(|name| name.starts_with(PREFIX)).collect();
    let words = manual.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    assert_eq!(listed, names("# TYPE "));
    assert_eq!(listed, words.filter(|word| word.starts_with(PREFIX)).collect());
}

#[tokio::test]
async fn sends_are_counted_by_message_and_timed_by_batch() {
    let (cluster, figures) = (start(), Figures::new());
    let _recording = set_default_local_recorder(&figures.0);
    let (client, began) = (connect(&cluster).await, std::time::Instant::now());
    let producer = client.producer(TOPIC);
    // The first is refused while it waits for the route, and the second at once.
    producer.send(Message::new(vec![0; 5 << 20])).await.unwrap_err();
    producer.send_batch([Message::new("x"), Message::new("x").key("")]).await.unwrap_err();
    producer.send_batch(messages(50)).await.unwrap();
    let delayed = (1..=3).map(|hours| Message::new("x").delay(Duration::from_secs(3600 * hours)));
    producer.send_batch(delayed).await.unwrap();
    client.producer("no\nname").send(Message::new("x")).await.unwrap_err();

    figures.assert("sent_total", OF_TOPIC, "status", &[("SEND_OK", 53), ("NOT_STORED", 3)]);
    figures.assert("sent_total", &[("topic", "(other)")], "status", &[("NOT_STORED", 1)]);
    assert_eq!(figures.get("send_seconds_count", OF_TOPIC), 2.0);
    let seconds = figures.get("send_seconds_sum", OF_TOPIC);
    assert!(0.0 < seconds && seconds <= began.elapsed().as_secs_f64(), "{seconds}");
    assert_eq!(figures.get("send_retries_total", OF_TOPIC), 0.0);
}

#[tokio::test]
async fn a_shortfall_is_counted_under_its_own_status() {
    let cluster = Cluster::builder().master_flags(["--role", "SYNC_MASTER"]).start();
    let figures = Figures::new();
    let _recording = set_default_local_recorder(&figures.0);
    connect(&cluster).await.producer(TOPIC).send_batch(messages(2)).await.unwrap_err();
    figures.assert("sent_total", OF_TOPIC, "status", &[("SLAVE_NOT_AVAILABLE", 2)]);
}

#[tokio::test]
async fn lost_answers_show_as_retries_unknown_results_and_lost_connections() {
    let (cluster, figures, folder) = (start(), Figures::new(), tempfile::tempdir().unwrap());
    let _recording = set_default_local_recorder(&figures.0);
    let (observer, (lossy, client)) = (connect(&cluster).await, Lossy::connect(&cluster).await);
    let (producer, outbox) = (client.producer(TOPIC), client.outbox(folder.path()).open().await);
    let (once, outbox) = (producer.clone().guarantee(Guarantee::AtMostOnce), outbox.unwrap());
    producer.send(Message::new("x")).await.unwrap();

    let (loss, through_outbox) = (lossy.lose_answers(), outbox.producer(TOPIC));
    let lose = async {
        wait_until_async("all are stored", async || {
            let queues = observer.admin().topic(TOPIC).await.unwrap().queues;
            queues.iter().map(|queue| queue.end).sum::<u64>() == 7
        })
        .await;
        drop(loss);
    };
    let (retried, unknown, accepted, ()) = tokio::join!(
        producer.send_batch(messages(3)),
        once.send_batch(messages(2)),
        through_outbox.send(Message::new("x")),
        lose
    );
    assert_eq!(retried.unwrap()[0].attempts(), 2);
    assert_eq!(unknown.unwrap_err().status_name(), "UNKNOWN");
    assert_eq!(accepted.unwrap().receipt().unwrap().attempts(), 2);
    figures.assert("sent_total", OF_TOPIC, "status", &[("SEND_OK", 5), ("UNKNOWN", 2)]);
    assert_eq!(figures.get("send_retries_total", OF_TOPIC), 4.0);
    figures.assert("connections_lost_total", &[], "set", &[("broker-a", 1)]);
    figures.assert("connections", &[], "server", &[("nameserver", 2), ("broker", 2)]);
    client.shutdown().await.unwrap();
    figures.assert("connections", &[], "server", &[("nameserver", 1), ("broker", 1)]);
    assert_eq!(figures.get("connections_lost_total", &[]), 1.0);
}

#[tokio::test]
async fn each_settlement_counts_once_whether_or_not_the_group_is_ordered() {
    for options in [GroupOptions::new(), GroupOptions::new().order(Order::Queue)] {
        let (cluster, figures) = (start(), Figures::new());
        let _recording = set_default_local_recorder(&figures.0);
        let client = connect(&cluster).await;
        create_group(&client, options).await;
        let mut consumer = subscribe(&client).await;
        client.producer(TOPIC).send_batch(messages(10)).await.unwrap();
        for _ in 0..9 {
            next(&mut consumer).await.ack().await.unwrap();
        }
        next(&mut consumer).await.retry().await.unwrap();
        drop(next(&mut consumer).await);
        next(&mut consumer).await.reject("no").await.unwrap();

        assert_eq!(figures.get("received_total", OF_GROUP), 12.0);
        let expected = [("acked", 9), ("retried", 2), ("rejected", 1)];
        figures.assert("settled_total", OF_GROUP, "result", &expected);
    }
}

#[tokio::test]
async fn a_handlers_calls_are_counted_by_how_they_end() {
    let (cluster, figures) = (start(), Figures::new());
    let _recording = set_default_local_recorder(&figures.0);
    let client = connect(&cluster).await;
    create_group(&client, GroupOptions::new().consume_timeout(Duration::from_secs(2))).await;
    let listener =
        client.consumer(GROUP).topic(TOPIC).listen(1, async |message| match message.attempt() {
            1 => Ok(Verdict::ReconsumeLater),
            2 | 3 => Err("no".into()),
            4 => panic!("on purpose"),
            5 => std::future::pending().await,
            _ => Ok(Verdict::Success),
        });
    let _listener = listener.await.unwrap();
    client.producer(TOPIC).send(Message::new("x")).await.unwrap();
    wait_until_async("an ack", async || figures.get("settled_total", &[("result", "acked")]) > 0.0)
        .await;

    let expected = [("later", 1), ("error", 2), ("panic", 1), ("cancelled", 1), ("success", 1)];
    figures.assert("handler_calls_total", OF_GROUP, "result", &expected);
    assert_eq!(figures.get("handler_seconds_count", OF_GROUP), 6.0);
    assert!(figures.get("handler_seconds_sum", OF_GROUP) > 1.0);
}

#[tokio::test]
async fn decisions_and_checks_are_counted() {
    let (cluster, figures) = (start(), Figures::new());
    let _recording = set_default_local_recorder(&figures.0);
    let (client, calls) = (connect(&cluster).await, std::sync::atomic::AtomicU32::new(0));
    let checker = move |_: Check| {
        std::future::ready(match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => Err("no".into()),
            1 | 2 => Ok(CheckAnswer::Unknown),
            _ => Ok(CheckAnswer::Commit),
        })
    };
    let producer = client.transactional_producer("shop", TOPIC).build(checker).await.unwrap();
    let patient = producer.clone().check_after(DEADLINE);
    let begin = async || patient.begin(Message::new("x")).await.unwrap();
    let (one, two, overruled) = tokio::join!(begin(), begin(), begin());
    client.admin().decide(&overruled.id(), Decision::RollBack).await.unwrap();
    let (one, two, overruled) = tokio::join!(one.commit(), two.commit(), overruled.commit());
    assert!(one.is_ok() && two.is_ok() && overruled.is_err());
    let of = |decision| [("topic", TOPIC), ("decision", decision)];
    figures.assert("decisions_total", &of("commit"), "result", &[("confirmed", 2), ("refused", 1)]);
    figures.assert("decisions_total", &of("rollback"), "result", &[("confirmed", 1)]);

    drop(producer.begin(Message::new("x")).await.unwrap());
    let confirmed = || figures.get("decisions_total", &[("result", "confirmed")]);
    wait_until_async("the checker's commit", async || confirmed() >= 4.0).await;
    let checks =
        |result| figures.get("checks_total", &[("producer_group", "shop"), ("result", result)]);
    assert_eq!(["failed", "unknown", "rollback"].map(checks), [1.0, 2.0, 0.0]);
    assert!(checks("commit") >= 1.0);
    producer.shutdown().await.unwrap();
    producer.begin(Message::new("x")).await.unwrap_err();
    figures.assert("sent_total", OF_TOPIC, "status", &[("SEND_OK", 4), ("NOT_STORED", 1)]);
}

#[tokio::test]
async fn what_a_broker_never_answers_is_unconfirmed() {
    let (cluster, figures) = (start(), Figures::new());
    let _recording = set_default_local_recorder(&figures.0);
    let client = Client::builder(cluster.addresses()).timeout(Duration::from_secs(5));
    let client = client.connect().await.unwrap();
    let mut consumer = subscribe(&client).await;
    let producer = client.transactional_producer("shop", TOPIC);
    let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    let transaction = producer.begin(Message::new("x")).await.unwrap();
    client.producer(TOPIC).send(Message::new("x")).await.unwrap();
    let delivery = next(&mut consumer).await;
    cluster.broker(0).kill();
    let (acked, committed) = tokio::join!(delivery.ack(), transaction.commit());
    assert!(acked.is_err() && committed.is_err());
    figures.assert("settled_total", OF_GROUP, "result", &[("unconfirmed", 1)]);
    figures.assert("decisions_total", OF_TOPIC, "result", &[("unconfirmed", 1)]);
}

#[tokio::test]
async fn an_outbox_shows_what_it_holds() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1KB"]).build();
    let (figures, folder) = (Figures::new(), tempfile::tempdir().unwrap());
    let _recording = set_default_local_recorder(&figures.0);
    let client = Client::builder(cluster.addresses()).timeout(DEADLINE);
    let client = client.connect_in_background().await.unwrap();
    let outbox = client.outbox(folder.path()).max_bytes(64 << 20).open().await.unwrap();
    let producer = outbox.producer(TOPIC);
    for bytes in [1, 1, 2000] {
        producer.send(Message::new(vec![0; bytes])).await.unwrap();
    }
    producer.send(Message::new("x").key("")).await.unwrap_err();
    let held = || {
        let labels = [("folder", folder.path().to_str().unwrap())];
        ["waiting", "set_aside", "bytes", "max_bytes"]
            .map(|name| figures.get(&format!("outbox_{name}"), &labels) as u64)
    };
    assert_eq!(held(), [3, 0, outbox.backlog().bytes, 64 << 20]);

    cluster.servers().for_each(|server| server.start());
    within_deadline("the outbox to drain", outbox.drained()).await.unwrap();
    assert_eq!(held(), [0, 1, outbox.backlog().bytes, 64 << 20]);
    producer.send(Message::new("x")).await.unwrap();
    let expected = [("KEPT", 3), ("NOT_STORED", 1), ("SEND_OK", 1)];
    figures.assert("sent_total", OF_TOPIC, "status", &expected);
    assert_eq!(figures.get("send_seconds_count", OF_TOPIC), 4.0);
}
