//! Letting a broker in.
//!
//! Incarnations rise with a broker's clock, which may be set back, so nothing in two registrations
//! proves which is the newer. Six rules keep a late one, from a process that is gone, from
//! displacing its successor:
//!
//! | The late registration | is stopped because |
//! |---|---|
//! | had been committed before | the catalog remembers retired processes |
//! | was on its way through Raft | it names the incarnation that it expects to replace |
//! | waited here for its predecessor | it gives up when another takes that one's place |
//! | lay unread in a socket | a connection that has ended registers nothing |
//! | was delayed, and its machine lost power | a lower incarnation waits until the higher is found dead |
//! | comes from a process that lives on | nobody replaces a process that is still heard from |

use apogeemq_protocol::wire::{Refusal, RefusalCode, Register, Registered};
use tokio::time::{Instant, sleep};

use super::{QUORUM_WAIT, RETRY_PAUSE, Service};
use crate::catalog::{Action, Process, Registration, Rivals, unavailable};

impl Service {
    /// Registers a broker, provided that `is_connected` holds up to the last moment.
    pub(super) async fn register(
        &self,
        request: Register,
        is_connected: impl Fn() -> bool,
    ) -> Result<Registered, Refusal> {
        self.consensus.check_cluster_name(&request.cluster)?;
        let process = Process::from(&request);
        match (self.rivals(&request), self.registered(&process)) {
            (Ok(_), Ok(registered)) => return Ok(registered),
            (Err(refusal), _) if refusal.code() == RefusalCode::Invalid => return Err(refusal),
            _ => {}
        }
        let replaces = self.outwait_rivals(&request).await?.map(|known| known.incarnation);
        if !is_connected() {
            return Err(unavailable("the connection ended before the broker was registered"));
        }
        self.change(Action::Register(Registration { request, replaces })).await?;
        self.registered(&process)
    }

    /// Waits until it is clear whether those in the way are running, and returns the predecessor.
    async fn outwait_rivals(&self, request: &Register) -> Result<Option<Process>, Refusal> {
        let (arrived, incumbent) = (Instant::now(), self.incumbent(request));
        loop {
            self.consensus.catch_up(Instant::now() + QUORUM_WAIT).await?;
            let (Rivals { predecessor, usurps, is_outdated, address_holder }, now) =
                (self.rivals(request)?, Instant::now());
            let heard = |process| self.liveness.lock().last_sign_of_life(process, now);
            let obstacle = match (&predecessor, &address_holder) {
                (Some(newcomer), _) if incumbent.as_ref() != Some(newcomer) => {
                    let reason = format!("another start of {newcomer} registered meanwhile");
                    return Err(unavailable(reason));
                }
                // The leader's verdict is needed too: this nameserver may be the only one that does
                // not hear a healthy broker whose id has been given to a second machine by mistake.
                (Some(predecessor), _) if usurps => format!(
                    "{predecessor} is still running with another data folder; check --id, or stop \
                     that process first"
                ),
                (Some(predecessor), _) if heard(predecessor).is_some() => format!(
                    "{predecessor} is still running with the same data folder or a copy of it; stop \
                     that process first"
                ),
                (Some(predecessor), _) if is_outdated => {
                    format!("{predecessor} has a later start, which is not known to be dead")
                }
                // It may be dead and not yet known to be, and a CONFLICT would be final.
                (_, Some(holder)) if heard(holder).is_none_or(|at| at <= arrived) => {
                    format!("{holder} had the same address and is not yet known to be dead")
                }
                _ => return Ok(predecessor),
            };
            if now >= arrived + QUORUM_WAIT {
                return Err(unavailable(obstacle));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn incumbent(&self, request: &Register) -> Option<Process> {
        self.registry.lock().catalog.incumbent(request).map(|(_, process)| process.clone())
    }

    fn rivals(&self, request: &Register) -> Result<Rivals, Refusal> {
        self.registry.lock().catalog.rivals(request)
    }

    fn registered(&self, process: &Process) -> Result<Registered, Refusal> {
        let catalog = &self.registry.lock().catalog;
        let epoch = catalog.epoch_of(process)?;
        Ok(Registered {
            cluster_id: catalog.cluster_id(),
            epoch,
            catalog_version: catalog.version(),
        })
    }
}
