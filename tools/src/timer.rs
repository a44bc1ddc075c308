//! `apogee timer`.

use apogeemq_client::admin::Timers;
use apogeemq_client::{MessageId, StoredMessage};
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::listing::{Changed, Layout, Limit};
use crate::output::{Cell, Consent, moment};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Timer {
    /// Count a topic's pending messages, and list those that are due first
    #[command(after_help = "Examples:
  apogee timer list orders
  apogee timer list orders --limit 0 --json")]
    List {
        /// The topic that they were sent to
        #[arg(value_parser = values::topic)]
        topic: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Cancel pending messages, so that they are never delivered
    #[command(group(ArgGroup::new("which").args(["id", "key", "all"]).required(true)))]
    #[command(override_usage = "apogee timer cancel [OPTIONS] <TOPIC> <ID|--key <KEY>|--all>")]
    #[command(after_help = "Examples:
  apogee timer cancel orders 5F3A9C0E17B2D84619B58C31A7E00000
  apogee timer cancel orders --key order-17 --yes
  apogee timer cancel orders --all")]
    Cancel {
        /// The topic that they were sent to
        #[arg(value_parser = values::topic)]
        topic: String,
        /// The id that `apogee send` printed
        id: Option<MessageId>,
        /// Those that have this key
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        key: Option<String>,
        /// Every one
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Timer {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::List { topic, limit } => {
                let timers = global.admin().await?.timers(&topic).await?;
                let header = ["DUE", "ID", "SET", "QUEUE", "TAG", "KEYS"];
                let layout = Layout { title: "Pending messages", header, row };
                limit.print(timers, layout, global.format()).await
            }
            Self::Cancel { topic, id, key, all, consent } => {
                let (having, which) = match (id, key) {
                    (Some(id), _) => (format!(" with the id {id}"), Timers::Id(id)),
                    (_, Some(key)) => (format!(" with the key {key}"), Timers::Key(key)),
                    _ => (String::new(), Timers::All),
                };
                consent.ask(&format!("cancel every pending message of {topic}{having}"))?;
                let count = global.admin().await?.cancel_timers(&topic, &which).await?;
                global.print(&Changed::new("cancelled", count, "pending message"))?;
                if count == 0 && !all {
                    return Err(Failure::new(format!("{topic} has no pending message{having}"))
                        .hint("`apogee message get` and `apogee message query` find one that has fired"));
                }
                Ok(())
            }
        }
    }
}

fn row(message: &StoredMessage) -> [Cell; 6] {
    [
        message.due_at().map(moment).unwrap_or_default().into(),
        message.id().to_string().into(),
        message.broker().into(),
        message.queue().into(),
        message.tag().unwrap_or_default().into(),
        message.keys().collect::<Vec<_>>().join(",").into(),
    ]
}
