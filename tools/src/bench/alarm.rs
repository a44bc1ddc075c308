//! Waking when a send is due. Tokio's timer would add up to a millisecond, which is more than a send
//! takes.

use std::io;
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
use tokio::net::unix::pipe::Receiver;

/// At high rates each wake-up serves several sends, or waking would take a core.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);

pub struct Alarm {
    #[cfg(target_os = "linux")]
    timer: Receiver,
}

fn wait_for(due: Instant) -> Duration {
    due.saturating_duration_since(Instant::now()).max(SHORTEST_WAIT)
}

#[cfg(target_os = "linux")]
impl Alarm {
    pub fn new() -> io::Result<Self> {
        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // Tokio's safe way to wait for a descriptor to be readable. Nothing is read from it.
        Ok(Self { timer: Receiver::from_owned_fd_unchecked(timer)? })
    }

    /// Returns no earlier than `due`.
    pub async fn at(&mut self, due: Instant) -> io::Result<()> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, timerfd_settime};

        let it_value = wait_for(due).try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Default::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        loop {
            self.timer.readable().await?;
            _ = self.timer.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            if Instant::now() >= due {
                return Ok(());
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self {})
    }

    /// Returns no earlier than `due`.
    pub async fn at(&mut self, due: Instant) -> io::Result<()> {
        Ok(tokio::task::spawn_blocking(move || std::thread::sleep(wait_for(due))).await?)
    }
}
