//! `apogee set`.

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Done};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Set {
    /// Take the queues of a set that is gone for good out of every topic
    #[command(after_help = "Example:\n  apogee set remove broker-b --yes")]
    Remove {
        /// Its name. Its brokers must have been removed
        #[arg(value_parser = values::set)]
        set: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Set {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self::Remove { set, consent } = self;
        consent
            .ask(&format!("give up the messages of {set}, and move order keys to other queues"))?;
        global.admin().await?.remove_set(&set).await?;
        global.print(&Done::new("removed", "set", set))
    }
}
