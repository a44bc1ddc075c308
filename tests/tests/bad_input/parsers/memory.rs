//! An allocator that counts what a thread takes. What C libraries take is not seen.

#![allow(unsafe_code, reason = "an allocator has no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Beyond this a measured thread gets nothing, so that a runaway ends its process and not the machine.
const CEILING_BYTES: isize = 1 << 30;

thread_local! {
    /// The bytes held now and at most, while a measurement is under way.
    static USAGE: Cell<Option<(isize, isize)>> = const { Cell::new(None) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

/// Whether the thread may hold `bytes` more.
fn count(bytes: isize) -> bool {
    let Some((held, peak)) = USAGE.get() else { return true };
    let held = held.saturating_add(bytes);
    USAGE.set((held <= CEILING_BYTES).then_some((held, peak.max(held))));
    held <= CEILING_BYTES
}

// SAFETY: each call is passed on to `System` unchanged, or fails by returning null, as any may.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !count(layout.size() as isize) {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: every block comes from `System`, with the layout that the caller vouches for.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `work` returns, and the most that it held at one time.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    struct Measurement;
    impl Drop for Measurement {
        fn drop(&mut self) {
            USAGE.set(None);
        }
    }
    USAGE.set(Some((0, 0)));
    let (_measurement, result) = (Measurement, work());
    (result, USAGE.get().map_or(usize::MAX, |(_, peak)| peak as usize))
}
