//! Readers through resets, gaps and added queues.

use std::time::SystemTime;

use apogeemq_client::{Error, Reader, RefusalCode, Seek, Start, StoredMessage};
use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::{self, request, response};

use crate::leasing::{SETTLED, run_of, said, settle, subscribed};
use crate::network::{Asked, Host};
use crate::{Rig, route};

fn tell_queues(asked: &Asked, count: usize, floor: u64, generation: u64) {
    assert!(matches!(asked.kind, request::Kind::GetQueues(_)), "{asked:?}");
    let queues = vec![wire::QueueBounds { end: 50, floor, ..Default::default() }; count];
    asked.answer(response::Kind::Queues(wire::Queues {
        epoch: 10,
        queues,
        generation,
        may_be_behind: false,
    }));
}

/// Answers a Read with the next message of its lowest queue.
fn serve_one(asked: &Asked) {
    let request::Kind::Read(read) = &asked.kind else { panic!("not a Read: {asked:?}") };
    let &wire::Position { queue, offset, .. } =
        read.positions.iter().min_by_key(|position| position.queue).unwrap();
    let spans = vec![wire::Span { queue, offset, ..Default::default() }];
    let messages = response::Kind::Messages(wire::Messages {
        epoch: 10,
        spans,
        moved: vec![],
        ..Default::default()
    });
    asked.answer_with(messages, Batch::from_runs(&[run_of(1)]).bytes().clone());
}

fn move_to(asked: &Asked, offset: u64) {
    let moved = vec![wire::Moved { queue: 0, offset }];
    asked.answer(response::Kind::Messages(wire::Messages {
        epoch: 10,
        spans: vec![],
        moved,
        ..Default::default()
    }));
}

async fn read_while(reader: &mut Reader, script: impl Future<Output = ()>) -> StoredMessage {
    tokio::join!(reader.try_next(), script).0.unwrap().unwrap()
}

/// A reader without a group, and the request on which routes can be pushed.
async fn open(topic: &str, start: Start) -> (Rig, Host, Reader, Asked) {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (reader, pushes) = tokio::join!(rig.client.reader(topic).start(start).open(), async {
        let (asked, mut route) = (rig.nameserver.asked().await, route(10, &["a:1"]));
        route.topic.as_mut().unwrap().name = topic.into();
        asked.answer(response::Kind::Route(route));
        tell_queues(&broker.asked().await, 4, 0, 0);
        asked
    });
    (rig, broker, reader.unwrap(), pushes)
}

#[tokio::test(start_paused = true)]
async fn a_commit_never_undoes_a_reset_even_after_a_seek() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let open = rig.client.reader("orders").queue("set-0", 0).group("billing").open();
    let (reader, ()) = tokio::join!(open, async {
        rig.nameserver.asked().await.answer(subscribed(&["a:1"], Default::default()));
        tell_queues(&broker.asked().await, 4, 30, 1);
    });
    let mut reader = reader.unwrap();
    let (sought, ()) = tokio::join!(reader.seek(Seek::Time(SystemTime::now())), async {
        tell_queues(&broker.asked().await, 4, 5, 2);
        let offsets = wire::Offsets { epoch: 10, offsets: vec![40; 4] };
        broker.asked().await.answer(response::Kind::Offsets(offsets));
    });
    sought.unwrap();
    let (committed, ()) = tokio::join!(reader.commit(), async {
        let asked = broker.asked().await;
        assert_eq!((&*said(&asked), settle(&asked).generation), ("ack 0..40", 1));
        asked.refuse(wire::RefusalCode::Reset, "the group was reset");
    });
    assert_eq!(committed.unwrap_err().refusal_code(), Some(RefusalCode::Reset));
    reader.commit().await.unwrap();

    let message = read_while(&mut reader, async {
        tell_queues(&broker.asked().await, 4, 5, 2);
        serve_one(&broker.asked().await);
    });
    assert_eq!(message.await.offset(), 5);
    let _next_read = broker.asked().await;
    let (committed, ()) = tokio::join!(reader.commit(), async {
        let asked = broker.asked().await;
        assert_eq!((&*said(&asked), settle(&asked).generation), ("ack 0..6", 2));
        asked.answer(SETTLED);
    });
    committed.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_gap_among_dead_letters_is_no_loss_but_a_cut_is_told() {
    let (_rig, mut broker, mut reader, _) = open("%DLQ%billing", Start::First).await;
    let message = read_while(&mut reader, async {
        move_to(&broker.asked().await, 7);
        serve_one(&broker.asked().await);
    });
    assert_eq!(message.await.offset(), 7);
    let (cut, ()) = tokio::join!(reader.try_next(), async { move_to(&broker.asked().await, 3) });
    assert!(matches!(cut, Err(Error::PositionMoved { from: 8, to: 3, .. })));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_began_at_the_end_reads_an_added_queue_from_its_start() {
    let (_rig, mut broker, mut reader, pushes) = open("orders", Start::Last).await;
    let message = read_while(&mut reader, async {
        let _old_queues = broker.asked().await;
        let mut grown = route(11, &["a:1"]);
        grown.topic.as_mut().unwrap().shares[0].queues = 6;
        grown.sets[0].epoch = 10;
        pushes.push_route(grown);
        let asked = broker.asked().await;
        assert_eq!(asked.catalog_version, 11);
        tell_queues(&asked, 6, 0, 0);
        serve_one(&broker.asked().await);
    });
    let message = message.await;
    assert_eq!((message.queue(), message.offset()), (4, 0));
}
