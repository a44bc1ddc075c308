//! The protobuf headers. The files in `proto/` define and explain them.

use std::fmt;

pub use generated::*;

#[allow(
    missing_docs,
    reason = "the schema documents the fields whose names leave something to say"
)]
#[allow(clippy::large_enum_variant, reason = "a header lives only while its frame is handled")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/apogeemq.v1.rs"));
}

impl Refusal {
    /// A refusal with `reason` as its text.
    pub fn new(code: RefusalCode, reason: impl fmt::Display) -> Self {
        Self { code: code.into(), reason: reason.to_string() }
    }
}

impl fmt::Display for Refusal {
    /// Escapes control characters, because the reason comes from a peer and goes to terminals.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.chars().try_for_each(|c| {
            if c.is_control() { c.escape_default().fmt(f) } else { fmt::Write::write_char(f, c) }
        })
    }
}

impl std::error::Error for Refusal {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Response {
    /// The response to request `id`.
    pub fn to(id: u64, kind: response::Kind) -> Self {
        Self { id, kind: Some(kind) }
    }

    /// A frame that answers no request.
    pub fn push(kind: response::Kind) -> Self {
        Self::to(0, kind)
    }
}

impl BrokerSet {
    /// The address of the live master, if there is one.
    pub fn master_address(&self) -> Option<&str> {
        let master = self.brokers.iter().find(|broker| Some(broker.id) == self.master)?;
        Some(&master.address)
    }
}
