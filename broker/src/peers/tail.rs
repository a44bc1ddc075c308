//! With fixed roles, a master that may have lost unsynced records first gets them from its slaves.

use std::time::Duration;

use apogeemq_protocol::Epoch;
use tokio::time::sleep;
use tracing::info;

use super::Peers;
use crate::core::{Input, Member};
use crate::driver::CoreHandle;
use crate::line::{Broken, Redial};

/// Ends once a slave that lost nothing has been asked, or else every in-sync one.
pub(super) async fn complete(peers: &Peers, core: &CoreHandle, epoch: Epoch) {
    let (mut asked, mut redial) = (vec![peers.me().broker_id], Redial::new());
    'asking: loop {
        let slaves: Vec<Member> = peers
            .outlook
            .borrow()
            .view
            .in_sync()
            .filter(|member| !asked.contains(&member.id))
            .cloned()
            .collect();
        if slaves.is_empty() {
            break;
        }
        for slave in slaves {
            match fetch_tail(peers, core, epoch, &slave).await {
                Ok(()) if slave.suspect => asked.push(slave.id),
                Ok(()) => break 'asking,
                Err(broken) => {
                    redial.wait("a slave that may have a longer log (`apogee broker remove --force` gives up on it)", &slave.address, &broken).await
                }
            }
        }
    }
    core.input(Input::Tail(epoch, Vec::new())).await;
}

async fn fetch_tail(
    peers: &Peers,
    core: &CoreHandle,
    epoch: Epoch,
    slave: &Member,
) -> Result<(), Broken> {
    let mut line = peers.call(&slave.address).await?;
    loop {
        let mut tip = peers.store.tip();
        let mut records = peers.fetch(&mut line, tip.next, true).await?;
        let continues = |record: &&apogeemq_store::Record| {
            record.epoch() < epoch && record.follows(std::mem::replace(&mut tip, record.tip()))
        };
        records.truncate(records.iter().take_while(continues).count());
        let Some(end) = records.last().map(|last| last.tip().next) else { return Ok(()) };
        info!(slave = slave.id, up_to = %end, "fetched records that this log had lost");
        core.input(Input::Tail(epoch, records)).await;
        while peers.store.tip().next < end {
            sleep(Duration::from_millis(1)).await;
        }
    }
}
