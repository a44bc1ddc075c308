//! RocketMQ's remoting protocol, behind the feature of that name.
//!
//! ```text
//! ┌────────────┬─────────────┬───────────────────┬────────────────────────┬──────┐
//! │ length:u32 │ encoding:u8 │ header length:u24 │ header: JSON or binary │ body │
//! └────────────┴─────────────┴───────────────────┴────────────────────────┴──────┘
//! ```
//!
//! There is no handshake. Either side sends a [`Command`] at any time, and the answer repeats its
//! `opaque`. Messages travel as [`Record`]s, which differ from our batches: a [`Posted`] message is
//! turned into an entry when it is stored, and an entry is [`Served`] as a record.

pub mod code;
mod command;
pub mod dialect;
mod failure;
mod fields;
mod json_header;
mod posted;
pub mod properties;
mod record;
mod served;
pub mod standard;
pub mod terms;
#[cfg(test)]
mod tests;

pub use command::{Command, Language, MalformedFrame};
pub use failure::Failure;
pub use fields::{BadField, Fields};
pub use posted::{BadMessage, Posted, Timing, own_property, push_amended};
pub use record::{Record, batch_entries, offset_message_id, sys_flag};
pub use served::{Recipient, Served};

/// Whether a connection that begins with `byte` speaks this protocol, as opposed to ours or TLS.
pub fn begins_with(byte: u8) -> bool {
    byte < 0x10
}
