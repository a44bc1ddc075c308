//! Dead letters never expire, so a long run has to purge them if its disks are not to fill.

use std::collections::BTreeSet;
use std::time::Duration;

use apogeemq_client::admin::Letters;
use apogeemq_client::{Client, Error, MessageId};
use tokio::time::sleep;

use super::Trial;
use super::layout::{BILLING, Group, groups};
use crate::Event;

impl Trial {
    /// Records and purges dead letters, but for those that the operator replays, until it is dropped.
    pub async fn purge_dead_letters(&self, client: &Client, interval: Duration) {
        let groups = groups(&self.0.plan).filter(|group| group.name != BILLING);
        let mut groups = Vec::from_iter(groups.map(|group| (group, BTreeSet::new())));
        loop {
            sleep(interval).await;
            for (group, earlier) in &mut groups {
                let Ok(ids) = self.record_dead_letters(client, *group).await else { continue };
                // An id takes its copies on all sets, so they have had an interval to be recorded.
                for id in ids.intersection(earlier) {
                    let letter = Letters::Id(id.clone());
                    if client.admin().purge_dead_letters(group.name, &letter).await.is_err() {
                        break;
                    }
                }
                *earlier = ids;
            }
        }
    }

    /// Records all of a group's dead letters, and returns their ids.
    pub(super) async fn record_dead_letters(
        &self,
        client: &Client,
        group: Group,
    ) -> Result<BTreeSet<MessageId>, Error> {
        let (plan, history, mut ids) = (&self.0.plan, self.history(), BTreeSet::new());
        let mut letters = client.admin().dead_letters(group.name, &Letters::All).await?;
        if let Some(set) = letters.unreachable().first() {
            return Err(set.cause.clone());
        }
        while let Some(letter) = letters.try_next().await? {
            let Some((place, label)) = history.identify(&letter) else { continue };
            for service in group.services(plan) {
                history.record(Event::Dead(group.party(service).name, place.clone(), label));
            }
            ids.insert(letter.id());
        }
        Ok(ids)
    }
}
