//! The spool of the SDK's outbox, as `docs/outbox.md` has it.

use apogeemq_client::outbox::probe::read_spool;
use apogeemq_protocol::checksum::crc32c;

use super::{Parser, Shape, checksums, protobuf, scratch};

const FILE: &[u8] = include_bytes!("../../../fuzz/samples/spool");
const HEADER_BYTES: usize = 32;

/// A list that has the changes and then the batches of each frame.
pub const SPOOL: Parser = Parser {
    name: "outbox_spool",
    shape: Shape::Protobuf,
    samples: || {
        let (mut rest, mut parts) = (&FILE[HEADER_BYTES..], Vec::new());
        while let Some(header) = rest.split_off(..16) {
            let lengths = [0, 4].map(|at| checksums::get(header, at).unwrap());
            parts.extend(lengths.map(|length| rest.split_off(..length).unwrap()));
        }
        // What only a cluster brings about: message 2 is in a batch, 1 is set aside and 0 is removed.
        let opened = b"\x1a\x12\x0a\x05\x0a\x01p\x10\x01\x12\x01a\x18\x01\x22\x01\x02\x2a\x01\x00";
        let judged = b"\x12\x07\x08\x01\x12\x03\x0a\x01x\x2a\x01\x00";
        vec![
            protobuf::list(&parts),
            protobuf::list([&parts[..], &[opened, &[], judged, &[]]].concat()),
        ]
    },
    check: spool,
    memory_kib: 256,
};

/// Salvage changes nothing of a sound spool, and leaves any other sound.
fn spool(input: &[u8]) -> bool {
    let mut file = FILE[..HEADER_BYTES].to_vec();
    for [changes, batches] in protobuf::items(input).as_chunks().0 {
        let body = [&changes[..], batches].concat();
        let header =
            [changes.len() as u32, batches.len() as u32, crc32c(&body)].map(u32::to_le_bytes);
        let header = header.as_flattened();
        file.extend([header, &crc32c(header).to_le_bytes(), &body].concat());
    }
    let index = checksums::get(FILE, 12).unwrap();
    let dir = scratch::folder(&[(format!("{index:020}.spool"), file)]);
    let sound = read_spool(dir.path(), false).ok();
    let salvaged = read_spool(dir.path(), true).unwrap();
    assert!(sound.as_ref().is_none_or(|sound| *sound == salvaged));
    assert_eq!(read_spool(dir.path(), false).unwrap(), salvaged);
    sound.is_some_and(|messages| !messages.is_empty())
}
