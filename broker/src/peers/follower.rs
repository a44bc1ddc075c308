//! The slave's end of the connection to its master.

use std::convert::Infallible;
use std::sync::Arc;

use apogeemq_protocol::Epoch;

use super::{Mender, Peers, tail, wire};
use crate::core::{Duty, Input, MasterEvent, Progress, SlaveMessage};
use crate::driver::CoreHandle;
use crate::line::{Broken, Redial};

/// Does whatever the core's duty is, and drops it the moment that changes.
pub(crate) async fn do_duties(peers: Peers, core: CoreHandle, mender: Arc<Mender>) {
    let (mut outlook, mut follower) =
        (peers.outlook.clone(), Follower { peers: &peers, core: &core, mender, link: 0 });
    loop {
        let duty = outlook.borrow_and_update().duty;
        let work = async {
            match duty {
                Duty::None => {}
                Duty::Follow { epoch, master } => follower.keep_following(epoch, master).await,
                Duty::Complete { epoch } => tail::complete(&peers, &core, epoch).await,
            }
            std::future::pending().await
        };
        let has_changed = async { outlook.wait_for(|outlook| outlook.duty != duty).await.is_ok() };
        if !tokio::select! { biased; changed = has_changed => changed, never = work => never } {
            return;
        }
    }
}

struct Follower<'a> {
    peers: &'a Peers,
    core: &'a CoreHandle,
    mender: Arc<Mender>,
    /// Numbers the connections, so that nothing meant for one goes out on the next.
    link: u64,
}

impl Follower<'_> {
    async fn keep_following(&mut self, epoch: Epoch, master: u32) {
        let mut redial = Redial::new();
        loop {
            let address = self
                .peers
                .outlook
                .borrow()
                .view
                .member(master)
                .map(|master| master.address.clone());
            let Some(address) = address else { return };
            let Err(broken) = self.follow(epoch, &address, &mut redial).await;
            let (link, event) = (self.link, MasterEvent::Lost);
            self.core.input(Input::FromMaster { link, epoch, event }).await;
            redial.wait("the master", &address, &broken).await;
        }
    }

    async fn follow(
        &mut self,
        epoch: Epoch,
        address: &str,
        redial: &mut Redial,
    ) -> Result<Infallible, Broken> {
        let mut line = self.peers.call(address).await?;
        self.link += 1;
        let (link, mut messages) = (self.link, self.core.to_master.clone());
        self.core.input(Input::FromMaster { link, epoch, event: MasterEvent::Connected }).await;
        loop {
            tokio::select! {
                biased;
                changed = messages.changed() => {
                    changed?;
                    let message = messages.borrow_and_update().clone();
                    match message.filter(|(to, _)| *to == link).map(|(_, message)| message) {
                        Some(SlaveMessage::Follow(follow)) => {
                            let version = self.peers.outlook.borrow().seen_version;
                            line.ask(version, wire::follow(self.peers.me(), follow)).await?;
                        }
                        Some(SlaveMessage::Progress(progress)) => {
                            *redial = Redial::new();
                            line.tell(wire::progress(Progress { unfit: progress.unfit || self.mender.has_damage(), ..progress })).await?;
                        }
                        Some(SlaveMessage::HangUp(reason)) => return Err(reason.into()),
                        None => {}
                    }
                }
                frame = line.receive() => {
                    let (kind, attachment) = frame?;
                    if let Some(event) = wire::event_from(kind, attachment)? {
                        self.core.input(Input::FromMaster { link, epoch, event }).await;
                    }
                }
            }
        }
    }
}
