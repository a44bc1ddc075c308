//! Floods of new topics and groups.

use std::ops::Range;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{self, Refusal, RefusalCode};
use apogeemq_tests::Cluster;
use serde_json::json;

use super::Capped;
use super::door::{Door, look_up, native};
use crate::TOPIC;
use crate::stock::{self, Stock};

fn name(number: usize) -> String {
    format!("flood-{number:0120}")
}

/// Makes a request of the nameserver for each number, and returns the refusals.
fn flood(
    cluster: &Cluster,
    numbers: Range<usize>,
    request: impl Fn(String) -> Kind,
) -> Vec<Refusal> {
    let (mut line, mut refusals) = (Door::NAMESERVER.open(cluster), Vec::new());
    for wave in Vec::from_iter(numbers).chunks(100) {
        line.write(&Vec::from_iter(wave.iter().flat_map(|it| native(0, request(name(*it)), &[]))));
        for _ in wave {
            if let wire::response::Kind::Refusal(refusal) = line.answer() {
                assert_eq!(refusal.code(), RefusalCode::OverLimit, "{refusal}");
                refusals.push(refusal);
            }
        }
    }
    refusals
}

#[test]
fn new_names_are_refused_at_the_limits() {
    let limits = ["--max-topics", "501", "--max-groups", "501"];
    let cluster = Capped::start(Cluster::builder().nameserver_flags(limits));
    let route = |topic| Kind::GetRoute(wire::GetRoute { topic, create: true });
    let subscribe = |group| {
        Kind::Subscribe(wire::Subscribe { group, topic: TOPIC.into(), ..Default::default() })
    };
    let [topics, groups] = std::thread::scope(|scope| {
        let floods = [route, subscribe].map(|request: fn(_) -> _| {
            let cluster = &cluster;
            scope.spawn(move || flood(cluster, 0..5000, request))
        });
        cluster.carry_on();
        floods.map(|flood| flood.join().unwrap())
    });
    assert_eq!((topics.len(), groups.len()), (4500, 4500));
    assert!(topics[0].reason.contains("`max_topics`") && groups[0].reason.contains("`max_groups`"));

    let ask_all = |server, requests: &mut dyn Iterator<Item = Command>, code, text: &str| {
        let mut stock = Stock::to(server);
        for opaque in stock.post(requests) {
            let answer = stock.response(opaque);
            assert!(answer.code == code && answer.remark.contains(text), "{answer:?}");
        }
    };
    let (names, broker) = (|| (5000..5200).map(name), cluster.broker(0));
    let mut routes = names().map(|topic| Command::new(request::GET_ROUTE).with("topic", topic));
    ask_all(cluster.nameserver(0), &mut routes, response::TOPIC_NOT_EXIST, "");
    let mut sends =
        names().map(|topic| stock::send(&topic, "a", &[]).with("c", "TBW102").with("d", 4));
    ask_all(broker, &mut sends, response::INVALID_PARAMETER, "`max_topics`");
    let mut heartbeats = names().map(|group| {
        let group = json!({"groupName": group, "subscriptionDataSet": [{"topic": TOPIC}]});
        let body = json!({"clientID": "c", "consumerDataSet": [group]});
        Command::new(request::HEARTBEAT).with_body(body.to_string())
    });
    ask_all(broker, &mut heartbeats, response::INVALID_PARAMETER, "`max_groups`");
    cluster.carry_on();
}

#[test]
fn wide_topics_are_refused_before_their_queues_fill_the_broker() {
    let cluster = Capped::start(Cluster::builder());
    let create =
        |name| Kind::CreateTopic(wire::CreateTopic { name, queues: 1024, ..Default::default() });
    let refusals = flood(&cluster, 0..10_000, create);
    cluster.carry_on();
    assert!(refusals[0].reason.contains("`max_queues`"), "{}", refusals[0]);
}

#[test]
fn groups_of_a_wide_topic_are_refused_before_their_positions_fill_the_broker() {
    const WIDE: &str = "wide";
    let cluster = Capped::start(Cluster::builder().nameserver_flags(["--max-queues", "200000"]));
    cluster.apogee(["topic", "create", WIDE, "--queues", "1024"]).run().assert_success();
    // A position in an empty queue takes no memory.
    let ((topic_id, version), mut run) = (look_up(&cluster, WIDE), RunBuilder::default());
    run.push(&MessageId::from_bytes([7; 16]), &Attributes::default(), b"a");
    let batch = Batch::from_runs(&vec![run.finish().unwrap(); 1024]);
    let targets = (0..1024).map(|queue| wire::Target { topic_id, queue, ..Default::default() });
    let send = Kind::Send(wire::Send { targets: targets.collect(), ..Default::default() });
    let mut line = Door::BROKER.open(&cluster);
    line.write(&native(version, send, batch.bytes()));
    assert!(matches!(line.answer(), wire::response::Kind::Sent(_)));

    let (topic, start) = (WIDE, wire::Start::Last.into());
    let refusals = flood(&cluster, 0..3000, |group| {
        Kind::Subscribe(wire::Subscribe { group, topic: topic.into(), start, ..Default::default() })
    });
    cluster.carry_on();
    assert!(refusals[0].reason.contains("`max_queues`"), "{}", refusals[0]);
}
