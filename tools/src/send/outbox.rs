//! `apogee send --outbox`: the folder, and what is in it.

use std::fmt;
use std::path::PathBuf;

use apogeemq_client::outbox::{Outbox, OutboxError, SetAside};
use apogeemq_client::{Client, Error};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use serde::Serialize;
use tokio::time::timeout;

use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::output::{Table, counted, note};

/// How many of the messages that are set aside `--drain` shows.
const SHOWN: usize = 100;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Outbox")]
pub struct OutboxFlags {
    /// Keep what the cluster cannot take in this folder, and first deliver what is kept there
    #[arg(long, value_name = "DIR")]
    pub outbox: Option<PathBuf>,
    /// How much the outbox holds [default: 256MiB]
    #[arg(long, value_name = "SIZE", requires = "outbox", value_parser = size)]
    outbox_size: Option<u64>,
    /// Send nothing new: deliver what the outbox holds, and show what is left
    #[arg(long, requires = "outbox", conflicts_with = "topic")]
    pub drain: bool,
    /// What to do first with kept messages that the cluster has refused
    #[arg(long, value_enum, value_name = "ACTION", requires = "outbox")]
    set_aside: Option<Action>,
    /// Open a damaged outbox with what can still be read
    #[arg(long, requires = "outbox")]
    salvage: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    Retry,
    Discard,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = crate::values::bytes(text);
    bytes.ok().filter(|&bytes| bytes > 0).ok_or("write a size above zero, such as 64KB or 1GiB")
}

impl OutboxFlags {
    pub async fn open(&self, client: &Client, retries: Option<u32>) -> Result<Outbox, Failure> {
        let folder = self.outbox.as_ref().expect("only called with --outbox");
        if self.drain && !folder.is_dir() {
            return Err(Failure::new(format!("there is no outbox {folder:?}")));
        }
        let builder = client.outbox(folder).salvage(self.salvage);
        let builder = self.outbox_size.into_iter().fold(builder, |it, bytes| it.max_bytes(bytes));
        let builder = retries.into_iter().fold(builder, |it, retries| it.retries(retries));
        let outbox = builder.open().await.map_err(|error| match error {
            Error::Outbox(OutboxError::Damaged { .. }) => Failure::new(error)
                .hint("--salvage opens it with what can still be read, and gives up the rest"),
            error => error.into(),
        })?;
        outbox.damage().iter().for_each(|damage| note(format_args!("warning: {damage}")));
        match self.set_aside {
            Some(Action::Retry) => _ = outbox.retry_all().await?,
            Some(Action::Discard) => {
                note(format_args!("Discarded {}", counted(outbox.discard_all().await?, "message")));
            }
            None => {}
        }
        Ok(outbox)
    }
}

/// Delivers until nothing is waiting, or nothing has moved for the time-out.
pub async fn drain(outbox: &Outbox, global: &Global) -> Result<(), Failure> {
    let stop = stop_on_signal()?;
    let mut waiting = u64::MAX;
    while outbox.backlog().waiting < waiting && !stop.is_cancelled() {
        waiting = outbox.backlog().waiting;
        if let Some(Ok(drained)) =
            stop.run_until_cancelled(timeout(global.timeout, outbox.drained())).await
        {
            drained?;
            break;
        }
    }
    let cause = outbox.try_drain().now_or_never().and_then(Result::err);
    let refused = outbox.set_aside(SHOWN).await?.iter().map(Refused::from).collect();
    outbox.close().await?;
    let backlog = outbox.backlog();
    let (waiting, set_aside, bytes) = (backlog.waiting, backlog.set_aside, backlog.bytes);
    global.print(&Left { waiting, set_aside, bytes, refused })?;
    if waiting > 0 {
        let why = cause.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
        let failure =
            Failure::new(format!("the outbox still holds {}{why}", counted(waiting, "message")));
        return Err(cause.iter().fold(failure, Failure::hint_for));
    }
    if set_aside > 0 {
        return Err(Failure::new(refusals(set_aside))
            .hint("add --set-aside retry or --set-aside discard to deal with them"));
    }
    Ok(())
}

pub fn tell_what_is_left(outbox: &Outbox) {
    let left = outbox.backlog();
    if left.waiting > 0 {
        note(format_args!("The outbox holds {} to deliver.", counted(left.waiting, "message")));
    }
    if left.set_aside > 0 {
        note(format_args!("warning: {}; --drain shows them", refusals(left.set_aside)));
    }
}

fn refusals(count: u64) -> String {
    format!("the outbox has set aside {} that the cluster refused", counted(count, "message"))
}

#[derive(Serialize)]
struct Left {
    waiting: u64,
    set_aside: u64,
    bytes: u64,
    refused: Vec<Refused>,
}

#[derive(Serialize)]
struct Refused {
    topic: String,
    message_id: String,
    error: String,
    may_be_stored: bool,
    order_key: Option<String>,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl From<&SetAside> for Refused {
    fn from(aside: &SetAside) -> Self {
        let body = aside.message.body();
        Self {
            topic: aside.topic.clone(),
            message_id: aside.message_id.to_string(),
            error: aside.cause.clone(),
            may_be_stored: aside.may_be_stored,
            order_key: aside.message.get_order_key().map(String::from),
            body: str::from_utf8(body).map_or_else(
                |_| Body::Base64(BASE64_STANDARD.encode(body)),
                |text| Body::Text(text.into()),
            ),
        }
    }
}

impl fmt::Display for Left {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} waiting, {} set aside", counted(self.waiting, "message"), self.set_aside)?;
        if self.refused.is_empty() {
            return Ok(());
        }
        let row = |it: &Refused| [(&it.topic).into(), (&it.message_id).into(), (&it.error).into()];
        write!(
            f,
            "\n{}",
            Table::new(["TOPIC", "MESSAGE_ID", "CAUSE"], self.refused.iter().map(row))
        )
    }
}
