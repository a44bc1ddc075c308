//! The sending half of a benchmark.

use std::time::{Duration, Instant};

use apogeemq_client::{Message, PendingSend, Producer, Receipt, SendError};
use bytes::Bytes;

use super::alarm::Alarm;
use super::figures::Latencies;
use crate::failure::Failure;
use crate::guarantee::Guarantee;
use crate::in_order::InOrder;
use crate::output::Progress;

/// A stamped body starts with the nanoseconds from the start of the run to its send.
pub const STAMP_BYTES: usize = 8;
/// How many different bodies there are. They overlap in one random buffer, so making one is free.
const DISTINCT_BODIES: u64 = 1 << 20;
/// Odd, so that every start is used, and large, so that neighbours share nothing.
const STRIDE: u64 = 65_537;

/// What to send, and how fast.
pub struct Load {
    /// They take turns of `burst` messages.
    pub producers: Vec<Producer>,
    pub burst: usize,
    pub guarantee: Guarantee,
    pub messages: u64,
    pub size: usize,
    pub in_flight: usize,
    pub rate: Option<u64>,
    pub noise: Bytes,
}

/// What a run has stored.
pub struct Sent {
    /// From each send, or from when it was due, to its `SEND_OK`.
    pub latencies: Latencies,
    /// The wrapping sum of the bodies' [`fingerprint`]s.
    pub fingerprint: u64,
}

/// Random bytes from which to cut bodies of `size`.
pub fn noise(size: usize) -> Bytes {
    let mut noise = vec![0; size + DISTINCT_BODIES as usize];
    fastrand::fill(&mut noise);
    noise.into()
}

/// The stamp of a body, or whatever is in its place.
pub fn stamp(body: &[u8]) -> u64 {
    body.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// Tells bodies apart by their ends and their length, without the cost of reading them.
pub fn fingerprint(body: &[u8]) -> u64 {
    let end = body.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
    (stamp(body) ^ end).wrapping_add(body.len() as u64)
}

impl Load {
    /// Sends every message with a call of its own, and fails on the first that is not `SEND_OK`.
    pub async fn run(
        &self,
        started: Instant,
        is_stamped: bool,
        progress: &Progress,
    ) -> Result<Sent, Failure> {
        let mut sent = Sent { latencies: Latencies::new(), fingerprint: 0 };
        let mut pending = InOrder::<Instant, PendingSend>::new();
        let mut alarm = Alarm::new().map_err(Failure::new)?;
        let turns =
            self.producers.iter().cycle().flat_map(|it| std::iter::repeat_n(it, self.burst));
        for (number, producer) in (0..self.messages).zip(turns) {
            while pending.len() >= self.in_flight {
                sent.record(pending.next().await, Instant::now())?;
            }
            let mut now = Instant::now();
            // A late send counts from when it was due, or a stall would hide the waits behind it.
            let due = self.due(number).map_or(now, |offset| started + offset);
            if due > now {
                let mut ringing = std::pin::pin!(alarm.at(due));
                loop {
                    tokio::select! {
                        biased;
                        oldest = pending.next() => sent.record(oldest, Instant::now())?,
                        rung = &mut ringing => break rung.map_err(Failure::new)?,
                    }
                }
                now = Instant::now();
            }
            while let Some(oldest) = pending.try_next() {
                sent.record(oldest, now)?;
            }
            let body = self.body(number, is_stamped.then(|| due - started));
            sent.fingerprint = sent.fingerprint.wrapping_add(fingerprint(&body));
            pending.push(due, producer.enqueue(Message::new(body)).await);
            progress.set(number);
        }
        while !pending.is_empty() {
            sent.record(pending.next().await, Instant::now())?;
        }
        Ok(sent)
    }

    /// How long after the start a message is due, if there is a rate.
    pub fn due(&self, number: u64) -> Option<Duration> {
        self.rate.map(|rate| Duration::from_secs_f64(number as f64 / rate as f64))
    }

    pub fn body(&self, number: u64, stamp: Option<Duration>) -> Bytes {
        let start = (number.wrapping_mul(STRIDE) % DISTINCT_BODIES) as usize;
        let Some(stamp) = stamp else { return self.noise.slice(start..start + self.size) };
        let mut body = self.noise[start..start + self.size].to_vec();
        body[..STAMP_BYTES].copy_from_slice(&(stamp.as_nanos() as u64).to_le_bytes());
        body.into()
    }
}

impl Sent {
    fn record(
        &mut self,
        (due, result): (Instant, Result<Receipt, SendError>),
        now: Instant,
    ) -> Result<(), Failure> {
        result?;
        self.latencies.record(now - due);
        Ok(())
    }
}
