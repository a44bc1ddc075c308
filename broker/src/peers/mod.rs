//! What this broker asks of the other replicas of its set.

mod follower;
mod mender;
mod tail;
pub(crate) mod wire;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::Sequence;
use apogeemq_protocol::wire::{FetchPinned, FetchRecords, request, response};
use apogeemq_store::{PinnedPage, Record, Store};
use tokio::sync::watch;

pub(crate) use self::follower::do_duties;
pub(crate) use self::mender::Mender;
use crate::core::{Outlook, Peer};
use crate::line::{Broken, Line};

/// Many heartbeats of a master.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);

/// What it takes to call another replica.
#[derive(Clone, Debug)]
pub(crate) struct Peers {
    pub env: Env,
    pub store: Arc<Store>,
    pub outlook: watch::Receiver<Outlook>,
}

impl Peers {
    fn me(&self) -> apogeemq_protocol::wire::Peer {
        let Peer { cluster_id, set, id, incarnation } = Peer::clone(&self.outlook.borrow().me);
        apogeemq_protocol::wire::Peer { cluster_id, set, broker_id: id, incarnation }
    }

    async fn call(&self, address: &str) -> Result<Line, Broken> {
        Line::open(&self.env, address, SILENCE_LIMIT).await
    }

    /// Some of another replica's records from `from` on, or none if it has none there.
    async fn fetch(
        &self,
        line: &mut Line,
        from: Sequence,
        uncommitted: bool,
    ) -> Result<Vec<Record>, Broken> {
        let fetch = FetchRecords { peer: Some(self.me()), sequence: from.0, uncommitted };
        line.ask(0, request::Kind::FetchRecords(fetch)).await?;
        match line.receive().await? {
            (response::Kind::Shipment(_), records) => Ok(wire::records_from(records)?),
            _ => Err("it gave an answer that is not a shipment".into()),
        }
    }

    /// The first of another replica's pinned messages in `range`.
    async fn fetch_pinned(
        &self,
        line: &mut Line,
        range: Range<Sequence>,
    ) -> Result<PinnedPage, Broken> {
        let fetch = FetchPinned { peer: Some(self.me()), start: range.start.0, end: range.end.0 };
        line.ask(0, request::Kind::FetchPinned(fetch)).await?;
        match line.receive().await? {
            (response::Kind::Pinned(pinned), records) => Ok(PinnedPage {
                records: wire::records_from(records)?,
                next: Sequence(pinned.next),
            }),
            _ => Err("it gave an answer that is not pinned messages".into()),
        }
    }
}
