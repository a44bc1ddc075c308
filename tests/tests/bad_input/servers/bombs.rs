//! Bodies that expand to far more than they are. Only a broker expands any, for the RocketMQ clients
//! that cannot.

use apogeemq_protocol::MessageId;
use apogeemq_protocol::batch::{Attributes, Batch, Codec, Compressed, RunBuilder};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::{Command, Language, Record, sys_flag};
use apogeemq_protocol::wire::{self, RefusalCode, request};
use apogeemq_tests::{Cluster, wait_until};

use super::Capped;
use super::door::{Door, Line, look_up, native};
use crate::stock::{self, Stock};

const BOMBS: &str = "bombs";
const BODY_LIMIT: usize = 4 << 20;

/// A few KiB at most that expand to `size` bytes, which is whole MiB.
fn bomb(size: usize) -> Vec<u8> {
    zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(size >> 20)
}

fn send_natively(cluster: &Cluster, plain_bytes: usize, body: &[u8]) -> Line {
    let (mut run, (topic_id, version)) = (RunBuilder::default(), look_up(cluster, BOMBS));
    let compressed = Some(Compressed { codec: Codec::Zstd, plain_bytes });
    run.push(
        &MessageId::from_bytes([7; 16]),
        &Attributes { compressed, ..Default::default() },
        body,
    );
    let targets = vec![wire::Target { topic_id, ..Default::default() }];
    let send = request::Kind::Send(wire::Send { targets, ..Default::default() });
    let mut line = Door::BROKER.open(cluster);
    line.write(&native(version, send, Batch::from_runs(&[run.finish().unwrap()]).bytes()));
    line
}

/// RocketMQ's clients do not say how large a body was.
fn send_as_stock(cluster: &Cluster, body: &[u8]) {
    let send = stock::send(BOMBS, "", &[]).with("f", sys_flag::COMPRESSED | sys_flag::ZSTD);
    Stock::to(cluster.broker(0)).ok(send.with_body(body.to_vec()));
}

/// Go's client knows only zlib.
fn go_client(cluster: &Cluster) -> Stock {
    let mut stock = Stock::to(cluster.broker(0));
    stock.language = Language::GO;
    stock
}

fn first_body(response: &Command) -> &[u8] {
    Record::take(&mut &response.body[..]).unwrap_or_else(|| panic!("{}", response.remark)).body
}

#[test]
fn no_body_is_expanded_beyond_the_limit() {
    let (cluster, large) = (Capped::start(Cluster::builder()), bomb(60 << 20));
    cluster.create_topic(BOMBS);
    assert_eq!(send_natively(&cluster, 60 << 20, &large).refusal().code(), RefusalCode::OverLimit);
    for stated in [1000, Compressed::UNSTATED] {
        assert!(matches!(
            send_natively(&cluster, stated, &large).answer(),
            wire::response::Kind::Sent(_)
        ));
    }
    send_as_stock(&cluster, &large);

    let mut stock = go_client(&cluster);
    for opaque in stock.post((0..3).cycle().take(30).map(|offset| stock::held_pull(BOMBS, offset)))
    {
        assert!(first_body(&stock.response(opaque)) == large, "it has been expanded");
    }
    cluster.carry_on();
}

#[test]
fn expanded_bodies_that_nobody_reads_are_limited_and_then_refused() {
    let cluster = Capped::start(Cluster::builder());
    cluster.create_topic(BOMBS);
    send_as_stock(&cluster, &bomb(BODY_LIMIT));
    let mut reader = go_client(&cluster);
    assert!(first_body(&reader.ok(stock::held_pull(BOMBS, 0))) == vec![0; BODY_LIMIT]);

    let deaf = Vec::from_iter((0..150).map(|_| {
        let mut stock = go_client(&cluster);
        stock.post(vec![stock::held_pull(BOMBS, 0); 3]);
        Line(stock.stream)
    }));
    wait_until("an answer to each", || deaf.iter().all(Line::has_news));
    reader.expect(response::SERVICE_NOT_AVAILABLE, stock::held_pull(BOMBS, 0));
    cluster.carry_on();
    drop(deaf);
    wait_until("the memory to be free", || reader.ask(stock::held_pull(BOMBS, 0)).code == 0);
}
