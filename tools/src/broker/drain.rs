//! Draining a set, and the topics that this leaves with nowhere to send.

use apogeemq_client::admin::{Drain, PROBE_TOPIC, SetInfo};
use apogeemq_client::{Admin, Error};

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Done, note};

pub async fn change(
    global: &Global,
    admin: &Admin,
    set: String,
    drain: Drain,
) -> Result<(), Failure> {
    admin.drain_set(&set, drain).await?;
    let result = if drain == Drain::Off { "undrained" } else { "draining" };
    global.print(&Done::new(result, "set", set.clone()))?;
    if drain == Drain::All {
        note(format_args!(
            "Sends whose order keys lead to {set} fail as not stored until `apogee set remove \
             {set}` or `apogee broker undrain {set}`. --keep-keys lets them through for now."
        ));
    }
    if drain != Drain::Off {
        let stranded = async { stranded_topics(admin, &admin.cluster().await?.sets).await };
        match stranded.await {
            Ok(topics) => topics.iter().for_each(|topic| {
                note(format_args!(
                    "warning: every set of {topic} is draining, so its sends fail; \
                     `apogee topic grow` gives it another"
                ));
            }),
            Err(error) => note(format_args!("warning: the topics could not be checked: {error}")),
        }
    }
    Ok(())
}

/// The topics that have queues only on those of `sets` that are draining.
pub async fn stranded_topics(admin: &Admin, sets: &[SetInfo]) -> Result<Vec<String>, Error> {
    let draining = sets.iter().filter(|set| set.drain != Drain::Off);
    let draining: Vec<_> = draining.map(|set| &set.name).collect();
    let mut topics = if draining.is_empty() { Vec::new() } else { admin.topics().await? };
    topics.retain(|topic| {
        !topic.belongs_to_group
            && topic.name != PROBE_TOPIC
            && topic.sets.iter().all(|share| draining.contains(&&share.broker))
    });
    Ok(topics.into_iter().map(|topic| topic.name).collect())
}
