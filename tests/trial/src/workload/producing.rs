//! Producers of plain and delayed messages.

use std::time::Duration;

use apogeemq_client::{Compression, Guarantee, Message, Producer, Receipt, SendError};
use futures_util::future::join_all;
use tokio::task::JoinSet;

use super::layout::{ACCOUNTS, INBOUND, JOBS, LOGS, ORDERS};
use super::{Actor, Feature, Phase, Plan};
use crate::{Event, History, Kind, Label, Outcome, Terms};

/// How many bursts of a producer may be unanswered, so that a fault catches several batches.
const WINDOW: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Plain(&'static str),
    Ordered,
    Delayed,
}

pub(super) fn lanes(plan: &Plan) -> impl Iterator<Item = Lane> {
    let lanes = [
        (true, Lane::Plain(ORDERS)),
        (plan.has(Feature::OrderByKey) || plan.has(Feature::OrderByQueue), Lane::Ordered),
        (plan.has(Feature::Timers), Lane::Delayed),
        (plan.has(Feature::Sessions), Lane::Plain(INBOUND)),
        (plan.has(Feature::Exclusive), Lane::Plain(JOBS)),
        (plan.has(Feature::Bulk), Lane::Plain(LOGS)),
    ];
    lanes.into_iter().filter_map(|(is_on, lane)| is_on.then_some(lane))
}

/// Sends in bursts, until one has succeeded while draining.
pub(super) async fn produce(mut actor: Actor, lane: Lane) {
    let mut unanswered = JoinSet::new();
    while actor.phase() < Phase::Draining {
        actor.pause(1.0).await;
        while unanswered.try_join_next().is_some() {}
        if unanswered.len() == WINDOW {
            unanswered.join_next().await;
        }
        unanswered.spawn(burst(&mut actor, lane).await);
    }
    unanswered.join_all().await;
    while !burst(&mut actor, lane).await.await {
        actor.pause(1.0).await;
    }
}

/// Starts a few sends in one of the SDK's ways. The result tells whether all got `SEND_OK`.
async fn burst(actor: &mut Actor, lane: Lane) -> futures_util::future::BoxFuture<'static, bool> {
    let topic = match lane {
        Lane::Plain(topic) => topic,
        Lane::Ordered => ACCOUNTS,
        Lane::Delayed => ORDERS,
    };
    let rng = &mut actor.rng;
    let guarantees = [Guarantee::AtLeastOnce, Guarantee::ExactlyOnce, Guarantee::AtMostOnce];
    let guarantee = guarantees[rng.usize(..5) % 3];
    let compression = [Compression::None, Compression::Lz4, Compression::Zstd][rng.usize(..3)];
    let (count, way) = (rng.usize(1..=3), rng.u8(..3));
    let producer = actor.client.producer(topic).guarantee(guarantee).compression(compression);
    let (history, moves) = (actor.history().clone(), guarantee == Guarantee::AtLeastOnce);

    match lane {
        Lane::Delayed => {
            let delay = Some(Duration::from_millis(1 << actor.rng.u32(4..14)));
            let (label, message) =
                compose(actor, Terms { topic, delay, may_move: moves, ..Terms::default() });
            let (admin, cancels) = (actor.client.admin(), actor.dares(4));
            Box::pin(async move {
                let result = producer.send(message).await;
                note(&history, topic, label, result.as_ref());
                if let Some(receipt) = result.as_ref().ok().filter(|_| cancels) {
                    history.record(Event::Cancelling(label));
                    if let Ok(was_pending) = admin.cancel_timer(receipt).await {
                        history.record(Event::Cancelled(label, was_pending));
                    }
                }
                result.is_ok()
            })
        }
        Lane::Plain(_) if way == 0 => {
            let (label, message) =
                compose(actor, Terms { topic, may_move: moves, ..Terms::default() });
            Box::pin(
                async move { note(&history, topic, label, producer.send(message).await.as_ref()) },
            )
        }
        Lane::Plain(_) if way == 1 => {
            let (mut labels, mut messages) = (Vec::<Label>::new(), Vec::new());
            for _ in 0..count {
                let together_with = labels.first().copied();
                let terms = Terms { topic, may_move: moves, together_with, ..Terms::default() };
                let (label, message) = compose(actor, terms);
                labels.push(label);
                messages.push(message);
            }
            Box::pin(send_batch(producer, history, topic, labels, messages))
        }
        Lane::Plain(_) | Lane::Ordered => {
            let mut answers = Vec::new();
            for _ in 0..count {
                let key = format!("{}-{}", actor.life, actor.rng.u8(..3));
                let order_key = (lane == Lane::Ordered).then(|| key.into());
                let (label, message) =
                    compose(actor, Terms { topic, order_key, ..Terms::default() });
                let (pending, history) = (producer.enqueue(message).await, history.clone());
                answers.push(async move { note(&history, topic, label, pending.await.as_ref()) });
            }
            Box::pin(async { join_all(answers).await.into_iter().all(|is_ok| is_ok) })
        }
    }
}

async fn send_batch(
    producer: Producer,
    history: History,
    topic: &str,
    labels: Vec<Label>,
    messages: Vec<Message>,
) -> bool {
    let result = producer.send_batch(messages).await;
    for (index, label) in labels.into_iter().enumerate() {
        note(&history, topic, label, result.as_ref().map(|receipts| &receipts[index]));
    }
    result.is_ok()
}

/// Records a send on `terms` and some more of its own choice, and makes its message.
pub(super) fn compose(actor: &mut Actor, mut terms: Terms) -> (Label, Message) {
    let has_terms = actor.plan().has(Feature::Terms);
    terms.tag = [None, Some("red"), Some("blue")][actor.rng.usize(..3)];
    terms.expires = has_terms && terms.topic == ORDERS && actor.dares(6);
    if has_terms && terms.kind == Kind::Plain && actor.dares(6) {
        terms.kind = Kind::NonPersistent;
    }
    let label = actor.history().sending(terms.clone());

    let rng = &mut actor.rng;
    let padding = rng.usize(..if terms.topic == LOGS { 6000 } else { 300 });
    let mut message = Message::new(label.body(padding))
        .key(label.0.to_string())
        .persistent(terms.kind != Kind::NonPersistent);
    if let Some(tag) = terms.tag {
        message = message.tag(tag).property("colour", tag);
    }
    if let Some(key) = &terms.order_key {
        message = message.order_key(&**key);
    }
    if let Some(delay) = terms.delay {
        message = message.delay(delay);
    }
    if terms.expires {
        message = message.ttl(Duration::from_millis(1 << rng.u32(3..13)));
    }
    (label, if has_terms { message.priority(rng.u8(..=9)) } else { message })
}

fn note(
    history: &History,
    topic: &str,
    label: Label,
    result: Result<&Receipt, &SendError>,
) -> bool {
    history.record(Event::Sent(label, Outcome::of(topic, result)));
    result.is_ok()
}
