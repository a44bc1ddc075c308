//! A scripted broker's side of a consumer.

use std::ops::Range;
use std::time::Duration;

use apogeemq_client::{Consumer, ConsumerBuilder, Delivery, MessageId};
use apogeemq_protocol::batch::{Attributes, Batch, Run, RunBuilder};
use apogeemq_protocol::wire::{self, RefusalCode, request, response};
use tokio::time::timeout;

use crate::network::{Asked, DONE, Host};
use crate::{Rig, route};

pub const SETTLED: response::Kind = response::Kind::Settled(wire::Settled { lapsed: Vec::new() });
pub const LEASE: Duration = Duration::from_secs(60);

pub fn subscribed(masters: &[&str], settings: wire::GroupSettings) -> response::Kind {
    let (route, settings) = (Some(route(10, masters)), Some(settings));
    response::Kind::Subscribed(wire::Subscribed { group_id: 3, filter_version: 1, route, settings })
}

/// Answers an OpenConsumer, and returns it.
pub async fn accept(broker: &mut Host) -> Asked {
    let open = broker.asked().await;
    opening(&open);
    open.answer(DONE);
    open
}

/// Answers a Subscribe and an OpenConsumer, and returns the latter.
pub async fn admit(nameserver: &mut Host, broker: &mut Host) -> Asked {
    nameserver.asked().await.answer(subscribed(&["a:1"], Default::default()));
    accept(broker).await
}

pub fn billing(rig: &Rig) -> ConsumerBuilder {
    rig.client.consumer("billing").topic("orders")
}

pub async fn consumer() -> (Rig, Host, Consumer, Asked) {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (consumer, open) =
        tokio::join!(billing(&rig).subscribe(), admit(&mut rig.nameserver, &mut broker));
    (rig, broker, consumer.unwrap(), open)
}

pub async fn consumer_of_two_sets() -> (Rig, [Host; 2], Consumer, [Asked; 2]) {
    let mut rig = Rig::new().await;
    let [mut a, mut b] = ["a:1", "b:1"].map(|address| rig.network.host(address));
    let (consumer, opens) = tokio::join!(billing(&rig).subscribe(), async {
        rig.nameserver.asked().await.answer(subscribed(&["a:1", "b:1"], Default::default()));
        [accept(&mut a).await, accept(&mut b).await]
    });
    (rig, [a, b], consumer.unwrap(), opens)
}

pub fn opening(open: &Asked) -> &wire::OpenConsumer {
    let request::Kind::OpenConsumer(opening) = &open.kind else { panic!("not an open: {open:?}") };
    opening
}

pub fn end(open: &Asked, code: RefusalCode) {
    let cause = Some(wire::Refusal::new(code, "by the script"));
    let ended = wire::ConsumerEnded { consumer_id: opening(open).consumer_id, cause };
    open.push(response::Kind::ConsumerEnded(ended), Default::default());
}

pub fn run_of(count: u64) -> Run {
    let (id, mut run) = (MessageId::from_bytes([1; 16]), RunBuilder::default());
    (0..count).for_each(|_| run.push(&id, &Attributes::default(), b"x"));
    run.finish().unwrap()
}

/// A Delivery of one span.
pub struct Push {
    pub delivery: wire::Delivery,
    pub span: wire::Span,
    pub run: Run,
}

impl Push {
    pub fn new(queue: u32, offsets: Range<u64>) -> Self {
        let lease_ms = LEASE.as_millis() as u64;
        Self {
            delivery: wire::Delivery { epoch: 1, generation: 5, lease_ms, ..Default::default() },
            span: wire::Span { queue, offset: offsets.start, attempt: 1, ..Default::default() },
            run: run_of(offsets.end - offsets.start),
        }
    }

    pub fn ordered(mut self) -> Self {
        (self.delivery.ordered, self.span.fencing_token) = (true, 9);
        self
    }

    pub fn suspect(mut self) -> Self {
        self.span.suspect = true;
        self
    }

    pub fn backlog(mut self, backlog: u64) -> Self {
        self.delivery.backlog = backlog;
        self
    }

    pub fn to(self, open: &Asked) {
        let (consumer_id, spans) = (opening(open).consumer_id, vec![self.span]);
        let delivery = wire::Delivery { consumer_id, spans, ..self.delivery };
        open.push(
            response::Kind::Delivery(delivery),
            Batch::from_runs(&[self.run]).bytes().clone(),
        );
    }
}

/// Delivers the first `count` offsets of queue 0.
pub fn deliver(open: &Asked, count: u64) {
    Push::new(0, 0..count).to(open);
}

pub fn settle(asked: &Asked) -> &wire::Settle {
    let request::Kind::Settle(settle) = &asked.kind else { panic!("not a Settle: {asked:?}") };
    settle
}

/// What a Settle says, as text. Queue 0 goes unnamed.
pub fn said(asked: &Asked) -> String {
    let list = |ranges: &[wire::OffsetRange]| {
        let one = |range: &wire::OffsetRange| match range.queue {
            0 => format!(" {}..{}", range.start, range.end),
            queue => format!(" {queue}:{}..{}", range.start, range.end),
        };
        ranges.iter().map(one).collect::<String>()
    };
    let wire::Settle { acked, failed, extended, begun, .. } = settle(asked);
    let mut parts = Vec::from_iter((!acked.is_empty()).then(|| format!("ack{}", list(acked))));
    parts.extend(failed.iter().map(|failure| match (failure.reject, failure.delay_ms) {
        _ if failure.expired => format!("expire{}", list(&failure.ranges)),
        (true, _) => format!("reject{}", list(&failure.ranges)),
        (_, None) => format!("retry{}", list(&failure.ranges)),
        (_, Some(ms)) => format!("retry{} after {ms}", list(&failure.ranges)),
    }));
    parts.extend((!begun.is_empty()).then(|| format!("begin{}", list(begun))));
    parts.extend(extended.iter().map(|e| format!("extend{} by {}", list(&e.ranges), e.lease_ms)));
    parts.join(", ")
}

/// Confirms the next request, which must be a Settle that says this.
pub async fn confirm(broker: &mut Host, expected: &str) -> Asked {
    let asked = broker.asked().await;
    assert_eq!(said(&asked), expected);
    asked.answer(SETTLED);
    asked
}

/// Answers a Settle by saying that an offset of queue 0 is no longer leased.
pub fn lapse(asked: &Asked, offset: u64) {
    let lapsed = vec![wire::OffsetRange { queue: 0, start: offset, end: offset + 1 }];
    asked.answer(response::Kind::Settled(wire::Settled { lapsed }));
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    timeout(10 * LEASE, consumer.try_next()).await.expect("a delivery").unwrap().unwrap()
}

/// What can be had as a batch with no further wait.
pub async fn batch(consumer: &mut Consumer, most: usize) -> Vec<Delivery> {
    crate::idle().await;
    let batch = timeout(10 * LEASE, consumer.next_batch(most, Duration::ZERO)).await;
    batch.expect("a batch").unwrap().unwrap()
}

pub fn places(batch: &[Delivery]) -> Vec<(u32, u64)> {
    batch.iter().map(|delivery| (delivery.queue(), delivery.offset())).collect()
}

/// Whether nothing is handed out for half a second.
pub async fn is_quiet(consumer: &mut Consumer) -> bool {
    timeout(Duration::from_millis(500), consumer.next()).await.is_err()
}
