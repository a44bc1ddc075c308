//! `apogee request` and `apogee reply`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;

use apogeemq_client::{
    Bytes, Client, Consumer, Error, Message, ReplyError, RequestError, StoredMessage,
};
use clap::builder::NonEmptyStringValueParser;
use tokio_util::sync::CancellationToken;

use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::message::Shown;
use crate::output::{Escaped, Format, note, push_json_line, write_unless_closed};
use crate::values;

/// Few, so that requests do not wait here while another responder is idle.
const PREFETCH: u64 = 16;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee request quotes tea
  apogee request quotes tea --tag price --timeout 2s --json")]
pub struct Request {
    /// The topic that the responders consume
    #[arg(value_parser = values::topic)]
    topic: String,
    /// The request
    #[arg(allow_negative_numbers = true)]
    body: OsString,
    /// The kind of message
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tag: Option<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = values::property)]
    properties: Vec<(String, String)>,
    /// What the body is, such as application/json
    #[arg(long, value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    content_type: Option<String>,
    /// The id that the reply repeats [default: a new one]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    correlation_id: Option<String>,
    /// Fail at once if no group takes the request
    #[arg(long)]
    mandatory: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee reply quotes 4.20 --group pricing
  apogee reply pings --group echo --count 1")]
pub struct Reply {
    /// The topic of the requests
    #[arg(value_parser = values::topic)]
    topic: String,
    /// The reply to each. Without it, each gets its own body back
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// The consumer group. Its members share the requests
    #[arg(short, long, value_parser = values::group)]
    group: String,
    /// What the reply is, such as application/json
    #[arg(long, value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    content_type: Option<String>,
    /// End after N messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

impl Request {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let message = self.tag.into_iter().fold(Message::new(self.body.into_vec()), Message::tag);
        let message = self.properties.into_iter().fold(message, |it, (k, v)| it.property(k, v));
        let message = self.content_type.into_iter().fold(message, Message::content_type);
        let message = self.correlation_id.into_iter().fold(message, Message::correlation_id);
        let producer = global.connect().await?.producer(&self.topic).mandatory(self.mandatory);
        match producer.request(message, global.timeout).await {
            Ok(reply) => print(&reply, global).await.map(drop),
            Err(ref error @ RequestError::NotSent(ref cause)) => {
                Err(Failure::new(error).hint_for(cause))
            }
            Err(error) => Err(Failure::new(error)
                .hint(format!("`apogee lag --topic {}` shows who consumes it", self.topic))),
        }
    }
}

impl Reply {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let (client, stop) = (global.connect().await?, stop_on_signal()?);
        let prefetch = self.count.unwrap_or(PREFETCH).clamp(1, PREFETCH) as u32;
        let consumer = client.consumer(&self.group).topic(&self.topic).max_in_flight(prefetch);
        let Some(consumer) = stop.run_until_cancelled(consumer.subscribe()).await else {
            return Ok(());
        };
        let mut consumer = consumer?;
        note(format_args!("Answering requests on {}.", self.topic));
        let outcome = self.serve(&client, &mut consumer, &stop, global).await;
        outcome.and(consumer.close().await.map_err(Failure::from))
    }

    async fn serve(
        &self,
        client: &Client,
        consumer: &mut Consumer,
        stop: &CancellationToken,
        global: &Global,
    ) -> Result<(), Failure> {
        let body = self.body.clone().map(|body| Bytes::from(body.into_vec()));
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let request = match stop.run_until_cancelled(consumer.next()).await.flatten() {
                None => break,
                Some(Err(Error::Undecodable(message))) => {
                    note(format_args!("Warning: {message}."));
                    continue;
                }
                Some(request) => request?,
            };
            let (reply, echoed_type) = match &body {
                Some(body) => (Message::new(body.clone()), None),
                None => (Message::new(request.shared_body().clone()), request.content_type()),
            };
            let content_type = self.content_type.as_deref().or(echoed_type);
            let reply = content_type.into_iter().fold(reply, Message::content_type);
            let (replied, shown) = (client.reply(&request, reply).await, request.clone());
            if let Err(error) = &replied {
                note(format_args!("Warning: message {} got no reply: {error}.", request.id()));
            }
            match replied {
                Ok(()) | Err(ReplyError::RequesterGone | ReplyError::NotARequest) => {
                    drop(request.ack())
                }
                // One sender's bad reply-to must not end the service for the others.
                Err(error) => drop(request.because(error).retry()),
            }
            if stop.run_until_cancelled(print(&shown, global)).await.transpose()? != Some(true) {
                break;
            }
        }
        Ok(())
    }
}

/// Prints a message as `apogee consume` does. Returns `false` if nobody reads it.
async fn print(message: &StoredMessage, global: &Global) -> Result<bool, Failure> {
    let mut line = Vec::new();
    match global.format() {
        Format::Json => push_json_line(&mut line, &Shown(message)),
        Format::People if io::stdout().is_terminal() => {
            line = format!("{}\n", Escaped(message.body())).into();
        }
        Format::People => line = [message.body(), b"\n"].concat(),
    }
    write_unless_closed(line).await
}
