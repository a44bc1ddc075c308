//! Clients that ask for much and never read.

use std::io::Write;
use std::time::Duration;

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{admin, request};
use apogeemq_protocol::remoting::sys_flag::PREPARED;
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{self, find_messages};
use apogeemq_tests::{Cluster, wait_until};

use super::Capped;
use super::door::{Door, Line, look_up, native, remoting, would_block};
use crate::stock::{self, Stock};

const LARGE: &str = "large";
/// It fills the sockets' buffers in few requests.
const PADDING: &[u8] = &[0; 8 << 10];
/// Twice what a broker lets a connection have unanswered.
const MOST_REQUESTS: usize = 32_768;

/// Writes `request` over and over, until the server has stopped taking it.
#[track_caller]
fn assert_held_back(Line(stream): &mut Line, request: &[u8]) {
    stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let mut writes = (0..MOST_REQUESTS).map(|_| stream.write_all(request));
    assert!(writes.find_map(Result::err).is_some_and(|error| would_block(&error)));
}

/// One connection that makes `request` until it is held back, and `count` that each make it four times.
fn crowd(
    cluster: &Cluster,
    door: Door,
    count: usize,
    request: impl Fn(&[u8]) -> Vec<u8>,
) -> Vec<Line> {
    let mut lines = Vec::from_iter((0..=count).map(|_| door.open(cluster)));
    // First, since later it might get only refusals, which are too small to fill its socket.
    assert_held_back(&mut lines[0], &request(PADDING));
    lines[1..].iter_mut().for_each(|line| line.write(&request(&[]).repeat(4)));
    wait_until("an answer to each", || lines.iter().all(Line::has_news));
    lines
}

fn with_padding(request: Command) -> impl Fn(&[u8]) -> Vec<u8> {
    move |padding| remoting(&request.clone().with_body(padding.to_vec()))
}

#[test]
fn a_broker_holds_back_those_who_do_not_read() {
    let cluster = Capped::start(Cluster::builder());
    cluster.create_topic(LARGE);
    let (mut stock, body) = (Stock::to(cluster.broker(0)), "x".repeat(4 << 20));
    let sent = [(); 2].map(|()| stock.ok(stock::send(LARGE, &body, &[("KEYS", "k")])));
    let half = stock::send(LARGE, &body, &[("TRAN_MSG", "true"), ("PGROUP", "shop")]);
    stock.ok(half.with("f", PREPARED));
    let (topic_id, version) = look_up(&cluster, LARGE);

    let (positions, by) =
        (vec![wire::Position::default()], Some(find_messages::By::Key("k".into())));
    let read = wire::Read {
        topic_id,
        positions,
        max_messages: 9,
        max_bytes: 1 << 30,
        ..Default::default()
    };
    let find = wire::FindMessages { topic_id, by, limit: 9, ..Default::default() };
    let list = wire::ListTransactions { limit: 9, ..Default::default() };
    for kind in [Kind::Read(read), Kind::FindMessages(find), Kind::ListTransactions(list)] {
        let _deaf = crowd(&cluster, Door::BROKER, 40, |it| native(version, kind.clone(), it));
        cluster.carry_on();
    }
    let view = Command::new(request::VIEW_MESSAGE).with("offset", stock::handle(&sent[0]));
    let query = Command::new(request::QUERY_MESSAGE).with("topic", LARGE).with("key", "k");
    for request in [stock::held_pull(LARGE, 0), view, query] {
        let _deaf = crowd(&cluster, Door::BROKER.remoting(), 40, with_padding(request));
        cluster.carry_on();
    }
}

#[test]
fn a_nameserver_holds_back_those_who_do_not_read() {
    let cluster = Capped::start(Cluster::builder());
    let create = |number| {
        let topic = format!("{number:0127}");
        native(0, Kind::GetRoute(wire::GetRoute { topic, create: true }), &[])
    };
    let mut line = Door::NAMESERVER.open(&cluster);
    line.write(&Vec::from_iter((0..200).flat_map(create)));
    (0..200).for_each(|_| assert!(matches!(line.answer(), wire::response::Kind::Route(_))));

    let list = |padding: &[u8]| native(0, Kind::ListTopics(Default::default()), padding);
    let _deaf = [
        crowd(&cluster, Door::NAMESERVER, 20, list),
        crowd(
            &cluster,
            Door::NAMESERVER.remoting(),
            20,
            with_padding(Command::new(admin::ALL_TOPICS)),
        ),
    ];
    cluster.carry_on();
}
