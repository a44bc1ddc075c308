//! What a producer says about a message, and how that is written as an entry's fields.

use std::time::Duration;

use super::field::{kind, open, put, put_terms};
use super::{Terms, varint};
use crate::message_id::Form;
use crate::{MessageId, Timestamp};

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
    /// The size that [`max_attribute_bytes`](crate::limits::MessageLimits::max_attribute_bytes) limits.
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

    /// Adds what [`Entry::remoting`](super::Entry::remoting) returns.
    pub fn remoting(&mut self, bytes: &[u8]) {
        put(self.0, kind::REMOTING, bytes);
    }
}

fn id_kind(id: &MessageId) -> u8 {
    match id.0 {
        Form::Binary(_) => kind::BINARY_ID,
        Form::Text(_) => kind::TEXT_ID,
    }
}
