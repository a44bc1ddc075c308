//! A numbered batch for one set, and one attempt to have it stored.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use apogeemq_protocol::batch::{Batch, RunBuilder};
use apogeemq_protocol::wire::{self, request};
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::letter::Letter;
use super::spool::Manifest;
use crate::cluster::Share;
use crate::link::{FromReply, Job, Link, Outgoing, Reply};
use crate::producer::Delay;
use crate::{Error, RefusalCode, SendStatus};

pub(super) struct Shipment {
    pub manifest: Manifest,
    pub keys: HashSet<u32>,
    /// Whether its messages and its manifest are on disk. If not, their senders are waiting.
    pub is_kept: bool,
    /// Whether the set may have it, so that it must be repeated as it is.
    pub is_in_doubt: bool,
    /// Whether an attempt is under way.
    pub is_out: bool,
    /// How many attempts in a row the set has answered with OUTCOME_UNKNOWN.
    pub shrugs: u32,
    /// For each message in the latest attempt, its run and its place there.
    pub places: Vec<(usize, u64)>,
}

/// How an attempt ended.
pub(super) enum Landing {
    Stored(SendStatus, wire::Sent),
    Failed { error: Error, leaves_doubt: bool },
}

impl Shipment {
    pub fn new(manifest: Manifest, keys: HashSet<u32>, is_kept: bool) -> Self {
        let places = Vec::new();
        Self { manifest, keys, is_kept, is_in_doubt: false, is_out: false, shrugs: 0, places }
    }

    /// The request for `letters`, which are the manifest's. Its batch is the same every time.
    pub fn request(
        &mut self,
        letters: &[Letter],
        share: &Share,
    ) -> (request::Kind, Vec<bytes::Bytes>) {
        let Manifest { stamp, topic_id, queues, .. } = &self.manifest;
        let (mut targets, mut runs) = (Vec::new(), Vec::<RunBuilder>::new());
        let mut undelayed = BTreeMap::new();
        self.places.clear();
        for (letter, &queue) in letters.iter().zip(queues) {
            // A delayed message has a run to itself, since it will need a due time of its own.
            let delay = letter.label.delay();
            let run = match delay {
                Some(_) => runs.len(),
                None => *undelayed.entry(queue).or_insert(runs.len()),
            };
            if run == runs.len() {
                let delay =
                    delay.map(|it| if self.is_kept { fixed(it, letter, share) } else { it });
                let delay = delay.map(Delay::to_wire);
                targets.push(wire::Target { topic_id: *topic_id, queue, delay, half: false });
                runs.push(RunBuilder::default());
            }
            self.places.push((run, runs[run].count().into()));
            runs[run].append(&letter.batch.runs()[0]);
        }
        let runs: Vec<_> = runs.into_iter().filter_map(RunBuilder::finish).collect();
        // No earlier batch of this producer id is ever sent again.
        let (producer, first) = (stamp.producer.clone(), stamp.first);
        let numbering = Some(wire::Numbering { producer, first, settled_below: first });
        (
            request::Kind::Send(wire::Send { targets, numbering, mandatory: false }),
            Batch::encode(runs.iter()),
        )
    }
}

/// `delay` as a time, counted from when the message was first sent.
fn fixed(delay: Delay, letter: &Letter, share: &Share) -> Delay {
    let wait = match delay {
        Delay::AfterMs(ms) => Some(ms),
        Delay::Level(level) => share.delay_levels_ms.get((level as usize).wrapping_sub(1)).copied(),
        Delay::AtMs(_) => None,
    };
    // That time was rounded down, and the message must not be early.
    let sent_at = letter.batch.runs()[0].first().0.born_at().0 + 1;
    wait.map_or(delay, |ms| Delay::AtMs(sent_at.saturating_add(ms)))
}

struct Post {
    request: Option<Outgoing>,
    was_written: Arc<AtomicBool>,
    answer: oneshot::Sender<Result<Reply, Error>>,
}

impl Job for Post {
    fn start(&mut self) -> Option<Outgoing> {
        self.was_written.store(true, SeqCst);
        self.request.take()
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        _ = self.answer.send(result);
    }
}

/// Makes one attempt with a batch of that many `runs`. It waits for no second connection.
pub(super) async fn attempt(link: &Link, request: Outgoing, runs: usize) -> Landing {
    let (was_written, deadline) = (Arc::new(AtomicBool::new(false)), request.deadline);
    let sent = async {
        let session = tokio::select! {
            biased;
            session = link.connected() => session,
            () = link.until_down_is(true) => return Err(link.lost(link.obstacle())),
            () = sleep_until(deadline) => return Err(link.context.timed_out(link.obstacle())),
        };
        let (answer, reply) = oneshot::channel();
        let post = Post { request: Some(request), was_written: was_written.clone(), answer };
        link.submit(Box::new(post), Some(session), deadline)?;
        let sent = wire::Sent::from_reply(reply.await.unwrap_or(Err(Error::Closed))?)?;
        Ok(Landing::Stored(SendStatus::of(&sent, runs)?, sent))
    };
    sent.await.unwrap_or_else(|error: Error| Landing::Failed {
        leaves_doubt: was_written.load(SeqCst) && error.leaves_doubt(),
        error,
    })
}

/// Whether a send that failed like this may succeed later, unchanged.
pub(super) fn may_pass(error: &Error) -> bool {
    error.is_transient()
        || matches!(error, Error::Protocol(_) | Error::Closed)
        || matches!(
            error.refusal_code(),
            Some(
                RefusalCode::DiskFull
                    | RefusalCode::Damaged
                    | RefusalCode::Draining
                    | RefusalCode::Denied
                    | RefusalCode::Unauthenticated
            )
        )
}
