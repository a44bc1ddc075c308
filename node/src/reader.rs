//! Reading requests at little cost, from peers that may be slow or may lie about lengths.
//!
//! | Frame | Read | Memory |
//! |---|---|---|
//! | up to 64 KiB | many at a time, into the connection's buffer | copied out, so it pins nothing |
//! | larger | its first 64 KiB likewise, the rest straight into place | reserved from a shared budget |
//!
//! Slow peers that claim large frames could fill the queue for that budget, and each would have to be
//! found out in its turn. So a frame that waits is read on meanwhile, into spare memory that it earns by
//! what has arrived. A quick one is whole before its turn, and the slow ones are found out together.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use apogeemq_protocol::frame::{Frame, FrameDecoder, FrameError};
use apogeemq_protocol::wire::{Refusal, RefusalCode, Request};
use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

const IDLE_BUFFER_BYTES: usize = 4 << 10;
const BUSY_BUFFER_BYTES: usize = 64 << 10;
/// How long a connection keeps the busy buffer after it last needed it.
const BUSY_SPELL: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// What a large frame must keep up with while its memory is wanted by nobody else.
const EASY_PACE: Pace = Pace { grace: Duration::from_secs(30), bytes_per_second: 64 << 10 };
/// What it must keep up with while other frames wait for memory.
const BRISK_PACE: Pace = Pace { grace: Duration::from_secs(2), bytes_per_second: 256 << 10 };
const PACE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a frame that is read on while it waits may take for each 64 KiB.
const STRIDE_LIMIT: Duration = Duration::from_secs(2);

struct Pace {
    grace: Duration,
    bytes_per_second: usize,
}

/// The limits that all connections of a server share. Clones share the budget.
#[derive(Clone, Debug)]
pub struct ReadLimits {
    max_frame_bytes: usize,
    budget: Arc<Semaphore>,
    spare: Arc<Semaphore>,
    waiting: Arc<AtomicUsize>,
}

impl ReadLimits {
    /// `budget_bytes` bounds the large frames that are partly read at any one time. It is raised to
    /// `max_frame_bytes` if it is less. Those that wait for it share half as much again.
    pub fn new(max_frame_bytes: usize, budget_bytes: usize) -> Self {
        let max_frame_bytes = max_frame_bytes.min(u32::MAX as usize);
        let budget = Semaphore::new(budget_bytes.max(max_frame_bytes).min(Semaphore::MAX_PERMITS));
        let spare = Arc::new(Semaphore::new((budget_bytes / 2).min(Semaphore::MAX_PERMITS)));
        Self { max_frame_bytes, budget: Arc::new(budget), spare, waiting: Arc::default() }
    }

    async fn reserve(self, bytes: usize) -> OwnedSemaphorePermit {
        struct Counted(Arc<AtomicUsize>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _counted = Counted(self.waiting);
        self.budget.acquire_many_owned(bytes as u32).await.expect("the budget is never closed")
    }
}

/// Why a connection has to end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// It failed, or a frame is malformed or too large.
    #[error(transparent)]
    Frame(#[from] FrameError),
    /// Nothing arrived for two minutes.
    #[error("the connection was silent for too long")]
    Silent,
    /// A large frame held its memory for too long.
    #[error("only {received} of a frame's {size} bytes arrived in {waited:.1?}")]
    TooSlow {
        /// The bytes that arrived.
        received: usize,
        /// The size of the frame.
        size: usize,
        /// How long the frame held its memory.
        waited: Duration,
    },
}

impl ReadError {
    /// What to tell the peer, unless the connection itself has failed.
    pub fn refusal(&self) -> Option<Refusal> {
        let code = match self {
            Self::Frame(FrameError::Io(_)) => return None,
            Self::Frame(FrameError::TooLarge { .. }) => RefusalCode::OverLimit,
            Self::Frame(_) => RefusalCode::Invalid,
            Self::Silent | Self::TooSlow { .. } => RefusalCode::Unavailable,
        };
        Some(Refusal::new(code, self))
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Frame(error.into())
    }
}

/// Reads the requests of one connection.
pub struct RequestReader<R> {
    reader: R,
    limits: ReadLimits,
    decoder: FrameDecoder<Request>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    taken: usize,
    /// Kept here and not in a future, so that a cancelled call loses neither bytes nor its turn.
    large: Option<LargeFrame>,
    /// The budget of the large frame last returned, held until the caller has made room for it.
    handed_over: Option<OwnedSemaphorePermit>,
    silence_limit: Duration,
    last_heard: Instant,
    last_busy: Instant,
}

enum LargeFrame {
    Waiting(Waiting),
    Arriving { bytes: Vec<u8>, since: Instant, checks: u32, reserved: OwnedSemaphorePermit },
}

/// A frame that has no share of the budget yet.
struct Waiting {
    reservation: Pin<Box<dyn Future<Output = OwnedSemaphorePermit> + Send + Sync>>,
    size: usize,
    since: Instant,
    /// For what the buffer may hold beyond its usual size.
    spare: Option<OwnedSemaphorePermit>,
    /// When the stride that is being read began.
    stride_began: Instant,
}

impl Waiting {
    /// How much more may be read into `buffer`. When it is full it is doubled, if there is spare memory.
    fn room(&mut self, buffer: &mut Vec<u8>, pool: &Arc<Semaphore>) -> usize {
        let earned = self.spare.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if let room @ 1.. = BUSY_BUFFER_BYTES + earned - buffer.len() {
            return room;
        }
        let more = buffer.len().min(self.size - buffer.len());
        let Ok(mut spare) = pool.clone().try_acquire_many_owned(more as u32) else { return 0 };
        self.spare.take().into_iter().for_each(|earlier| spare.merge(earlier));
        (self.spare, self.stride_began) = (Some(spare), Instant::now());
        buffer.reserve_exact(more);
        more
    }
}

impl<R: AsyncRead + Unpin> RequestReader<R> {
    /// Takes the reading half of a connection whose handshake is done.
    pub fn new(reader: R, limits: &ReadLimits) -> Self {
        Self {
            reader,
            limits: limits.clone(),
            decoder: FrameDecoder::requests(limits.max_frame_bytes),
            buffer: Vec::with_capacity(IDLE_BUFFER_BYTES),
            taken: 0,
            large: None,
            handed_over: None,
            silence_limit: SILENCE_LIMIT,
            last_heard: Instant::now(),
            last_busy: Instant::now(),
        }
    }

    /// For a connection whose first byte has been read already.
    pub(crate) fn after(mut self, first_byte: u8) -> Self {
        self.buffer.push(first_byte);
        self
    }

    /// Gives up on the peer after this much silence, if that is less than so far.
    pub fn expect_word_within(&mut self, limit: Duration) {
        self.silence_limit = self.silence_limit.min(limit);
    }

    /// The next request, or `None` once the peer has closed between two frames.
    ///
    /// Cancel safe. A large frame that is partly read keeps its share of the budget and its
    /// deadline, so a caller that wants to pause should do so after a frame. A whole one keeps its
    /// share until the next call, so that paused connections cannot hold more than the budget.
    pub async fn next(&mut self) -> Result<Option<Frame<Request>>, ReadError> {
        Ok(self.next_encoded().await?.map(|frame| self.decoder.parse(frame)).transpose()?)
    }

    /// Like [`Self::next`], for a frame of any protocol that begins with its length as a big-endian `u32`.
    pub async fn next_encoded(&mut self) -> Result<Option<Bytes>, ReadError> {
        self.handed_over = None;
        while self.large.is_none() {
            if let Some(frame) = self.next_encoded_buffered()? {
                return Ok(Some(frame));
            }
            self.buffer.drain(..std::mem::take(&mut self.taken));
            match self.decoder.frame_size(&self.buffer)? {
                Some(size) if self.buffer.len() >= BUSY_BUFFER_BYTES => {
                    let reservation = Box::pin(self.limits.clone().reserve(size));
                    let (since, stride_began) = (Instant::now(), Instant::now());
                    let waiting = Waiting { reservation, size, since, spare: None, stride_began };
                    self.large = Some(LargeFrame::Waiting(waiting));
                }
                _ if self.fill().await? > 0 => {}
                _ if self.buffer.is_empty() => return Ok(None),
                _ => return Err(cut_short()),
            }
        }
        let frame = self.read_large().await;
        let large = self.large.take();
        let frame = frame?;
        self.handed_over = large.and_then(|large| match large {
            LargeFrame::Waiting(waiting) => waiting.spare,
            LargeFrame::Arriving { reserved, .. } => Some(reserved),
        });
        self.last_heard = Instant::now();
        self.last_busy = self.last_heard;
        Ok(Some(frame))
    }

    /// What [`Self::next_encoded`] would give, if all of it has been read already.
    pub fn next_encoded_buffered(&mut self) -> Result<Option<Bytes>, ReadError> {
        let buffered = &self.buffer[self.taken..];
        let size = self.decoder.frame_size(buffered)?;
        let Some(frame) = size.and_then(|size| buffered.get(..size)) else { return Ok(None) };
        self.taken += frame.len();
        Ok(Some(Bytes::copy_from_slice(frame)))
    }

    /// Gives the connection back, for [`crate::ResponseWriter::goodbye`].
    pub fn into_inner(self) -> R {
        self.reader
    }

    /// Makes one read into the buffer, which has room, and returns its size.
    async fn fill(&mut self) -> Result<usize, ReadError> {
        loop {
            let silent_at = self.last_heard + self.silence_limit;
            let can_shrink =
                self.buffer.capacity() > IDLE_BUFFER_BYTES && self.buffer.len() < IDLE_BUFFER_BYTES;
            let wake_at = if can_shrink { self.last_busy + BUSY_SPELL } else { silent_at };
            match timeout_at(wake_at, self.reader.read_buf(&mut self.buffer)).await {
                Ok(read) => {
                    self.last_heard = Instant::now();
                    if self.buffer.len() >= IDLE_BUFFER_BYTES {
                        self.last_busy = self.last_heard;
                        self.buffer.reserve_exact(BUSY_BUFFER_BYTES - self.buffer.len());
                    }
                    return Ok(read?);
                }
                Err(_) if can_shrink => self.buffer.shrink_to(IDLE_BUFFER_BYTES),
                Err(_) => return Err(ReadError::Silent),
            }
        }
    }

    async fn read_large(&mut self) -> Result<Bytes, ReadError> {
        if let Some(reserved) = self.wait_and_read_on().await? {
            let mut bytes = Vec::with_capacity(reserved.num_permits());
            bytes.append(&mut self.buffer);
            self.buffer.shrink_to(BUSY_BUFFER_BYTES);
            self.large =
                Some(LargeFrame::Arriving { bytes, since: Instant::now(), checks: 0, reserved });
        }
        let Some(LargeFrame::Arriving { bytes, since, checks, reserved }) = &mut self.large else {
            let whole = std::mem::replace(&mut self.buffer, Vec::with_capacity(IDLE_BUFFER_BYTES));
            return Ok(whole.into());
        };
        let size = reserved.num_permits();
        while let missing @ 1.. = size - bytes.len() {
            let mut rest = (&mut *bytes).limit(missing);
            // Counted from the frame's start, so that cancelled calls cannot put the check off.
            let check_at = *since + PACE_CHECK_INTERVAL * (*checks + 1);
            if let Ok(read) = timeout_at(check_at, self.reader.read_buf(&mut rest)).await {
                match read? {
                    0 => return Err(cut_short()),
                    // A pause of our own is not held against a peer whose bytes are waiting.
                    read if read >= missing.min(BUSY_BUFFER_BYTES) => continue,
                    _ if Instant::now() < check_at => continue,
                    _ => {}
                }
            }
            *checks += 1;
            let wanted = self.limits.waiting.load(Ordering::Relaxed) > 0;
            let pace = if wanted { BRISK_PACE } else { EASY_PACE };
            let (received, waited) = (bytes.len(), since.elapsed());
            let earned = Duration::from_secs_f64(received as f64 / pace.bytes_per_second as f64);
            if waited > pace.grace + earned {
                return Err(ReadError::TooSlow { received, size, waited });
            }
        }
        Ok(std::mem::take(bytes).into())
    }

    /// Gives a waiting frame's share of the budget, or nothing once the buffer has all of the frame.
    async fn wait_and_read_on(&mut self) -> Result<Option<OwnedSemaphorePermit>, ReadError> {
        let Some(LargeFrame::Waiting(waiting)) = &mut self.large else { return Ok(None) };
        while self.buffer.len() < waiting.size {
            // Asked first, so that a frame which need not wait takes no spare memory.
            let asked = poll_fn(|context| Poll::Ready(waiting.reservation.as_mut().poll(context)));
            if let Poll::Ready(reserved) = asked.await {
                return Ok(Some(reserved));
            }
            let (received, room) =
                (self.buffer.len(), waiting.room(&mut self.buffer, &self.limits.spare));
            let (mut rest, deadline) =
                ((&mut self.buffer).limit(room), waiting.stride_began + STRIDE_LIMIT);
            let read = tokio::select! {
                biased;
                reserved = &mut waiting.reservation => return Ok(Some(reserved)),
                read = timeout_at(deadline, self.reader.read_buf(&mut rest)), if room > 0 => read,
                () = sleep(PACE_CHECK_INTERVAL), if room == 0 => continue,
            };
            let Ok(read) = read else {
                let (size, waited) = (waiting.size, waiting.since.elapsed());
                return Err(ReadError::TooSlow { received, size, waited });
            };
            if read? == 0 {
                return Err(cut_short());
            }
            if self.buffer.len() / BUSY_BUFFER_BYTES > received / BUSY_BUFFER_BYTES {
                waiting.stride_began = Instant::now();
            }
        }
        Ok(None)
    }
}

fn cut_short() -> ReadError {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection ended inside a frame").into()
}

#[cfg(test)]
mod tests;
