//! An operator who changes the cluster while it runs, in ways that must lose nothing.

use apogeemq_client::admin::{Drain, Letters, OrderKeys};
use apogeemq_client::{Error, Message, Seek};

use super::layout::{BILLING, ORDERS};
use super::{Actor, Phase};

const SCRATCH: &str = "scratch";
const MAX_QUEUES: u32 = 4;

pub(super) async fn operate(mut actor: Actor) {
    let admin = actor.client.admin();
    while actor.phase() == Phase::Running {
        actor.pause(6.0).await;
        // Any of it may be refused, or fail half way.
        if let Err(error) = intervene(&mut actor).await {
            tracing::debug!("the operator was told: {error}");
        }
    }
    // An earlier life may have left these as well.
    actor.insist(|| admin.resume_group(BILLING)).await;
    for set in actor.insist(|| admin.cluster()).await.sets {
        actor.insist(|| admin.drain_set(&set.name, Drain::Off)).await;
    }
}

async fn intervene(actor: &mut Actor) -> Result<(), Error> {
    let (client, admin) = (actor.client.clone(), actor.client.admin());
    let sets = admin.cluster().await?.sets;
    let Some(set) = actor.rng.choice(&sets).map(|set| set.name.as_str()) else { return Ok(()) };
    match actor.rng.u8(..8) {
        0 | 1 => admin.switch_master(set, None).await,
        2 => admin.replay_dead_letters(BILLING, &Letters::All, None, |_| ()).await.map(drop),
        3 => {
            admin.pause_group(BILLING).await?;
            actor.pause(4.0).await;
            admin.resume_group(BILLING).await
        }
        4 => {
            admin
                .drain_set(set, if actor.rng.bool() { Drain::All } else { Drain::Unkeyed })
                .await?;
            actor.pause(2.0).await;
            admin.drain_set(set, Drain::Off).await
        }
        5 => {
            let queues = actor.rng.u32(2..=MAX_QUEUES);
            admin.grow_topic(ORDERS, queues, &[], OrderKeys::Stay).await.map(drop)
        }
        _ => {
            let mut consumer = client.consumer(SCRATCH).topic(SCRATCH).subscribe().await?;
            let (producer, pace) = (client.producer(SCRATCH), actor.plan().pace);
            _ = producer
                .send_batch([Message::new("now"), Message::new("later").delay(pace * 8)])
                .await;
            drop(tokio::time::timeout(pace, consumer.next()).await);
            match actor.rng.u8(..5) {
                0 => admin.purge_topic(SCRATCH).await.map(drop),
                1 => admin.purge_group(SCRATCH).await.map(drop),
                2 => admin.reset_group(SCRATCH, SCRATCH, &Seek::First).await.map(drop),
                3 => admin.delete_group(SCRATCH).await,
                _ => admin.delete_topic(SCRATCH).await,
            }
        }
    }
}
