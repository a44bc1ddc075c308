//! The consuming half of a benchmark.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use apogeemq_client::{Confirmation, Consumer, Delivery, Error, Reader, StoredMessage};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::figures::Latencies;
use super::load::{Sent, fingerprint, stamp};
use crate::failure::Failure;
use crate::in_order::InOrder;
use crate::output::{Progress, grouped};

/// What to read.
pub struct Drain {
    pub messages: u64,
    /// How long a silence means that the rest will never come.
    pub patience: Duration,
    /// What the bodies' stamps count from. Without it, latency runs from delivery to confirmed ack.
    pub stamped_from: Option<Instant>,
}

/// What a run has read and acked.
pub struct Received {
    pub latencies: Latencies,
    fingerprint: u64,
    /// The offset that comes next, by set and queue.
    expected: BTreeMap<String, Vec<u64>>,
}

impl Drain {
    /// Reads and acks every message, and returns once the last ack is confirmed.
    pub async fn run(
        &self,
        consumer: &mut Consumer,
        progress: &Progress,
    ) -> Result<Received, Failure> {
        let mut received = Received::new();
        let mut acks = InOrder::<Instant, Confirmation>::new();
        for number in 0..self.messages {
            let delivery = match consumer.try_next().now_or_never() {
                Some(next) => next?,
                None => self.wait(consumer, &mut acks, &mut received).await?,
            };
            let delivery = delivery.ok_or_else(|| self.ended_after(number))?;
            let now = Instant::now();
            received.check(&delivery)?;
            if let Some(started) = self.stamped_from {
                let sent_after = Duration::from_nanos(stamp(delivery.body()));
                received.latencies.record((now - started).saturating_sub(sent_after));
            }
            while let Some(ack) = acks.try_next() {
                self.confirm(ack, now, &mut received)?;
            }
            acks.push(now, delivery.ack());
            progress.set(number);
        }
        while !acks.is_empty() {
            self.confirm(acks.next().await, Instant::now(), &mut received)?;
        }
        Ok(received)
    }

    /// Reads every message with a cursor.
    pub async fn read(
        &self,
        reader: &mut Reader,
        progress: &Progress,
    ) -> Result<Received, Failure> {
        let (mut received, mut last) = (Received::new(), Instant::now());
        for number in 0..self.messages {
            let message = match reader.try_next().now_or_never() {
                Some(next) => next?,
                None => timeout(self.patience, reader.try_next()).await.unwrap_or(Ok(None))?,
            };
            received.check(&message.ok_or_else(|| self.ended_after(number))?)?;
            let now = Instant::now();
            received.latencies.record(now - std::mem::replace(&mut last, now));
            progress.set(number);
        }
        Ok(received)
    }

    fn ended_after(&self, arrived: u64) -> Failure {
        let (arrived, sent) = (grouped(arrived), grouped(self.messages));
        Failure::new(format!("only {arrived} of {sent} messages arrived"))
    }

    async fn wait(
        &self,
        consumer: &mut Consumer,
        acks: &mut InOrder<Instant, Confirmation>,
        received: &mut Received,
    ) -> Result<Option<Delivery>, Failure> {
        let mut silence = std::pin::pin!(sleep(self.patience));
        loop {
            tokio::select! {
                biased;
                next = consumer.try_next() => return Ok(next?),
                ack = acks.next() => self.confirm(ack, Instant::now(), received)?,
                () = &mut silence => return Ok(None),
            }
        }
    }

    fn confirm(
        &self,
        (delivered, result): (Instant, Result<(), Error>),
        now: Instant,
        received: &mut Received,
    ) -> Result<(), Failure> {
        result?;
        if self.stamped_from.is_none() {
            received.latencies.record(now - delivered);
        }
        Ok(())
    }
}

impl Received {
    fn new() -> Self {
        Self { latencies: Latencies::new(), fingerprint: 0, expected: BTreeMap::new() }
    }

    /// With one consumer that acks everything, each queue's offsets arrive once and in order.
    fn check(&mut self, delivery: &StoredMessage) -> Result<(), Failure> {
        let (set, queue, offset) =
            (delivery.broker(), delivery.queue() as usize, delivery.offset());
        let queues = match self.expected.get_mut(set) {
            Some(queues) => queues,
            None => self.expected.entry(set.into()).or_default(),
        };
        queues.resize(queues.len().max(queue + 1), 0);
        let expected = std::mem::replace(&mut queues[queue], offset + 1);
        if offset != expected {
            return Err(Failure::new(format!(
                "{set} delivered offset {offset} of queue {queue} where {expected} was next"
            )));
        }
        self.fingerprint = self.fingerprint.wrapping_add(fingerprint(delivery.body()));
        Ok(())
    }

    /// Fails unless these are the bodies that were sent.
    pub fn compare(&self, sent: &Sent) -> Result<(), Failure> {
        match self.fingerprint == sent.fingerprint {
            true => Ok(()),
            false => Err(Failure::new("the bodies that arrived are not those that were sent")),
        }
    }
}
