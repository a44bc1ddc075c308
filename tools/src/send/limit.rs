//! How long a line may grow before there is no point in keeping it.

use std::time::{Duration, Instant};

use apogeemq_client::Admin;
use apogeemq_protocol::limits::FRAME_CEILING_BYTES;
use tokio::runtime::Handle;

/// Up to here a line is simply kept, and the SDK judges it. So ordinary input never waits for a
/// survey of the cluster, which takes a whole time-out if a nameserver is silent.
const ALWAYS_KEPT_BYTES: usize = 1 << 20;
/// A pipe may outlive a change of the brokers' settings.
const LIFETIME: Duration = Duration::from_secs(60);

/// The highest limit on a body among the cluster's sets.
pub struct BodyLimit {
    admin: Option<Admin>,
    runtime: Handle,
    known: Option<(usize, Instant)>,
}

impl BodyLimit {
    pub fn new(admin: Option<Admin>) -> Self {
        Self { admin, runtime: Handle::current(), known: None }
    }

    /// The limit, if a body of this size is over it. It may block.
    pub fn exceeded_by(&mut self, bytes: usize) -> Option<usize> {
        if bytes <= ALWAYS_KEPT_BYTES {
            return None;
        }
        let fresh = self.known.filter(|(_, since)| since.elapsed() < LIFETIME);
        let known =
            fresh.unwrap_or_else(|| (self.ask().unwrap_or(FRAME_CEILING_BYTES), Instant::now()));
        let (limit, _) = *self.known.insert(known);
        (bytes > limit).then_some(limit)
    }

    fn ask(&self) -> Option<usize> {
        let cluster = self.runtime.block_on(self.admin.as_ref()?.cluster()).ok()?;
        let highest = cluster.sets.iter().map(|set| set.max_body_bytes).max()?;
        Some(highest.min(FRAME_CEILING_BYTES as u64) as usize)
    }
}
