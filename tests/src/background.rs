//! The runtime on which the harness does its own networking, whatever runtime a test has.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("start the harness's runtime")
});

/// Unlike `Runtime::block_on`, this may be called from an async test.
pub(crate) fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, result) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).ok() });
    result.recv().expect("a task of the harness panicked")
}
