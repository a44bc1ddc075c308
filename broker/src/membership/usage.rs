//! Telling the nameservers what they do not know yet of the topics and groups that delete themselves.

use apogeemq_protocol::limits::MAX_USAGE_REPORTS;
use apogeemq_protocol::wire::{ReportUsage, Tenancy, Topic, Usage};
use apogeemq_protocol::{GroupId, TopicId};

use super::Directory;
use crate::core::{Occupancy, Outlook};

/// Where a master's findings differ from the catalog.
pub(super) fn news(outlook: &Outlook, directory: &Directory) -> Option<ReportUsage> {
    let (version, set) = (outlook.answering_version?, &outlook.me.set);
    let epoch = outlook.view.epoch.0;
    let has_voted =
        |known: &Tenancy| known.vacancies.iter().any(|it| it.set == *set && it.epoch == epoch);
    let report = |(&id, &occupancy): (&u64, &Occupancy)| {
        let (name, tenancy, since, spread) = match directory.group_with(GroupId(id)) {
            Some(group) => {
                let retries = directory.topic_with(TopicId(group.entry.retry_topic_id))?;
                (group.entry.name.clone(), group.entry.tenancy.clone(), group.since, retries)
            }
            None => {
                let topic = directory.topic_with(TopicId(id))?;
                (topic.entry.name.clone(), topic.entry.tenancy.clone(), topic.since, topic)
            }
        };
        let vacant_at = match (occupancy, tenancy) {
            // The core has yet to see what has changed.
            _ if since > version => return None,
            (Occupancy::InUse, None) => None,
            (Occupancy::InUse | Occupancy::Unknown, Some(known)) if has_voted(&known) => None,
            (Occupancy::InUse | Occupancy::Unknown, _) | (Occupancy::Unseen, None) => return None,
            (_, Some(known)) if has_voted(&known) && awaits_others(&known, &spread.entry) => {
                return None;
            }
            (_, known) => Some(known.unwrap_or_default().revision),
        };
        Some(Usage { id, name, vacant_at, epoch })
    };
    let reports = Vec::from_iter(outlook.usage.iter().filter_map(report).take(MAX_USAGE_REPORTS));
    (!reports.is_empty()).then_some(ReportUsage { reports })
}

/// It no longer does once the last set that had not reported has been removed.
fn awaits_others(tenancy: &Tenancy, spread: &Topic) -> bool {
    spread.shares.iter().any(|share| tenancy.vacancies.iter().all(|it| it.set != share.set))
}
