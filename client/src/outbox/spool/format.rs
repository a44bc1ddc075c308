//! The bytes of a spool file. docs/outbox.md has the layout.

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};
use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use crate::producer::Delay;

const MAGIC: &[u8; 8] = b"APGOUTBX";
const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 16;

/// What one sync adds. It takes effect whole or not at all, in the order of the fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Changes {
    /// Their batches follow the changes, in this order.
    #[prost(message, repeated, tag = "1")]
    pub kept: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    pub verdicts: Vec<Verdict>,
    #[prost(message, repeated, tag = "3")]
    pub opened: Vec<Manifest>,
    #[prost(message, repeated, tag = "4")]
    pub closed: Vec<Stamp>,
    #[prost(uint64, repeated, tag = "5")]
    pub removed: Vec<u64>,
}

/// What is known of a message without reading it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Label {
    /// Its place in the order of all sends.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(string, tag = "2")]
    pub topic: String,
    /// The CRC-32C of its order key, which decides its queue.
    #[prost(fixed32, optional, tag = "3")]
    pub key: Option<u32>,
    /// The size of the batch that holds it alone.
    #[prost(uint32, tag = "4")]
    pub bytes: u32,
    #[prost(oneof = "Due", tags = "5, 6, 7")]
    pub due: Option<Due>,
    #[prost(message, optional, boxed, tag = "8")]
    pub refusal: Option<Box<Refusal>>,
}

#[derive(Clone, Copy, PartialEq, prost::Oneof)]
pub enum Due {
    #[prost(uint64, tag = "5")]
    AfterMs(u64),
    #[prost(uint64, tag = "6")]
    AtMs(u64),
    #[prost(uint32, tag = "7")]
    Level(u32),
}

/// Why a message is set aside.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Refusal {
    #[prost(string, tag = "1")]
    pub cause: String,
    #[prost(bool, tag = "2")]
    pub may_be_stored: bool,
}

/// Sets a message aside or, with no refusal, has it wait again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Verdict {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(message, optional, boxed, tag = "2")]
    pub refusal: Option<Box<Refusal>>,
}

/// What a set knows a batch by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Stamp {
    #[prost(bytes = "vec", tag = "1")]
    pub producer: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub first: u64,
}

/// All that it takes to send a batch again unchanged.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Manifest {
    #[prost(message, required, tag = "1")]
    pub stamp: Stamp,
    #[prost(string, tag = "2")]
    pub set: String,
    #[prost(uint64, tag = "3")]
    pub topic_id: u64,
    #[prost(uint64, repeated, tag = "4")]
    pub numbers: Vec<u64>,
    /// One for each of `numbers`.
    #[prost(uint32, repeated, tag = "5")]
    pub queues: Vec<u32>,
}

/// What lies at some place in a file.
pub enum Frame {
    /// The batches start at `batches_at` and the next frame at `end`, both counted from this one.
    Whole { changes: Changes, batches_at: usize, end: usize },
    /// The start of a write that did not finish.
    Torn,
    /// With where the next frame starts, if that is known.
    Damaged(&'static str, Option<usize>),
}

impl Label {
    pub fn delay(&self) -> Option<Delay> {
        self.due.map(|due| match due {
            Due::AfterMs(ms) => Delay::AfterMs(ms),
            Due::AtMs(ms) => Delay::AtMs(ms),
            Due::Level(level) => Delay::Level(level),
        })
    }

    /// What the message counts for against the outbox's limit.
    pub fn cost(&self) -> u64 {
        self.encoded_len() as u64 + 3 + u64::from(self.bytes)
    }
}

impl From<Delay> for Due {
    fn from(delay: Delay) -> Self {
        match delay {
            Delay::AfterMs(ms) => Self::AfterMs(ms),
            Delay::AtMs(ms) => Self::AtMs(ms),
            Delay::Level(level) => Self::Level(level),
        }
    }
}

/// The length of the file before lets a reader notice if that one has lost its end.
pub fn file_header(index: u64, previous_bytes: u64) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.put_u32_le(VERSION);
    header.put_u64_le(index);
    header.put_u64_le(previous_bytes);
    header.put_u32_le(crc32c(&header));
    header
}

/// The length of the file before, or else what is wrong.
pub fn read_file_header(file: &[u8], index: u64) -> Result<u64, String> {
    let header = file.get(..FILE_HEADER_BYTES).ok_or("its header is cut short")?;
    let mut fields = header.strip_prefix(MAGIC).ok_or("it is not an outbox's file")?;
    let (version, own_index, previous_bytes) =
        (fields.get_u32_le(), fields.get_u64_le(), fields.get_u64_le());
    if fields.get_u32_le() != crc32c(&header[..FILE_HEADER_BYTES - 4]) {
        Err("its header fails its checksum".into())
    } else if version != VERSION {
        Err(format!("it has format version {version}, and this SDK reads version {VERSION}"))
    } else if own_index != index {
        Err(format!("it was written as file {own_index}"))
    } else {
        Ok(previous_bytes)
    }
}

/// Whether the file is sound but of another version, which no salvage may throw away.
pub fn is_of_another_version(file: &[u8]) -> bool {
    file.get(..FILE_HEADER_BYTES).is_some_and(|header| {
        let (fields, checksum) = header.split_at(FILE_HEADER_BYTES - 4);
        crc32c(fields).to_le_bytes() == checksum && fields[8..12] != VERSION.to_le_bytes()
    })
}

/// All of a frame but its batches.
pub fn frame_start(changes: &Changes, batches: &[u8]) -> Vec<u8> {
    let changes = changes.encode_to_vec();
    let mut start = Vec::with_capacity(FRAME_HEADER_BYTES + changes.len());
    for part in [&changes[..], batches] {
        start.put_u32_le(part.len().try_into().expect("the window bounds a frame"));
    }
    start.put_u32_le(crc32c_of_parts([&changes[..], batches]));
    start.put_u32_le(crc32c(&start));
    start.extend(changes);
    start
}

/// Reads the frame at the start of `rest`, which goes on to the end of its file.
pub fn read_frame(rest: &[u8]) -> Frame {
    let Some((mut header, body)) = rest.split_at_checked(FRAME_HEADER_BYTES) else {
        return Frame::Torn;
    };
    let [changes_bytes, batch_bytes, checksum, header_checksum] =
        std::array::from_fn(|_| header.get_u32_le());
    if header_checksum != crc32c(&rest[..FRAME_HEADER_BYTES - 4]) {
        // A power cut may leave a file longer, with nothing written there.
        return match rest.iter().all(|&byte| byte == 0) {
            true => Frame::Torn,
            false => Frame::Damaged("a frame's header fails its checksum", None),
        };
    }
    let Some(body) = body.get(..(changes_bytes as usize).saturating_add(batch_bytes as usize))
    else {
        return Frame::Torn;
    };
    let end = FRAME_HEADER_BYTES + body.len();
    if checksum != crc32c(body) {
        return Frame::Damaged("a frame fails its checksum", Some(end));
    }
    let adds_up = |changes: &Changes| {
        let is_sound = |manifest: &Manifest| {
            !manifest.numbers.is_empty() && manifest.numbers.len() == manifest.queues.len()
        };
        let mut batches = &body[changes_bytes as usize..];
        let has_its_batch = |label: &Label| {
            let batch = batches.split_off(..label.bytes as usize).map(Bytes::copy_from_slice);
            batch.is_some_and(|batch| Batch::parse(batch).is_ok())
        };
        changes.kept.iter().all(has_its_batch)
            && batches.is_empty()
            && changes.opened.iter().all(is_sound)
    };
    match Changes::decode(&body[..changes_bytes as usize]).ok().filter(adds_up) {
        Some(changes) => Frame::Whole { changes, batches_at: end - batch_bytes as usize, end },
        None => Frame::Damaged("a frame is malformed", Some(end)),
    }
}
