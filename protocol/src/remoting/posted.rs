//! From a message that a RocketMQ client sends to an entry of a batch.
//!
//! Its id, tag, keys, order key and the application's properties become the fields that every
//! gateway reads. What only RocketMQ's clients want back goes into one more field, the [`Extras`].

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::{Buf, BufMut};

use super::properties::{self, *};
use super::record::{put_host, sys_flag, take_host};
use crate::batch::{Attributes, Codec, Compressed, Entry, RunBuilder, Transaction};
use crate::limits::{MAX_DELAY, MessageLimits, TooLarge};
use crate::names::NameKind;
use crate::{MessageId, Timestamp};

/// A message as a client sends it.
#[derive(Clone, Copy, Debug)]
pub struct Posted<'a> {
    /// The application's own number.
    pub flag: i32,
    /// Bits of [`sys_flag`].
    pub sys_flag: i32,
    /// By the producer's clock.
    pub born_at: Timestamp,
    /// The producer.
    pub born_host: SocketAddr,
    /// Whether it came in a batch.
    pub is_batched: bool,
    /// See [`properties`].
    pub properties: &'a str,
    /// Compressed if `sys_flag` says so.
    pub body: &'a [u8],
}

/// When a message is to become visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// At once.
    Now,
    /// After a delay level, from 1.
    Level(u32),
    /// At a time that is still to come.
    At(Timestamp),
    /// When its transaction is committed.
    Half,
}

/// Why a message is not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadMessage {
    /// It is over a limit of the broker's.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// A property makes no sense.
    #[error("the property {0} {1}")]
    Property(&'static str, &'static str),
    /// It is compressed with what no client uses.
    #[error("the body is compressed with an unknown codec")]
    Codec,
}

/// ```text
/// bits:u8  flag:i32  born host  properties
/// ```
#[derive(Clone, Copy, Debug)]
pub(super) struct Extras<'a> {
    pub flag: i32,
    pub is_multi_tag: bool,
    pub is_batched: bool,
    /// It came in a batch with no id, so its producer knows it only by where it is stored.
    pub is_unnamed: bool,
    pub born_host: SocketAddr,
    /// Those that RocketMQ itself gives a meaning.
    pub properties: &'a str,
}

/// Where a property is kept.
enum Place {
    Ordinary,
    Extras,
    /// In a field of its own, or nowhere because it is written afresh for each reader.
    Elsewhere,
}

fn place_of(name: &str) -> Place {
    match name {
        TAGS | KEYS | UNIQ_KEY | SHARDING_KEY | TRAN_MSG | PGROUP | TRANSACTION_ID
        | CHECK_TIMES | REAL_TOPIC | REAL_QID | CLUSTER | MSG_REGION | TRACE_ON | "MIN_OFFSET"
        | "MAX_OFFSET" | "CONSUME_START_TIME" | "POP_CK" => Place::Elsewhere,
        DELAY
        | TIMER_DELAY_SEC
        | TIMER_DELAY_MS
        | TIMER_DELIVER_MS
        | TIMER_OUT_MS
        | CHECK_IMMUNITY
        | RETRY_TOPIC
        | ORIGIN_MESSAGE_ID
        | "WAIT"
        | "RECONSUME_TIME"
        | "MAX_RECONSUME_TIMES"
        | "TIMER_ENQUEUE_MS"
        | "TIMER_DEQUEUE_MS"
        | "TIMER_ROLL_TIMES" => Place::Extras,
        _ => Place::Ordinary,
    }
}

impl<'a> Posted<'a> {
    /// Checks it against `limits`, and says when it is to become visible.
    pub fn check(&self, limits: &MessageLimits, now: Timestamp) -> Result<Timing, BadMessage> {
        limits.check(self.body.len(), self.properties.len())?;
        self.compressed()?;
        let names = [UNIQ_KEY, DELAY, TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS];
        let [id, level, seconds, ms, at] = self.values(names);
        if id.is_some_and(|id| id.len() > MessageId::MAX_BYTES) {
            return Err(BadMessage::Property(UNIQ_KEY, "has more than 255 bytes"));
        }
        if self.transaction()?.is_some() {
            return Ok(Timing::Half);
        }
        if let Some(level @ 1..) = number(DELAY, level)? {
            return Ok(Timing::Level(level.try_into().unwrap_or(u32::MAX)));
        }
        let after = |ms| now.plus(Duration::from_millis(ms));
        let due = match (number(TIMER_DELAY_SEC, seconds)?, number(TIMER_DELAY_MS, ms)?) {
            (Some(seconds), _) => after(seconds.saturating_mul(1000)),
            (None, Some(ms)) => after(ms),
            (None, None) => Timestamp(number(TIMER_DELIVER_MS, at)?.unwrap_or(0)),
        };
        match due {
            _ if due > now.plus(MAX_DELAY) => {
                Err(BadMessage::Property("of the timer", "is more than 366 days ahead"))
            }
            _ if due > now => Ok(Timing::At(due)),
            _ => Ok(Timing::Now),
        }
    }

    /// Adds it to `run`, once it has passed [`Self::check`], and returns its id.
    pub fn push(
        &self,
        run: &mut RunBuilder,
        timing: Timing,
        new_id: impl FnOnce() -> MessageId,
    ) -> MessageId {
        let [id, tag, order_key, keys] = self.values([UNIQ_KEY, TAGS, SHARDING_KEY, KEYS]);
        let is_unnamed = self.is_batched && id.is_none();
        let id = id.and_then(|id| id.parse().ok()).unwrap_or_else(new_id);
        let attributes = Attributes {
            born_at: self.born_at,
            compressed: self.compressed().unwrap_or_default(),
            transaction: self.transaction().unwrap_or_default().filter(|_| timing == Timing::Half),
            tag,
            order_key,
            ..Attributes::default()
        };
        let (mut extras, due) =
            (Vec::with_capacity(64), if let Timing::At(due) = timing { Some(due.0) } else { None });
        let (flag, is_batched, born_host) = (self.flag, self.is_batched, self.born_host);
        let is_multi_tag = self.sys_flag & sys_flag::MULTI_TAG != 0;
        Extras { flag, is_multi_tag, is_batched, is_unnamed, born_host, properties: "" }
            .put(&mut extras);
        run.push_and(&id, &attributes, self.body, |more| {
            let keys = keys.unwrap_or_default().split(' ').filter(|key| !key.is_empty());
            keys.for_each(|key| more.key(key));
            for (name, value) in properties::pairs(self.properties) {
                match place_of(name) {
                    Place::Ordinary => more.property(name, value),
                    Place::Extras if name != TIMER_OUT_MS || due.is_none() => {
                        put_pair(&mut extras, name, value)
                    }
                    Place::Extras | Place::Elsewhere => {}
                }
            }
            due.iter().for_each(|due| put_pair(&mut extras, TIMER_OUT_MS, &due.to_string()));
            more.remoting(&extras);
        });
        id
    }

    fn values<const N: usize>(&self, names: [&str; N]) -> [Option<&'a str>; N] {
        let mut values = [None; N];
        for (name, value) in properties::pairs(self.properties) {
            names
                .iter()
                .position(|it| *it == name)
                .into_iter()
                .for_each(|at| values[at] = Some(value));
        }
        values
    }

    fn compressed(&self) -> Result<Option<Compressed>, BadMessage> {
        let codec = match self.sys_flag & sys_flag::CODEC {
            _ if self.sys_flag & sys_flag::COMPRESSED == 0 || self.is_batched => return Ok(None),
            sys_flag::LZ4 => Codec::Lz4,
            sys_flag::ZSTD => Codec::Zstd,
            0 | sys_flag::ZLIB => Codec::Zlib,
            _ => return Err(BadMessage::Codec),
        };
        // Go's client sets the bit on some bodies that it has not compressed.
        let header = self.body.first_chunk().map_or(0, |header| u16::from_be_bytes(*header));
        let is_plain = codec == Codec::Zlib && (header >> 8 & 0xf != 8 || header % 31 != 0);
        Ok((!is_plain).then_some(Compressed { codec, plain_bytes: Compressed::UNSTATED }))
    }

    /// A committed message keeps `TRAN_MSG`, so that alone does not make one that is sent on half.
    fn transaction(&self) -> Result<Option<Transaction<'a>>, BadMessage> {
        if self.sys_flag & sys_flag::ROLLED_BACK != sys_flag::PREPARED || self.is_batched {
            return Ok(None);
        }
        let [group, seconds] = self.values([PGROUP, CHECK_IMMUNITY]);
        let group = group.filter(|group| NameKind::Group.check(group).is_ok());
        let seconds = number(CHECK_IMMUNITY, seconds).unwrap_or_default().filter(|it| *it > 0);
        Ok(Some(Transaction {
            group: group.ok_or(BadMessage::Property(PGROUP, "is not the name of a group"))?,
            check_after: seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_DELAY)),
        }))
    }
}

/// One of RocketMQ's own properties, as a message has it stored.
pub fn own_property<'a>(entry: &Entry<'a>, name: &str) -> Option<&'a str> {
    properties::get(Extras::of(entry).properties, name)
}

/// Adds a copy of a stored message to `run`, with other values for some of RocketMQ's own properties.
pub fn push_amended(run: &mut RunBuilder, entry: &Entry<'_>, body: &[u8], new: &[(&str, &str)]) {
    let (old, mut extras) = (Extras::of(entry), Vec::new());
    Extras { properties: "", ..old }.put(&mut extras);
    let kept =
        properties::pairs(old.properties).filter(|(name, _)| new.iter().all(|it| it.0 != *name));
    kept.chain(new.iter().copied()).for_each(|(name, value)| put_pair(&mut extras, name, value));
    run.push_with_remoting(entry, &extras, body);
}

/// A negative one counts as zero.
fn number(name: &'static str, value: Option<&str>) -> Result<Option<u64>, BadMessage> {
    let number = value.map(str::parse::<i64>).transpose();
    let number = number.map_err(|_| BadMessage::Property(name, "is not a whole number"))?;
    Ok(number.map(|number| number.max(0) as u64))
}

fn put_pair(out: &mut Vec<u8>, name: &str, value: &str) {
    [name, "\u{1}", value, "\u{2}"].iter().for_each(|part| out.put_slice(part.as_bytes()));
}

impl<'a> Extras<'a> {
    const MULTI_TAG: u8 = 1;
    const BATCHED: u8 = 2;
    const HOST_V6: u8 = 4;
    const UNNAMED: u8 = 8;
    pub const NO_HOST: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

    /// Nothing in particular for a message that came through another gateway.
    pub fn of(entry: &Entry<'a>) -> Self {
        let none = Self {
            flag: 0,
            is_multi_tag: false,
            is_batched: false,
            is_unnamed: false,
            born_host: Self::NO_HOST,
            properties: "",
        };
        entry.remoting().and_then(Self::take).unwrap_or(none)
    }

    fn take(mut bytes: &'a [u8]) -> Option<Self> {
        let bits = bytes.try_get_u8().ok()?;
        Some(Self {
            is_multi_tag: bits & Self::MULTI_TAG != 0,
            is_batched: bits & Self::BATCHED != 0,
            is_unnamed: bits & Self::UNNAMED != 0,
            flag: bytes.try_get_i32().ok()?,
            born_host: take_host(&mut bytes, bits & Self::HOST_V6 != 0)?,
            properties: str::from_utf8(bytes).ok()?,
        })
    }

    fn put(&self, out: &mut Vec<u8>) {
        let bits = [
            (self.is_multi_tag, Self::MULTI_TAG),
            (self.is_batched, Self::BATCHED),
            (self.is_unnamed, Self::UNNAMED),
            (self.born_host.is_ipv6(), Self::HOST_V6),
        ];
        out.put_u8(bits.iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum());
        out.put_i32(self.flag);
        put_host(out, self.born_host);
        out.put_slice(self.properties.as_bytes());
    }
}
