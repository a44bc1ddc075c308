//! Readers with cursors, and a consumer without a group.

use apogeemq_client::{Error, Seek, StoredMessage};
use tokio::time::timeout;

use super::Actor;
use super::layout::{Group, LOGS};
use crate::Event;

/// Reads for a group and commits. Only the first service does, since readers do not share.
pub(super) async fn follow(mut actor: Actor, group: Group) {
    let (party, client) = (group.party(actor.service).name, actor.life);
    while actor.service == 0 {
        let mut reader =
            actor.insist(|| actor.client.reader(group.topic).group(group.name).open()).await;
        let mut uncommitted = Vec::new();
        while !actor.dares(40) {
            match timeout(actor.plan().pace, reader.try_next()).await {
                Ok(Ok(Some(message))) => {
                    let Some((place, label)) = actor.history().identify(&message) else { continue };
                    let (party, member) = (party.clone(), actor.member());
                    let token = None;
                    actor.record(Event::Delivered {
                        party: party.clone(),
                        client,
                        member,
                        place: place.clone(),
                        label,
                        token,
                    });
                    actor.record(Event::Finished(party, place.clone()));
                    uncommitted.push(place);
                    if !actor.dares(8) {
                        continue;
                    }
                }
                // What it has read may be gone, and others may have those offsets.
                Ok(Err(Error::PositionMoved { .. })) => uncommitted.clear(),
                Ok(Err(error)) => actor.excuse(&error),
                Ok(Ok(None)) => break,
                Err(_) => {}
            }
            if reader.commit().await.is_ok() {
                for place in uncommitted.drain(..) {
                    actor.record(Event::Confirmed { party: party.clone(), client, place });
                }
            }
        }
    }
}

/// Reads a topic that retention is at work on, and now and then starts again.
pub(super) async fn browse(mut actor: Actor) {
    loop {
        let mut reader = actor.insist(|| actor.client.reader(LOGS).open()).await;
        while let Some(next) = reader.next().await {
            actor.witness(next.as_ref());
            if actor.dares(40) {
                actor.pause(4.0).await;
                _ = reader.seek(Seek::First).await;
            }
        }
    }
}

pub(super) async fn eavesdrop(mut actor: Actor) {
    loop {
        let mut consumer =
            actor.insist(|| actor.client.temporary_consumer().topic(LOGS).subscribe()).await;
        while let Some(next) = consumer.next().await.filter(|_| !actor.dares(30)) {
            actor.witness(next.as_deref());
            drop(next.map(|delivery| delivery.ack()));
        }
    }
}

impl Actor {
    fn witness(&self, next: Result<&StoredMessage, &Error>) {
        match next.map(|message| self.history().identify(message)) {
            Ok(Some((place, label))) => self.record(Event::Seen(place, label)),
            Ok(None) | Err(Error::PositionMoved { .. }) => {}
            Err(error) => self.excuse(error),
        }
    }
}
