//! What RocketMQ's frames carry: bodies in its JSON dialect, posted messages and served records.

use std::net::{Ipv6Addr, SocketAddr};

use apogeemq_protocol::batch::{Batch, Run, RunBuilder};
use apogeemq_protocol::limits::MessageLimits;
use apogeemq_protocol::remoting::{
    Command, Language, Posted, Recipient, Record, Served, Timing, batch_entries, dialect,
    properties, sys_flag,
};
use apogeemq_protocol::{Handle, MessageId, Timestamp};
use serde_json::Value;

use super::{Parser, Shape, samples};

const HOST: SocketAddr = SocketAddr::new(std::net::IpAddr::V6(Ipv6Addr::LOCALHOST), 9);
const NOW: Timestamp = Timestamp(1_700_000_000_000);
const PROPERTIES: &str = "UNIQ_KEY\u{1}7F00000100\u{2}TAGS\u{1}paid\u{2}KEYS\u{1}a b\u{2}region\u{1}eu\u{2}\
                          PGROUP\u{1}shop\u{2}CHECK_IMMUNITY_TIME_IN_SECONDS\u{1}6\u{2}TIMER_DELAY_SEC\u{1}90";

pub const DIALECT: Parser = Parser {
    name: "json_dialect",
    shape: Shape::Text,
    samples: || {
        samples([
            r#"{"brokerAddrs":{0:"a:1",-1:"b\"\\\u00e9"},"offsetTable":{{"queueId":3,"topic":"t"}:[-7,1.5,null]}}"#,
            r#"{"a-b":[{"n":1}],"c":{"$ref":"$.a\\-b[0]"},"d":[{"$ref":"$"},{"$ref":"$.none"}]}"#,
            r#" { "plain" : [ true , "json" , 1e3 , { } ] } "#,
        ])
    },
    check: dialect,
    // References multiply values, up to the limit that is given.
    memory_kib: 4 << 10,
};

/// Plain JSON means what it means to `serde_json`, and a tree comes back from its text.
fn dialect(input: &[u8]) -> bool {
    let plain = serde_json::from_slice::<Value>(input).ok();
    let tree = match dialect::parse_up_to::<Value>(input, 2000) {
        Ok(tree) => tree,
        Err(error) => {
            let is_over_a_limit =
                ["too deeply", "too much"].map(|it| error.to_string().contains(it));
            assert!(plain.is_none() || is_over_a_limit.contains(&true), "{error}");
            return false;
        }
    };
    let has_references = |tree: &Value| tree.to_string().contains("$ref");
    assert!(plain.is_none_or(|plain| has_references(&plain) || plain == tree));
    let text = dialect::write(&tree, &["brokerAddrs", "offsetTable"]);
    if let (false, Ok(again)) = (has_references(&tree), dialect::read(&text)) {
        assert_eq!(leaves(&again), leaves(&tree));
    }
    true
}

/// A key may come back in another spelling, and a float with another last digit.
fn leaves(tree: &Value) -> std::collections::BTreeSet<String> {
    match tree {
        Value::Object(pairs) => pairs.values().flat_map(leaves).collect(),
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        scalar => (!scalar.is_f64()).then(|| scalar.to_string()).into_iter().collect(),
    }
}

/// The low byte of `sysFlag`, and the properties.
pub const POSTED: Parser = Parser {
    name: "posted_message",
    shape: Shape::Text,
    samples: || {
        samples(["\0", "\x04", "\x02DELAY\u{1}3\u{2}"].map(|flag| flag.to_owned() + PROPERTIES))
    },
    check: posted,
    memory_kib: 256,
};

fn message(sys_flag: i32, properties: &str) -> Posted<'_> {
    let (born_at, born_host) = (NOW, HOST);
    Posted { flag: 5, sys_flag, born_at, born_host, is_batched: false, properties, body: b"body" }
}

fn stored(message: &Posted<'_>, timing: Timing) -> Run {
    let mut run = RunBuilder::default();
    message.push(&mut run, timing, || MessageId::from_bytes([7; 16]));
    run.finish().unwrap()
}

pub fn posted_run() -> Run {
    stored(&message(sys_flag::MULTI_TAG, PROPERTIES), Timing::At(NOW))
}

/// What is taken makes a well-formed entry, and is served with its body, flag and tag.
fn posted(input: &[u8]) -> bool {
    let Some((&bits, Ok(text))) = input.split_first().map(|it| (it.0, str::from_utf8(it.1))) else {
        return false;
    };
    let message = message(bits.into(), text);
    let Ok(timing) = message.check(&MessageLimits::default(), NOW) else { return false };
    let run = stored(&message, timing);
    let roomy = MessageLimits { max_attribute_bytes: 33 << 10, ..MessageLimits::default() };
    Batch::from_runs(std::slice::from_ref(&run)).check_messages(&roomy).unwrap();
    let tag = |text| properties::pairs(text).filter(|it| it.0 == properties::TAGS).last();
    serve(&run, |record| {
        assert_eq!((record.body, record.flag), (message.body, message.flag));
        let is_whole = properties::get(record.properties, properties::INCOMPLETE).is_none();
        let served = properties::get(record.properties, properties::TAGS);
        assert!(!is_whole || served == tag(text).map(|it| it.1));
    });
    true
}

/// Shows `look` the record in which a Java client gets the first message of `run`.
pub fn serve(run: &Run, look: impl FnOnce(&Record<'_>)) {
    let (mut request, (entry, body), mut bytes) = (Command::new(11), run.first(), Vec::new());
    request.language = Language::JAVA;
    let (queue, offset, handle, checks) = (1, 2, Handle(3), None);
    let served = Served { entry, body, topic: "t", queue, offset, handle, stored_at: NOW, checks };
    served.put(&Recipient::of(&request, "c", HOST), &mut String::new(), &mut bytes);
    let mut rest = &bytes[..];
    let record = Record::take(&mut rest).unwrap();
    assert!(rest.is_empty() && record.is_intact(&bytes));
    assert!(record.properties.len() <= properties::MAX_BYTES);
    look(&record);
}

pub const RECORDS: Parser = Parser {
    name: "remoting_records",
    shape: Shape::Binary,
    samples: || {
        let mut records = Vec::new();
        serve(&posted_run(), |record| {
            record.put(&mut records);
            Record { topic: &"t".repeat(130), properties: "", ..*record }.put(&mut records);
        });
        let entry = [&[0; 16][..], b"\0\0\0\x04body\0\x03a\x01b"].concat();
        vec![records, entry.repeat(2)]
    },
    check: records,
    memory_kib: 16,
};

/// The records that `apogee import` reads come back from their encoding, and a batch's entries do not overlap.
fn records(input: &[u8]) -> bool {
    let mut rest = input;
    while let Some(record) = Record::take(&mut rest) {
        let mut bytes = Vec::new();
        record.put(&mut bytes);
        assert_eq!(Record::take(&mut &bytes[..]), Some(record));
        if rest.is_empty() {
            return true;
        }
    }
    let size = |(_, body, properties): (i32, &[u8], &str)| 22 + body.len() + properties.len();
    let sizes: Option<usize> = batch_entries(input).map(|entry| entry.map(size)).sum();
    sizes.inspect(|sizes| assert_eq!(*sizes, input.len())).is_some()
}
