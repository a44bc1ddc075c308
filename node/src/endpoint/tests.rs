use std::net::SocketAddr;

use apogeemq_protocol::frame::FrameDecoder;
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::transport::{Dialer, Pending, Stream};
use apogeemq_protocol::wire::response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::*;
use crate::{AuthMode, AuthSettings, ReadLimits, RequestReader, ResponseWriter, Tcp};

async fn refuse_bad_frames(accepted: Accepted) {
    let Accepted::Native(stream, _) = accepted else { return };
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

/// Claims to have bound whatever it is asked to.
#[derive(Debug)]
struct Pretended(SocketAddr);

impl Dialer for Pretended {
    fn dial<'a>(&'a self, _: &'a str) -> Pending<'a, Stream> {
        Box::pin(std::future::pending())
    }
}

impl crate::Network for Pretended {
    fn listen<'a>(&'a self, _: &'a str) -> Pending<'a, Box<dyn Listener>> {
        Box::pin(async { Ok(Box::new(Self(self.0)) as Box<dyn Listener>) })
    }
}

impl Listener for Pretended {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.0)
    }

    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)> {
        Box::pin(std::future::pending())
    }
}

#[tokio::test]
async fn listening_beyond_loopback_without_authentication_is_an_error_in_the_log() {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "sixteen letters or more").unwrap();
    let (permissive, required) = (Some(AuthMode::Permissive), Some(AuthMode::Required));
    for (address, mode, is_said) in [
        ("0.0.0.0:1", None, true),
        ("192.0.2.1:1", permissive, true),
        ("0.0.0.0:1", required, false),
        ("[::1]:1", None, false),
    ] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        let settings =
            AuthSettings { cluster_secret_file: mode.map(|_| secret.path().into()), mode };
        let network = Arc::new(Pretended(address.parse().unwrap()));
        let env = Env { network, ..Env::system() }.with_auth(&settings).await.unwrap();
        Endpoint::bind(&env, address, Some("here:1")).await.unwrap();
        let log = std::fs::read_to_string(log).unwrap();
        assert_eq!(log.contains("NO AUTHENTICATION"), is_said, "{address}: {log}");
    }
}
