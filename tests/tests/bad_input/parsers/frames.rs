//! How connections open, and the frames of both protocols.

use std::fmt::Debug;

use apogeemq_protocol::frame::{Frame, FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::{VERSIONS, welcome};
use apogeemq_protocol::limits::DEFAULT_MAX_FRAME_BYTES;
use apogeemq_protocol::login::{Claim, Credentials, Verdict, log_in};
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::wire::{self, Request, Response, request, response};
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio_util::codec::Decoder;

use super::{Parser, Samples, Shape, samples};

pub const OPENING: Parser = Parser {
    name: "opening",
    shape: Shape::Binary,
    samples: || {
        samples([&b"APMQ\0\x01\0\x09"[..], &[&b"APMU\0\0\0\x01\x03ann"[..], &[1; 48]].concat()])
    },
    check: opening,
    memory_kib: 80,
};

/// Nobody gets in without the secret, on either side.
fn opening(input: &[u8]) -> bool {
    let peer = || tokio::io::join(input, Vec::new());
    let as_client = log_in(&mut peer(), &Credentials::new("ann", "secret")).now_or_never().unwrap();
    assert!(!matches!(as_client, Ok(Verdict::Accepted)));

    let mut peer = peer();
    let Ok(opening) = welcome(&mut peer).now_or_never().unwrap() else { return false };
    assert!(VERSIONS.contains(&opening.version));
    assert_eq!(peer.writer()[4..6], opening.version.to_be_bytes());
    let claim = opening.logs_in.then(|| Claim::hear(&mut peer).now_or_never().unwrap());
    claim.is_none_or(|claim| claim.inspect(|it| assert!(!it.proves(&"secret".into()))).is_ok())
}

pub const NATIVE: Parser = Parser {
    name: "native_frames",
    shape: Shape::Binary,
    samples: native_samples,
    check: |input| {
        native(input, || FrameDecoder::requests(DEFAULT_MAX_FRAME_BYTES))
            | native(input, FrameDecoder::responses)
    },
    memory_kib: 16,
};

fn native_samples() -> Samples {
    let targets = vec![wire::Target { topic_id: 3, ..Default::default() }; 2];
    let send = request::Kind::Send(wire::Send { targets, ..Default::default() });
    let route = request::Kind::GetRoute(wire::GetRoute { topic: "orders".into(), create: true });
    let requests = [(send, "a batch"), (route, "")].map(|(kind, attachment)| Frame {
        header: Request { id: 1, catalog_version: 300, kind: Some(kind) },
        attachment: attachment.into(),
    });
    let sent = response::Kind::Sent(wire::Sent { offsets: vec![7, 1 << 40], ..Default::default() });
    let responses = [Frame { header: Response::to(1, sent), attachment: Bytes::new() }];
    vec![encoded(&requests), encoded(&responses)]
}

fn encoded(frames: &[Frame<impl prost::Message>]) -> Vec<u8> {
    let (mut queue, mut bytes) = (FrameQueue::default(), Vec::new());
    frames.iter().for_each(|it| queue.push(&it.header, std::slice::from_ref(&it.attachment)));
    queue.write_all(&mut bytes).now_or_never().unwrap().unwrap();
    bytes
}

/// The frames do not depend on how the bytes arrive, and come back from their encoding.
fn native<H>(input: &[u8], decoder: impl Fn() -> FrameDecoder<H>) -> bool
where
    H: prost::Message + Default + PartialEq + Debug,
{
    let read = |bytes: &[u8], step| {
        let (mut decoder, mut buffer, mut frames) = (decoder(), BytesMut::new(), Vec::new());
        for arrived in bytes.chunks(step) {
            buffer.extend_from_slice(arrived);
            while let Some(frame) = decoder.decode(&mut buffer).transpose() {
                let Ok(frame) = frame else { return (frames, false) };
                frames.push(frame);
            }
        }
        (frames, buffer.is_empty())
    };
    let (frames, is_whole) = read(input, usize::MAX);
    let (in_pieces, _) = read(input, 7);
    // By their encodings, since a float that is no number differs from itself.
    assert_eq!(encoded(&in_pieces), encoded(&frames));
    assert_eq!(encoded(&read(&encoded(&frames), usize::MAX).0), encoded(&frames));
    is_whole
}

pub const REMOTING: Parser = Parser {
    name: "remoting_frames",
    shape: Shape::Text,
    samples: || {
        let mut send = Command::new(310).with("b", "orders").with("i", "TAGS\u{1}é\u{2}");
        (send.opaque, send.remark) = (17, "\"why\"".into());
        let loose = br#"{"code":11,"x":[{}],"language":9,"extFields":{"a":-1,"b":true,"c":null}}"#;
        vec![
            send.clone().with_body("body").encode().concat(),
            send.binary().one_way().encode().concat(),
            [&[0; 7][..], &[loose.len() as u8], loose].concat(),
        ]
    },
    check: |input| {
        // Also with the header's length mended, since a change to JSON seldom keeps that.
        let header = input.get(8..).unwrap_or_default();
        let mended = [&(header.len() as u64).to_be_bytes(), header].concat();
        remoting(input.into()) | remoting(mended)
    },
    memory_kib: 16,
};

/// A command comes back from its encoding, and its answer has its opaque.
fn remoting(frame: Vec<u8>) -> bool {
    let Ok(command) = Command::parse(frame.into()) else { return false };
    let again = |command: &Command| Command::parse_from_broker(command.encode().concat().into());
    assert_eq!(again(&command).as_ref(), Ok(&command));
    let answer = again(&Command::error(1, &command.remark).answering(&command)).unwrap();
    assert!(answer.is_response() && answer.opaque == command.opaque);
    true
}
