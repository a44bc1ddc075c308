//! Members of groups that take leases. Now and then they fail, dawdle, or leave and come back.

use std::time::Duration;

use apogeemq_client::{Consumer, Delivery, StoredMessage};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::layout::{Group, Style};
use super::{Actor, LEASE};
use crate::{Event, Label, Name, Party, Place};

pub(super) async fn consume(mut actor: Actor, group: Group) {
    let (party, mut confirmations) = (group.party(actor.service), JoinSet::new());
    loop {
        let mut consumer = join(&mut actor, group).await;
        let member = Name::from(consumer.member());
        while let Some(batch) = next_batch(&mut actor, &mut consumer).await {
            while confirmations.try_join_next().is_some() {}
            let is_alone = batch.len() == 1;
            for delivery in batch {
                let Some((place, _)) = begin(&actor, &party, &member, &delivery) else { continue };
                // In a batch, the others would be begun later than they were handed out.
                if is_alone && actor.dares(30) {
                    sleep(LEASE.mul_f64(1.5 * actor.rng.f64())).await;
                }
                if !actor.dares(8) {
                    confirmations.spawn(finish(&actor, &party, place, delivery));
                    continue;
                }
                fail(&mut actor, group, &party, place, delivery);
                if party.is_ordered {
                    break;
                }
            }
        }
        if party.is_exclusive {
            actor.record(Event::Leaving);
        }
        _ = consumer.close().await;
        actor.pause(2.0).await;
    }
}

pub(super) async fn join(actor: &mut Actor, group: Group) -> Consumer {
    let (member, prefetch) = (actor.member(), [1, 8, 256][actor.rng.usize(..3)]);
    let builder = || group.consumer(&actor.client, &member).max_in_flight(prefetch);
    actor.insist(|| builder().subscribe()).await
}

/// Nothing if it is time to leave the group.
pub(super) async fn next_batch(
    actor: &mut Actor,
    consumer: &mut Consumer,
) -> Option<Vec<Delivery>> {
    if actor.dares(60) {
        return None;
    }
    let most = if actor.rng.bool() { 1 } else { 16 };
    let batch = consumer.next_batch(most, Duration::ZERO).await;
    batch.inspect_err(|error| actor.excuse(error)).ok()?
}

pub(super) fn begin(
    actor: &Actor,
    party: &Party,
    member: &Name,
    delivery: &StoredMessage,
) -> Option<(Place, Label)> {
    let (place, label) = actor.history().identify(delivery)?;
    actor.record(Event::Delivered {
        party: party.name.clone(),
        client: actor.life,
        member: member.clone(),
        place: place.clone(),
        label,
        token: delivery.fencing_token(),
    });
    Some((place, label))
}

fn finish(
    actor: &Actor,
    party: &Party,
    place: Place,
    delivery: Delivery,
) -> impl Future<Output = ()> + use<> {
    let (party, client, history) = (party.name.clone(), actor.life, actor.history().clone());
    history.record(Event::Finished(party.clone(), place.clone()));
    let (trial, copy) = (actor.trial.clone(), copy_of(&party, &delivery));
    let confirmation = delivery.ack();
    async move {
        // An ack does not call back the retry that another holder of the same copy has asked for.
        if confirmation.await.is_ok() && !trial.0.retried.lock().contains(&copy) {
            history.record(Event::Confirmed { party, client, place });
        }
    }
}

fn fail(actor: &mut Actor, group: Group, party: &Party, place: Place, delivery: Delivery) {
    note_failure(actor, group, party, &delivery);
    match actor.rng.u8(..4) {
        0 if group.style == Style::Shared => {
            actor.record(Event::Rejecting(party.name.clone(), place));
            drop(delivery.reject("it is malformed"));
        }
        0 | 1 => drop(delivery.because("the database is away").retry()),
        2 => drop(delivery.retry_after(actor.plan().pace)),
        _ => drop(delivery),
    }
}

/// Tells a message from its copies in the group's retry topic.
pub(super) type Instance = (Name, Place, u32);

pub(super) fn note_failure(actor: &Actor, group: Group, party: &Party, message: &StoredMessage) {
    if !party.is_ordered && group.style != Style::Broadcast {
        actor.trial.0.retried.lock().insert(copy_of(&party.name, message));
    }
}

fn copy_of(party: &Name, delivery: &StoredMessage) -> Instance {
    (party.clone(), Place::of(delivery), delivery.origin().map_or(0, |origin| origin.attempts))
}
