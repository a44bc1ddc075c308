//! Trace contexts, through the example's tracer and the real OpenTelemetry.

use std::sync::Arc;

use apogeemq_client::{Check, ClientBuilder, TraceContext, Tracer, blocking};
use apogeemq_tests::Program;
use opentelemetry::trace::{SpanId, SpanKind, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Span, info_span};
use tracing_subscriber::layer::SubscriberExt;

use super::example::otel::OpenTelemetry;
use super::*;

const REMOTE: &str = "00-5c1e0f7a9b3d4e62a8f0c4d2e6b17a90-1d2c3b4a5f6e7081-01";
const STATE: &str = "shop=eu,other=7";

/// The spans that have ended.
#[derive(Clone, Debug, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Spans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(batch);
        Ok(())
    }
}

impl Spans {
    fn collect() -> (Self, DefaultGuard) {
        // While `tracing` knows of only one subscriber, it lets the first thread to reach a span
        // decide for all whether that is enabled. That may be a thread which has none.
        _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
        let spans = Self::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        (spans, tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)))
    }

    async fn named<const N: usize>(&self, name: &str) -> [SpanData; N] {
        let named = || Vec::from_iter(self.0.lock().iter().filter(|it| it.name == name).cloned());
        wait_until_async(name, async || named().len() >= N).await;
        named().try_into().unwrap()
    }
}

fn traced(cluster: &Cluster) -> ClientBuilder {
    Client::builder(cluster.addresses()).timeout(DEADLINE).tracer(OpenTelemetry)
}

fn remote() -> TraceContext {
    REMOTE.parse::<TraceContext>().unwrap().with_state(STATE).unwrap()
}

/// A span in the remote trace, and its context.
fn request() -> (Span, TraceContext) {
    let span = info_span!("request");
    OpenTelemetry.set_parent(&span, &remote());
    let context = span.in_scope(|| OpenTelemetry.current()).unwrap();
    assert_eq!((context.trace_id(), context.state()), (remote().trace_id(), STATE));
    assert_ne!(context.span_id(), remote().span_id());
    (span, context)
}

#[track_caller]
fn assert_child(span: &SpanData, parent: &TraceContext) {
    assert_eq!(span.span_context.trace_id().to_bytes(), parent.trace_id());
    assert_eq!(span.parent_span_id.to_bytes(), parent.span_id());
    assert_eq!(span.span_context.trace_state().header(), parent.state());
}

fn attribute(span: &SpanData, key: &str) -> String {
    span.attributes.iter().find(|it| it.key.as_str() == key).unwrap().value.to_string()
}

#[tokio::test]
async fn a_trace_survives_a_delay_a_retry_and_a_dead_letter() {
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let client = traced(&cluster).connect().await.unwrap();
    create_group(&client, GroupOptions::new().max_retries(1)).await;
    let listener = client.consumer(GROUP).topic(TOPIC).listen(1, async |_| Err("no".into()));
    let _listener = listener.await.unwrap();
    let ((span, sender), message) = (request(), Message::new("x").delay(Duration::from_millis(50)));
    let receipt = client.producer(TOPIC).send(message).instrument(span).await.unwrap();

    for (span, attempt) in spans.named::<2>("process orders").await.iter().zip(["1", "2"]) {
        assert_child(span, &sender);
        assert_eq!(span.span_kind, SpanKind::Consumer);
        assert!(matches!(span.status, Status::Error { .. }));
        assert_eq!(attribute(span, "attempt"), attempt);
        assert_eq!(attribute(span, "messaging.message.id"), receipt.message_id().to_string());
        assert_eq!(attribute(span, "messaging.consumer.group.name"), GROUP);
    }
    let mut letters = client.reader("%DLQ%billing").open().await.unwrap();
    let letter = within_deadline("a dead letter", letters.try_next()).await.unwrap().unwrap();
    assert_eq!(letter.trace_context(), Some(sender));
}

#[tokio::test]
async fn what_a_handler_sends_continues_the_trace() {
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let client = traced(&cluster).connect().await.unwrap();
    let (mut consumer, producer) = (subscribe(&client).await, client.producer(TOPIC));
    let listener = client.consumer("relay").topic("carts").listen(1, move |_| {
        let producer = producer.clone();
        async move { Ok(producer.send(Message::new("x")).await.map(|_| Verdict::Success)?) }
    });
    let _listener = listener.await.unwrap();
    // The message's own context wins over the current span's.
    let message = Message::new("x").trace_context(&remote());
    client.producer("carts").send(message).instrument(request().0).await.unwrap();

    let [relay] = spans.named("process carts").await;
    assert_child(&relay, &remote());
    assert_eq!(relay.status, Status::Unset);
    let delivery = next(&mut consumer).await;
    let relayed = delivery.trace_context().unwrap();
    assert_eq!(relayed.span_id(), relay.span_context.span_id().to_bytes());
    drop(consumer.span(&delivery));
    assert_child(&spans.named::<1>("process orders").await[0], &relayed);
}

#[tokio::test]
async fn a_trace_reaches_a_transactions_checker_and_then_its_consumer() {
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let (client, (report, mut seen)) =
        (traced(&cluster).connect().await.unwrap(), mpsc::unbounded_channel());
    let producer = client.transactional_producer("shop", TOPIC).build(move |_: Check| {
        _ = report.send(OpenTelemetry.current());
        async { Ok(CheckAnswer::Commit) }
    });
    let (producer, (span, sender)) = (producer.await.unwrap(), request());
    drop(producer.begin(Message::new("x")).instrument(span).await.unwrap());

    assert_eq!(next(&mut subscribe(&client).await).await.trace_context(), Some(sender.clone()));
    let check = spans.0.lock().iter().find(|span| span.name == "check orders").cloned().unwrap();
    assert_child(&check, &sender);
    let current = seen.recv().await.flatten().unwrap();
    assert_eq!(current.span_id(), check.span_context.span_id().to_bytes());
}

#[tokio::test]
async fn a_trace_survives_the_outbox_and_a_restart_of_its_service() {
    let (cluster, folder) = (Cluster::builder().build(), tempfile::tempdir().unwrap());
    let (_spans, _collecting) = Spans::collect();
    let client = traced(&cluster).connect_in_background().await.unwrap();
    let (outbox, (span, sender)) = (client.outbox(folder.path()).open().await.unwrap(), request());
    let accepted = outbox.producer(TOPIC).send(Message::new("x")).instrument(span).await;
    assert_eq!(accepted.unwrap().status_name(), "KEPT");
    outbox.close().await.unwrap();

    cluster.servers().for_each(|server| server.start());
    let client = traced(&cluster).connect().await.unwrap();
    let _outbox = client.outbox(folder.path()).open().instrument(request().0).await.unwrap();
    assert_eq!(next(&mut subscribe(&client).await).await.trace_context(), Some(sender));
}

#[tokio::test]
async fn a_batch_continues_one_trace_or_links_to_several() {
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let client = traced(&cluster).connect().await.unwrap();
    let listener = client.consumer(GROUP).topic(TOPIC);
    let listener = listener.listen_in_batches(1, 3, DEADLINE, async |_| Ok(Verdict::Success));
    let (_listener, producer) = (listener.await.unwrap(), client.producer(TOPIC));
    let (span, sender) = request();
    producer.send_batch(vec![Message::new("x"); 3]).instrument(span.clone()).await.unwrap();
    let [alike] = spans.named("process orders").await;
    assert_child(&alike, &sender);
    assert_eq!(attribute(&alike, "messaging.batch.message_count"), "3");

    let mixed = [Message::new("x"), Message::new("x").trace_context(&remote()), Message::new("x")];
    producer.send_batch(mixed).instrument(span).await.unwrap();
    let [_, mixed] = spans.named("process orders").await;
    assert_eq!(mixed.parent_span_id, SpanId::INVALID);
    let mut links =
        Vec::from_iter(mixed.links.iter().map(|it| it.span_context.span_id().to_bytes()));
    let mut expected = [sender.span_id(), remote().span_id()];
    links.sort();
    expected.sort();
    assert_eq!(links, expected);
}

#[tokio::test]
async fn any_client_may_set_the_properties_and_invalid_ones_are_ignored() {
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let client = traced(&cluster).connect().await.unwrap();
    let listener = client.consumer(GROUP).topic(TOPIC).listen(1, async |_| Ok(Verdict::Success));
    let _listener = listener.instrument(request().0).await.unwrap();
    let send = |parent: &str, state: &str| {
        let (parent, state) = (format!("traceparent={parent}"), format!("tracestate={state}"));
        let arguments = ["send", TOPIC, "x", "--property", &parent, "--property", &state];
        cluster.apogee(arguments).run().assert_success();
    };
    send(REMOTE, STATE);
    assert_child(&spans.named::<1>("process orders").await[0], &remote());
    send(REMOTE, "no state");
    assert_child(&spans.named::<2>("process orders").await[1], &REMOTE.parse().unwrap());
    send(&REMOTE.to_uppercase(), STATE);
    let [.., root] = spans.named::<3>("process orders").await;
    assert_eq!((root.parent_span_id, root.status), (SpanId::INVALID, Status::Unset));
}

#[test]
fn a_blocking_send_is_stamped_but_only_in_a_span_and_with_a_tracer() {
    let (cluster, (_spans, _collecting)) = (start(), Spans::collect());
    let with = blocking::Client::connect_with(traced(&cluster)).unwrap();
    let without = Client::builder(cluster.addresses()).timeout(DEADLINE);
    let without = blocking::Client::connect_with(without).unwrap();
    let (mut consumer, (span, sender)) = (with.subscribe(GROUP, TOPIC).unwrap(), request());
    let mut properties = |client: &blocking::Client| {
        client.producer(TOPIC).send(Message::new("x")).unwrap();
        let delivery = consumer.receive(DEADLINE).unwrap().unwrap();
        let found = (delivery.properties().count(), delivery.trace_context());
        delivery.ack().unwrap();
        found
    };
    assert_eq!(span.in_scope(|| properties(&with)), (2, Some(sender)));
    assert_eq!(span.in_scope(|| properties(&without)), (0, None));
    assert_eq!(properties(&with), (0, None));
}

#[tokio::test]
async fn a_tracer_that_panics_keeps_no_message_from_its_handler() {
    struct Faulty;
    impl Tracer for Faulty {
        fn current(&self) -> Option<TraceContext> {
            Some(remote())
        }
        fn set_parent(&self, _: &Span, _: &TraceContext) {
            panic!("on purpose");
        }
        fn add_link(&self, _: &Span, _: &TraceContext) {}
    }
    let (cluster, (spans, _collecting)) = (start(), Spans::collect());
    let client = traced(&cluster).tracer(Faulty).connect().await.unwrap();
    let listener = client.consumer(GROUP).topic(TOPIC).listen(1, async |_| Ok(Verdict::Success));
    let _listener = listener.await.unwrap();
    client.producer(TOPIC).send(Message::new("x")).await.unwrap();
    wait_until_async("an ack", async || {
        client.admin().lag(Some(GROUP), Some(TOPIC)).await.unwrap().total() == Some(0)
    })
    .await;
    assert_eq!(attribute(&spans.named::<1>("process orders").await[0], "attempt"), "1");
}

/// It runs in a copy of this process, since it sets the global subscriber.
#[test]
fn the_example_handles_its_message_in_its_senders_trace() {
    const IS_EXAMPLE: &str = "SDK_EXAMPLE";
    if std::env::var_os(IS_EXAMPLE).is_some() {
        return example::main().unwrap();
    }
    let (cluster, example) = (start(), Program::this_test().env(IS_EXAMPLE, "traced"));
    let output = example.env("APOGEE_NAMESERVERS", cluster.addresses()).run();
    let stdout = output.assert_success().stdout_text();
    let [sent, handled] = ["sent in ", "handled in "].map(|words| {
        let line = stdout.split_once(words).unwrap().1.lines().next().unwrap();
        line.parse::<TraceContext>().unwrap()
    });
    assert_eq!(sent.trace_id(), handled.trace_id());
    assert_ne!(sent.span_id(), handled.span_id());
}
