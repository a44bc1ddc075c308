//! `apogee dlq`.

use std::num::NonZeroU32;

use apogeemq_client::admin::Letters;
use apogeemq_client::{MessageId, StoredMessage};

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets, stop_on_signal};
use crate::listing::{Changed, Layout, Limit};
use crate::message::print_each;
use crate::output::{Cell, Consent, Progress, abridged, counted, moment};
use crate::values;

const NOUN: &str = "dead letter";

#[derive(Debug, clap::Subcommand)]
pub enum Dlq {
    /// Count a group's dead letters, and list the oldest
    #[command(after_help = "Examples:
  apogee dlq list billing
  apogee dlq list billing --topic orders --limit 1000 --json")]
    List {
        /// The group that gave them up
        #[arg(value_parser = values::group)]
        group: String,
        /// Only those that it had from this topic
        #[arg(short, long, value_parser = values::topic)]
        topic: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a dead letter with its body, and why it died
    #[command(after_help = "Example:\n  apogee dlq show billing 5F3A9C0E17B2D84619B58C31A7E00000")]
    Show {
        /// The group that gave it up
        #[arg(value_parser = values::group)]
        group: String,
        /// Its message id
        id: MessageId,
    },
    /// Give dead letters back to their group, at attempt 1
    #[command(after_help = "Examples:
  apogee dlq replay billing --rate 100
  apogee dlq replay billing 5F3A9C0E17B2D84619B58C31A7E00000")]
    Replay {
        #[command(flatten)]
        chosen: Chosen,
        /// At most this many a second [default: no limit]
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
    },
    /// Drop dead letters for good
    #[command(after_help = "Example:\n  apogee dlq purge billing --topic orders --yes")]
    Purge {
        #[command(flatten)]
        chosen: Chosen,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
pub struct Chosen {
    /// The group that gave them up
    #[arg(value_parser = values::group)]
    group: String,
    /// Only the one with this message id [default: all that are there now]
    id: Option<MessageId>,
    /// Only those that the group had from this topic
    #[arg(short, long, value_parser = values::topic, conflicts_with = "id")]
    topic: Option<String>,
}

impl Dlq {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::List { group, topic, limit } => {
                let which = topic.map_or(Letters::All, Letters::Topic);
                let letters = global.admin().await?.dead_letters(&group, &which).await?;
                let header = ["DIED", "ID", "TOPIC", "ATTEMPTS", "REASON"];
                limit
                    .print(letters, Layout { title: "Dead letters", header, row }, global.format())
                    .await
            }
            Self::Show { group, id } => {
                let chosen = Chosen { group, id: Some(id), topic: None };
                let admin = global.admin().await?;
                let mut letters = admin.dead_letters(&chosen.group, &chosen.letters()).await?;
                let mut found = Vec::new();
                while let Some(letter) = letters.try_next().await? {
                    found.push(letter);
                }
                print_each(&found, global)?;
                MissingSets::new(letters.unreachable()).check("the search is incomplete")?;
                chosen.check_found(found.len() as u64)
            }
            Self::Replay { chosen, rate } => chosen.replay(rate, global).await,
            Self::Purge { chosen, consent } => {
                let group = &chosen.group;
                consent.ask(&format!("drop every dead letter of {group}{}", chosen.condition()))?;
                let count =
                    global.admin().await?.purge_dead_letters(group, &chosen.letters()).await?;
                global.print(&Changed::new("purged", count, NOUN))?;
                chosen.check_found(count)
            }
        }
    }
}

impl Chosen {
    fn letters(&self) -> Letters {
        let by_topic = self.topic.clone().map_or(Letters::All, Letters::Topic);
        self.id.clone().map_or(by_topic, Letters::Id)
    }

    fn condition(&self) -> String {
        let by_topic = self.topic.as_ref().map(|topic| format!(" from {topic}"));
        self.id.as_ref().map(|id| format!(" with the id {id}")).or(by_topic).unwrap_or_default()
    }

    /// Fails if one letter was named, and was not there.
    fn check_found(&self, count: u64) -> Result<(), Failure> {
        let Self { group, id, .. } = self;
        if id.is_none() || count > 0 {
            return Ok(());
        }
        Err(Failure::new(format!("{group} has no dead letter{}", self.condition()))
            .hint(format!("`apogee dlq list {group}` shows those that it has")))
    }

    async fn replay(&self, rate: Option<NonZeroU32>, global: &Global) -> Result<(), Failure> {
        let (admin, which, stop) = (global.admin().await?, self.letters(), stop_on_signal()?);
        let total = admin.dead_letters(&self.group, &which).await?.total();
        let (progress, mut so_far) = (Progress::start("Replaying", total), 0);
        let replay = admin.replay_dead_letters(&self.group, &which, rate, |count| {
            so_far = count;
            progress.set(count);
        });
        let Some(count) = stop.run_until_cancelled(replay).await.transpose()? else {
            let so_far = counted(so_far, NOUN);
            return Err(Failure::new(format!("interrupted after at least {so_far}"))
                .hint("the others are still dead, and the same command replays them"));
        };
        drop(progress);
        global.print(&Changed::new("replayed", count, NOUN))?;
        self.check_found(count)
    }
}

fn row(letter: &StoredMessage) -> [Cell; 5] {
    let origin = letter.origin();
    [
        moment(letter.stored_at()).into(),
        letter.id().to_string().into(),
        origin.map_or("", |origin| origin.topic).into(),
        origin.map_or("".into(), |origin| origin.attempts.into()),
        abridged(origin.map_or("", |origin| origin.reason)).into(),
    ]
}
