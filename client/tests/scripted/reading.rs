//! Readers and lag while a set changes its master.

use std::time::Duration;

use apogeemq_client::{MessageId, Reader, Start};
use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::wire::{self, RefusalCode::NotMaster, request, response};
use tokio::time::sleep;

use crate::network::{Asked, Host};
use crate::{Rig, idle, route};

const BROKERS: [&str; 3] = ["a:0", "a:1", "a:2"];

/// One set of three. Broker 0 is dead unless it is the master, and broker 1 is out of sync.
fn trio(version: u64, epoch: u64, master: Option<u32>) -> wire::Route {
    let mut route = route(version, &["a:0"]);
    let brokers = BROKERS.iter().zip(0..).map(|(&address, id)| wire::Broker {
        id,
        address: address.into(),
        alive: id != 0 || master == Some(0),
        in_sync: id != 1,
        ..Default::default()
    });
    route.sets[0] =
        wire::BrokerSet { epoch, master, brokers: brokers.collect(), ..route.sets[0].clone() };
    route
}

fn tell_ends(asked: &Asked, epoch: u64, end: u64) {
    let queues = vec![wire::QueueBounds { end, ..Default::default() }; 4];
    asked.answer(response::Kind::Queues(wire::Queues { epoch, queues, ..Default::default() }));
}

/// Answers a Read with the next message of queue 0.
fn serve_one(asked: &Asked) {
    let request::Kind::Read(read) = &asked.kind else { panic!("not a Read: {asked:?}") };
    let offset = read.positions.iter().find(|position| position.queue == 0).unwrap().offset;
    let mut run = RunBuilder::default();
    run.push(&MessageId::from_bytes([1; 16]), &Attributes::default(), b"x");
    let spans = vec![wire::Span { offset, ..Default::default() }];
    let messages = response::Kind::Messages(wire::Messages {
        epoch: 1,
        spans,
        moved: vec![],
        ..Default::default()
    });
    asked.answer_with(messages, Batch::from_runs(&[run.finish().unwrap()]).bytes().clone());
}

/// Opens a reader while the set has no master.
async fn open(start: Start) -> (Rig, [Host; 3], Reader, Asked) {
    let mut rig = Rig::new().await;
    let hosts = BROKERS.map(|address| rig.network.host(address));
    let (reader, pushes) = tokio::join!(rig.client.reader("orders").start(start).open(), async {
        let asked = rig.nameserver.asked().await;
        asked.answer(response::Kind::Route(trio(10, 1, None)));
        asked
    });
    (rig, hosts, reader.unwrap(), pushes)
}

#[tokio::test(start_paused = true)]
async fn a_reader_uses_slaves_in_sync_first_and_returns_to_the_master() {
    let (_rig, [mut master, mut behind, mut in_sync], mut reader, pushes) =
        open(Start::First).await;
    let offsets = tokio::spawn(async move {
        let mut offsets = Vec::new();
        while offsets.len() < 3 {
            offsets.push(reader.try_next().await.unwrap().unwrap().offset());
        }
        offsets
    });
    tell_ends(&in_sync.asked().await, 1, 5);
    serve_one(&in_sync.asked().await);
    in_sync.asked().await.refuse(NotMaster, "not here yet");
    serve_one(&behind.asked().await);
    behind.asked().await;
    pushes.push_route(trio(11, 2, Some(0)));
    serve_one(&master.asked().await);
    assert_eq!(offsets.await.unwrap(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_end_is_taken_only_from_a_master_that_serves() {
    let (_rig, [_, mut behind, mut elected], mut reader, pushes) = open(Start::Last).await;
    let first = tokio::spawn(async move { reader.try_next().await.unwrap().unwrap().offset() });
    sleep(Duration::from_secs(1)).await;
    assert!(behind.asked_until_idle().await.is_empty());
    assert!(elected.asked_until_idle().await.is_empty());

    pushes.push_route(trio(11, 2, Some(2)));
    for (epoch, may_be_behind, end) in [(1, false, 5), (2, true, 6), (2, false, 8)] {
        let queues = wire::Queues { epoch, may_be_behind, ..Default::default() };
        elected.asked().await.answer(response::Kind::Queues(queues));
        let offsets = wire::Offsets { epoch, offsets: vec![end; 4] };
        elected.asked().await.answer(response::Kind::Offsets(offsets));
    }
    serve_one(&elected.asked().await);
    assert_eq!(first.await.unwrap(), 8);
}

#[tokio::test(start_paused = true)]
async fn lag_follows_a_change_of_master() {
    let mut rig = Rig::new().await;
    let [mut old, _, mut new] = BROKERS.map(|address| rig.network.host(address));
    let show = |route: wire::Route| {
        let (catalog_version, sets) = (route.catalog_version, route.sets);
        *rig.network.cluster.lock() = wire::Cluster { catalog_version, sets, ..Default::default() };
    };
    show(trio(10, 1, Some(0)));
    let admin = rig.client.admin();
    let servers = async {
        let subscriptions = vec![wire::Subscription { topic_id: 7, ..Default::default() }];
        let groups = vec![wire::Group {
            id: 3,
            name: "billing".into(),
            subscriptions,
            ..Default::default()
        }];
        let groups = wire::Groups { groups, ..Default::default() };
        rig.nameserver.asked().await.answer(response::Kind::Groups(groups));
        let topics = Vec::from_iter(trio(10, 1, None).topic);
        let topics = wire::Topics { topics, ..Default::default() };
        rig.nameserver.asked().await.answer(response::Kind::Topics(topics));

        old.asked().await.refuse(NotMaster, "deposed");
        idle().await;
        show(trio(11, 2, Some(2)));
        let row = wire::QueueLag { group_id: 3, topic_id: 7, waiting: 4, ..Default::default() };
        new.asked()
            .await
            .answer(response::Kind::Lag(wire::Lag { queues: vec![row], subscriptions: vec![] }));
    };
    assert_eq!(tokio::join!(admin.lag(None, None), servers).0.unwrap().total(), Some(4));
}
