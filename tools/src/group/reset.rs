//! `apogee group reset`.

use std::fmt;
use std::time::SystemTime;

use apogeemq_client::Seek;
use apogeemq_client::admin::QueueReset;
use clap::ArgGroup;
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Table, counted};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("place").args(["to", "ago", "offset"]).required(true)))]
#[command(after_help = "Examples:
  apogee group reset billing --topic orders --to last --dry-run
  apogee group reset billing --topic orders --to 2026-01-05T09:30:00Z --yes
  apogee group reset billing --topic orders --ago 2h
  apogee group reset billing --topic orders --set broker-a --queue 3 --offset 1200")]
pub struct Reset {
    /// Its name
    #[arg(value_parser = values::group)]
    group: String,
    /// The topic in which it moves
    #[arg(short, long, value_parser = values::topic)]
    topic: String,
    /// In every queue: to the oldest message, past the newest, or to the first since a time
    #[arg(long, value_name = "first|last|TIME", value_parser = place)]
    to: Option<Seek>,
    /// In every queue: to the first message since this long ago
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    ago: Option<std::time::Duration>,
    /// In one queue: to this offset, or to the nearest end
    #[arg(long, value_name = "N", requires_all = ["set", "queue"])]
    offset: Option<u64>,
    /// The broker set of that queue
    #[arg(long, value_parser = values::set, conflicts_with_all = ["to", "ago"])]
    set: Option<String>,
    /// Its number there
    #[arg(long, value_name = "N", conflicts_with_all = ["to", "ago"])]
    queue: Option<u32>,
    /// Only show where it would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

fn place(text: &str) -> Result<Seek, String> {
    match text {
        "first" => Ok(Seek::First),
        "last" => Ok(Seek::Last),
        time => {
            values::time(time).map(Seek::Time).map_err(|why| format!("{why}, or first or last"))
        }
    }
}

impl Reset {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self { group, topic, to, ago, offset, set, queue, dry_run, consent } = self;
        let one_queue = set.zip(queue).zip(offset);
        let one_queue =
            one_queue.map(|((broker, queue), offset)| Seek::Offset { broker, queue, offset });
        let to = to.or(ago.map(|ago| Seek::Time(SystemTime::now() - ago))).or(one_queue);
        let to = to.expect("the flags name one place");
        let drops_retries = offset.is_none();
        let report = |queues| Report::new(&group, &topic, dry_run, drops_retries, queues);

        let admin = global.admin().await?;
        let preview = report(admin.preview_reset(&group, &topic, &to).await?);
        if dry_run {
            return global.print(&preview);
        }
        consent.ask(&format!("reset {group} on {topic}: {}", preview.effect()))?;
        global.print(&report(admin.reset_group(&group, &topic, &to).await?))
    }
}

#[derive(Serialize)]
struct Report {
    group: String,
    topic: String,
    dry_run: bool,
    drops_retries: bool,
    /// The sums of the distances that the queues' floors move.
    forward: u64,
    back: u64,
    queues: Vec<Queue>,
}

#[derive(Serialize)]
struct Queue {
    broker: String,
    queue: u32,
    from: u64,
    to: u64,
}

impl Report {
    fn new(
        group: &str,
        topic: &str,
        dry_run: bool,
        drops_retries: bool,
        queues: Vec<QueueReset>,
    ) -> Self {
        let describe =
            |QueueReset { broker, queue, from, to, .. }| Queue { broker, queue, from, to };
        Self {
            group: group.into(),
            topic: topic.into(),
            dry_run,
            drops_retries,
            forward: queues.iter().map(|queue| queue.to.saturating_sub(queue.from)).sum(),
            back: queues.iter().map(|queue| queue.from.saturating_sub(queue.to)).sum(),
            queues: queues.into_iter().map(describe).collect(),
        }
    }

    fn effect(&self) -> String {
        let (forward, back) = (counted(self.forward, "message"), counted(self.back, "message"));
        let retries = if self.drops_retries { ", giving up any waiting retries" } else { "" };
        format!("forward by {forward} and back by {back}{retries}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.queues.iter().map(|Queue { broker, queue, from, to }| {
            [broker.into(), (*queue).into(), (*from).into(), (*to).into()]
        });
        let table = Table::new(["SET", "QUEUE", "FROM", "TO"], rows);
        let verb = if self.dry_run { "would go" } else { "went" };
        write!(f, "{table}\nOn {}, the group {} {verb} {}", self.topic, self.group, self.effect())
    }
}
