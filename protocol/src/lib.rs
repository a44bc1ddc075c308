//! The message model and wire formats of ApogeeMQ. It opens no socket and starts no task.
//!
//! A connection begins with a [`handshake`] and then carries [`frame`]s both ways:
//!
//! ```text
//! client ─ "APMQ" lowest:u16 highest:u16 ─▶        ◀─ "APMQ" chosen:u16 highest:u16 ─ server
//!
//! ┌────────────┬───────────────────┬───────────────────────────────┬─────────────────────┐
//! │ length:u32 │ header length:u32 │ header: a Request or Response │ attachment: a batch │
//! └────────────┴───────────────────┴───────────────────────────────┴─────────────────────┘
//! ```
//!
//! Headers are protobuf ([`wire`]). Messages travel beside them as a [`batch`], which is also the
//! form in which the broker stores them, so it never encodes a message.
//!
//! Applications use `apogeemq-client`, which re-exports what they need from here. Those items are
//! stable, apart from their hidden methods. The rest of this API may change in any release.

pub mod batch;
pub mod checksum;
pub mod filter;
pub mod format;
pub mod frame;
pub mod handshake;
pub mod keys;
pub mod limits;
pub mod login;
pub mod names;
#[cfg(feature = "remoting")]
pub mod remoting;
pub mod replies;
pub mod retries;
pub mod routing;
#[cfg(feature = "tls")]
pub mod tls;
pub mod transport;
pub mod wire;

mod ids;
mod message_id;

pub use ids::{Epoch, GroupId, Handle, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
pub use message_id::{InvalidMessageId, MessageId};
