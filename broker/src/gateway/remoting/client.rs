//! Asking something of a client, from any task.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::time::Duration;

use apogeemq_protocol::remoting::{Command, Language};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// Some clients stay silent on a request that they do not know.
const PATIENCE: Duration = Duration::from_secs(10);
/// With this much on its way to a client that does not read, more is dropped.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const OVERHEAD_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct Client {
    /// Of the client itself, if its connection is relayed.
    address: Mutex<SocketAddr>,
    /// Its language and version, as its first heartbeat states them.
    pub release: OnceLock<(Language, i32)>,
    pushes: mpsc::UnboundedSender<Command>,
    queued_bytes: AtomicUsize,
    next_opaque: AtomicI32,
    calls: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

/// Ends a call, however its caller stops waiting.
struct Call<'a>(&'a Client, i32);

impl Client {
    /// Its connection writes what the receiver gives, and reports each to [`Self::on_taken`].
    pub fn new(address: SocketAddr) -> (Self, mpsc::UnboundedReceiver<Command>) {
        let ((pushes, pushed), (release, queued_bytes, next_opaque, calls)) =
            (mpsc::unbounded_channel(), Default::default());
        let address = Mutex::new(SocketAddr::new(address.ip().to_canonical(), address.port()));
        (Self { address, release, pushes, queued_bytes, next_opaque, calls }, pushed)
    }

    pub fn address(&self) -> SocketAddr {
        *self.address.lock()
    }

    pub fn relocate(&self, address: SocketAddr) {
        *self.address.lock() = address;
    }

    /// Sends a request that gets no response.
    pub fn tell(&self, request: Command) {
        self.offer(request);
    }

    /// Like [`Self::tell`], and says whether the client is there and has room for it.
    pub fn offer(&self, request: Command) -> bool {
        self.push(request.one_way())
    }

    /// The client's response, unless it has gone or does not answer in time.
    pub async fn call(&self, mut request: Command) -> Option<Command> {
        let (call, (answer, answered)) =
            (Call(self, self.next_opaque.fetch_add(1, Ordering::Relaxed)), oneshot::channel());
        self.calls.lock().insert(call.1, answer);
        request.opaque = call.1;
        self.push(request).then_some(())?;
        tokio::select! {
            biased;
            response = timeout(PATIENCE, answered) => response.ok()?.ok(),
            () = self.pushes.closed() => None,
        }
    }

    pub fn on_taken(&self, pushed: &Command) {
        self.queued_bytes.fetch_sub(weight(pushed), Ordering::Relaxed);
    }

    pub fn on_response(&self, response: Command) {
        if let Some(caller) = self.calls.lock().remove(&response.opaque) {
            let _ = caller.send(response);
        }
    }

    fn push(&self, request: Command) -> bool {
        let size = weight(&request);
        let add = |queued| (queued < MAX_QUEUED_BYTES).then_some(queued + size);
        self.queued_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
            && self.pushes.send(request).is_ok()
    }
}

/// A reply's fields come from another client, and may be large.
fn weight(command: &Command) -> usize {
    let fields: usize = command.fields.iter().map(|(name, value)| name.len() + value.len()).sum();
    OVERHEAD_BYTES + fields + command.body.len()
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_count_against_what_may_wait_for_a_client() {
        let (client, mut pushed) = Client::new(([127, 0, 0, 1], 1).into());
        let large = || Command::success().with("producerGroup", "x".repeat(256 << 10));
        assert_eq!((0..100).filter(|_| client.offer(large())).count(), 64);
        std::iter::from_fn(|| pushed.try_recv().ok()).for_each(|it| client.on_taken(&it));
        assert_eq!(client.queued_bytes.into_inner(), 0);
    }
}
