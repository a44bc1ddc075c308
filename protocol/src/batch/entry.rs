//! A directory entry, which is everything about a message but its body: reading it, checking it and
//! copying it.

use std::time::Duration;

use super::field::{has_terms, kind, open, put, put_terms, take_field};
use super::{BatchError, Codec, Compressed, Terms, Transaction, varint};
use crate::limits::{MAX_DELAY, MessageLimits};
use crate::message_id::binary_form;
use crate::names::NameKind;
use crate::{MessageId, Timestamp};

/// Where a retry or a dead letter comes from, and what has happened to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    /// The topic that the group had it from.
    pub topic: &'a str,
    /// Its queue there, on the same broker set.
    pub queue: u32,
    /// Its offset in that queue.
    pub offset: u64,
    /// How many attempts have failed since it was sent or last replayed.
    pub attempts: u32,
    /// Why the last one did.
    pub reason: &'a str,
}

/// A view of one message's entry. Fields are decoded when asked for.
///
/// Brokers store only entries that passed [`super::Batch::check_messages`]. In any other entry, a
/// malformed field reads as absent.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    fields: &'a [u8],
    body_bytes: usize,
}

impl<'a> Entry<'a> {
    /// Takes an entry off the front of a directory.
    #[inline]
    pub(super) fn take(directory: &mut &'a [u8]) -> Option<Self> {
        let (field_bytes, body_bytes) =
            (varint::take_length(directory)?, varint::take_length(directory)?);
        Some(Self { fields: directory.split_off(..field_bytes)?, body_bytes })
    }

    /// The size of its fields.
    pub fn size(&self) -> usize {
        self.fields.len()
    }

    /// The size of the body as stored.
    pub fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    /// The message's id, or all zeros if it has none.
    pub fn id(&self) -> MessageId {
        let id = self.fields().find_map(|(kind, value)| match kind {
            kind::BINARY_ID => value.try_into().ok().map(MessageId::from_bytes),
            kind::TEXT_ID => text(value)?.parse().ok(),
            _ => None,
        });
        id.unwrap_or(MessageId::from_bytes([0; 16]))
    }

    /// When the producer sent it.
    pub fn born_at(&self) -> Timestamp {
        Timestamp(
            self.values(kind::BORN_AT).find_map(|mut value| varint::take(&mut value)).unwrap_or(0),
        )
    }

    /// How the body is compressed, if it is.
    pub fn compressed(&self) -> Result<Option<Compressed>, BatchError> {
        self.values(kind::COMPRESSED).next().map(compressed).transpose()
    }

    #[inline]
    pub(super) fn has_terms(&self) -> bool {
        has_terms(self.fields)
    }

    /// Its priority, lifetime and persistence.
    pub fn terms(&self) -> Terms {
        let field = self.has_terms().then(|| self.fields().next()).flatten();
        field.and_then(|(_, value)| Terms::parse(value)).unwrap_or_default()
    }

    /// The tag.
    pub fn tag(&self) -> Option<&'a str> {
        self.values(kind::TAG).find_map(text)
    }

    /// The order key.
    pub fn order_key(&self) -> Option<&'a str> {
        self.values(kind::ORDER_KEY).find_map(text)
    }

    /// The look-up keys.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.values(kind::KEY).filter_map(text)
    }

    /// The properties' names and values.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.values(kind::PROPERTY).filter_map(property)
    }

    /// Its transaction, if it was sent as a half message.
    pub fn transaction(&self) -> Option<Transaction<'a>> {
        self.values(kind::TRANSACTION).find_map(transaction)
    }

    /// What the remoting gateway has kept for RocketMQ's clients.
    pub fn remoting(&self) -> Option<&'a [u8]> {
        self.values(kind::REMOTING).next()
    }

    /// Appends the entry's fields to `out`, with `remoting` in place of any that it has.
    pub(super) fn put_fields_with_remoting(&self, remoting: &[u8], out: &mut Vec<u8>) {
        let others = self.fields().filter(|&(kind, _)| kind != kind::REMOTING);
        others.chain([(kind::REMOTING, remoting)]).for_each(|(kind, value)| put(out, kind, value));
    }

    /// Where it comes from, if it is in a retry or dead-letter topic.
    pub fn origin(&self) -> Option<Origin<'a>> {
        let mut value = self.values(kind::ORIGIN).next()?;
        let [queue, offset, attempts] = std::array::from_fn(|_| varint::take(&mut value));
        Some(Origin {
            queue: queue?.try_into().ok()?,
            offset: offset?,
            attempts: attempts?.try_into().ok()?,
            topic: text(varint::take_prefixed(&mut value)?)?,
            reason: text(value)?,
        })
    }

    /// Appends the entry's fields to `out`, with `terms` and `origin` in place of any that it has.
    pub(super) fn put_fields_with(&self, terms: &Terms, origin: &Origin<'_>, out: &mut Vec<u8>) {
        put_terms(out, terms);
        let others = self.fields().filter(|&(kind, _)| kind != kind::ORIGIN && kind != kind::TERMS);
        others.for_each(|(kind, value)| put(out, kind, value));
        let Origin { topic, queue, offset, attempts, reason } = *origin;
        let numbers = [queue.into(), offset, attempts.into(), topic.len() as u64];
        open(
            out,
            kind::ORIGIN,
            numbers.map(varint::size).iter().sum::<usize>() + topic.len() + reason.len(),
        );
        numbers.into_iter().for_each(|number| varint::put(out, number));
        out.extend_from_slice(topic.as_bytes());
        out.extend_from_slice(reason.as_bytes());
    }

    pub(super) fn check(&self, limits: &MessageLimits) -> Result<(), BatchError> {
        let require =
            |holds: bool, fault| if holds { Ok(()) } else { Err(BatchError::Malformed(fault)) };
        let (mut rest, mut seen) = (self.fields, 0u32);
        let (mut plain_bytes, mut attribute_bytes) = (self.body_bytes, 0);
        while !rest.is_empty() {
            let is_first = rest.len() == self.fields.len();
            let (kind, value) =
                take_field(&mut rest).ok_or(BatchError::Malformed("a field overruns its entry"))?;
            if kind < kind::KEY || kind == kind::TRANSACTION {
                let bit = 1 << if kind == kind::TEXT_ID { kind::BINARY_ID } else { kind };
                require(seen & bit == 0, "a message repeats a field")?;
                seen |= bit;
            }
            match kind {
                kind::BINARY_ID => {
                    require(value.len() == 16, "a binary message id must have 16 bytes")?
                }
                kind::TEXT_ID => require(
                    (1..=MessageId::MAX_BYTES).contains(&value.len())
                        && text(value).is_some_and(|id| binary_form(id).is_none()),
                    "a text message id must be 1 to 255 bytes of UTF-8 that have no binary form",
                )?,
                kind::BORN_AT => {
                    let mut value = value;
                    require(
                        varint::take(&mut value).is_some() && value.is_empty(),
                        "a time is not a number",
                    )?;
                }
                kind::COMPRESSED => plain_bytes = plain_bytes.max(compressed(value)?.plain_bytes),
                kind::TAG | kind::ORDER_KEY | kind::KEY => {
                    require(text(value).is_some(), "a tag or key is not UTF-8")?;
                    require(kind != kind::KEY || !value.is_empty(), "a key is empty")?;
                    attribute_bytes += value.len();
                }
                kind::PROPERTY => {
                    let (name, value) =
                        property(value).ok_or(BatchError::Malformed("a property is not UTF-8"))?;
                    require(!name.is_empty(), "a property has no name")?;
                    attribute_bytes += name.len() + value.len();
                }
                kind::TRANSACTION => require(
                    transaction(value).is_some_and(|it| {
                        NameKind::Group.check(it.group).is_ok() && it.check_after <= Some(MAX_DELAY)
                    }),
                    "a transaction needs a valid group name, and a first check within 366 days",
                )?,
                kind::TERMS => require(
                    is_first && Terms::parse(value).is_some(),
                    "terms must come first, with a priority from 0 to 9 and known flags",
                )?,
                _ if kind >= kind::FIRST_BINDING => {
                    return Err(BatchError::Unsupported("field kind", kind));
                }
                _ => attribute_bytes += 1 + value.len(),
            }
        }
        require(seen & 1 << kind::BINARY_ID != 0, "a message has no id")?;
        Ok(limits.check(plain_bytes, attribute_bytes)?)
    }

    fn fields(&self) -> impl Iterator<Item = (u8, &'a [u8])> + use<'a> {
        let mut rest = self.fields;
        std::iter::from_fn(move || take_field(&mut rest))
    }

    fn values(&self, wanted: u8) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.fields().filter_map(move |(kind, value)| (kind == wanted).then_some(value))
    }
}

fn text(value: &[u8]) -> Option<&str> {
    std::str::from_utf8(value).ok()
}

fn property(mut value: &[u8]) -> Option<(&str, &str)> {
    Some((text(varint::take_prefixed(&mut value)?)?, text(value)?))
}

fn transaction(mut value: &[u8]) -> Option<Transaction<'_>> {
    let ms = varint::take(&mut value)?;
    Some(Transaction {
        check_after: (ms > 0).then(|| Duration::from_millis(ms)),
        group: text(value)?,
    })
}

fn compressed(mut value: &[u8]) -> Result<Compressed, BatchError> {
    let (Some(&codec), Some(plain_bytes), []) =
        (value.split_off_first(), varint::take_length(&mut value), value)
    else {
        return Err(BatchError::Malformed("a compression field is not a codec and a size"));
    };
    let codec = match codec {
        1 => Codec::Lz4,
        2 => Codec::Zstd,
        3 => Codec::Zlib,
        other => return Err(BatchError::Unsupported("compression codec", other)),
    };
    Ok(Compressed { codec, plain_bytes })
}
