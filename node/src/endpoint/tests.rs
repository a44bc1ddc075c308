use apogeemq_protocol::frame::FrameDecoder;
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::transport::{Dialer, Pending};
use apogeemq_protocol::wire::response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::*;
use crate::{ReadLimits, RequestReader, Tcp};

async fn refuse_bad_frames(stream: Stream, _peer: SocketAddr) {
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = RequestReader::new(reader, &ReadLimits::new(1000, 0));
    if let Some(refusal) = reader.next().await.err().and_then(|error| error.refusal()) {
        ResponseWriter::new(writer).goodbye(reader.into_inner(), refusal).await;
    }
}

async fn connect(address: &str) -> Stream {
    let mut stream = Tcp.dial(address).await.unwrap();
    greet(&mut stream).await.unwrap();
    stream
}

async fn last_words(mut stream: Stream) -> Refusal {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    match FrameDecoder::responses().parse(bytes.into()).unwrap().header.kind {
        Some(response::Kind::Refusal(refusal)) => refusal,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn refusals_reach_the_peer_and_the_caller_can_await_the_connections() {
    let endpoint = Endpoint::bind(&Env::system(), "127.0.0.1:0", None).await.unwrap();
    let (address, stop) = (endpoint.address().to_owned(), CancellationToken::new());
    let server = tokio::spawn(endpoint.serve(2, stop.clone(), refuse_bad_frames));
    let (idle, mut talker) = (connect(&address).await, connect(&address).await);

    let refusal = last_words(connect(&address).await).await;
    assert_eq!(refusal.code(), RefusalCode::Unavailable);
    assert!(refusal.reason.starts_with("this would make 3 connections but the limit is 2"));

    // More than the sockets buffer, so it completes only if the server reads it all.
    talker.write_all(&vec![1; 12 << 20]).await.unwrap();
    let refusal = last_words(talker).await;
    assert_eq!(refusal.code(), RefusalCode::OverLimit);
    assert_eq!(refusal.reason, "the frame is 16843013 bytes but the limit is 1000");

    stop.cancel();
    let connections = server.await.unwrap();
    assert!(!connections.is_empty());
    drop(idle);
    connections.wait().await;
}

/// Accepts whatever the test sends it.
struct Scripted(mpsc::UnboundedReceiver<io::Result<Stream>>);

impl Listener for Scripted {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], 1).into())
    }

    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)> {
        Box::pin(async { Ok((self.0.recv().await.unwrap()?, self.address()?)) })
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_failed_accept_nor_a_mute_peer_keeps_others_out() {
    let (script, accepts) = mpsc::unbounded_channel();
    let endpoint = Endpoint {
        env: Env::system(),
        listener: Box::new(Scripted(accepts)),
        bound: String::new(),
        advertised: String::new(),
    };
    tokio::spawn(endpoint.serve(1, CancellationToken::new(), refuse_bad_frames));
    let dial = || {
        let (near, far) = tokio::io::duplex(1000);
        script.send(Ok(Box::new(far))).unwrap();
        near
    };
    script.send(Err(rustix::io::Errno::MFILE.into())).unwrap();
    assert_eq!(dial().read(&mut [0]).await.unwrap(), 0);

    let mut next = dial();
    greet(&mut next).await.unwrap();
    next.write_all(&[0; 4]).await.unwrap();
    assert_eq!(last_words(Box::new(next)).await.code(), RefusalCode::Invalid);
}
