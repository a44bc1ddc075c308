//! Batches and compressed bodies.

use std::io::Write;
use std::time::Duration;

use apogeemq_protocol::batch::{
    Attributes, Batch, Codec, Compressed, Entry, Lifetime, Origin, Run, RunBuilder, Terms,
    Transaction,
};
use apogeemq_protocol::limits::MessageLimits;
use apogeemq_protocol::{MessageId, Timestamp};

use super::{Parser, Samples, Shape, checksums, remoting};

const CODECS: [Codec; 3] = [Codec::Lz4, Codec::Zstd, Codec::Zlib];
const ORIGIN: Origin<'_> = Origin { topic: "t", queue: 1, offset: 2, attempts: 3, reason: "why" };
const EXPANSION_LIMIT: usize = 64 << 10;

pub const BATCH: Parser = Parser {
    name: "batch",
    shape: Shape::Binary,
    samples: batch_samples,
    check: batch,
    memory_kib: 64,
};

fn batch_samples() -> Samples {
    let lifetime = Some(Lifetime::For(Duration::from_secs(9)));
    let full = Attributes {
        born_at: Timestamp(1_700_000_000_000),
        compressed: Some(Compressed { codec: Codec::Zlib, plain_bytes: 300 }),
        tag: Some("paid"),
        order_key: Some("é"),
        keys: &["one".into(), "two".into()],
        properties: &[("region".into(), "eu".into())],
        transaction: Some(Transaction { group: "shop", check_after: Some(Duration::from_secs(6)) }),
        terms: Terms { priority: 9, persistent: false, lifetime },
    };
    let (mut rich, mut plain) = (RunBuilder::default(), RunBuilder::default());
    rich.push(&"order-17".parse().unwrap(), &full, &pack(Codec::Zlib, &[7; 300]));
    for body in ["", "a", "bc"] {
        plain.push(&MessageId::from_bytes([7; 16]), &Attributes::default(), body.as_bytes());
    }
    let runs = [rich, plain].map(|run| run.finish().unwrap());
    [&runs[..], &runs[..1], &[remoting::posted_run()]]
        .map(|runs| Batch::from_runs(runs).bytes().to_vec())
        .into()
}

/// A batch is its runs, a run is its slices, and a checked message survives being copied and served.
fn batch(input: &[u8]) -> bool {
    let mut bytes = input.to_vec();
    checksums::of_prefixed(&mut bytes);
    let Ok(batch) = Batch::parse(bytes.into()) else { return false };
    assert_eq!(Batch::from_runs(batch.runs()), batch);
    let is_checked = batch.check_messages(&MessageLimits::default()).is_ok();
    for run in batch.runs() {
        let singles = Vec::from_iter(run.clone().into_singles());
        assert_eq!(singles.len(), run.count() as usize);
        for (skip, single) in (0..).zip(&singles).take(8) {
            assert_eq!(run.slice(skip, 1, 0).as_ref(), Some(single));
            let (entry, body) = single.first();
            // An entry that has not been checked is read too, by the SDK and by `apogee store`.
            let (said, mut copy) = (all_that_is_said(&entry), RunBuilder::default());
            assert!(run.may_have_terms() || entry.terms() == Terms::default());
            if is_checked {
                copy.push_copy(&entry, &ORIGIN, body);
                let copy: Run = copy.finish().unwrap();
                assert_eq!(all_that_is_said(&copy.first().0), said);
                assert_eq!((copy.first().0.origin(), copy.first().1), (Some(ORIGIN), body));
                remoting::serve(&copy, |record| assert_eq!(record.born_at, entry.born_at().0));
            }
        }
    }
    is_checked
}

fn all_that_is_said(entry: &Entry<'_>) -> String {
    let (keys, properties) = (Vec::from_iter(entry.keys()), Vec::from_iter(entry.properties()));
    let texts = (entry.tag(), entry.order_key(), keys, properties, entry.remoting());
    let expiry = entry.terms().expiry(Timestamp(1 << 50), 0);
    let numbers = (entry.born_at(), entry.compressed(), entry.terms(), expiry);
    format!("{:?}", (entry.id(), entry.transaction(), texts, numbers))
}

/// The codec, the stated size in four bytes, and the body.
pub const COMPRESSED: Parser = Parser {
    name: "compressed_body",
    shape: Shape::Binary,
    samples: || {
        let plain = b"order 17 paid; ".repeat(200);
        let sample = |(number, codec), stated: u32| {
            [&[number], &stated.to_le_bytes()[..], &pack(codec, &plain)].concat()
        };
        (0u8..).zip(CODECS).flat_map(|codec| [sample(codec, 0), sample(codec, 3000)]).collect()
    },
    check: compressed,
    // An LZ4 frame may ask for blocks of 8 MiB, on either side of the decoder.
    memory_kib: 17 << 10,
};

pub fn pack(codec: Codec, plain: &[u8]) -> Vec<u8> {
    match codec {
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Zstd => zstd::bulk::compress(plain, 1).unwrap(),
        _ => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
    }
}

/// A body expands to what it states and no further than the limit, and to the same if it states the truth.
fn compressed(input: &[u8]) -> bool {
    let (Some(plain_bytes), Some(packed)) = (checksums::get(input, 1), input.get(5..)) else {
        return false;
    };
    let codec = CODECS[usize::from(input[0]) % CODECS.len()];
    let expand = |plain_bytes, limit| Compressed { codec, plain_bytes }.expand(packed, limit).ok();
    let Some(plain) = expand(plain_bytes, EXPANSION_LIMIT) else { return false };
    assert!([Compressed::UNSTATED, plain.len()].contains(&plain_bytes));
    assert!(plain.len() <= EXPANSION_LIMIT);
    if let Some(less) = plain.len().checked_sub(1) {
        assert_eq!(expand(plain_bytes, less), None);
        assert_eq!(expand(plain.len(), plain.len()), Some(plain));
    }
    true
}
