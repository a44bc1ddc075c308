//! Writing to a peer that may not be reading, and closing so that it learns why.

use std::io;
use std::time::Duration;

use apogeemq_protocol::frame::FrameQueue;
use apogeemq_protocol::wire::{Refusal, Response, response};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

/// How long a peer may take nothing while frames wait for it.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// How long closing a connection may take.
const GOODBYE_LIMIT: Duration = Duration::from_secs(3);
/// After this long without a byte, nothing more is taken to be on its way.
const QUIET: Duration = Duration::from_millis(500);

/// The frames on their way to one peer. Its owner bounds them, by [`Self::queued_bytes`].
#[derive(Debug)]
pub struct ResponseWriter<W> {
    writer: W,
    queue: FrameQueue,
    /// Kept across calls, so that a caller who cancels often still notices a stall.
    waiting_since: Option<Instant>,
}

impl<W: AsyncWrite + Unpin> ResponseWriter<W> {
    /// Takes the writing half of a connection.
    pub fn new(writer: W) -> Self {
        Self { writer, queue: FrameQueue::default(), waiting_since: None }
    }

    /// Queues a frame whose attachment is the given pieces, end to end.
    pub fn push(&mut self, header: &Response, attachment: &[Bytes]) {
        self.queue.push(header, attachment);
    }

    /// Queues a frame of any protocol, as these pieces end to end.
    pub fn push_encoded(&mut self, frame: &[Bytes]) {
        self.queue.push_encoded(frame);
    }

    /// The bytes not yet written.
    pub fn queued_bytes(&self) -> usize {
        self.queue.len()
    }

    /// Whether everything has been written.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Makes one write, unless nothing is queued. Fails with `TimedOut` once the peer has taken
    /// nothing for 30 s. Cancel safe.
    pub async fn write_some(&mut self) -> io::Result<()> {
        let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + STALL_LIMIT;
        let write = self.queue.write_some(&mut self.writer);
        timeout_at(deadline, write).await.map_err(|_| {
            let reason = format!("the peer has read nothing for {STALL_LIMIT:?}");
            io::Error::new(io::ErrorKind::TimedOut, reason)
        })??;
        self.waiting_since = None;
        Ok(())
    }

    /// Writes everything, on the terms of [`Self::write_some`]. Cancel safe.
    pub async fn flush(&mut self) -> io::Result<()> {
        while !self.is_empty() {
            self.write_some().await?;
        }
        Ok(())
    }

    /// Writes what is queued, then `refusal`, and closes, within 3 s. Meanwhile it [`drain`]s
    /// `reader`, the connection's other half; pass `tokio::io::empty()` if another task does that.
    pub async fn goodbye(mut self, mut reader: impl AsyncRead + Unpin, refusal: Refusal) {
        self.push(&Response::push(response::Kind::Refusal(refusal)), &[]);
        let _ = timeout(GOODBYE_LIMIT, async {
            // A peer that is stuck in its own write reads nothing until that write is done.
            tokio::select! {
                biased;
                flushed = self.flush() => flushed?,
                () = drain(&mut reader) => self.flush().await?,
            }
            self.writer.shutdown().await?;
            drain(reader).await;
            io::Result::Ok(())
        })
        .await;
    }
}

/// Throws away what a peer is still sending, until it closes or pauses, for at most 3 s. Closing a
/// socket with unread bytes resets it, and that destroys what the peer has not read yet.
pub async fn drain(mut reader: impl AsyncRead + Unpin) {
    let mut discarded = vec![0; 16 << 10];
    let _ = timeout(GOODBYE_LIMIT, async {
        while let Ok(Ok(1..)) = timeout(QUIET, reader.read(&mut discarded)).await {}
    })
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_peer_is_served_and_a_stalled_one_is_given_up() {
        let (near, mut far) = tokio::io::duplex(100);
        let (mut writer, start) = (ResponseWriter::new(near), Instant::now());
        writer.push(&Response::default(), &[vec![0; 1000].into()]);
        let read_thrice = async {
            for _ in 0..3 {
                tokio::time::sleep(Duration::from_secs(20)).await;
                far.read_exact(&mut [0; 100]).await.unwrap();
            }
        };
        let write_with_interruptions = async {
            loop {
                if let Ok(result) = timeout(Duration::from_secs(7), writer.flush()).await {
                    return result;
                }
            }
        };
        let (result, ()) = tokio::join!(write_with_interruptions, read_thrice);
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(start.elapsed().as_secs(), 90);
    }
}
