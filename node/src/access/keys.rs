//! The cluster's secrets, and users' secrets sealed with them.
//!
//! RocketMQ's clients sign with the secret itself, so a hash of it would not do. Sealed, it is of no
//! use to whoever has only a nameserver's disk, a backup or the traffic between servers.

use std::path::Path;

use apogeemq_protocol::login::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

const MIN_CLUSTER_SECRET_BYTES: usize = 16;
const MAX_CLUSTER_SECRETS: usize = 4;

/// The first is the one in use. The others are accepted, while a secret is being replaced.
#[derive(Debug)]
pub(super) struct Keys(Vec<Secret>);

impl Keys {
    pub fn read(path: &Path) -> Result<Self, String> {
        let fault = match Secret::read_all(path) {
            Err(error) => error.to_string(),
            Ok(all) if all.len() > MAX_CLUSTER_SECRETS => {
                format!("it has more than {MAX_CLUSTER_SECRETS} lines")
            }
            Ok(all) if all.iter().any(|one| one.reveal().len() < MIN_CLUSTER_SECRET_BYTES) => {
                format!("each line needs {MIN_CLUSTER_SECRET_BYTES} characters at least")
            }
            Ok(all) => return Ok(Self(all)),
        };
        Err(format!("cannot use {path:?} as `cluster_secret_file`: {fault}"))
    }

    pub fn all(&self) -> &[Secret] {
        &self.0
    }

    /// A nonce, and the secret under ChaCha20-Poly1305. The nonce is derived from what is sealed, so
    /// equal secrets give equal bytes and a repeated request changes nothing.
    pub fn seal(&self, user: &str, secret: &Secret) -> Vec<u8> {
        let derived = derive(&self.0[0], &format!("ApogeeMQ nonce {user} {}", secret.reveal()));
        let (head, mut body) = (&derived.as_ref()[..NONCE_LEN], Vec::from(secret.reveal()));
        let nonce = Nonce::try_assume_unique_for_key(head).expect("it has the length");
        let sealed = cipher(&self.0[0]).seal_in_place_append_tag(nonce, Aad::from(user), &mut body);
        sealed.expect("a secret is far below the cipher's limit");
        [head, &body].concat()
    }

    pub fn open(&self, user: &str, sealed: &[u8]) -> Option<Secret> {
        let (head, body) = sealed.split_at_checked(NONCE_LEN)?;
        self.0.iter().find_map(|key| {
            let (nonce, mut body) = (Nonce::try_assume_unique_for_key(head).ok()?, body.to_vec());
            let opened = cipher(key).open_in_place(nonce, Aad::from(user), &mut body).ok()?;
            str::from_utf8(opened).ok().map(Secret::from)
        })
    }
}

fn derive(key: &Secret, purpose: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.reveal().as_bytes()), purpose.as_bytes())
}

fn cipher(key: &Secret) -> LessSafeKey {
    let key = UnboundKey::new(&CHACHA20_POLY1305, derive(key, "ApogeeMQ sealing").as_ref());
    LessSafeKey::new(key.expect("the hash has the length of a key"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_secret_opens_only_for_its_user_and_with_a_key_that_sealed_it() {
        let keys = |lines: &[&str]| Keys(lines.iter().map(|&line| line.into()).collect());
        let sealed = keys(&["old"]).seal("billing", &"hush".into());
        assert!(!sealed.windows(4).any(|part| part == b"hush"));
        assert_eq!(keys(&["new", "old"]).open("billing", &sealed), Some("hush".into()));
        assert_eq!(keys(&["new"]).open("billing", &sealed), None);
        assert_eq!(keys(&["old"]).open("admin", &sealed), None);
        assert_eq!(keys(&["old"]).open("billing", &sealed[..5]), None);
    }
}
