//! Frames: a protobuf header and an attachment, behind two big-endian lengths.
//!
//! The first length counts everything after itself, and the second the header.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::codec::Decoder;

use crate::limits::{FRAME_CEILING_BYTES, MAX_REQUEST_HEADER_BYTES};
use crate::wire::{Request, Response};

/// The size of each of the two lengths.
const LENGTH_BYTES: usize = 4;

/// One decoded frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame<H> {
    /// A [`Request`] or a [`Response`].
    pub header: H,
    /// What follows the header; often nothing.
    pub attachment: Bytes,
}

/// Why no further frame can be read from a connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The connection failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A length is over its limit.
    #[error("the {part} is {size} bytes but the limit is {limit}")]
    TooLarge {
        /// "frame" or "frame header".
        part: &'static str,
        /// The size claimed.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// The lengths contradict each other.
    #[error("the frame is too short for its header")]
    Truncated,
    /// The header is not the protobuf that was expected.
    #[error("the frame header is malformed: {0}")]
    Header(#[from] prost::DecodeError),
}

/// Reads frames whose headers are `H`.
#[derive(Debug)]
pub struct FrameDecoder<H> {
    max_frame_bytes: usize,
    max_header_bytes: usize,
    header: PhantomData<fn() -> H>,
}

impl FrameDecoder<Request> {
    /// The decoder of a server.
    pub fn requests(max_frame_bytes: usize) -> Self {
        Self { max_frame_bytes, max_header_bytes: MAX_REQUEST_HEADER_BYTES, header: PhantomData }
    }
}

impl FrameDecoder<Response> {
    /// The decoder of a client.
    pub fn responses() -> Self {
        Self {
            max_frame_bytes: FRAME_CEILING_BYTES,
            max_header_bytes: FRAME_CEILING_BYTES,
            header: PhantomData,
        }
    }
}

impl<H: Message + Default> FrameDecoder<H> {
    /// The whole size of the frame that `buffered` begins with, once its length has arrived.
    pub fn frame_size(&self, buffered: &[u8]) -> Result<Option<usize>, FrameError> {
        let Some(length) = buffered.first_chunk() else { return Ok(None) };
        let size = (u32::from_be_bytes(*length) as usize).saturating_add(LENGTH_BYTES);
        if size > self.max_frame_bytes {
            return Err(FrameError::TooLarge { part: "frame", size, limit: self.max_frame_bytes });
        }
        Ok(Some(size))
    }

    /// Decodes a frame of the size that [`Self::frame_size`] gave.
    pub fn parse(&self, mut frame: Bytes) -> Result<Frame<H>, FrameError> {
        let lengths = frame.try_get_u64().map_err(|_| FrameError::Truncated)?;
        let size = lengths as u32 as usize;
        if size > frame.len() {
            return Err(FrameError::Truncated);
        }
        if size > self.max_header_bytes {
            return Err(FrameError::TooLarge {
                part: "frame header",
                size,
                limit: self.max_header_bytes,
            });
        }
        let header = H::decode(&frame[..size])?;
        frame.advance(size);
        Ok(Frame { header, attachment: frame })
    }
}

impl<H: Message + Default> Decoder for FrameDecoder<H> {
    type Item = Frame<H>;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame<H>>, FrameError> {
        /// A claimed length earns memory only in proportion to the bytes that have arrived.
        const GROWTH: usize = 256;

        let Some(size) = self.frame_size(buffer)? else { return Ok(None) };
        if buffer.len() < size {
            buffer.reserve((size - buffer.len()).min(buffer.len().saturating_mul(GROWTH)));
            return Ok(None);
        }
        self.parse(buffer.split_to(size).freeze()).map(Some)
    }
}

/// Frames waiting to be written. Small pieces are joined, and large ones are sent from where they
/// are, so that many frames go out in one system call and no large attachment is copied.
#[derive(Debug, Default)]
pub struct FrameQueue {
    pieces: VecDeque<Bytes>,
    /// The bytes that follow `pieces`.
    joined: BytesMut,
    bytes: usize,
    /// A writer such as TLS may hold back bytes that it has taken.
    unflushed: bool,
}

impl FrameQueue {
    /// Below this, a copy is cheaper than another slice in a vectored write.
    const COPY_BELOW_BYTES: usize = 2048;
    const SLICES_PER_WRITE: usize = 128;

    /// Adds a frame whose attachment is the given pieces, end to end.
    ///
    /// # Panics
    /// If the frame is 4 GiB or more.
    pub fn push(&mut self, header: &impl Message, attachment: &[Bytes]) {
        let header_bytes = header.encoded_len();
        let length = LENGTH_BYTES + header_bytes + attachment.iter().map(Bytes::len).sum::<usize>();
        self.joined.reserve(2 * LENGTH_BYTES + header_bytes);
        self.joined.put_u32(length.try_into().expect("frames are far smaller than 4 GiB"));
        self.joined.put_u32(header_bytes as u32);
        header.encode(&mut self.joined).expect("the buffer grows as needed");
        self.bytes += 2 * LENGTH_BYTES + header_bytes;
        self.push_encoded(attachment);
    }

    /// Adds these pieces as they are.
    pub fn push_encoded(&mut self, pieces: &[Bytes]) {
        for piece in pieces {
            self.bytes += piece.len();
            if piece.len() < Self::COPY_BELOW_BYTES {
                self.joined.extend_from_slice(piece);
            } else {
                self.close_joined();
                self.pieces.push_back(piece.clone());
            }
        }
    }

    /// The bytes not yet written.
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Whether everything has been written and flushed.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && !self.unflushed
    }

    /// Makes one write, and flushes if that was the last. Cancel safe: what is not done stays queued.
    pub async fn write_some(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if self.bytes > 0 {
            self.write_once(writer).await?;
            self.unflushed = true;
        }
        if self.bytes == 0 {
            writer.flush().await?;
            self.unflushed = false;
        }
        Ok(())
    }

    async fn write_once(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        self.close_joined();
        let mut slices = [IoSlice::new(&[]); Self::SLICES_PER_WRITE];
        let count = slices
            .iter_mut()
            .zip(&self.pieces)
            .map(|(slice, piece)| *slice = IoSlice::new(piece))
            .count();
        let mut written = writer.write_vectored(&slices[..count]).await?;
        if written == 0 && count > 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.bytes -= written;
        while let Some(piece) = self.pieces.front_mut() {
            if piece.len() > written {
                piece.advance(written);
                break;
            }
            written -= piece.len();
            self.pieces.pop_front();
        }
        Ok(())
    }

    /// Writes and flushes everything. Cancel safe: what was not written stays queued.
    pub async fn write_all(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while !self.is_empty() {
            self.write_some(writer).await?;
        }
        Ok(())
    }

    fn close_joined(&mut self) {
        if !self.joined.is_empty() {
            self.pieces.push_back(self.joined.split().freeze());
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_queue_is_not_empty_while_its_writer_holds_bytes_back() {
        let (mut queue, mut writer) =
            (FrameQueue::default(), tokio::io::BufWriter::new(Vec::new()));
        queue.push(&Request::default(), &[]);
        let bytes = queue.len();
        while !queue.is_empty() {
            queue.write_some(&mut writer).await.unwrap();
        }
        assert_eq!(writer.get_ref().len(), bytes);
    }

    #[tokio::test]
    async fn frames_survive_short_writes_and_reads() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut queue = FrameQueue::default();
        let mut sent = Vec::new();
        for id in 0..300 {
            let pieces: Vec<Bytes> =
                (0..rng.u8(..4)).map(|n| vec![n; rng.usize(..5000)].into()).collect();
            let header = Request { id, ..Request::default() };
            queue.push(&header, &pieces);
            sent.push(Frame { header, attachment: pieces.concat().into() });
        }
        let (mut near, mut far) = tokio::io::duplex(777);
        let write = async move { queue.write_all(&mut near).await.unwrap() };
        let read = async {
            let (mut decoder, mut buffer) = (FrameDecoder::requests(1 << 20), BytesMut::new());
            let mut received = Vec::new();
            while far.read_buf(&mut buffer).await.unwrap() > 0 {
                received.extend(std::iter::from_fn(|| decoder.decode(&mut buffer).unwrap()));
            }
            received
        };
        assert_eq!(tokio::join!(write, read).1, sent);
    }

    #[test]
    fn bad_lengths_are_refused_before_memory_is_spent() {
        let refusal = |bytes: &[u8]| {
            FrameDecoder::requests(1000).decode(&mut bytes.into()).unwrap_err().to_string()
        };
        assert_eq!(refusal(&[0, 0, 3, 229]), "the frame is 1001 bytes but the limit is 1000");
        assert_eq!(refusal(&[0, 0, 0, 0]), "the frame is too short for its header");
        assert_eq!(refusal(&[0, 0, 0, 4, 0, 0, 0, 1]), "the frame is too short for its header");

        let mut claim = BytesMut::from(&[15, 0, 0, 0][..]);
        assert!(FrameDecoder::responses().decode(&mut claim).unwrap().is_none());
        assert!(claim.capacity() < 4096);
    }
}
