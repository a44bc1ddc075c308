use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;

use bytes::Bytes;

use super::*;
use crate::batch::{Attributes, Batch, Codec, Compressed, Run, RunBuilder};
use crate::limits::MessageLimits;
use crate::{Handle, MessageId, Timestamp};

const NOW: Timestamp = Timestamp(1_000_000);

fn host() -> SocketAddr {
    "10.0.0.1:10911".parse().unwrap()
}

fn framed(header: &str) -> Bytes {
    let lengths = [header.len() as u32 + 8, header.len() as u32].map(u32::to_be_bytes);
    [&lengths[0][..], &lengths[1], header.as_bytes(), b"body"].concat().into()
}

fn posted<'a>(properties: &'a str, sys_flag: i32, body: &'a [u8]) -> Posted<'a> {
    Posted {
        flag: 7,
        sys_flag,
        born_at: Timestamp(5),
        born_host: host(),
        is_batched: false,
        properties,
        body,
    }
}

fn stored(posted: Posted<'_>) -> Run {
    let (mut run, limits) = (RunBuilder::default(), MessageLimits::default());
    posted.push(&mut run, posted.check(&limits, NOW).unwrap(), || MessageId::from_bytes([1; 16]));
    let run = run.finish().unwrap();
    Batch::from_runs(std::slice::from_ref(&run)).check_messages(&limits).unwrap();
    run
}

/// Its `sysFlag`, body and properties, as a client in `language` reads them.
fn read(run: &Run, language: Language) -> (i32, Vec<u8>, BTreeMap<String, String>) {
    let ((entry, body), mut bytes) = (run.first(), Vec::new());
    let served = Served {
        entry,
        body,
        topic: "orders",
        queue: 3,
        offset: 9,
        handle: Handle(11),
        stored_at: NOW,
        checks: None,
    };
    let mut request = Command::new(0);
    request.language = language;
    served.put(&Recipient::of(&request, "c", host()), &mut String::new(), &mut bytes);
    let record = Record::take(&mut &bytes[..]).unwrap();
    assert_eq!((record.topic, record.queue, record.offset, record.handle), ("orders", 3, 9, 11));
    let pairs =
        properties::pairs(record.properties).map(|(name, value)| (name.into(), value.into()));
    (record.sys_flag, record.body.into(), pairs.collect())
}

#[test]
fn a_command_survives_both_encodings() {
    let command = Command::error(17, "no \"such\" 主题")
        .with("i", "a\u{1}b\u{2}")
        .with("e", -1)
        .with_body("body");
    for command in [command.clone(), command.binary().one_way()] {
        assert_eq!(Command::parse(command.encode().concat().into()), Ok(command));
    }
}

#[test]
fn a_json_header_may_have_numbers_nulls_and_keys_that_are_not_known() {
    let header = r#"{"code":310,"x":[{}],"language":"CPP","remark":null,"extFields":{"e":3,"m":"1","n":null}}"#;
    let command = Command::parse(framed(header)).unwrap();
    assert_eq!(
        (command.code, command.language, &command.body[..]),
        (310, Language::CPP, &b"body"[..])
    );
    let fields = &command.fields;
    assert_eq!((fields.number("e"), fields.flag("m"), fields.get("n")), (Ok(3), Some(true), None));
    assert_eq!(fields.number::<u32>("n").unwrap_err().to_string(), "the field `n` is missing");
}

#[test]
fn mangled_bytes_never_panic_a_parser() {
    let (command, mut rng) =
        (Command::new(10).with("topic", "orders"), fastrand::Rng::with_seed(1));
    let mut record = Vec::new();
    let run = stored(posted("TAGS\u{1}a", 0, b"body"));
    let (entry, body) = run.first();
    Served {
        entry,
        body,
        topic: "t",
        queue: 0,
        offset: 0,
        handle: Handle(0),
        stored_at: NOW,
        checks: None,
    }
    .put(&Recipient::of(&command, "c", host()), &mut String::new(), &mut record);
    let (samples, mut taken) =
        ([command.encode().concat(), command.binary().encode().concat(), record], 0);
    for _ in 0..20_000 {
        let mut bytes = rng.choice(&samples).unwrap().clone();
        let at = rng.usize(..bytes.len());
        if rng.bool() {
            bytes[at] = rng.u8(..)
        } else {
            bytes.truncate(at)
        }
        taken += usize::from(Record::take(&mut &bytes[..]).is_some())
            + batch_entries(&bytes).flatten().count();
        taken += usize::from(Command::parse(bytes.into()).is_ok());
    }
    assert!((1..20_000).contains(&taken));
}

#[test]
fn the_sdk_sees_the_applications_properties_and_stock_clients_see_all() {
    let sent = "UNIQ_KEY\u{1}abc\u{2}TAGS\u{1}paid\u{2}KEYS\u{1}k1 k2\u{2}WAIT\u{1}true\u{2}DELAY\u{1}2\u{2}total\u{1}17";
    let run = stored(posted(sent, 0, b"body"));
    let entry = run.first().0;
    assert_eq!((entry.id().to_string(), entry.tag()), ("abc".into(), Some("paid")));
    assert!(entry.keys().eq(["k1", "k2"]) && entry.properties().eq([("total", "17")]));

    let added = "CLUSTER\u{1}c\u{2}MSG_REGION\u{1}DefaultRegion\u{2}TRACE_ON\u{1}true\u{2}REAL_TOPIC\u{1}orders\u{2}REAL_QID\u{1}3";
    let all = properties::pairs(sent).chain(properties::pairs(added));
    assert_eq!(
        read(&run, Language::JAVA).2,
        all.map(|(name, value)| (name.into(), value.into())).collect()
    );
}

#[test]
fn a_delay_level_goes_before_a_timer_and_a_past_time_is_now() {
    let timing = |text: &str| {
        let text = text.replace('=', "\u{1}").replace(' ', "\u{2}");
        posted(&text, 0, b"").check(&MessageLimits::default(), NOW).ok()
    };
    assert_eq!(timing("TIMER_DELAY_MS=5 DELAY=3"), Some(Timing::Level(3)));
    assert_eq!(
        timing("DELAY=0 TIMER_DELAY_MS=5 TIMER_DELAY_SEC=2"),
        Some(Timing::At(Timestamp(1_002_000)))
    );
    assert_eq!(timing("TIMER_DELIVER_MS=7"), Some(Timing::Now));
    assert_eq!((timing("DELAY=soon"), timing("TIMER_DELAY_SEC=99999999999")), (None, None));
}

#[test]
fn a_body_is_expanded_only_for_a_client_that_lacks_its_codec() {
    let (plain, bits) = (vec![7; 5000], sys_flag::COMPRESSED | sys_flag::ZSTD);
    let packed = zstd::encode_all(&plain[..], 0).unwrap();
    let run = stored(posted("", bits, &packed));
    assert_eq!(
        [Language::JAVA, Language::GO].map(|it| read(&run, it)).map(|it| (it.0, it.1)),
        [(bits, packed), (0, plain.clone())]
    );

    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&plain).unwrap();
    let run = stored(posted("", sys_flag::COMPRESSED, &zlib.finish().unwrap()));
    let (entry, body) = run.first();
    let compressed = entry.compressed().unwrap().unwrap();
    assert_eq!(compressed, Compressed { codec: Codec::Zlib, plain_bytes: Compressed::UNSTATED });
    assert_eq!(compressed.expand(body, 5000).unwrap(), plain);
    assert!(compressed.expand(body, 4999).is_err());
    assert_eq!(stored(posted("", sys_flag::COMPRESSED, b"plain")).first().0.compressed(), Ok(None));
}

#[test]
fn an_empty_body_takes_up_bytes_for_java() {
    let mut run = RunBuilder::default();
    posted("", 0, b"").push(&mut run, Timing::Now, || MessageId::from_bytes([1; 16]));
    let run = run.finish().unwrap();
    let (bits, body, _) = read(&run, Language::JAVA);
    assert_eq!(bits, sys_flag::COMPRESSED | sys_flag::ZLIB);
    let compressed = Compressed { codec: Codec::Zlib, plain_bytes: Compressed::UNSTATED };
    assert!(!body.is_empty() && compressed.expand(&body, 100).unwrap().is_empty());
    assert!(read(&run, Language::GO).1.is_empty());
}

#[test]
fn properties_that_rocketmq_cannot_carry_are_left_out_and_forge_nothing() {
    let properties = [("a", "b\u{2}TAGS\u{1}forged"), ("big", &"x".repeat(32_000)), ("ok", "1")];
    let properties = properties.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut run = RunBuilder::default();
    run.push(
        &MessageId::from_bytes([1; 16]),
        &Attributes { tag: Some("paid"), properties: &properties, ..Attributes::default() },
        b"",
    );
    let read = read(&run.finish().unwrap(), Language::JAVA).2;
    assert_eq!([&read["TAGS"], &read["ok"], &read[properties::INCOMPLETE]], ["paid", "1", "true"]);
    assert!(!read.contains_key("a") && !read.contains_key("big"));
}
