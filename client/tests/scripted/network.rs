//! Servers in memory whose answers the test writes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use apogeemq_client::transport::{Dialer, Pending, Stream};
use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::frame::{Frame, FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::welcome;
use apogeemq_protocol::wire::{self, Request, Response, request, response};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, watch};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

pub const DONE: response::Kind = response::Kind::Done(wire::Done {});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Serving,
    /// It shakes hands but reads no frame, like a broker that applies backpressure.
    NotReading,
    /// It accepts connections and then does nothing.
    Frozen,
    /// It closes its connections and refuses new ones.
    Down,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    doors: Arc<Mutex<BTreeMap<String, Door>>>,
    /// The answer to GetCluster.
    pub cluster: Arc<Mutex<wire::Cluster>>,
}

type Door = (watch::Receiver<Mode>, mpsc::UnboundedSender<Asked>);

/// A server. It answers Ping and GetCluster by itself and hands every other request to the test.
pub struct Host {
    mode: watch::Sender<Mode>,
    requests: mpsc::UnboundedReceiver<Asked>,
}

#[derive(Debug)]
pub struct Asked {
    pub kind: request::Kind,
    pub catalog_version: u64,
    id: u64,
    attachment: Bytes,
    connection: mpsc::UnboundedSender<(Response, Bytes)>,
    hung_up: CancellationToken,
}

impl Network {
    pub fn host(&self, address: &str) -> Host {
        let ((mode, seen), (sender, requests)) =
            (watch::channel(Mode::Serving), mpsc::unbounded_channel());
        self.doors.lock().insert(address.into(), (seen, sender));
        Host { mode, requests }
    }
}

impl Dialer for Network {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        let door = self.doors.lock().get(address).cloned();
        Box::pin(async move {
            let door = door.filter(|(mode, _)| *mode.borrow() != Mode::Down);
            let door = door.ok_or(io::ErrorKind::ConnectionRefused)?;
            let (near, far) = tokio::io::duplex(64 << 10);
            tokio::spawn(serve(far, door, self.cluster.clone()));
            Ok(Box::new(near) as Stream)
        })
    }
}

async fn serve(
    mut stream: DuplexStream,
    (mut mode, requests): Door,
    cluster: Arc<Mutex<wire::Cluster>>,
) -> Option<()> {
    mode.wait_for(|mode| *mode != Mode::Frozen).await.ok()?;
    welcome(&mut stream).await.ok()?;
    let (reader, mut writer) = tokio::io::split(stream);
    let mut frames = FramedRead::new(reader, FrameDecoder::requests(usize::MAX));
    let (connection, mut outgoing) = mpsc::unbounded_channel::<(Response, Bytes)>();
    let hung_up = CancellationToken::new();
    loop {
        let now = Some(*mode.borrow_and_update()).filter(|mode| *mode != Mode::Down)?;
        tokio::select! {
            biased;
            changed = mode.changed() => changed.ok()?,
            () = hung_up.cancelled() => return None,
            Some((header, attachment)) = outgoing.recv(), if now != Mode::Frozen => {
                let mut out = FrameQueue::default();
                out.push(&header, &[attachment]);
                out.write_all(&mut writer).await.ok()?;
            }
            frame = frames.next(), if now == Mode::Serving => {
                let Frame { header: Request { id, catalog_version, kind }, attachment } = frame?.ok()?;
                let (connection, hung_up) = (connection.clone(), hung_up.clone());
                let asked = Asked { kind: kind?, catalog_version, id, attachment, connection, hung_up };
                match asked.kind {
                    request::Kind::Ping(_) => asked.answer(DONE),
                    request::Kind::GetCluster(_) => {
                        asked.answer(response::Kind::Cluster(cluster.lock().clone()));
                    }
                    _ => requests.send(asked).ok()?,
                }
            }
        }
    }
}

impl Host {
    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }

    /// Like [`Self::asked`], with no limit on the wait.
    pub async fn next(&mut self) -> Option<Asked> {
        self.requests.recv().await
    }

    pub async fn asked(&mut self) -> Asked {
        let limit = std::time::Duration::from_secs(600);
        tokio::time::timeout(limit, self.requests.recv()).await.expect("a request").unwrap()
    }

    /// The requests that arrive before the client has nothing left to do.
    pub async fn asked_until_idle(&mut self) -> Vec<Asked> {
        crate::idle().await;
        std::iter::from_fn(|| self.requests.try_recv().ok()).collect()
    }
}

impl Asked {
    pub fn answer(&self, kind: response::Kind) {
        self.answer_with(kind, Bytes::new());
    }

    pub fn refuse(&self, code: wire::RefusalCode, reason: &str) {
        self.answer(response::Kind::Refusal(wire::Refusal::new(code, reason)));
    }

    /// Pushes a frame on the connection that this request came on.
    pub fn push(&self, kind: response::Kind, attachment: Bytes) {
        _ = self.connection.send((Response::push(kind), attachment));
    }

    pub fn batch(&self) -> Batch {
        Batch::parse(self.attachment.clone()).unwrap()
    }

    pub fn push_route(&self, route: wire::Route) {
        self.push(response::Kind::Route(route), Bytes::new());
    }

    pub fn answer_with(&self, kind: response::Kind, attachment: Bytes) {
        _ = self.connection.send((Response::to(self.id, kind), attachment));
    }

    pub fn bodies(&self) -> Vec<String> {
        let batch = self.batch();
        let messages = batch.runs().iter().flat_map(|run| run.messages());
        messages.map(|(_, body)| String::from_utf8_lossy(body).into()).collect()
    }

    pub fn send(&self) -> &wire::Send {
        let request::Kind::Send(send) = &self.kind else { panic!("not a Send: {self:?}") };
        send
    }

    /// A Send's `first` and `settled_below`.
    pub fn numbers(&self) -> (u64, u64) {
        let numbering = self.send().numbering.as_ref().unwrap();
        (numbering.first, numbering.settled_below)
    }

    /// Closes the connection that this request came on. Answers that are not written are lost.
    pub fn hang_up(&self) {
        self.hung_up.cancel();
    }

    /// Answers a Send.
    pub fn store(&self, status: wire::SendStatus) {
        let offsets = vec![100; self.batch().runs().len()];
        let sent =
            wire::Sent { status: status.into(), offsets, epoch: 1, sequence: 0, unrouted: None };
        self.answer(response::Kind::Sent(sent));
    }
}
