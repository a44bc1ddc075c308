//! A member that hands its messages to several handlers at once.

use std::sync::Arc;

use apogeemq_client::{StoredMessage, Verdict};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::consuming::{begin, note_failure};
use super::layout::Group;
use super::{Actor, LEASE};
use crate::{Event, Party};

const HANDLERS: usize = 4;

pub(super) async fn listen(mut actor: Actor, group: Group) {
    let (party, rng) = (group.party(actor.service), actor.rng.fork());
    let (trial, client) = (actor.trial.clone(), actor.client.clone());
    let handlers = Arc::new((Mutex::new(Actor { trial, client, rng, ..actor }), party));
    loop {
        let start = || {
            let handlers = handlers.clone();
            let consumer = group.consumer(&actor.client, &actor.member());
            consumer.listen(HANDLERS, move |message| {
                let work = handle(&mut handlers.0.lock(), group, &handlers.1, &message);
                async { Ok(work.await) }
            })
        };
        if let Err(error) = actor.insist(start).await.stopped().await {
            actor.excuse(&error);
        }
        actor.pause(2.0).await;
    }
}

/// Takes a moment as a rule, and now and then so long that it is cancelled.
fn handle(
    actor: &mut Actor,
    group: Group,
    party: &Party,
    message: &StoredMessage,
) -> impl Future<Output = Verdict> + use<> {
    // A listener lasts as long as its service, and has one name throughout.
    let begun = begin(actor, party, &format!("listener-{}", actor.life).into(), message);
    let time = LEASE.mul_f64(actor.rng.f64() * if actor.dares(30) { 1.5 } else { 0.02 });
    let (fails, history, name) = (actor.dares(8), actor.history().clone(), party.name.clone());
    if fails || time > LEASE / 2 {
        note_failure(actor, group, party, message);
    }
    async move {
        sleep(time).await;
        let Some((place, _)) = begun.filter(|_| !fails) else { return Verdict::ReconsumeLater };
        history.record(Event::Finished(name, place));
        Verdict::Success
    }
}
