use super::*;
use crate::{MessageId, Timestamp};

fn run_of(bodies: &[&[u8]], attributes: &Attributes<'_>) -> Run {
    let mut builder = RunBuilder::default();
    for (n, body) in bodies.iter().enumerate() {
        builder.push(&MessageId::from_bytes([n as u8; 16]), attributes, body);
    }
    builder.finish().unwrap()
}

fn bodies(run: &Run) -> Vec<&[u8]> {
    run.messages().map(|(_, body)| body).collect()
}

const TRANSACTION: Transaction<'_> =
    Transaction { group: "shop", check_after: Some(std::time::Duration::from_secs(9)) };

fn full_batch() -> Batch {
    let attributes = Attributes {
        born_at: Timestamp(1_700_000_000_000),
        compressed: Some(Compressed { codec: Codec::Zstd, plain_bytes: 900 }),
        tag: Some("paid"),
        order_key: Some("customer-1"),
        keys: &["a".into(), "订单".into()],
        properties: &[("region".into(), "eu".into()), ("empty".into(), String::new())],
        transaction: Some(TRANSACTION),
        terms: Default::default(),
    };
    Batch::from_runs(&[
        run_of(&[b"one", b""], &attributes),
        run_of(&[b"three"], &Attributes::default()),
    ])
}

#[test]
fn every_attribute_comes_back() {
    let batch = full_batch();
    assert_eq!(batch.check_messages(&MessageLimits::default()), Ok(()));
    assert_eq!(batch.message_count(), 3);
    let (entry, body) = batch.runs()[0].messages().nth(1).unwrap();
    assert_eq!((entry.id(), body), (MessageId::from_bytes([1; 16]), &b""[..]));
    assert_eq!(entry.born_at(), Timestamp(1_700_000_000_000));
    assert_eq!(entry.compressed(), Ok(Some(Compressed { codec: Codec::Zstd, plain_bytes: 900 })));
    assert_eq!((entry.tag(), entry.order_key()), (Some("paid"), Some("customer-1")));
    assert_eq!(entry.keys().collect::<Vec<_>>(), ["a", "订单"]);
    assert_eq!(entry.properties().collect::<Vec<_>>(), [("region", "eu"), ("empty", "")]);
    assert_eq!(entry.transaction(), Some(TRANSACTION));
    assert_eq!(batch.runs()[1].first().0.tag(), None);
}

#[test]
fn limits_count_the_plain_body_and_the_text_of_attributes() {
    let check = |max_body_bytes, max_attribute_bytes| {
        full_batch().check_messages(&MessageLimits { max_body_bytes, max_attribute_bytes })
    };
    assert_eq!(check(900, 34), Ok(()));
    assert_eq!(check(899, 34), Err(TooLarge::Body { size: 900, limit: 899 }.into()));
    assert_eq!(check(900, 33), Err(TooLarge::Attributes { size: 34, limit: 33 }.into()));
}

#[test]
fn any_stretch_of_a_run_is_a_run() {
    let all: [&[u8]; 4] = [b"a", b"", &[7; 300], b"dd"];
    let run = run_of(&all, &Attributes::default());
    for skip in 0..4 {
        for count in 1..6 {
            let slice = run.slice(skip as u32, count as u32, usize::MAX).unwrap();
            let copy = Batch::from_runs(&[slice]);
            assert_eq!(bodies(&copy.runs()[0]), all[skip..(skip + count).min(4)]);
        }
    }
    assert_eq!(run.slice(4, 1, usize::MAX), None);
    assert_eq!(bodies(&run.slice(0, 9, 100).unwrap()), all[..2]);
    assert_eq!(bodies(&run.slice(2, 9, 1).unwrap()), all[2..3]);
    let singles: Vec<Run> = run.clone().into_singles().collect();
    assert_eq!(singles, (0..4).map(|n| run.slice(n, 1, 0).unwrap()).collect::<Vec<_>>());
}

#[test]
fn every_changed_or_missing_byte_is_noticed() {
    let good = full_batch().bytes().clone();
    for at in 0..good.len() {
        let mut bad = good.to_vec();
        bad[at] ^= 0x10;
        assert_eq!(Batch::parse(bad.into()), Err(BatchError::Checksum));
        assert!(Batch::parse(good.slice(..at)).is_err());
    }
}

#[test]
fn nonsense_under_a_good_checksum_is_refused_or_readable() {
    let good = full_batch().bytes().clone();
    let mut rng = fastrand::Rng::with_seed(7);
    let (mut refused, mut accepted) = (0, 0);
    for _ in 0..20_000 {
        let mut bytes = good.to_vec();
        for _ in 0..rng.u8(1..4) {
            bytes[rng.usize(4..good.len())] = rng.u8(..);
        }
        let checksum = crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        let Ok(batch) = Batch::parse(bytes.into()) else {
            refused += 1;
            continue;
        };
        let checked = batch.check_messages(&MessageLimits::default()).is_ok();
        accepted += usize::from(checked);
        for run in batch.runs() {
            assert_eq!(run.messages().count(), run.count() as usize);
            for entry in run.entries() {
                let _ = (entry.id(), entry.tag(), entry.keys().count(), entry.properties().count());
                assert!(entry.compressed().is_ok() || !checked);
            }
        }
    }
    assert!(refused > 1000 && accepted > 1000, "{refused} refused, {accepted} accepted");
}

#[test]
fn a_copy_keeps_its_fields_and_has_one_origin_that_no_client_may_send() {
    let copy_of = |run: &Run, origin: &Origin<'_>| {
        let ((entry, body), mut copy) = (run.first(), RunBuilder::default());
        copy.push_copy(&entry, origin, body);
        copy.finish().unwrap()
    };
    let (mut sent, id) = (RunBuilder::default(), crate::MessageId::from_bytes([7; 16]));
    sent.push(&id, &Attributes { tag: Some("paid"), ..Attributes::default() }, b"body");
    let first = Origin { topic: "orders", queue: 3, offset: 1 << 40, attempts: 1, reason: "busy" };
    let second = Origin { attempts: 2, reason: "", ..first };

    let run = copy_of(&copy_of(&sent.finish().unwrap(), &first), &second);
    let (entry, body) = run.first();
    assert_eq!(
        (entry.id(), entry.tag(), entry.origin(), body),
        (id, Some("paid"), Some(second), &b"body"[..])
    );
    let checked = Batch::from_runs(&[run]).check_messages(&MessageLimits::default());
    assert_eq!(checked, Err(BatchError::Unsupported("field kind", 255)));
}
