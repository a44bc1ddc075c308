//! `apogee set`.

use std::fmt;

use apogeemq_client::admin::{Drain, Holdings};
use serde::Serialize;

use crate::arguments::Global;
use crate::broker::find_set;
use crate::failure::Failure;
use crate::output::{Consent, Done, Table, counted, note};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Set {
    /// Take a drained set out of the cluster, or list what it still holds
    #[command(after_help = "Examples:
  apogee set remove broker-b
  apogee set remove broker-b --force --yes")]
    Remove {
        /// Its name
        #[arg(value_parser = values::set)]
        set: String,
        /// Give up what it holds, even if that is unknown
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Set {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let (Self::Remove { set: name, force, consent }, admin) = (self, global.admin().await?);
        let set = find_set(&admin, &name).await?;
        let held = admin.holdings(&name).await.map(|holdings| Held::new(&name, holdings));
        let is_empty = held.as_ref().is_ok_and(|held| held.total == 0);
        let takes_sends = set.master.is_some() && set.drain != Drain::All;
        let drain_first = format!("`apogee broker drain {name}` stops all its sends");
        match held {
            Ok(held) if !is_empty && !force => {
                global.print(&held)?;
                let wait = "try again once they are dealt with, or pass --force to lose them";
                return Err(Failure::new(format!("{name} is not empty")).hint(if takes_sends {
                    &drain_first
                } else {
                    wait
                }));
            }
            Err(error) if !force => {
                return Err(Failure::new(format!("what {name} holds is unknown: {error}"))
                    .hint("bring its master back, or pass --force to lose whatever it holds"));
            }
            _ if takes_sends => {
                return Err(Failure::new(format!("{name} still takes sends")).hint(drain_first));
            }
            Ok(_) if is_empty => {}
            Ok(held) => note(format_args!("{held}\nwarning: all of that is lost")),
            Err(error) => note(format_args!(
                "warning: every unacked message, retry, dead letter, timer and half message of \
                 {name} is lost, and how many there are is unknown: {error}"
            )),
        }
        let loss = if is_empty { "the acked messages that it keeps" } else { "what it holds" };
        consent
            .ask(&format!("remove {name} with {loss}, and move its order keys to other sets"))?;
        // What was shown as empty is checked again, since the question may have stood for long.
        admin.remove_set(&name, !is_empty).await?;
        global.print(&Done::new("removed", "set", name))
    }
}

/// What a set still holds.
#[derive(Serialize)]
struct Held {
    set: String,
    total: u64,
    holdings: Vec<Row>,
    omitted_messages: u64,
}

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    topic: Option<String>,
    group: Option<String>,
    messages: u64,
}

impl Held {
    fn new(set: &str, holdings: Holdings) -> Self {
        let (total, omitted_messages) = (holdings.total(), holdings.omitted_messages);
        let rows = holdings.rows.into_iter().map(|row| Row {
            kind: row.kind.as_str(),
            topic: row.topic,
            group: row.group,
            messages: row.messages,
        });
        Self { set: set.into(), total, holdings: rows.collect(), omitted_messages }
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.holdings.iter().map(|Row { kind, topic, group, messages }| {
            let [topic, group] = [topic, group].map(|it| it.as_deref().unwrap_or_default().into());
            [(*kind).into(), topic, group, (*messages).into()]
        });
        Table::new(["HOLDS", "TOPIC", "GROUP", "MESSAGES"], rows).fmt(f)?;
        if self.omitted_messages > 0 {
            writeln!(f, "and {}", counted(self.omitted_messages, "more message"))?;
        }
        Ok(())
    }
}
