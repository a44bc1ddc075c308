//! `apogee topic purge` and `apogee group purge`.

use std::fmt;

use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, counted};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  apogee topic purge orders --yes")]
pub struct PurgeTopic {
    /// Its name
    #[arg(value_parser = values::topic)]
    topic: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  apogee group purge billing --yes")]
pub struct PurgeGroup {
    /// Its name
    #[arg(value_parser = values::group)]
    group: String,
    #[command(flatten)]
    consent: Consent,
}

impl PurgeTopic {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self { topic, consent } = self;
        consent.ask(&format!("remove every message of the topic {topic}, for all its groups"))?;
        let purged = global.admin().await?.purge_topic(&topic).await?;
        global.print(&Purged { subject: Subject::Topic(topic), purged })
    }
}

impl PurgeGroup {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self { group, consent } = self;
        consent
            .ask(&format!("have the group {group} give up every message that it has not acked"))?;
        let purged = global.admin().await?.purge_group(&group).await?;
        global.print(&Purged { subject: Subject::Group(group), purged })
    }
}

#[derive(Serialize)]
struct Purged {
    #[serde(flatten)]
    subject: Subject,
    purged: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Subject {
    Topic(String),
    Group(String),
}

impl fmt::Display for Purged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages = counted(self.purged, "message");
        match &self.subject {
            Subject::Topic(name) => write!(f, "Purged {messages} from the topic {name}"),
            Subject::Group(name) => write!(f, "Purged {messages} from the group {name}"),
        }
    }
}
