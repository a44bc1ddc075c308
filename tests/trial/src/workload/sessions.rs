//! Consumers that send in turn: in transacted sessions, and as responders.

use std::time::Duration;

use apogeemq_client::{CommitError, Delivery, Message, SendStatus, Session};

use super::consuming::{begin, join, next_batch};
use super::layout::{Group, OUTBOUND, QUOTES};
use super::producing::compose;
use super::{Actor, Phase};
use crate::{Event, Kind, Label, Name, Outcome, Party, Terms};

/// Makes two messages of each batch that it consumes, exactly once.
pub(super) async fn forward(mut actor: Actor, group: Group) {
    let party = group.party(actor.service);
    loop {
        let mut consumer = join(&mut actor, group).await;
        let member = Name::from(consumer.member());
        while let Some(batch) = next_batch(&mut actor, &mut consumer).await {
            for part in Session::split(batch) {
                transform(&mut actor, &party, &member, part).await;
            }
        }
        _ = consumer.close().await;
    }
}

async fn transform(actor: &mut Actor, party: &Party, member: &Name, inputs: Vec<Delivery>) {
    let places = inputs.iter().filter_map(|input| Some(begin(actor, party, member, input)?.0));
    let kind = Kind::Session(party.name.clone(), places.collect());
    let (mut session, mut labels) = (actor.client.session(), Vec::<Label>::new());
    // After a refusal the commit rolls back, and says so.
    inputs.into_iter().for_each(|input| _ = session.ack(input));
    for _ in 0..2 {
        let together_with = labels.first().copied();
        let terms =
            Terms { topic: OUTBOUND, kind: kind.clone(), together_with, ..Terms::default() };
        let (label, message) = compose(actor, terms);
        labels.push(label);
        _ = session.send(OUTBOUND, message).await;
    }
    let result = if actor.dares(10) { Err(None) } else { session.commit().await.map_err(Some) };
    for (index, label) in labels.into_iter().enumerate() {
        let outcome = match &result {
            Ok(receipts) => Outcome::of(OUTBOUND, Ok(&receipts[index])),
            Err(None) => Outcome::NotStored("its session was rolled back".into()),
            Err(Some(error @ CommitError::NotCommitted { .. })) => {
                Outcome::NotStored(error.to_string())
            }
            Err(Some(CommitError::Shortfall { status: SendStatus::SlaveNotAvailable, .. })) => {
                Outcome::ShortOfCopies
            }
            Err(Some(error)) => Outcome::Doubtful(error.to_string()),
        };
        actor.record(Event::Sent(label, outcome));
    }
}

/// Makes requests, until one is answered while draining.
pub(super) async fn ask(mut actor: Actor) {
    let producer = actor.client.producer(QUOTES);
    loop {
        actor.pause(2.0).await;
        let (is_last, question) =
            (actor.phase() == Phase::Draining, actor.history().number().to_string());
        match producer.request(Message::new(question.clone()), Duration::from_secs(2)).await {
            Ok(reply) if reply.body() != question.as_bytes() => {
                actor.record(Event::Surprise(format!("request {question} got another's reply")));
            }
            Ok(_) if is_last => return,
            _ => {}
        }
    }
}

/// Answers each request with its own body.
pub(super) async fn answer(mut actor: Actor) {
    loop {
        let mut requests =
            actor.insist(|| actor.client.consumer("pricing").topic(QUOTES).subscribe()).await;
        while let Some(batch) = next_batch(&mut actor, &mut requests).await {
            for request in batch {
                _ = actor.client.reply(&request, Message::new(request.shared_body().clone())).await;
                drop(request.ack());
            }
        }
    }
}
