//! Logging in: each side proves that it has a user's secret, and neither sends it.
//!
//! ```text
//! client   "APMU" versions   name length:u8  name  nonce:16
//! server   "APMQ" versions   nonce:16
//! client   proof:32
//! server   0  proof:32       it is that user
//!          1                 this server has no users, and lets anyone in
//!          2  length:u16  a protobuf Refusal
//! ```
//!
//! A proof is the HMAC-SHA256, under the secret, of the side's label, both nonces and the name.
//! Callers put a deadline on these functions.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, str};

use hmac::{Hmac, Mac};
use prost::Message;
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::handshake::{self, HandshakeError};
use crate::names::{NameError, NameKind};
use crate::wire::Refusal;

/// The user that servers log in as. Its secret is the cluster's, and it has every right.
pub const CLUSTER_USER: &str = "cluster";

const CLIENT_LABEL: &[u8] = b"ApogeeMQ client";
const SERVER_LABEL: &[u8] = b"ApogeeMQ server";
const ACCEPTED: u8 = 0;
const OPEN_TO_ALL: u8 = 1;
const REFUSED: u8 = 2;
const MAX_SECRET_FILE_BYTES: u64 = 4096;

type Nonce = [u8; 16];
type Proof = [u8; 32];

/// A shared secret. It shows as `[secret]`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<str>);

/// Who a client is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    user: String,
    secret: Secret,
}

/// How a login ended.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Both sides have the secret.
    Accepted,
    /// The server checks nobody, and so has not shown who it is either.
    OpenToAll,
    /// The server is about to close the connection.
    Refused(Refusal),
}

/// What a client has said about itself.
#[derive(Debug)]
pub struct Claim {
    user: String,
    nonces: [Nonce; 2],
    proof: Proof,
}

impl Secret {
    /// 192 random bits, as 48 hexadecimal digits.
    pub fn generate() -> io::Result<Self> {
        Ok(random::<24>()?.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into())
    }

    /// The secret on the first line of a file that is not blank.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self::read_all(path)?.swap_remove(0))
    }

    /// The secrets on the lines of a file, of which there is one at least. Spaces around them, blank
    /// lines and a byte-order mark are dropped.
    #[doc(hidden)]
    pub fn read_all(path: impl AsRef<Path>) -> io::Result<Vec<Self>> {
        let wrong = |fault| io::Error::new(io::ErrorKind::InvalidData, fault);
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_SECRET_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_SECRET_FILE_BYTES {
            return Err(wrong("it is larger than 4 KiB"));
        }
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| wrong("it is not UTF-8 text"))?;
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let secrets: Vec<_> = lines.filter(|line| !line.is_empty()).map(Self::from).collect();
        if secrets.is_empty() { Err(wrong("it is empty")) } else { Ok(secrets) }
    }

    /// Its text.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Credentials {
    /// A user's name and secret.
    pub fn new(user: impl Into<String>, secret: impl Into<Secret>) -> Self {
        Self { user: user.into(), secret: secret.into() }
    }

    /// Whether a user can have that name.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), NameError> {
        NameKind::User.check(&self.user)
    }
}

/// Opens a connection as the side that dialled, in place of [`handshake::greet`].
pub async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    Credentials { user, secret }: &Credentials,
) -> Result<Verdict, HandshakeError> {
    let length = u8::try_from(user.len()).map_err(io::Error::other)?;
    let mut nonces = [random()?, Nonce::default()];
    handshake::greet_with(stream, &[&[length], user.as_bytes(), &nonces[0]].concat()).await?;
    stream.read_exact(&mut nonces[1]).await?;
    write(stream, &proof(secret, CLIENT_LABEL, &nonces, user).finalize().into_bytes()).await?;
    match stream.read_u8().await? {
        ACCEPTED => {
            let mut shown = Proof::default();
            stream.read_exact(&mut shown).await?;
            let holds = proof(secret, SERVER_LABEL, &nonces, user).verify_slice(&shown).is_ok();
            if holds { Ok(Verdict::Accepted) } else { Err(HandshakeError::Impostor) }
        }
        OPEN_TO_ALL => Ok(Verdict::OpenToAll),
        _ => {
            let mut refusal = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut refusal).await?;
            Ok(Verdict::Refused(Refusal::decode(&refusal[..]).map_err(io::Error::other)?))
        }
    }
}

impl Claim {
    /// Follows a [`handshake::welcome`] that has announced a login.
    pub async fn hear(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<Self> {
        let mut user = vec![0; stream.read_u8().await?.into()];
        let (mut nonces, mut proof) = ([Nonce::default(), random()?], Proof::default());
        stream.read_exact(&mut user).await?;
        stream.read_exact(&mut nonces[0]).await?;
        write(stream, &nonces[1]).await?;
        stream.read_exact(&mut proof).await?;
        Ok(Self { user: String::from_utf8_lossy(&user).into(), nonces, proof })
    }

    /// The name, unchecked.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Whether the client has `secret`.
    pub fn proves(&self, secret: &Secret) -> bool {
        proof(secret, CLIENT_LABEL, &self.nonces, &self.user).verify_slice(&self.proof).is_ok()
    }

    /// Ends the login: with the secret that was proved, with none if nobody is checked, or refused.
    pub async fn answer(
        self,
        stream: &mut (impl AsyncWrite + Unpin),
        outcome: Result<Option<&Secret>, &Refusal>,
    ) -> io::Result<()> {
        let answer = match outcome {
            Ok(Some(secret)) => {
                let proof = proof(secret, SERVER_LABEL, &self.nonces, &self.user).finalize();
                [&[ACCEPTED], &proof.into_bytes()[..]].concat()
            }
            Ok(None) => vec![OPEN_TO_ALL],
            Err(refusal) => {
                let length = u16::try_from(refusal.encoded_len()).map_err(io::Error::other)?;
                [&[REFUSED], &length.to_be_bytes()[..], &refusal.encode_to_vec()].concat()
            }
        };
        write(stream, &answer).await
    }
}

fn proof(secret: &Secret, label: &[u8], [client, server]: &[Nonce; 2], user: &str) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret.0.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(label).chain_update(client).chain_update(server).chain_update(user)
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a server that has `known`, and lets the client in whatever it proves.
    async fn meet(shown: &str, known: &str) -> (Result<Verdict, HandshakeError>, Claim) {
        let ((mut near, mut far), known) = (tokio::io::duplex(256), Secret::from(known));
        let server = async {
            assert!(handshake::welcome(&mut far).await.unwrap().logs_in);
            let claim = Claim::hear(&mut far).await.unwrap();
            let copy = Claim { user: claim.user.clone(), ..claim };
            claim.answer(&mut far, Ok(Some(&known))).await.unwrap();
            copy
        };
        let credentials = Credentials::new("billing", shown);
        tokio::join!(log_in(&mut near, &credentials), server)
    }

    #[tokio::test]
    async fn each_side_notices_that_the_other_lacks_the_secret() {
        let (verdict, claim) = meet("one secret", "one secret").await;
        assert_eq!(verdict.unwrap(), Verdict::Accepted);
        assert!(claim.proves(&"one secret".into()));

        let (verdict, claim) = meet("one secret", "another").await;
        assert!(matches!(verdict, Err(HandshakeError::Impostor)));
        assert!(!claim.proves(&"another".into()));
    }

    #[tokio::test]
    async fn a_proof_is_good_for_one_connection_and_one_name() {
        let (first, second) = (meet("secret", "secret").await.1, meet("secret", "secret").await.1);
        let nonces = [first.nonces[0], second.nonces[1]];
        assert!(!Claim { user: first.user.clone(), nonces, ..first }.proves(&"secret".into()));
        assert!(!Claim { user: "admin".into(), ..first }.proves(&"secret".into()));
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            Secret::read_all(&file).map_err(|error| error.to_string())
        };
        let both = Ok(vec!["a b".into(), "c".into()]);
        assert_eq!(read("\u{feff}a b \r\n\r\nc".as_bytes()), both);
        assert_eq!(read(b" \n"), Err("it is empty".into()));
        assert_eq!(read(b"\xff\xfea\0b\0"), Err("it is not UTF-8 text".into()));
        assert_eq!(format!("{:?}", Credentials::new("me", "hush")).find("hush"), None);
    }
}
