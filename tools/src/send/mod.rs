//! `apogee send`.

mod atomic;
mod encoding;
mod keeping;
mod limit;
pub(crate) mod lines;
mod outbox;
mod pipeline;
mod results;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime};

use apogeemq_client::outbox::{Accepted, OutboxProducer};
use apogeemq_client::{Client, Compression, Message, Producer};
use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser;
use tokio::sync::mpsc;

use self::limit::BodyLimit;
use self::lines::read_lines;
use self::outbox::OutboxFlags;
use self::pipeline::Pipeline;
use self::results::{KEPT_HINT, Outcome, Results};
use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::guarantee::Guarantee;
use crate::output::{Format, Progress, note};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee send orders paid --tag payment --key order-17 --property region=eu
  apogee send reminders ping --delay 90s
  apogee send reminders ping --at 2027-01-05T09:30:00Z
  apogee send alerts overheated --priority 9 --ttl 30s --mandatory
  apogee send ledger --atomic < entries.txt
  apogee send events --compress zstd --guarantee exactly-once < events.jsonl
  tail -f app.log | apogee send logs --order-key app --json
  apogee send orders paid --order-key order-17 --outbox outbox
  apogee send --outbox outbox --drain")]
pub struct Send {
    /// The topic, which is created on first use unless the brokers forbid that
    #[arg(value_parser = values::topic, required_unless_present = "drain")]
    topic: Option<String>,
    /// The message. Without it, each line of stdin is one
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// The kind of message
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tag: Option<String>,
    /// A key to look the message up by; may be repeated
    #[arg(long = "key", value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = values::property)]
    properties: Vec<(String, String)>,
    /// What the body is, such as application/json
    #[arg(long, value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    content_type: Option<String>,
    /// The id that a reply repeats
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    correlation_id: Option<String>,
    /// The topic in which a responder is to store its reply
    #[arg(long, value_name = "TOPIC", value_parser = values::topic)]
    reply_to: Option<String>,
    /// Messages that share an order key go to one queue, in order
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    order_key: Option<String>,
    /// Deliver it this long after it is stored, up to 366 days
    #[arg(long, value_name = "DURATION", value_parser = values::delay, group = "due")]
    delay: Option<Duration>,
    /// Deliver it after one of the broker's delays: by default 1 to 18, for 1s to 2h
    #[arg(long, value_name = "N", group = "due")]
    delay_level: Option<u32>,
    /// Deliver it at this time, such as 2027-01-05T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = values::time, group = "due")]
    at: Option<SystemTime>,
    /// From 0 to 9; of the messages that wait, higher ones are delivered first [default: 4]
    #[arg(long, value_name = "0-9", value_parser = clap::value_parser!(u8).range(..=9))]
    priority: Option<u8>,
    /// Make it a dead letter if it has waited this long in its queue
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    ttl: Option<Duration>,
    /// Wait for no sync and no slave, so that a power cut or a failover can lose it
    #[arg(long)]
    non_persistent: bool,
    /// Fail if no group takes the message, which is stored all the same
    #[arg(long)]
    mandatory: bool,
    /// Store all the lines or none, in one transaction once the input has ended
    #[arg(long, conflicts_with_all = ["outbox", "drain", "outbox_size", "set_aside", "salvage", "mandatory", "guarantee", "retries"])]
    atomic: bool,
    /// Compress each body
    #[arg(long, value_enum, ignore_case = true, value_name = "CODEC")]
    compress: Option<Codec>,
    /// What to do when it is not known whether a message was stored
    #[arg(long, value_enum, default_value_t)]
    guarantee: Guarantee,
    /// How often a failed send is tried again within the time-out [default: 2]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    #[command(flatten)]
    outbox: OutboxFlags,
}

/// What lines are handed to.
enum Sink {
    /// An error if no nameserver could be reached.
    Plain(Result<Producer, apogeemq_client::Error>),
    Outbox(OutboxProducer),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Codec {
    Lz4,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

impl Send {
    pub async fn run(mut self, global: &Global) -> Result<(), Failure> {
        if self.outbox.outbox.is_some() {
            return self.run_with_outbox(global).await;
        }
        if self.atomic {
            return self.run_atomically(global).await;
        }
        let client = global.client()?.connect().await;
        let limit = BodyLimit::new(client.as_ref().ok().map(Client::admin));
        let producer = client.map(|client| self.producer(&client));
        match self.body.take() {
            Some(body) => self.send_one(producer, body.into_vec().into(), global).await,
            None => self.send_lines(Sink::Plain(producer), limit, global).await,
        }
    }

    async fn run_with_outbox(mut self, global: &Global) -> Result<(), Failure> {
        if matches!(self.guarantee, Guarantee::AtMostOnce) {
            return Err(Failure::usage(
                "--outbox repeats a send until it is stored, so it cannot be at-most-once",
            ));
        }
        if self.mandatory {
            return Err(Failure::usage(
                "--outbox may deliver a message after this command has ended, so it cannot be --mandatory",
            ));
        }
        let client = global.client()?.connect_in_background().await?;
        let outbox = self.outbox.open(&client, self.retries).await?;
        if self.outbox.drain {
            return outbox::drain(&outbox, global).await;
        }
        // What cannot be delivered now stays, and the results of the new messages say why.
        _ = outbox.try_drain().await;
        let producer = outbox.producer(self.topic()).compression(self.compression());
        let sent = match self.body.take() {
            Some(body) => self.keep_one(&producer, body.into_vec().into(), global).await,
            None => {
                let limit = BodyLimit::new(Some(client.admin()));
                self.send_lines(Sink::Outbox(producer), limit, global).await
            }
        };
        _ = outbox.try_drain().await;
        outbox.close().await?;
        outbox::tell_what_is_left(&outbox);
        sent
    }

    async fn keep_one(
        &self,
        producer: &OutboxProducer,
        body: Bytes,
        global: &Global,
    ) -> Result<(), Failure> {
        let result = producer.send(self.message(body)).await;
        if result.is_ok() || global.format() == Format::Json {
            global.print(&Outcome::of_accepted(&result))?;
        }
        match result? {
            Accepted::Stored(_) => Ok(()),
            Accepted::Kept { message_id, .. } => {
                Err(Failure::new(format!("message {message_id} was kept in the outbox"))
                    .hint(KEPT_HINT))
            }
        }
    }

    fn topic(&self) -> &str {
        self.topic.as_deref().expect("only --drain goes without a topic")
    }

    fn producer(&self, client: &Client) -> Producer {
        let producer = client.producer(self.topic()).guarantee(self.guarantee.into());
        let producer = producer.mandatory(self.mandatory);
        self.retries.into_iter().fold(producer, Producer::retries).compression(self.compression())
    }

    fn compression(&self) -> Compression {
        self.compress.map_or(Compression::None, Into::into)
    }

    fn message(&self, body: Bytes) -> Message {
        let message = self.tag.iter().fold(Message::new(body), Message::tag);
        let message = self.keys.iter().fold(message, Message::key);
        let message = self.order_key.iter().fold(message, Message::order_key);
        let message = self.delay.into_iter().fold(message, Message::delay);
        let message = self.delay_level.into_iter().fold(message, Message::delay_level);
        let message = self.at.into_iter().fold(message, Message::deliver_at);
        let message = self.priority.into_iter().fold(message, Message::priority);
        let message = self.ttl.into_iter().fold(message, Message::ttl);
        let message = message.persistent(!self.non_persistent);
        let message = self.content_type.iter().fold(message, Message::content_type);
        let message = self.correlation_id.iter().fold(message, Message::correlation_id);
        let message = self.reply_to.iter().fold(message, Message::reply_to);
        self.properties.iter().fold(message, |message, (name, value)| message.property(name, value))
    }

    async fn send_one(
        &self,
        producer: Result<Producer, apogeemq_client::Error>,
        body: Bytes,
        global: &Global,
    ) -> Result<(), Failure> {
        let (outcome, verdict) = match producer {
            Ok(producer) => {
                let result = producer.send(self.message(body)).await;
                (Outcome::of(&result), result.map(drop).map_err(Failure::from))
            }
            Err(error) => (Outcome::not_sent(&error), Err(error.into())),
        };
        let outcome = outcome.mandatory(self.mandatory);
        if verdict.is_ok() || global.format() == Format::Json {
            global.print(&outcome)?;
        }
        verdict.and_then(|()| outcome.check_routed())
    }

    async fn send_lines(
        &self,
        sink: Sink,
        mut limit: BodyLimit,
        global: &Global,
    ) -> Result<(), Failure> {
        let is_typed = io::stdin().is_terminal();
        match &sink {
            // Only a script is owed an answer to each line.
            Sink::Plain(Err(error)) if is_typed || global.format() == Format::People => {
                return Err(error.clone().into());
            }
            _ if is_typed => note("Each line is a message. Ctrl-D ends the input."),
            _ => {}
        }
        let shares_terminal = global.format() == Format::Json && io::stdout().is_terminal();
        let progress = match is_typed || shares_terminal {
            true => Progress::hidden(),
            false => Progress::start("Sending", size_of_stdin()),
        };

        let (stop, (sender, input)) = (stop_on_signal()?, mpsc::channel(1));
        let reading = tokio::task::spawn_blocking(move || {
            let deliver = |lines| sender.blocking_send(lines).is_ok();
            read_lines(io::stdin().lock(), |bytes| limit.exceeded_by(bytes), deliver)
        });
        let mut results = Results::new(global.format(), progress, self.mandatory);
        let message = |body| self.message(body);
        match sink {
            Sink::Plain(producer) => {
                Pipeline::new(producer, &mut results).run(input, &stop, message).await?
            }
            Sink::Outbox(producer) => {
                keeping::send_lines(&producer, &mut results, input, &stop, message).await?
            }
        }
        let lines = results.lines();
        let sent = results.finish(self.topic());
        if stop.is_cancelled() {
            return sent.and(Err(Failure::new(format!(
                "interrupted after line {lines}; no later one was sent"
            ))));
        }
        let read = reading.await.expect("reading does not panic");
        read.map_err(|error| Failure::new(format!("cannot read stdin after line {lines}: {error}")))
            .and(sent)
    }
}

/// Its length in bytes, if it is a file.
fn size_of_stdin() -> Option<u64> {
    let metadata = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    metadata.is_file().then_some(metadata.len())
}
