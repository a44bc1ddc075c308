//! The Rust SDK for ApogeeMQ.
//!
//! ```no_run
//! use apogeemq_client::{Client, Message};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("ns1:9876,ns2:9876").await?;
//!
//! let receipt = client.producer("orders").send(Message::new("17 paid").key("order-17")).await?;
//! println!("stored at offset {}", receipt.offset());
//!
//! let mut deliveries = client.consumer("billing").topic("orders").subscribe().await?;
//! if let Some(delivery) = deliveries.try_next().await? {
//!     println!("{}", String::from_utf8_lossy(delivery.body()));
//!     delivery.ack().await?;
//! }
//! client.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send | [`Producer`] |
//! | send only if a local transaction commits | [`TransactionalProducer`] |
//! | send and ack together or not at all | [`Session`] |
//! | send while the cluster may be down | `outbox`, behind the feature of that name |
//! | share a topic's messages among the members of a group | [`Consumer`] or [`Listener`] |
//! | ask and be answered | [`Producer::request`] and [`Client::reply`] |
//! | replay queues from a position | [`Reader`] |
//! | manage topics, groups and users, see lag, look messages up | [`Admin`] |
//! | carry a trace from sender to handler | [`Tracer`] and [`TraceContext`] |
//! | have metrics | the feature `metrics`, and any recorder of that crate |
//! | work without `async` | [`blocking`] |
//!
//! A [`Client`] keeps a connection to each nameserver and to the master of each broker set that it
//! uses. A task per connection does the I/O and reconnects. Sends and acks collect in a batch
//! until that task is ready to write it, so batches grow with the load and nothing waits on a timer.
//!
//! # Stability
//!
//! A program that uses what this reference shows keeps compiling with later releases. That covers
//! the types that are re-exported from `apogeemq-protocol`, but nothing else of that crate, and no
//! hidden item. What is `#[non_exhaustive]` may grow. [`SendError`], [`CommitError`], [`Decision`],
//! [`CheckAnswer`] and the outbox's `Accepted` get no more variants, so match them in full.

pub mod admin;
pub mod blocking;
#[cfg(feature = "outbox")]
pub mod outbox;

/// What a [`ClientBuilder::dialer`] is made of, so that a test can supply another network.
pub mod transport {
    pub use apogeemq_protocol::transport::{Dialer, Duplex, InvalidAddress, Pending, Stream};
}

mod backoff;
mod binding;
mod body;
mod client;
mod cluster;
mod compression;
mod consumer;
mod context;
mod error;
mod event;
mod filter;
mod link;
mod message;
mod meter;
mod outcome;
mod producer;
mod reader;
mod reply;
mod session;
mod stored;
mod trace;
mod transaction;

pub use apogeemq_protocol::filter::{FilterError, FilterPart};
pub use apogeemq_protocol::limits::TooLarge;
pub use apogeemq_protocol::login::{Credentials, Secret};
pub use apogeemq_protocol::names::{NameError, NameKind};
#[cfg(feature = "tls")]
pub use apogeemq_protocol::tls::TlsFiles;
pub use apogeemq_protocol::{InvalidMessageId, MessageId};
pub use bytes::Bytes;
#[cfg(feature = "serde")]
pub use serde_json;

pub use admin::Admin;
pub use binding::Binding;
pub use body::BodyError;
pub use client::{Client, ClientBuilder};
pub use compression::Compression;
pub use consumer::{
    AckMode, Confirmation, Consumer, ConsumerBuilder, Delivery, HandlerError, Listener, Order,
    Received, Sharing, Start, Verdict,
};
pub use error::{ConnectAttempt, Error, RefusalCode, Undecodable};
pub use event::{Event, Events, Server};
pub use filter::Filter;
pub use message::Message;
pub use producer::{Guarantee, PendingSend, Producer, Receipt, SendError, SendStatus};
pub use reader::{Reader, ReaderBuilder, Seek};
pub use reply::{ReplyError, ReplyTo, RequestError};
pub use session::{CommitError, Session};
pub use stored::{Origin, StoredMessage};
pub use trace::{InvalidTraceContext, TraceContext, Tracer};
pub use transaction::{
    Check, CheckAnswer, DecideError, Decision, InvalidTransactionId, Transaction, TransactionError,
    TransactionId, TransactionalProducer, TransactionalProducerBuilder,
};
