//! A nameserver's Raft log, the commands in it, and the image of its catalog.

use apogeemq_nameserver::probe::{image_after_log, image_again};
use apogeemq_protocol::checksum::crc32c_of_parts;
use prost::encoding::{decode_varint, encode_varint};

use super::{Parser, Shape, checksums, protobuf, scratch};

const FILE: &[u8] = include_bytes!("../../../fuzz/samples/catalog.raft");
const HEADER_BYTES: usize = 24;

/// A list of the bodies of the file's records.
pub const LOG: Parser = Parser {
    name: "raft_log",
    shape: Shape::Protobuf,
    samples: || {
        let mut rest = &FILE[HEADER_BYTES..];
        let body = || Some(&rest.split_off(..8 + checksums::get(rest, 0)?)?[8..]);
        vec![protobuf::list(std::iter::from_fn(body))]
    },
    check: log,
    memory_kib: 1 << 10,
};

fn image_after(file: &[u8], base: Option<&[u8]>) -> Option<Vec<u8>> {
    image_after_log(scratch::folder(&[("catalog.raft", file)]).path(), base)
}

/// Whatever the commands, the catalog that they make can be taken up from a snapshot.
fn log(input: &[u8]) -> bool {
    let mut file = FILE[..HEADER_BYTES].to_vec();
    for body in protobuf::items(input) {
        let length = (body.len() as u32).to_le_bytes();
        file.extend(
            [&length[..], &crc32c_of_parts([&length[..], &body]).to_le_bytes(), &body].concat(),
        );
    }
    // All of it counts as synced, and then the input as it is for a tail that was not.
    let synced = file.len() as u32;
    checksums::set(&mut file, 12, synced);
    let checksum = crc32c_of_parts([&file[..HEADER_BYTES - 4]]);
    checksums::set(&mut file, HEADER_BYTES - 4, checksum);
    file.extend(input.iter().take(64));
    let Some(image) = image_after(&file, None) else { return false };
    assert!(image_again(&image) == Some(image), "its snapshot would not come back");
    true
}

/// A list of the image's items.
pub const IMAGE: Parser = Parser {
    name: "catalog_image",
    shape: Shape::Protobuf,
    samples: || {
        let image = image_after(FILE, None).expect("the recorded log is read");
        let mut rest = &image[..];
        let item = || {
            let length = decode_varint(&mut rest).ok()?;
            rest.split_off(..length as usize)
        };
        vec![protobuf::list(std::iter::from_fn(item))]
    },
    check: image,
    memory_kib: 1 << 10,
};

/// What is taken up comes back from its own image, and takes the recorded commands or refuses them.
fn image(input: &[u8]) -> bool {
    let mut image = Vec::new();
    for item in protobuf::items(input) {
        encode_varint(item.len() as u64, &mut image);
        image.extend(item);
    }
    let Some(own) = image_again(&image) else { return false };
    assert!(image_again(&own).as_ref() == Some(&own), "it did not come back");
    assert!(image_after(FILE, Some(&image)).is_some());
    true
}
