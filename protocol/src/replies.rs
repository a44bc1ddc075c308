//! The properties of requests and replies, and the addresses to which replies are relayed.

use std::{fmt, io};

use sha2::{Digest, Sha256};

/// The property that ties a reply to its request. RocketMQ's clients use the same.
pub const CORRELATION_ID: &str = "CORRELATION_ID";
/// The property that names the topic in which a reply is to be stored.
pub const REPLY_TO: &str = "REPLY_TO";
/// The property that names who waits for a reply: an address, or the id of a RocketMQ client.
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
/// The property in which RocketMQ's clients say for how many milliseconds they wait.
pub const PATIENCE_MS: &str = "TTL";

const ADDRESS_PREFIX: &str = "reply:";

/// The secret behind a reply address. Every responder learns the address, but only the holder of
/// the key can open it, on any broker and after any reconnection.
#[derive(Clone)]
pub struct ReplyKey([u8; 32]);

impl ReplyKey {
    /// A new one, from the operating system's entropy.
    pub fn generate() -> io::Result<Self> {
        crate::login::random().map(Self)
    }

    /// The key with these bytes, if they are 32.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    /// The secret itself.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// What it opens.
    pub fn address(&self) -> String {
        format!("{ADDRESS_PREFIX}{:032x}", self.digest(&[]))
    }

    /// The id of its holder's request with this number. One such id gives no clue to another, so a
    /// responder can answer only what it was asked.
    pub fn correlation_id(&self, number: u64) -> String {
        format!("{:032x}", self.digest(&number.to_be_bytes()))
    }

    fn digest(&self, suffix: &[u8]) -> u128 {
        let digest = Sha256::new().chain_update(self.0).chain_update(suffix).finalize();
        u128::from_be_bytes(*digest.first_chunk().expect("SHA-256 has 32 bytes"))
    }
}

impl fmt::Debug for ReplyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// Whether `requester` is a key's address, and not the id of a RocketMQ client.
pub fn is_address(requester: &str) -> bool {
    requester.starts_with(ADDRESS_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_half_of_its_keys_sha_256() {
        let key = ReplyKey::from_bytes(&[0; 32]).unwrap();
        assert_eq!(key.address(), "reply:66687aadf862bd776c8fc18b8e9f8e20");
        assert!(is_address(&key.address()) && !is_address("10.0.0.7@4711"));
        assert_ne!(key.correlation_id(0), key.correlation_id(1));
        assert_ne!(ReplyKey::generate().unwrap().address(), key.address());
        assert!(ReplyKey::from_bytes(&[0; 31]).is_none());
    }
}
