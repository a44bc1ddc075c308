//! The form in which RocketMQ's clients read messages, and that in which they send batches.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut};
use crc_fast::CrcAlgorithm;

const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Its topic has two bytes of length.
const MAGIC_V2: u32 = 0xDAA3_20AB;
/// What a record takes besides its body, its topic and its properties, with IPv6 addresses.
const MAX_FIXED_BYTES: usize = 116;
pub(super) const MAX_V1_TOPIC_BYTES: usize = i8::MAX as usize;

/// The bits of a message's `sysFlag`.
#[allow(missing_docs, reason = "each is named for what it says")]
pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTI_TAG: i32 = 0x2;
    pub const PREPARED: i32 = 0x4;
    pub const COMMITTED: i32 = 0x8;
    pub const ROLLED_BACK: i32 = 0xC;
    pub(super) const BORN_HOST_V6: i32 = 0x10;
    pub(super) const STORE_HOST_V6: i32 = 0x20;
    pub const CODEC: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
    pub const ZLIB: i32 = 0x300;
}

/// One message in the body of a pull's or a query's response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its topic.
    pub topic: &'a str,
    /// Its queue.
    pub queue: u32,
    /// Its place there.
    pub offset: u64,
    /// What names it on its broker set: RocketMQ's physical offset.
    pub handle: u64,
    /// The application's own number.
    pub flag: i32,
    /// Bits of [`sys_flag`].
    pub sys_flag: i32,
    /// In milliseconds since 1970.
    pub born_at: u64,
    /// Its producer.
    pub born_host: SocketAddr,
    /// In milliseconds since 1970.
    pub stored_at: u64,
    /// Where a client asks for it by its handle.
    pub store_host: SocketAddr,
    /// How often it has been sent back.
    pub reconsume_times: u32,
    /// As it is stored.
    pub body: &'a [u8],
    /// See [`properties`](super::properties).
    pub properties: &'a str,
}

impl<'a> Record<'a> {
    /// Appends it to `out`. Its topic and its properties must be within their limits.
    pub fn put(&self, out: &mut Vec<u8>) {
        let (start, is_long) = (out.len(), self.topic.len() > MAX_V1_TOPIC_BYTES);
        let v6 = |host: SocketAddr, bit| if host.is_ipv6() { bit } else { 0 };
        // Growing for what follows a large body would double the buffer.
        out.reserve(MAX_FIXED_BYTES + self.body.len() + self.topic.len() + self.properties.len());
        out.put_u32(0);
        out.put_u32(if is_long { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(self.body_checksum());
        out.put_u32(self.queue);
        out.put_i32(self.flag);
        out.put_u64(self.offset);
        out.put_u64(self.handle);
        out.put_i32(
            self.sys_flag
                | v6(self.born_host, sys_flag::BORN_HOST_V6)
                | v6(self.store_host, sys_flag::STORE_HOST_V6),
        );
        out.put_u64(self.born_at);
        put_host(out, self.born_host);
        out.put_u64(self.stored_at);
        put_host(out, self.store_host);
        out.put_u32(self.reconsume_times);
        // The handle of a committed message's half message, which is not kept.
        out.put_u64(0);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_uint(self.topic.len() as u64, if is_long { 2 } else { 1 });
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// Whether the body has the checksum that is stated in `bytes`, from which it was taken.
    pub fn is_intact(&self, bytes: &[u8]) -> bool {
        bytes.get(8..12) == Some(&self.body_checksum().to_be_bytes())
    }

    fn body_checksum(&self) -> u32 {
        crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, self.body) as u32 & 0x7fff_ffff
    }

    /// Takes one off the front of `bytes`, unless they are malformed.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let size = bytes.try_get_u32().ok()?.checked_sub(4)?;
        let rest = &mut bytes.split_off(..size as usize)?;
        let topic_width = match (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?) {
            (MAGIC_V1, _) => 1,
            (MAGIC_V2, _) => 2,
            _ => return None,
        };
        let (queue, flag) = (rest.try_get_u32().ok()?, rest.try_get_i32().ok()?);
        let (offset, handle) = (rest.try_get_u64().ok()?, rest.try_get_u64().ok()?);
        let (bits, born_at) = (rest.try_get_i32().ok()?, rest.try_get_u64().ok()?);
        let born_host = take_host(rest, bits & sys_flag::BORN_HOST_V6 != 0)?;
        let stored_at = rest.try_get_u64().ok()?;
        let store_host = take_host(rest, bits & sys_flag::STORE_HOST_V6 != 0)?;
        let (reconsume_times, _) = (rest.try_get_u32().ok()?, rest.try_get_u64().ok()?);
        Some(Self {
            body: take_prefixed(rest, 4)?,
            topic: str::from_utf8(take_prefixed(rest, topic_width)?).ok()?,
            properties: str::from_utf8(take_prefixed(rest, 2)?).ok()?,
            sys_flag: bits & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6),
            queue,
            offset,
            handle,
            flag,
            born_at,
            born_host,
            stored_at,
            store_host,
            reconsume_times,
        })
    }
}

/// The flag, the body and the properties of each message in the body of a batch. `None` stands for
/// one that is malformed, and is the last.
pub fn batch_entries(mut bytes: &[u8]) -> impl Iterator<Item = Option<(i32, &[u8], &str)>> {
    fn take<'a>(bytes: &mut &'a [u8]) -> Option<(i32, &'a [u8], &'a str)> {
        // Its size, a magic word and a checksum, which clients leave at zero.
        bytes.split_off(..12)?;
        let (flag, body) = (bytes.try_get_i32().ok()?, take_prefixed(bytes, 4)?);
        Some((flag, body, str::from_utf8(take_prefixed(bytes, 2)?).ok()?))
    }
    std::iter::from_fn(move || {
        let entry = (!bytes.is_empty()).then(|| take(&mut bytes))?;
        bytes = if entry.is_some() { bytes } else { &[] };
        Some(entry)
    })
}

/// Appends the id that says where a message is stored: its broker's address and its handle, in hexadecimal.
pub fn offset_message_id(out: &mut String, host: SocketAddr, handle: u64) {
    let port = host.port();
    match host.ip() {
        IpAddr::V4(ip) => write!(out, "{:08X}{port:08X}{handle:016X}", ip.to_bits()),
        IpAddr::V6(ip) => write!(out, "{:032X}{port:08X}{handle:016X}", ip.to_bits()),
    }
    .expect("a string grows as needed");
}

pub(super) fn put_host(out: &mut Vec<u8>, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u32(host.port().into());
}

pub(super) fn take_host(bytes: &mut &[u8], is_v6: bool) -> Option<SocketAddr> {
    let ip = match is_v6 {
        true => IpAddr::V6(bytes.try_get_u128().ok()?.into()),
        false => IpAddr::V4(bytes.try_get_u32().ok()?.into()),
    };
    Some(SocketAddr::new(ip, bytes.try_get_u32().ok()? as u16))
}

fn take_prefixed<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.try_get_uint(width).ok()?;
    bytes.split_off(..length.try_into().ok()?)
}
