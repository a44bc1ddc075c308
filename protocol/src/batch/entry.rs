//! A directory entry: everything about a message but its body.

use std::time::Duration;

use super::{BatchError, Terms, varint};
use crate::limits::{MAX_DELAY, MessageLimits};
use crate::message_id::{Form, binary_form};
use crate::names::NameKind;
use crate::{MessageId, Timestamp};

/// The kinds of field. A reader skips those that it does not know. A broker stores unknown kinds
/// below [`kind::FIRST_BINDING`] and refuses the others, which ask something of it.
mod kind {
    pub const BINARY_ID: u8 = 1;
    pub const TEXT_ID: u8 = 2;
    pub const BORN_AT: u8 = 3;
    pub const COMPRESSED: u8 = 4;
    pub const TAG: u8 = 5;
    pub const ORDER_KEY: u8 = 6;
    pub const KEY: u8 = 7;
    pub const PROPERTY: u8 = 8;
    pub const TRANSACTION: u8 = 9;
    /// What only RocketMQ's clients want back.
    pub const REMOTING: u8 = 10;
    pub const FIRST_BINDING: u8 = 128;
    /// It comes first, so that one byte tells whether a message has any.
    pub const TERMS: u8 = 128;
    /// Only a broker writes it.
    pub const ORIGIN: u8 = 255;
}

/// How a body is compressed. Each is its standard frame format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// An LZ4 frame.
    Lz4 = 1,
    /// A Zstandard frame.
    Zstd = 2,
    /// A zlib stream, as RocketMQ's clients write by default.
    Zlib = 3,
}

/// Marks a compressed body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compressed {
    /// How it is compressed.
    pub codec: Codec,
    /// Its size before, or [`Self::UNSTATED`]. A reader expands no further, and limits apply to this size.
    pub plain_bytes: usize,
}

impl Compressed {
    /// RocketMQ's clients do not say how large a body was, so limits apply to it as it is stored.
    pub const UNSTATED: usize = 0;
}

/// What a half message says about its transaction. It stays with the message once that is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transaction<'a> {
    /// The producers that can say what became of it.
    pub group: &'a str,
    /// When they are first asked, if not when the broker's settings say.
    pub check_after: Option<Duration>,
}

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

/// What a producer says about a message besides its id and body.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a> {
    /// When the producer sent it.
    pub born_at: Timestamp,
    /// Set if the body is compressed.
    pub compressed: Option<Compressed>,
    /// What consumers filter on.
    pub tag: Option<&'a str>,
    /// What its order is kept within.
    pub order_key: Option<&'a str>,
    /// What it can be looked up by. None may be empty.
    pub keys: &'a [String],
    /// Names and values. No name may be empty.
    pub properties: &'a [(String, String)],
    /// Set for a half message.
    pub transaction: Option<Transaction<'a>>,
    /// Its priority, lifetime and persistence.
    pub terms: Terms,
}

impl Attributes<'_> {
    /// The size that [`MessageLimits::max_attribute_bytes`] limits.
    pub fn text_bytes(&self) -> usize {
        self.tag.map_or(0, str::len)
            + self.order_key.map_or(0, str::len)
            + self.keys.iter().map(String::len).sum::<usize>()
            + self.properties.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    /// Appends the entry's fields to `out`.
    pub(super) fn put_fields(&self, id: &MessageId, out: &mut Vec<u8>) {
        put_terms(out, &self.terms);
        put(out, id_kind(id), id.as_stored());
        let born_at = self.born_at.0.min(i64::MAX as u64);
        open(out, kind::BORN_AT, varint::size(born_at));
        varint::put(out, born_at);
        if let Some(Compressed { codec, plain_bytes }) = self.compressed {
            open(out, kind::COMPRESSED, 1 + varint::size(plain_bytes as u64));
            out.push(codec as u8);
            varint::put(out, plain_bytes as u64);
        }
        if let Some(Transaction { group, check_after }) = self.transaction {
            // Zero means none, so any time counts as at least a millisecond.
            let ms =
                check_after.map_or(0, |wait| wait.as_millis().clamp(1, i64::MAX as u128) as u64);
            open(out, kind::TRANSACTION, varint::size(ms) + group.len());
            varint::put(out, ms);
            out.extend_from_slice(group.as_bytes());
        }
        self.tag.iter().for_each(|tag| put(out, kind::TAG, tag.as_bytes()));
        self.order_key.iter().for_each(|key| put(out, kind::ORDER_KEY, key.as_bytes()));
        let mut more = MoreFields(out);
        self.keys.iter().for_each(|key| more.key(key));
        self.properties.iter().for_each(|(name, value)| more.property(name, value));
    }
}

/// Adds to an entry what [`Attributes`] could hold only as owned text.
#[derive(Debug)]
pub struct MoreFields<'a>(pub(super) &'a mut Vec<u8>);

impl MoreFields<'_> {
    /// Adds a look-up key, which is not empty.
    pub fn key(&mut self, key: &str) {
        put(self.0, kind::KEY, key.as_bytes());
    }

    /// Adds a property, whose name is not empty.
    pub fn property(&mut self, name: &str, value: &str) {
        open(self.0, kind::PROPERTY, varint::size(name.len() as u64) + name.len() + value.len());
        varint::put(self.0, name.len() as u64);
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(value.as_bytes());
    }

    /// Adds what [`Entry::remoting`] returns.
    pub fn remoting(&mut self, bytes: &[u8]) {
        put(self.0, kind::REMOTING, bytes);
    }
}

fn open(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    varint::put(out, length as u64);
}

fn put(out: &mut Vec<u8>, kind: u8, value: &[u8]) {
    open(out, kind, value.len());
    out.extend_from_slice(value);
}

fn put_terms(out: &mut Vec<u8>, terms: &Terms) {
    if *terms != Terms::default() {
        open(out, kind::TERMS, terms.size());
        terms.put(out);
    }
}

/// Whether an entry with these fields has terms.
#[inline]
pub(super) fn has_terms(fields: &[u8]) -> bool {
    fields.first() == Some(&kind::TERMS)
}

fn id_kind(id: &MessageId) -> u8 {
    match id.0 {
        Form::Binary(_) => kind::BINARY_ID,
        Form::Text(_) => kind::TEXT_ID,
    }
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

#[inline]
fn take_field<'a>(fields: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    Some((*fields.split_off_first()?, varint::take_prefixed(fields)?))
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
