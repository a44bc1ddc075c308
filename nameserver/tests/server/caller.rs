//! A connection to a nameserver, and the requests that the tests make.

use std::collections::VecDeque;
use std::time::Duration;

use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
pub use apogeemq_protocol::wire::request::Kind as Ask;
pub use apogeemq_protocol::wire::response::Kind as Answer;
use apogeemq_protocol::wire::*;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use crate::process::{PATIENCE, eventually};

/// Takes the payload of one kind of answer, and fails the test on any other.
macro_rules! payload {
    ($kind:ident, $answer:expr) => {
        match $answer {
            Answer::$kind(payload) => payload,
            other => panic!("expected {} but got {other:?}", stringify!($kind)),
        }
    };
}
pub(crate) use payload;

pub struct Caller {
    frames: FramedRead<TcpStream, FrameDecoder<Response>>,
    pushes: VecDeque<Answer>,
    last_id: u64,
}

impl Caller {
    pub async fn connect(address: &str) -> Self {
        let mut stream = TcpStream::connect(address).await.unwrap();
        greet(&mut stream).await.unwrap();
        Self {
            frames: FramedRead::new(stream, FrameDecoder::responses()),
            pushes: [].into(),
            last_id: 0,
        }
    }

    pub fn stream(&mut self) -> &mut TcpStream {
        self.frames.get_mut()
    }

    /// Sends a request, and returns its id.
    pub async fn send(
        &mut self,
        ask: Option<Ask>,
        catalog_version: u64,
        attachment: &[Bytes],
    ) -> u64 {
        self.last_id += 1;
        self.write(Request { id: self.last_id, catalog_version, kind: ask }, attachment).await;
        self.last_id
    }

    /// Sends a request that gets no answer.
    pub async fn tell(&mut self, ask: Ask) {
        self.write(Request { id: 0, catalog_version: 0, kind: Some(ask) }, &[]).await;
    }

    async fn write(&mut self, request: Request, attachment: &[Bytes]) {
        let mut queue = FrameQueue::default();
        queue.push(&request, attachment);
        // If the server has gone, the next read says so.
        let _ = queue.write_all(self.stream()).await;
    }

    /// The next frame, or `None` once the connection has ended.
    pub async fn receive(&mut self) -> Option<(u64, Answer)> {
        let header = timeout(PATIENCE, self.frames.next()).await.unwrap()?.ok()?.header;
        Some((header.id, header.kind.unwrap()))
    }

    pub async fn try_ask(&mut self, ask: Ask) -> Option<Answer> {
        let id = self.send(Some(ask), 0, &[]).await;
        loop {
            match self.receive().await? {
                (0, push) => self.pushes.push_back(push),
                (answered, answer) => break Some(answer).filter(|_| answered == id),
            }
        }
    }

    pub async fn ask(&mut self, ask: Ask) -> Answer {
        self.try_ask(ask).await.expect("the connection is open")
    }

    /// Asks again for as long as the answer is "not now".
    pub async fn insist(&mut self, ask: Ask) -> Answer {
        let passing = [RefusalCode::Unavailable, RefusalCode::OutcomeUnknown];
        eventually("a final answer", async || match self.ask(ask.clone()).await {
            Answer::Refusal(refusal) if passing.contains(&refusal.code()) => None,
            answer => Some(answer),
        })
        .await
    }

    pub async fn push(&mut self) -> Answer {
        match self.pushes.pop_front() {
            Some(push) => push,
            None => self.receive().await.filter(|(id, _)| *id == 0).expect("a push").1,
        }
    }

    /// Waits for the server to give its reason and close.
    pub async fn last_words(mut self) -> Answer {
        let words = self.push().await;
        assert_eq!(self.receive().await, None);
        words
    }

    pub async fn cluster(&mut self) -> Cluster {
        payload!(Cluster, self.ask(Ask::GetCluster(GetCluster {})).await)
    }

    pub async fn groups(&mut self) -> Groups {
        payload!(Groups, self.ask(Ask::ListGroups(ListGroups::default())).await)
    }

    pub async fn register(&mut self, broker: &Register) -> Registered {
        payload!(Registered, self.insist(Ask::Register(broker.clone())).await)
    }

    /// Heartbeats until the handle is dropped, which closes the connection.
    pub fn keep_alive(mut self) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            while self.try_ask(HEARTBEAT).await.is_some() {
                sleep(Duration::from_millis(100)).await;
            }
        }))
    }
}

/// Registers `broker` and keeps it alive for as long as the result is kept.
pub async fn run_broker(address: &str, broker: &Register) -> AbortOnDropHandle<()> {
    let mut caller = Caller::connect(address).await;
    caller.register(broker).await;
    caller.keep_alive()
}

#[track_caller]
pub fn assert_refused(answer: Answer, code: RefusalCode, words: &str) {
    let refusal = payload!(Refusal, answer);
    assert!(refusal.code() == code && refusal.reason.contains(words), "{refusal:?}");
}

pub const PING: Ask = Ask::Ping(Ping {});
pub const HEARTBEAT: Ask = Ask::Heartbeat(Heartbeat { position: None });
pub const WATCH_CATALOG: Ask = Ask::WatchCatalog(WatchCatalog {});
pub const DONE: Answer = Answer::Done(Done {});

pub fn broker(set: &str) -> Register {
    let mut settings = SetSettings { default_queues: 8, ..SetSettings::default() };
    (settings.auto_create_topics, settings.auto_create_groups) = (true, true);
    Register {
        cluster: "DefaultCluster".into(),
        set: set.into(),
        address: format!("{set}.invalid:10911"),
        store_id: 7,
        incarnation: 1,
        settings: Some(settings),
        ..Register::default()
    }
}

pub fn get_route(topic: &str, create: bool) -> Ask {
    Ask::GetRoute(GetRoute { topic: topic.into(), create })
}

pub fn create_topic(name: &str, queues: u32) -> Ask {
    Ask::CreateTopic(CreateTopic { name: name.into(), queues, ..CreateTopic::default() })
}

pub fn delete_topic(name: &str) -> Ask {
    Ask::DeleteTopic(DeleteTopic { name: name.into() })
}

pub fn create_group(name: &str) -> Ask {
    Ask::CreateGroup(CreateGroup { name: name.into(), settings: None })
}

pub fn subscribe(group: &str, topic: &str) -> Ask {
    Ask::Subscribe(Subscribe { group: group.into(), topic: topic.into(), ..Subscribe::default() })
}
