//! Tuning glibc's allocator for a server whose buffers are large and short-lived.
//!
//! Left alone, it gives a batch's buffer back to the system as soon as that is freed, and the next
//! batch pays a page fault for every 4 KiB. So it is told to keep them, and to let go when the
//! server has fallen idle.

#![allow(unsafe_code, reason = "the allocator has no safe way to be tuned")]

use std::thread;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(2);
/// A server that uses less processor time than this in a period is idle.
const IDLE_BELOW: Duration = Duration::from_millis(100);

pub(crate) fn tune() {
    // SAFETY: `mallopt` only sets a number, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
    // Without the thread the server only keeps more memory.
    let _ = thread::Builder::new().name("trim".into()).spawn(|| {
        loop {
            let before = processor_time();
            thread::sleep(PERIOD);
            if processor_time().saturating_sub(before) < IDLE_BELOW {
                // SAFETY: it releases only pages that no allocation is using, under the same lock.
                unsafe { libc::malloc_trim(0) };
            }
        }
    });
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec` that lives for the whole call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
