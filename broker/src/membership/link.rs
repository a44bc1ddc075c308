//! The connection to one nameserver.

use std::convert::Infallible;

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{
    ChangeInSync, Heartbeat, Register, Registered, Resign, WatchCatalog, request, response,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use super::catalog::Pages;
use super::{Membership, usage};
use crate::BrokerError;
use crate::core::{Input, Proposal, ViewChange};
use crate::line::{Broken, Line, Redial};

const MAX_NAMESERVERS: usize = 16;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than a nameserver takes to refuse a registration for want of a quorum.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);

/// Keeps a link to each configured nameserver and to any that joins them. Returns only if a
/// configured one rejects this broker for good.
pub(crate) async fn stay_linked(membership: Membership, configured: Vec<String>) -> BrokerError {
    let links = configured.iter().map(|address| keep_linked(&membership, address, true));
    let mut links: FuturesUnordered<_> = links.collect();
    let mut members = membership.nameservers.subscribe();
    loop {
        let others: Vec<_> = members
            .borrow_and_update()
            .iter()
            .filter(|address| !configured.contains(address))
            .cloned()
            .collect();
        let others =
            join_all(others.iter().map(|address| keep_linked(&membership, address, false)));
        tokio::select! {
        biased;
        Some(rejection) = links.next() => return rejection,
        _ = members.changed() => {}
        () = async { others.await; std::future::pending().await } => {}
        }
    }
}

/// One that is not `configured` may be a configured one under another name, which this broker need not be able to reach.
async fn keep_linked(membership: &Membership, address: &str, configured: bool) -> BrokerError {
    let (mut redial, mut is_first) = (Redial::new(), true);
    loop {
        let broken = match register(membership, address).await {
            Ok(line) => {
                let _registered = membership.registered.clone();
                redial = Redial::new();
                follow(membership, line).await.unwrap_err()
            }
            // While others have this broker, the address has passed to a stranger.
            Err(broken) if !is_first && Arc::strong_count(&membership.registered) > 1 => {
                Broken { is_final: false, ..broken }
            }
            Err(broken) => broken,
        };
        is_first = false;
        if broken.is_final {
            return BrokerError::Rejected { nameserver: address.into(), reason: broken.reason };
        }
        if configured {
            redial.wait("a nameserver", address, &broken).await
        } else {
            redial.pause().await
        }
    }
}

async fn register(membership: &Membership, address: &str) -> Result<Line, Broken> {
    let mut line = Line::open(&membership.env, address, SILENCE_LIMIT).await?;
    let (cluster_id, seen_version) =
        (membership.cluster_id(), membership.core.outlook.borrow().seen_version);
    let catalog_version = seen_version.max(membership.enrolment.registration.catalog_version);
    line.ask(
        0,
        request::Kind::Register(Register {
            cluster_id,
            catalog_version,
            ..membership.enrolment.registration.clone()
        }),
    )
    .await?;
    let (response::Kind::Registered(Registered { cluster_id, .. }), _) = line.receive().await?
    else {
        return Err("it gave an answer that is not a registration".into());
    };
    if *membership.cluster_id.get_or_init(|| cluster_id) != cluster_id {
        let reason = "it is not in one group with this broker's other nameservers; start them all with the same --peers";
        return Err(Broken { reason: reason.into(), is_final: true });
    }
    info!(nameserver = %address, "registered");
    membership.core.input(Input::Registered { cluster_id }).await;

    // The catalog now remembers any doubt about the log.
    let (store, standing) = (membership.store.clone(), membership.standing);
    if let Err(error) = membership.env.blocking(move || store.forget_standing(standing)).await {
        warn!("the next start will doubt the log again: {error}");
    }
    Ok(line)
}

async fn follow(membership: &Membership, mut line: Line) -> Result<Infallible, Broken> {
    line.ask(0, request::Kind::WatchCatalog(WatchCatalog {})).await?;
    let (core, mut outlook) = (&membership.core, membership.core.outlook.clone());
    let (mut heartbeats, mut pages, mut proposed) =
        (interval(HEARTBEAT_INTERVAL), Pages::default(), None);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = heartbeats.tick() => {
                line.ask(0, request::Kind::Heartbeat(Heartbeat { position: Some(core.position()) })).await?;
                proposed = None;
                let now = outlook.borrow().clone();
                if let Some(report) = usage::news(&now, &membership.directory) {
                    line.tell(request::Kind::ReportUsage(report)).await?;
                }
            }
            Ok(()) = outlook.changed() => {}
            answer = line.receive() => match answer?.0 {
                response::Kind::Pulse(pulse) if pulse.quorum => {
                    let now = Vec::from_iter(pulse.nameservers.into_iter().take(MAX_NAMESERVERS).map(|member| member.address));
                    membership.nameservers.send_if_modified(|known| (*known != now).then(|| *known = now).is_some());
                    core.input(Input::Quorum).await;
                }
                response::Kind::CatalogUpdate(update) => {
                    membership.enrolment.note(&update);
                    let set = &membership.enrolment.registration.set;
                    if let Some(version) = pages.add(set, &membership.env.access, &membership.directory, update) {
                        core.input(version).await;
                    }
                }
                _ => {}
            },
        }
        let proposal = outlook.borrow_and_update().proposal.clone();
        if let Some(new) = proposal.as_ref().filter(|_| proposal != proposed) {
            line.tell(request_for(new)).await?;
        }
        proposed = proposal;
    }
}

fn request_for(proposal: &Proposal) -> request::Kind {
    let revision = proposal.revision;
    match proposal.change.clone() {
        ViewChange::InSync { members, vouched } => {
            request::Kind::ChangeInSync(ChangeInSync { revision, in_sync: members, vouched })
        }
        ViewChange::Resign { successor, leaving } => {
            request::Kind::Resign(Resign { revision, successor, leaving })
        }
    }
}
