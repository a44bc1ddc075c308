//! Making a mutated file's checksums true again, as far as its lengths still lead to them.
//!
//! The layouts are those of `docs/storage-format.md`.

use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};

/// Where a segment's first record is.
pub const SEGMENT_HEADER_BYTES: usize = 68;
const RECORD_HEADER_BYTES: usize = 56;

pub fn get(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

pub fn set(bytes: &mut [u8], at: usize, value: u32) -> Option<()> {
    *bytes.get_mut(at..)?.first_chunk_mut()? = value.to_le_bytes();
    Some(())
}

/// A batch, or a record's header. Returns its checksum.
pub fn of_prefixed(bytes: &mut [u8]) -> Option<u32> {
    let checksum = crc32c(bytes.get(4..)?);
    set(bytes, 0, checksum).map(|()| checksum)
}

/// Records end to end. Each is made to follow the one before it, if they are `chained`.
pub fn of_records(mut bytes: &mut [u8], chained: bool) -> Option<()> {
    let mut previous = None;
    loop {
        let header_bytes = get(bytes, 4).filter(|size| *size >= RECORD_HEADER_BYTES)?;
        let payload_bytes = get(bytes, 8)?;
        let header = bytes.split_off_mut(..header_bytes)?;
        set(header, 12, bytes.split_off_mut(..payload_bytes).and_then(of_prefixed).unwrap_or(0));
        previous.filter(|_| chained).and_then(|checksum| set(header, 16, checksum));
        previous = of_prefixed(header);
    }
}

/// Any file of a broker's folder.
pub fn of_store_file(file: &mut [u8]) -> Option<()> {
    of_stamp(file)?;
    match &file[..8] {
        b"APMQ-LOG" => of_records(file.get_mut(SEGMENT_HEADER_BYTES..)?, true),
        b"APMQ-SYN" => of_stamp(file.get_mut(512..)?),
        b"APMQ-IDX" => of_tables(file),
        _ => None,
    }
}

fn of_stamp(file: &mut [u8]) -> Option<()> {
    let checksum = crc32c(file.get(12..24 + get(file, 16)?)?);
    set(file, 8, checksum)
}

fn of_tables(file: &mut [u8]) -> Option<()> {
    let mut at = 104;
    for (table, row_bytes) in [44, 12, 8, 72].into_iter().enumerate() {
        let rows = get(file, 72 + 4 * table)?;
        for first in (0..rows).step_by(128) {
            let end = at + (rows - first).min(128) * row_bytes;
            let checksum = crc32c_of_parts([&(at as u64).to_le_bytes()[..], file.get(at..end)?]);
            set(file, end, checksum)?;
            at = end + 4;
        }
    }
    Some(())
}
