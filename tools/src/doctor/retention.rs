//! The check of topics that ask to keep more than their sets do.

use apogeemq_client::Admin;
use apogeemq_client::admin::{BrokerHealth, Health, TopicSettings};

use super::Report;
use super::Severity::Warning;
use crate::output::{counted, span};

pub async fn examine(admin: &Admin, health: &Health, report: &mut Report) {
    let topics = match admin.topics().await {
        Ok(topics) => topics,
        Err(error) => {
            return report.add(
                (Warning, "unchecked", "topics"),
                format!("whether their sets keep what they ask for is unknown: {error}"),
                "mend the nameservers, and run `apogee doctor` again",
            );
        }
    };
    for topic in topics {
        // Any replica may become the master, whose settings count.
        let shortfall = topic.sets.iter().find_map(|share| {
            let set = || share.broker.clone();
            let mut replicas = health.brokers.range((set(), 0)..=(set(), u32::MAX));
            replicas.find_map(|((set, id), it)| {
                shortfall(&topic.settings, it.as_ref().ok()?).map(|found| (set, id, found))
            })
        });
        if let Some((set, id, (setting, asked, kept))) = shortfall {
            report.add(
                (Warning, "retention", &topic.name),
                format!("it asks to keep {asked}, but {set}/{id} keeps only {kept}"),
                format!("raise --{setting} on the brokers of {set}, or lower the topic's with `apogee topic update`"),
            );
        }
    }
}

/// The setting, what the topic asks for, and what the broker keeps.
fn shortfall(
    topic: &TopicSettings,
    broker: &BrokerHealth,
) -> Option<(&'static str, String, String)> {
    if let Some(asked) = topic.retention.filter(|&asked| asked > broker.retention) {
        return Some(("retention", span(asked), span(broker.retention)));
    }
    let (asked, kept) = topic.retention_size.zip(broker.retention_size)?;
    (asked > kept).then(|| ("retention-size", counted(asked, "byte"), counted(kept, "byte")))
}
