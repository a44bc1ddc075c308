//! `apogee broker`.

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Done};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Broker {
    /// Forget a dead broker, so that one with another data folder can take its place
    #[command(after_help = "Example:\n  apogee broker remove broker-a 0 --yes")]
    Remove {
        /// The name of its set
        #[arg(value_parser = values::set)]
        set: String,
        /// Its id within the set
        id: u32,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Broker {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self::Remove { set, id, consent } = self;
        consent.ask(&format!("remove broker {id} of {set} and give up what only it holds"))?;
        global.admin().await?.remove_broker(&set, id).await?;
        global.print(&Done::new("removed", "broker", format!("{set}/{id}")))
    }
}
