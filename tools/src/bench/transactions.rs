//! The benchmark of transactions: a half message and a commit for each, with no work in between.

use std::time::Instant;

use apogeemq_client::{Message, TransactionalProducer};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::alarm::Alarm;
use super::figures::Latencies;
use super::load::Load;
use crate::failure::Failure;
use crate::output::Progress;

/// Fails on the first transaction whose commit is not confirmed.
pub async fn run(
    producer: &TransactionalProducer,
    load: &Load,
    started: Instant,
    progress: &Progress,
) -> Result<Latencies, Failure> {
    let transact = async |number: u64, due: Instant| {
        let transaction = producer.begin(Message::new(load.body(number, None))).await?;
        transaction.commit().await.map_err(Failure::new)?;
        Ok::<_, Failure>(due.elapsed())
    };
    let (mut open, mut latencies) = (FuturesUnordered::new(), Latencies::new());
    let mut alarm = Alarm::new().map_err(Failure::new)?;
    for number in 0..load.messages {
        if open.len() >= load.in_flight
            && let Some(latency) = open.next().await
        {
            latencies.record(latency?);
        }
        let now = Instant::now();
        let due = load.due(number).map_or(now, |offset| started + offset);
        if due > now {
            let mut ringing = std::pin::pin!(alarm.at(due));
            loop {
                tokio::select! {
                    biased;
                    Some(latency) = open.next() => latencies.record(latency?),
                    rung = &mut ringing => break rung.map_err(Failure::new)?,
                }
            }
        }
        open.push(transact(number, due));
        progress.set(number);
    }
    while let Some(latency) = open.next().await {
        latencies.record(latency?);
    }
    Ok(latencies)
}
