//! From an entry of a batch to the record that a RocketMQ client reads.

use std::borrow::Cow;
use std::net::SocketAddr;

use super::code::version;
use super::posted::Extras;
use super::properties::{self, *};
use super::record::MAX_V1_TOPIC_BYTES;
use super::{Command, Language, Record, sys_flag};
use crate::batch::{Codec, Compressed, Entry};
use crate::limits::{FRAME_CEILING_BYTES, MessageLimits};
use crate::{Handle, Timestamp};

/// Left for the properties that say what a message is.
const RESERVED_BYTES: usize = 2048;
/// Expands to no bytes.
const EMPTY_ZLIB: &[u8] = &[0x78, 0x9c, 0x03, 0, 0, 0, 0, 1];

/// Who reads a record, and from whom.
#[derive(Clone, Copy, Debug)]
pub struct Recipient<'a> {
    /// The name of the cluster, to which a consumer sends its reply.
    pub cluster: &'a str,
    /// The broker that serves it.
    pub store_host: SocketAddr,
    /// How far a body that does not state its size is expanded, if the reader cannot do that itself.
    pub max_body_bytes: usize,
    language: Language,
    version: i32,
}

/// A stored message and its place.
#[derive(Clone, Copy, Debug)]
pub struct Served<'a> {
    /// Its entry.
    pub entry: Entry<'a>,
    /// Its stored body.
    pub body: &'a [u8],
    /// Its topic.
    pub topic: &'a str,
    /// Its queue.
    pub queue: u32,
    /// Its place there.
    pub offset: u64,
    /// What names it on its set.
    pub handle: Handle,
    /// The time of its record.
    pub stored_at: Timestamp,
    /// For a half message, how often its producers have been asked about it.
    pub checks: Option<u32>,
}

impl<'a> Recipient<'a> {
    /// The sender of `request`.
    pub fn of(request: &Command, cluster: &'a str, store_host: SocketAddr) -> Self {
        let (language, version) = (request.language, request.version);
        let max_body_bytes = MessageLimits::default().max_body_bytes;
        Self { cluster, store_host, max_body_bytes, language, version }
    }

    /// The most that a stored body comes to when it is served.
    pub fn most_body_bytes(&self, entry: &Entry<'_>, body: &[u8]) -> usize {
        let expanded = entry.compressed().ok().flatten().filter(|it| !self.reads(it.codec));
        expanded.map_or(0, |it| self.expansion_limit(it)).max(body.len())
    }

    /// A stated size has passed the limit of the day on which it was sent.
    fn expansion_limit(&self, compressed: Compressed) -> usize {
        match compressed.plain_bytes {
            Compressed::UNSTATED => self.max_body_bytes,
            stated => stated.min(FRAME_CEILING_BYTES),
        }
    }

    fn reads(&self, codec: Codec) -> bool {
        codec == Codec::Zlib || self.language == Language::JAVA && self.version >= version::V4_9_4
    }

    /// One IPv6 address would garble the whole response for a C++ client.
    fn fitted(&self, host: SocketAddr) -> SocketAddr {
        if host.is_ipv6() && self.language == Language::CPP { Extras::NO_HOST } else { host }
    }
}

impl Served<'_> {
    /// Appends its record to `out`. `scratch` spares each message an allocation.
    pub fn put(&self, to: &Recipient<'_>, scratch: &mut String, out: &mut Vec<u8>) {
        let (extras, (body, compression)) = (Extras::of(&self.entry), self.body_for(to));
        self.put_properties(&extras, to, scratch);
        let state = match (self.entry.transaction(), self.checks) {
            (None, _) => 0,
            (Some(_), None) => sys_flag::COMMITTED,
            (Some(_), Some(_)) => sys_flag::PREPARED,
        };
        let record = Record {
            topic: self.topic_for(to),
            queue: self.queue,
            offset: self.offset,
            handle: self.handle.0,
            flag: extras.flag,
            sys_flag: compression
                | state
                | if extras.is_multi_tag { sys_flag::MULTI_TAG } else { 0 },
            born_at: self.entry.born_at().0,
            born_host: to.fitted(extras.born_host),
            stored_at: self.stored_at.0,
            store_host: to.fitted(to.store_host),
            reconsume_times: self.entry.origin().map_or(0, |origin| origin.attempts),
            body: &body,
            properties: scratch.strip_suffix('\u{2}').unwrap_or(scratch),
        };
        record.put(out);
    }

    /// Java's client reads a body of no bytes as null, and a consumer that meets one stops.
    fn body_for(&self, to: &Recipient<'_>) -> (Cow<'_, [u8]>, i32) {
        match self.readable_body(to) {
            (body, _) if body.is_empty() && to.language == Language::JAVA => {
                (EMPTY_ZLIB.into(), sys_flag::COMPRESSED | sys_flag::ZLIB)
            }
            readable => readable,
        }
    }

    /// A group's own topics may have names that only Java 5.1 reads, and other clients would lose
    /// the rest of the response. They get the topic that the message came from, which is what they
    /// put in the place of a retry topic anyway.
    fn topic_for(&self, to: &Recipient<'_>) -> &str {
        let reads_any = to.language == Language::JAVA && to.version >= version::V5_1_0;
        if reads_any || self.topic.len() <= MAX_V1_TOPIC_BYTES {
            return self.topic;
        }
        let first = self.entry.origin().map_or(self.topic, |origin| origin.topic);
        let end = (0..=MAX_V1_TOPIC_BYTES).rfind(|end| first.is_char_boundary(*end));
        &first[..end.unwrap_or(0)]
    }

    /// A body that cannot be expanded goes as it is and unmarked: on a marked one that it cannot
    /// expand, Java's client drops the rest of the response, and still moves on.
    fn readable_body(&self, to: &Recipient<'_>) -> (Cow<'_, [u8]>, i32) {
        match self.entry.compressed() {
            Ok(Some(compressed)) if to.reads(compressed.codec) => {
                let codec = match compressed.codec {
                    Codec::Lz4 => sys_flag::LZ4,
                    Codec::Zstd => sys_flag::ZSTD,
                    Codec::Zlib => sys_flag::ZLIB,
                };
                (self.body.into(), sys_flag::COMPRESSED | codec)
            }
            Ok(Some(compressed)) => {
                let plain = compressed.expand(self.body, to.expansion_limit(compressed));
                (plain.map_or(self.body.into(), Cow::Owned), 0)
            }
            _ => (self.body.into(), 0),
        }
    }

    /// The application's come first, because of two with one name clients keep the last.
    fn put_properties(&self, extras: &Extras<'_>, to: &Recipient<'_>, out: &mut String) {
        let (entry, mut is_whole) = (&self.entry, true);
        out.clear();
        let mut put =
            |limit, name: &str, value: &str| is_whole &= properties::put(out, limit, name, value);
        let (own, all) = (MAX_BYTES - RESERVED_BYTES, MAX_BYTES - INCOMPLETE.len() - 8);
        // Clients drop a message whose tag they do not see, so room is kept for that.
        let before_tag = own.saturating_sub(entry.tag().map_or(0, str::len));
        let ordinary = entry.properties().filter(|(name, _)| ![TAGS, RETRY_TOPIC].contains(name));
        ordinary.for_each(|(name, value)| put(before_tag, name, value));
        entry.order_key().into_iter().for_each(|key| put(before_tag, SHARDING_KEY, key));
        let mut keys = entry.keys();
        match (keys.next(), keys.next()) {
            (Some(only), None) => put(before_tag, KEYS, only),
            (Some(_), Some(_)) => put(before_tag, KEYS, &Vec::from_iter(entry.keys()).join(" ")),
            (None, _) => {}
        }
        let mut is_delayed = false;
        for (name, value) in properties::pairs(extras.properties) {
            is_delayed |= name == TIMER_OUT_MS || name == DELAY && value != "0";
            put(before_tag, name, value);
        }
        entry.tag().into_iter().for_each(|tag| put(own + TAGS.len() + 2, TAGS, tag));

        let id = entry.id().to_string();
        if !extras.is_unnamed {
            put(all, UNIQ_KEY, &id);
        }
        if let Some(origin) =
            entry.origin().filter(|_| properties::get(extras.properties, RETRY_TOPIC).is_none())
        {
            put(all, RETRY_TOPIC, origin.topic);
        }
        if is_delayed || self.checks.is_some() {
            put(all, REAL_TOPIC, self.topic);
            put(all, REAL_QID, &self.queue.to_string());
        }
        if let Some(transaction) = entry.transaction() {
            put(all, TRAN_MSG, "true");
            put(all, PGROUP, transaction.group);
            put(all, TRANSACTION_ID, &id);
            self.checks
                .iter()
                .filter(|it| **it > 0)
                .for_each(|it| put(all, CHECK_TIMES, &it.to_string()));
        }
        if !extras.is_batched {
            put(all, CLUSTER, to.cluster);
            put(all, MSG_REGION, REGION);
            put(all, TRACE_ON, "true");
        }
        if !is_whole {
            properties::put(out, MAX_BYTES, INCOMPLETE, "true");
        }
    }
}
