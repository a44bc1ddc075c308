//! Running a message alone that may be what crashed a consumer.
//!
//! A broker blames a further crash on the suspects that were begun and not settled. So that this
//! is the guilty one alone, nothing runs beside a suspect, and the broker has heard of all that
//! went before.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::claim::Grip;
use super::member::Member;

/// How long a slow delivery may hold up the others for this.
const PATIENCE: Duration = Duration::from_secs(2);

/// Makes room for a suspect and announces it. Returns when to begin it by, unless it is gone.
pub(super) async fn begin(member: Arc<Member>, grip: Grip) -> Option<Instant> {
    let announced = async {
        make_room(member).await;
        grip.begin().await.ok()
    };
    let term = grip.lease.tenure.ended.run_until_cancelled(announced).await.flatten()?;
    Some(term.begin_by())
}

/// Waits a while for the deliveries in hand to be settled, and for the brokers to know.
pub(super) async fn make_room(member: Arc<Member>) {
    let settled = async {
        member.inbox.hands.until_empty().await;
        let settlers = member.settlers.lock().clone();
        let reachable = settlers.iter().filter(|settler| !settler.share.link.is_down());
        join_all(reachable.map(|settler| settler.flush())).await;
    };
    member.close.run_until_cancelled(timeout(PATIENCE, settled)).await;
    member.inbox.hands.start_over();
}
