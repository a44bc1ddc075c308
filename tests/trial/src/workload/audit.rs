//! The end of a run: the cluster has to recover, work off its backlog, and show what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogeemq_client::admin::{ClusterInfo, SetInfo, Undecided};
use apogeemq_client::{Client, Error};
use tokio::time::{Instant, sleep, timeout};

use super::layout::{ORDERS, groups};
use super::{Phase, Trial};
use crate::{Event, Place};

const POLL: Duration = Duration::from_millis(200);

/// What is still missing.
type Wanting = Result<(), String>;

/// Whether every nameserver answers, and every set has a master and all its replicas in sync.
pub fn is_in_sync(cluster: &ClusterInfo) -> bool {
    let is_whole = |set: &SetInfo| {
        set.master.is_some() && set.brokers.iter().all(|it| it.alive && it.in_sync && !it.suspect)
    };
    cluster.nameservers.iter().all(|it| it.answers && it.knows_leader)
        && cluster.sets.iter().all(is_whole)
}

pub(super) async fn conclude(trial: &Trial, client: &Client, patience: Duration) -> Wanting {
    let (shared, admin) = (&trial.0, client.admin());
    let in_sync = || async {
        let cluster = admin.cluster().await.map_err(text)?;
        require(is_in_sync(&cluster), || format!("not all is in sync: {cluster:?}"))
    };
    shared.phase.send_replace(Phase::Recovering);
    wait(patience, in_sync).await?;
    trial.history().record(Event::Steady);

    shared.phase.send_replace(Phase::Draining);
    wait(patience, || async {
        let done = shared.done.lock().clone();
        require(done.len() == shared.plan.services, || format!("only services {done:?} can send"))
    })
    .await?;
    wait(patience, || caught_up(trial, client)).await?;
    wait(patience, || async { list_dead_letters(trial, client).await.map_err(text) }).await?;

    for set in admin.cluster().await.map_err(text)?.sets {
        for broker in &set.brokers {
            wait(patience, || async {
                let mut sets = admin.cluster().await.map_err(text)?.sets.into_iter();
                if !sets.any(|set| set.master.as_ref() == Some(&broker.address)) {
                    admin.switch_master(&set.name, Some(broker.id)).await.map_err(text)?;
                }
                read_back(trial, client, &set.name, patience).await
            })
            .await?;
        }
    }
    // A replica that has lost an ack has delivered its message by now, or is about to.
    wait(patience, || caught_up(trial, client)).await
}

/// Waits until `condition` holds, or says what it lacked last.
async fn wait<F: Future<Output = Wanting>>(
    patience: Duration,
    condition: impl Fn() -> F,
) -> Wanting {
    let deadline = Instant::now() + patience;
    loop {
        match condition().await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            result => return result,
        }
    }
}

/// It looks twice, since lag leaves out what is acknowledged and not yet committed.
async fn caught_up(trial: &Trial, client: &Client) -> Wanting {
    let admin = client.admin();
    for pause in [Duration::ZERO, 3 * POLL] {
        sleep(pause).await;
        let undecided = admin.transactions(&Undecided::all()).await.map_err(text)?;
        let undecided = (undecided.open(), undecided.parked());
        require(undecided == (Some(0), Some(0)), || format!("{undecided:?} are open and parked"))?;
        let pending = admin.timers(ORDERS).await.map_err(text)?.total();
        require(pending == Some(0), || format!("{pending:?} messages are pending"))?;
        for group in groups(&trial.0.plan) {
            let lag = admin.lag(Some(group.name), Some(group.topic)).await.map_err(text)?;
            require(lag.total() == Some(0), || format!("a group lags: {lag:?}"))?;
        }
    }
    Ok(())
}

async fn list_dead_letters(trial: &Trial, client: &Client) -> Result<(), Error> {
    for group in groups(&trial.0.plan) {
        trial.record_dead_letters(client, group).await?;
    }
    Ok(())
}

/// Reads all that the master of `set` has of the topics that parties consume.
async fn read_back(trial: &Trial, client: &Client, set: &str, patience: Duration) -> Wanting {
    let (plan, history, deadline) = (&trial.0.plan, trial.history(), Instant::now() + patience);
    for topic in BTreeSet::from_iter(groups(plan).map(|group| group.topic)) {
        let details = client.admin().topic(topic).await.map_err(text)?;
        require(details.unreachable.is_empty(), || format!("{:?}", details.unreachable))?;
        let queues: Vec<_> = details.queues.into_iter().filter(|it| it.broker == set).collect();
        if queues.is_empty() {
            continue;
        }
        let reader =
            queues.iter().fold(client.reader(topic), |reader, it| reader.queue(set, it.queue));
        let (mut reader, mut read) =
            (reader.open().await.map_err(text)?, BTreeMap::<_, BTreeSet<_>>::new());
        while let Some(queue) =
            queues.iter().find(|it| reader.position(set, it.queue) < Some(it.end))
        {
            require(Instant::now() < deadline, || format!("{topic} is not read to {queue:?}"))?;
            match timeout(POLL / 10, reader.try_next()).await {
                Ok(Ok(Some(message))) => {
                    read.entry(message.queue()).or_default().insert(message.offset());
                    if let Some((place, label)) = history.identify(&message) {
                        history.record(Event::Seen(place, label));
                    }
                }
                Ok(Err(Error::PositionMoved { .. })) | Err(_) => {}
                Ok(ending) => return Err(format!("reading {topic} ended in {ending:?}")),
            }
        }
        for queue in queues {
            let offsets = read.remove(&queue.queue).unwrap_or_default();
            let end = Place::new(topic, set, queue.queue, queue.end);
            history.record(Event::Audited {
                end,
                offsets: (!plan.short_retention).then_some(offsets),
            });
        }
    }
    Ok(())
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Wanting {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn text(error: Error) -> String {
    error.to_string()
}
