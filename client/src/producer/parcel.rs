//! A message made ready for a batch, and the queue that it must go to.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::batch::{Attributes, Compressed, RunBuilder, Terms};
use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::limits::{MAX_RUNS_PER_BATCH, MessageLimits};

use super::receipt::message_id;
use super::terms::Timing;
use super::{Delay, Half, Load};
use crate::cluster::Keys;
use crate::context::Context;
use crate::{Compression, Error, Message};

pub(super) type Selector = Arc<dyn Fn(&Message, usize) -> usize + Send + Sync>;

/// The most that a message adds to a frame besides its own bytes, its keys and its properties: its
/// entry, and the run and target that it may open.
const MESSAGE_OVERHEAD_BYTES: usize = 96;
/// The most that the encoding of a key, a property or a delay adds.
const FIELD_OVERHEAD_BYTES: usize = 11;

pub(crate) struct Parcel {
    message: Message,
    packed: Option<(Compressed, Vec<u8>)>,
    pub half: Option<Box<Half>>,
}

impl Parcel {
    pub fn new(message: Message, compression: Compression) -> Self {
        Self { packed: compression.pack(message.body()), half: None, message }
    }

    pub fn check(&self, limits: Option<&MessageLimits>) -> Result<(), Error> {
        self.message.check()?;
        let (body, text) = (self.message.body().len(), self.message.attributes().text_bytes());
        Ok(limits.map_or(Ok(()), |limits| limits.check(body, text))?)
    }

    pub fn delay(&self) -> Option<Delay> {
        self.message.delay
    }

    pub fn is_persistent(&self) -> bool {
        self.message.terms.persistent
    }

    pub fn push_onto(&self, run: &mut RunBuilder, id: u128, born_at: Timestamp) {
        let compressed = self.packed.as_ref().map(|(declared, _)| *declared);
        let (id, transaction) = self.half.as_ref().map_or((id, None), |h| (h.id, Some(h.field())));
        let attributes =
            Attributes { born_at, compressed, transaction, ..self.message.attributes() };
        run.push(&message_id(id), &attributes, self.stored_body());
    }

    /// The index among a topic's keyed queues that its order key leads to, if it has one.
    pub fn keyed_queue(&self, keys: &Keys) -> Option<usize> {
        self.message.get_order_key().map(|key| keys.index_of(crc32c(key.as_bytes())))
    }

    fn stored_body(&self) -> &[u8] {
        self.packed.as_ref().map_or(self.message.body(), |(_, packed)| packed)
    }

    pub fn frame_bytes(&self) -> usize {
        let attributes = self.message.attributes();
        let fields = attributes.keys.len() + attributes.properties.len();
        MESSAGE_OVERHEAD_BYTES
            + FIELD_OVERHEAD_BYTES * (fields + usize::from(self.delay().is_some()))
            + self.half.as_ref().map_or(0, |half| FIELD_OVERHEAD_BYTES + half.group.len())
            + if attributes.terms == Terms::default() { 0 } else { Terms::MAX_BYTES }
            + attributes.text_bytes()
            + self.stored_body().len()
    }

    fn queue(&self, selector: Option<&Selector>, keys: &Keys) -> Result<Option<usize>, Error> {
        let Some(selector) = selector else { return Ok(self.keyed_queue(keys)) };
        let queues = keys.queues;
        // This may run on a connection's task, which a user's panic must not end.
        match catch_unwind(AssertUnwindSafe(|| selector(&self.message, queues))) {
            Ok(index) if index < queues => Ok(Some(index)),
            Ok(index) => Err(Error::invalid(format!(
                "the queue selector chose index {index}, but the topic has {queues} queues"
            ))),
            Err(_) => Err(Error::invalid("the queue selector panicked")),
        }
    }
}

/// No less than `parcels` take up in a frame.
pub(super) fn load(parcels: &[Parcel]) -> Load {
    Load { messages: parcels.len(), bytes: parcels.iter().map(Parcel::frame_bytes).sum() }
}

/// Refuses `parcels` if one batch cannot have a run for each of their delays.
pub(super) fn check_runs(parcels: &[Parcel]) -> Result<(), Error> {
    if parcels.len() <= MAX_RUNS_PER_BATCH
        || parcels.iter().all(|p| p.delay() == parcels[0].delay())
    {
        return Ok(());
    }
    match parcels.iter().map(Parcel::delay).collect::<BTreeSet<_>>().len() {
        ..=MAX_RUNS_PER_BATCH => Ok(()),
        delays => Err(Error::invalid(format!(
            "the batch has {delays} different delays but the limit is {MAX_RUNS_PER_BATCH}; split it"
        ))),
    }
}

/// Which batches `parcels` may join.
pub(super) fn timing(parcels: &[Parcel], context: &Context) -> Timing {
    match parcels[0].delay() {
        delay if parcels[1..].iter().any(|parcel| parcel.delay() != delay) => Timing::Apart,
        Some(delay) if delay.is_near_the_limit(context) => Timing::Apart,
        Some(_) => Timing::Later,
        None => Timing::Now,
    }
}

/// The index among a topic's keyed queues that `parcels` must go to, or `None` if any will do.
pub(super) fn required_queue(
    parcels: &[Parcel],
    selector: Option<&Selector>,
    keys: &Keys,
) -> Result<Option<usize>, Error> {
    parcels.iter().try_fold(None, |required, parcel| {
        match (required, parcel.queue(selector, keys)?) {
            (Some(one), Some(other)) if one != other => Err(Error::invalid(format!(
                "a batch goes to one queue, but its messages belong on queues {one} and {other}"
            ))),
            (one, other) => Ok(one.or(other)),
        }
    })
}

#[cfg(test)]
mod tests {
    use apogeemq_protocol::batch::Batch;

    use super::*;

    fn required(keys: &[Option<&str>]) -> Result<Option<usize>, Error> {
        required_queue(&parcels(keys), None, &Keys { queues: 1000, gaps: Vec::new() })
    }

    fn parcels(keys: &[Option<&str>]) -> Vec<Parcel> {
        let message =
            |key: &Option<&str>| key.iter().fold(Message::new("x"), |m, k| m.order_key(*k));
        keys.iter().map(|key| Parcel::new(message(key), Compression::None)).collect()
    }

    #[test]
    fn an_order_key_maps_by_its_crc32c() {
        assert_eq!(required(&[Some("123456789")]).unwrap(), Some(0xE306_9283 % 1000));
    }

    #[test]
    fn a_batch_needs_its_keys_to_agree_on_a_queue() {
        assert_eq!(required(&[None, None]).unwrap(), None);
        assert_eq!(
            required(&[None, Some("a"), Some("a")]).unwrap(),
            Some(crc32c(b"a") as usize % 1000)
        );
        assert!(required(&[Some("a"), None, Some("b")]).is_err());
    }

    #[test]
    fn the_load_covers_the_encoding() {
        /// A target in the header: a tag and a length around a topic id and a queue.
        const TARGET_BYTES: usize = 2 + 11 + 3;
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut text = || "t".repeat([1, 127, 128, 20_000][rng.usize(..4)]);
            let message = Message::new(text()).tag(text()).order_key(text());
            let message = message.key(text()).key(text()).property(text(), text());
            let message = message.priority(9).ttl(std::time::Duration::MAX);
            let parcel = [Parcel::new(message, Compression::Lz4)];
            let mut run = RunBuilder::default();
            parcel[0].push_onto(&mut run, u128::MAX, Timestamp(u64::MAX));
            let encoded = Batch::from_runs(&[run.finish().unwrap()]).bytes().len();
            assert!(encoded + TARGET_BYTES <= load(&parcel).bytes);
        }
    }
}
