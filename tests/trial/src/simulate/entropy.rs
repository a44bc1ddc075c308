//! Puts the seed in place of what libraries take from the operating system.
//!
//! The product draws its own numbers from seeds that it is given. But the standard library's hash
//! maps, the order in which `tokio::select!` polls, and secrets all come from the C library's
//! `getrandom`, which this program defines anew. That works on Linux; elsewhere a seed still runs,
//! but not the same way twice. Tokio also mixes in counters of the process, so a process runs one seed.

use parking_lot::Mutex;

static SOURCE: Mutex<fastrand::Rng> = Mutex::new(fastrand::Rng::with_seed(0));

/// Runs `work` on a new thread, which draws its keys for hash maps from `seed`.
pub fn isolate(seed: u64, work: impl FnOnce() -> bool + Send + 'static) -> bool {
    SOURCE.lock().seed(seed);
    let thread = std::thread::Builder::new().stack_size(64 << 20).spawn(work);
    thread.expect("start a thread").join().unwrap_or(false)
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "it stands in for functions of the C library")]
mod c_library {
    use std::ffi::{c_int, c_uint};

    /// # Safety
    /// As for the C library's: `buffer` must be writable for `length` bytes.
    // SAFETY: it has the signature and keeps the contract of the function that it replaces.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: c_uint) -> isize {
        let mut source = super::SOURCE.lock();
        // SAFETY: each index is below `length`, for which the caller vouches.
        (0..length).for_each(|index| unsafe { buffer.add(index).write(source.u8(..)) });
        length as isize
    }

    /// Lock files name their process, so its number would change how full a disk is.
    // SAFETY: it has the C library's signature, and this program signals nothing by that number.
    #[unsafe(no_mangle)]
    extern "C" fn getpid() -> c_int {
        2
    }
}
