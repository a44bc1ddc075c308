//! Short forms of what these tests do all the time.

use std::ops::Range;
use std::path::{Path, PathBuf};

use apogeemq_client::{Client, Message};
use apogeemq_protocol::MessageId;
use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::wire::{self, Refusal, Request, Response, request, response};
use apogeemq_tests::{Cluster, within_deadline};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

pub const TOPIC: &str = "orders";

pub async fn connect(cluster: &Cluster) -> Client {
    Client::connect(cluster.addresses()).await.unwrap()
}

pub fn numbered(number: u32) -> Message {
    Message::new(format!("{number:0200}")).key(format!("key-{number}"))
}

/// Sends one message for each number, in records of ten.
pub async fn send(client: &Client, numbers: Range<u32>) {
    let producer = client.producer(TOPIC);
    for ten in numbers.collect::<Vec<_>>().chunks(10) {
        producer.send_batch(ten.iter().copied().map(numbered)).await.unwrap();
    }
}

/// Takes and acks `count` messages as a member of `group`, and returns their numbers.
pub async fn take(client: &Client, group: &str, count: usize) -> Vec<u32> {
    let mut consumer = client.consumer(group).topic(TOPIC).subscribe().await.unwrap();
    let mut numbers = Vec::new();
    for _ in 0..count {
        let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
        numbers.push(str::from_utf8(delivery.body()).unwrap().parse().unwrap());
        drop(delivery.ack());
    }
    consumer.close().await.unwrap();
    numbers
}

pub async fn lag(client: &Client, group: &str) -> Option<u64> {
    client.admin().lag(Some(group), None).await.ok()?.total()
}

/// The files of a folder that have this extension, in order.
pub fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    paths.sort();
    paths
}

pub fn batch_of(attributes: &Attributes<'_>, body: &[u8]) -> Bytes {
    let mut run = RunBuilder::default();
    run.push(&MessageId::from_bytes([7; 16]), attributes, body);
    Batch::from_runs(&[run.finish().unwrap()]).bytes().clone()
}

/// A connection without the SDK, which would refuse to send most of what these tests do.
pub struct Raw(FramedRead<TcpStream, FrameDecoder<Response>>);

impl Raw {
    pub async fn open(address: &str) -> Self {
        let mut stream = TcpStream::connect(address).await.unwrap();
        greet(&mut stream).await.unwrap();
        Self(FramedRead::new(stream, FrameDecoder::responses()))
    }

    /// Creates the topic, and returns a request that sends one run to its first queue.
    pub async fn send_request(cluster: &Cluster) -> Request {
        let kind = request::Kind::GetRoute(wire::GetRoute { topic: TOPIC.into(), create: true });
        let request = Request { id: 1, catalog_version: 0, kind: Some(kind) };
        let answer =
            Self::open(&cluster.nameserver(0).address()).await.ask(&request, Bytes::new()).await;
        let response::Kind::Route(route) = answer else { panic!("{answer:?}") };
        let targets =
            vec![wire::Target { topic_id: route.topic.unwrap().id, ..Default::default() }];
        Request {
            id: 1,
            catalog_version: route.catalog_version,
            kind: Some(request::Kind::Send(wire::Send {
                targets,
                numbering: None,
                mandatory: false,
            })),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).await.unwrap();
    }

    pub async fn post(&mut self, request: &Request, attachment: Bytes) {
        let mut queue = FrameQueue::default();
        queue.push(request, &[attachment]);
        queue.write_all(self.0.get_mut()).await.unwrap();
    }

    pub async fn ask(&mut self, request: &Request, attachment: Bytes) -> response::Kind {
        self.post(request, attachment).await;
        loop {
            let response = self.next().await.expect("an answer");
            if response.id == request.id {
                return response.kind.unwrap();
            }
        }
    }

    pub async fn next(&mut self) -> Option<Response> {
        Some(within_deadline("a frame", self.0.next()).await?.ok()?.header)
    }

    /// The refusal with which the server closes the connection.
    pub async fn farewell(&mut self) -> Refusal {
        let last = self.next().await;
        assert_eq!(self.next().await, None);
        match last {
            Some(Response { id: 0, kind: Some(response::Kind::Refusal(refusal)) }) => refusal,
            other => panic!("{other:?}"),
        }
    }
}
