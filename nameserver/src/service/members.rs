//! Adding and removing nameservers.
//!
//! A new member votes at once. So a change is proposed only if a majority of the group that it would
//! make has just answered: otherwise nothing could be committed afterwards, its reversal included.

use apogeemq_protocol::wire::{Nameserver, Refusal};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{QUORUM_WAIT, Service};
use crate::catalog::{Action, MemberChange, unavailable};
use crate::consensus::Reply;

impl Service {
    /// Adds nameserver `id` at `address`, or removes it if there is none.
    pub(super) async fn change_members(
        &self,
        id: u64,
        address: Option<String>,
    ) -> Result<(), Refusal> {
        self.consensus.catch_up(Instant::now() + QUORUM_WAIT).await?;
        let mut group: Vec<_> = self.registry.lock().catalog.nameservers().collect();
        let members = group.iter().map(|member| member.id).collect();
        let action = Action::ChangeMembers(MemberChange { id, address: address.clone(), members });
        if self.plan(&self.command(action.clone()))?.is_empty() {
            return Ok(());
        }
        group.retain(|member| member.id != id);
        group.extend(address.map(|address| Nameserver { id, address }));
        self.check_quorum_of(&group, id).await?;
        self.change(action).await
    }

    async fn check_quorum_of(&self, group: &[Nameserver], newcomer: u64) -> Result<(), Refusal> {
        let replies = join_all(group.iter().map(|member| self.consensus.call_on(member))).await;
        let mut absent = Vec::new();
        for (Nameserver { id, address }, reply) in group.iter().zip(replies) {
            match reply {
                Reply::Welcome => {}
                Reply::Refusal(refusal) if *id == newcomer => {
                    return Err(unavailable(format_args!(
                        "the server at {address} is not waiting to join as nameserver {id}: \
                         {refusal}"
                    )));
                }
                _ => absent.push(format!("nameserver {id} at {address}")),
            }
        }
        let (count, needed) = (group.len(), group.len() / 2 + 1);
        if count - absent.len() >= needed {
            return Ok(());
        }
        Err(unavailable(format_args!(
            "the change would leave no quorum: {needed} of {count} nameservers must answer, but {} \
             did not; start what is missing (a new nameserver with --join), or first remove what \
             is lost",
            absent.join(" and ")
        )))
    }
}
