//! The bytes of the file. Numbers are little-endian.
//!
//! ```text
//! header   "APMQRAFT"  version:u32  synced:u64  CRC32C of those 20 bytes:u32
//! record   length:u32  CRC32C of the length and the body:u32  body: a Record
//! ```

use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use raft::eraftpb::{self, ConfChange, EntryType};

const MAGIC: &[u8; 8] = b"APMQRAFT";
pub const FORMAT_VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 24;

/// What one sync makes durable.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Record {
    /// In the first record of the file, and in no other.
    #[prost(message, optional, tag = "1")]
    pub base: Option<Base>,
    /// They replace any entries from the index of the first.
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
    #[prost(uint64, tag = "3")]
    pub term: u64,
    #[prost(uint64, tag = "4")]
    pub vote: u64,
    #[prost(uint64, tag = "5")]
    pub commit: u64,
}

/// Whose the file is, and the snapshot that its entries follow.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Base {
    #[prost(string, tag = "1")]
    pub cluster: String,
    #[prost(uint64, tag = "2")]
    pub nameserver_id: u64,
    #[prost(uint64, tag = "3")]
    pub index: u64,
    #[prost(uint64, tag = "4")]
    pub term: u64,
    /// The nameservers in `image`.
    #[prost(uint64, repeated, tag = "5")]
    pub voters: Vec<u64>,
    #[prost(bytes = "bytes", tag = "6")]
    pub image: Bytes,
}

/// A Raft entry, in a form that does not change with the `raft` crate.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub context: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
    /// Whether Raft is to treat it as a change of its configuration.
    #[prost(bool, tag = "5")]
    pub changes_members: bool,
}

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Self {
        let (context, mut data) = (entry.context.clone(), entry.data.clone());
        let changes_members = entry.entry_type == EntryType::EntryConfChange;
        if changes_members {
            let change: ConfChange = protobuf::Message::parse_from_bytes(&data).unwrap_or_default();
            data = change.context;
        }
        Self { index: entry.index, term: entry.term, context, data, changes_members }
    }
}

impl From<&Entry> for eraftpb::Entry {
    fn from(entry: &Entry) -> Self {
        let Entry { index, term, context, data, changes_members } = entry.clone();
        let (entry_type, data) = if changes_members {
            let change = protobuf::Message::write_to_bytes(&Entry::conf_change(data));
            (EntryType::EntryConfChange, change.expect("every change can be encoded").into())
        } else {
            (EntryType::EntryNormal, data)
        };
        Self { entry_type, index, term, context, data, ..Self::default() }
    }
}

impl Entry {
    /// What `raft` wants in a configuration entry. Only the command in it has a meaning.
    pub fn conf_change(command: Bytes) -> ConfChange {
        ConfChange { context: command, ..ConfChange::default() }
    }
}

/// The header of a file whose first `synced` bytes are durable.
pub fn header(synced: u64) -> Vec<u8> {
    let mut header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &synced.to_le_bytes()].concat();
    header.put_u32_le(crc32c(&header));
    header
}

/// The format version of a file, and how much of it is known to be durable.
pub fn parse_header(file: &[u8]) -> Result<(u32, u64), &'static str> {
    let header = file.get(..HEADER_BYTES).ok_or("the header is cut short")?;
    let mut fields = header.strip_prefix(MAGIC).ok_or("the magic word is wrong")?;
    let (version, synced) = (fields.get_u32_le(), fields.get_u64_le());
    let intact = fields.get_u32_le() == crc32c(&header[..HEADER_BYTES - 4]);
    if intact { Ok((version, synced)) } else { Err("the header fails its checksum") }
}

impl Record {
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = self.encode_to_vec();
        let length = u32::try_from(body.len()).expect("the catalog is limited").to_le_bytes();
        [&length[..], &crc32c_of_parts([&length[..], &body]).to_le_bytes(), &body].concat()
    }

    /// The record that `bytes` begin with, and its size.
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize), &'static str> {
        const CUT: &str = "the record runs past the end of the file";
        let (head, rest) = bytes.split_first_chunk::<8>().ok_or(CUT)?;
        let (length, mut checksum) = head.split_at(4);
        let body = rest.get(..{ length }.get_u32_le() as usize).ok_or(CUT)?;
        if checksum.get_u32_le() != crc32c_of_parts([length, body]) {
            return Err("the record fails its checksum");
        }
        Ok((Self::decode(body).map_err(|_| "the record is malformed")?, head.len() + body.len()))
    }
}
