//! The eight bytes each way that open a connection and settle its protocol version.
//!
//! The magic word's first byte sets the protocol apart from TLS (`0x16`) and from RocketMQ remoting
//! (`0x00` or `0x01`), so that they can share a port. Callers put a deadline on both functions.

use std::io;
use std::ops::RangeInclusive;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The first four bytes that each side sends.
pub const MAGIC: [u8; 4] = *b"APMQ";
/// What a client sends in its place if a [login](crate::login) follows.
const LOGIN_MAGIC: [u8; 4] = *b"APMU";
/// The protocol versions that this build speaks.
pub const VERSIONS: RangeInclusive<u16> = 1..=1;

/// Why a connection could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HandshakeError {
    /// The connection failed or ended.
    #[error("the handshake failed: {0}")]
    Io(#[from] io::Error),
    /// The other side speaks something else.
    #[error("the other side does not speak ApogeeMQ's protocol (it began with \"{}\")", .0.escape_ascii())]
    Foreign([u8; 4]),
    /// The two sides share no version.
    #[error(
        "the other side speaks protocol versions up to {0}, and this side {VERSIONS:?}; upgrade the older one"
    )]
    NoCommonVersion(u16),
    /// The server accepted a login, and did not prove to have the secret itself.
    #[error("the server does not have this user's secret, so it is not the one it claims to be")]
    Impostor,
}

/// How a client has opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    /// The version in use.
    pub version: u16,
    /// Whether a [login](crate::login) follows.
    pub logs_in: bool,
}

/// Opens a connection as the side that dialled, and returns the version in use.
pub async fn greet(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<u16, HandshakeError> {
    greet_with(stream, &[]).await
}

/// `login` is the start of one, or nothing.
pub(crate) async fn greet_with(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    login: &[u8],
) -> Result<u16, HandshakeError> {
    let magic = if login.is_empty() { MAGIC } else { LOGIN_MAGIC };
    write_pair(stream, magic, (*VERSIONS.start(), *VERSIONS.end()), login).await?;
    let (_, chosen, highest) = read_pair(stream, &[MAGIC]).await?;
    if VERSIONS.contains(&chosen) {
        Ok(chosen)
    } else {
        Err(HandshakeError::NoCommonVersion(highest))
    }
}

/// Opens a connection as the side that accepted it.
pub async fn welcome(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<Opening, HandshakeError> {
    let (magic, lowest, highest) = read_pair(stream, &[MAGIC, LOGIN_MAGIC]).await?;
    let chosen = VERSIONS.rev().find(|version| (lowest..=highest).contains(version));
    write_pair(stream, MAGIC, (chosen.unwrap_or(0), *VERSIONS.end()), &[]).await?;
    let version = chosen.ok_or(HandshakeError::NoCommonVersion(highest))?;
    Ok(Opening { version, logs_in: magic == LOGIN_MAGIC })
}

async fn write_pair(
    stream: &mut (impl AsyncWrite + Unpin),
    magic: [u8; 4],
    (first, second): (u16, u16),
    rest: &[u8],
) -> io::Result<()> {
    let bytes = [&magic[..], &first.to_be_bytes(), &second.to_be_bytes(), rest].concat();
    stream.write_all(&bytes).await?;
    stream.flush().await
}

async fn read_pair(
    stream: &mut (impl AsyncRead + Unpin),
    known: &[[u8; 4]],
) -> Result<([u8; 4], u16, u16), HandshakeError> {
    let mut magic = [0; 4];
    stream.read_exact(&mut magic).await?;
    if !known.contains(&magic) {
        return Err(HandshakeError::Foreign(magic));
    }
    let pair = stream.read_u32().await?;
    Ok((magic, (pair >> 16) as u16, pair as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer_to(opening: &[u8]) -> (Result<u16, HandshakeError>, Vec<u8>) {
        let mut stream = tokio::io::join(opening, Vec::new());
        (welcome(&mut stream).await.map(|opening| opening.version), stream.into_inner().1)
    }

    #[tokio::test]
    async fn a_newer_client_gets_the_highest_shared_version() {
        let (version, answer) = answer_to(b"APMQ\0\x01\0\x09").await;
        assert_eq!((version.unwrap(), &answer[..]), (1, &b"APMQ\0\x01\0\x01"[..]));
        assert_eq!(greet(&mut tokio::io::join(&answer[..], Vec::new())).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn both_sides_learn_that_no_version_is_shared() {
        let (version, answer) = answer_to(b"APMQ\0\x08\0\x09").await;
        assert!(matches!(version, Err(HandshakeError::NoCommonVersion(9))));
        let version = greet(&mut tokio::io::join(&answer[..], Vec::new())).await;
        assert!(matches!(version, Err(HandshakeError::NoCommonVersion(1))));
    }

    #[tokio::test]
    async fn another_protocol_is_named() {
        let (version, _) = answer_to(b"GET / HTTP/1.1").await;
        assert!(version.unwrap_err().to_string().contains("\"GET \""));
    }
}
