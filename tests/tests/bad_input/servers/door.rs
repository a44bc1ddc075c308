//! Bare connections to either server, in either protocol.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::wire::{self, Refusal, Request, Response, request, response};
use apogeemq_tests::{Cluster, DEADLINE, Server};
use prost::Message;

/// The start of the native protocol, which the server repeats.
pub const HELLO: &[u8; 8] = b"APMQ\0\x01\0\x01";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Door {
    pub is_broker: bool,
    pub is_native: bool,
}

impl Door {
    pub const BROKER: Self = Self { is_broker: true, is_native: true };
    pub const NAMESERVER: Self = Self { is_broker: false, is_native: true };
    pub const ALL: [Self; 4] =
        [Self::BROKER, Self::BROKER.remoting(), Self::NAMESERVER, Self::NAMESERVER.remoting()];

    pub const fn remoting(self) -> Self {
        Self { is_native: false, ..self }
    }

    pub fn server(self, cluster: &Cluster) -> &Server {
        if self.is_broker { cluster.broker(0) } else { cluster.nameserver(0) }
    }

    /// The largest frame that it takes.
    pub fn frame_limit(self) -> u32 {
        if self.is_broker { 16 << 20 } else { 512 << 10 }
    }

    /// A request that is answered at once.
    pub fn ping(self) -> Vec<u8> {
        match self.is_native {
            true => native(0, request::Kind::Ping(wire::Ping {}), &[]),
            false => remoting(&Command::new(200_050)),
        }
    }

    /// A connection on which nothing has been said.
    pub fn connect(self, cluster: &Cluster) -> Line {
        let stream = TcpStream::connect(self.server(cluster).address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        Line(stream)
    }

    /// A connection that is ready for frames.
    pub fn open(self, cluster: &Cluster) -> Line {
        if self.is_native { self.open_with(cluster, HELLO) } else { self.connect(cluster) }
    }

    /// A native connection that has begun with `hello`, and has been answered.
    pub fn open_with(self, cluster: &Cluster, hello: &[u8]) -> Line {
        let mut line = self.connect(cluster);
        line.write(hello);
        line.0.read_exact(&mut [0; 8]).unwrap();
        line
    }
}

pub struct Line(pub TcpStream);

impl Line {
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The next frame of either protocol, or `None` once the server has closed the connection.
    #[track_caller]
    pub fn frame(&mut self) -> Option<Vec<u8>> {
        let mut frame = vec![0; 4];
        let read = self.0.read_exact(&mut frame).and_then(|()| {
            frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
            self.0.read_exact(&mut frame[4..])
        });
        assert!(!read.as_ref().is_err_and(would_block), "the server neither answers nor closes");
        read.ok().map(|()| frame)
    }

    /// The next native frame that is no push, or that ends the connection.
    #[track_caller]
    pub fn answer(&mut self) -> response::Kind {
        loop {
            let frame = self.frame().expect("an answer");
            let length = u32::from_be_bytes(frame[4..8].try_into().unwrap()) as usize;
            let Response { id, kind } = Response::decode(&frame[8..8 + length]).unwrap();
            if id != 0 || matches!(kind, Some(response::Kind::Refusal(_))) {
                return kind.unwrap();
            }
        }
    }

    #[track_caller]
    pub fn refusal(&mut self) -> Refusal {
        match self.answer() {
            response::Kind::Refusal(refusal) => refusal,
            other => panic!("{other:?}"),
        }
    }

    /// Whether the server has said something or has closed the connection. It does not wait.
    pub fn has_news(&self) -> bool {
        let flags = rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT;
        rustix::net::recv(&self.0, &mut [0], flags).err() != Some(rustix::io::Errno::AGAIN)
    }
}

pub fn would_block(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

pub fn native(catalog_version: u64, kind: request::Kind, attachment: &[u8]) -> Vec<u8> {
    framed(&Request { id: 1, catalog_version, kind: Some(kind) }.encode_to_vec(), attachment)
}

/// A native frame, or one of remoting with a JSON header.
pub fn framed(header: &[u8], rest: &[u8]) -> Vec<u8> {
    let lengths = [4 + header.len() + rest.len(), header.len()].map(|it| (it as u32).to_be_bytes());
    [lengths.as_flattened(), header, rest].concat()
}

pub fn remoting(request: &Command) -> Vec<u8> {
    request.encode().concat()
}

/// The id of a topic, and the version of the catalog that has it.
pub fn look_up(cluster: &Cluster, topic: &str) -> (u64, u64) {
    let (mut line, topic) = (Door::NAMESERVER.open(cluster), topic.into());
    line.write(&native(0, request::Kind::GetRoute(wire::GetRoute { topic, create: false }), &[]));
    let response::Kind::Route(route) = line.answer() else { panic!("there is no route") };
    (route.topic.unwrap().id, route.catalog_version)
}
