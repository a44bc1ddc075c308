//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long any one wait may take. Only a failing test waits this long, so it allows for a debug
/// build on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` gives a value. Panics, naming `what`, after [`DEADLINE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < DEADLINE, "waited {DEADLINE:?} in vain for: {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Polls until `condition` holds. Panics, naming `what`, after [`DEADLINE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// [`wait_until`] for a condition that awaits: `wait_until_async("…", async || …).await`.
pub async fn wait_until_async(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    within_deadline(what, async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// Awaits `future`. Panics, naming `what`, after [`DEADLINE`].
pub async fn within_deadline<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future)
        .await
        .unwrap_or_else(|_| panic!("waited {DEADLINE:?} in vain for: {what}"))
}
