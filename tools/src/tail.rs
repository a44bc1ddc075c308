//! `apogee message tail`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use apogeemq_client::admin::QueueInfo;
use apogeemq_client::{Client, Error, Reader, Seek, Start, StoredMessage};
use apogeemq_protocol::batch::{Attributes, RunBuilder};
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use futures_util::FutureExt;

use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::filter::FilterFlags;
use crate::message::Shown;
use crate::output::{Escaped, Format, note, push_json_line, span, write_unless_closed};
use crate::values;

/// Messages that have already arrived are gathered into writes of about this size.
const WRITE_BYTES: usize = 64 << 10;
/// How often to look for queues that end in expired messages, which a reader passes in silence.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee message tail orders
  apogee message tail orders --last 100 --tag paid --json")]
pub struct Tail {
    /// The topic
    #[arg(value_parser = values::topic)]
    topic: String,
    /// Start with the topic's newest N messages, to which the filter then applies
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=10_000))]
    last: u32,
    #[command(flatten)]
    filter: FilterFlags,
    /// End after printing N messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Tail {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        // Their offsets have gaps, so they do not tell where the last N begin.
        if self.last > 0 && [DEAD_PREFIX, RETRY_PREFIX].iter().any(|p| self.topic.starts_with(p)) {
            return Err(Failure::usage("--last does not work on a group's own topic")
                .hint("`apogee dlq list GROUP` shows its dead letters"));
        }
        let (client, stop) = (global.connect().await?, stop_on_signal()?);
        stop.run_until_cancelled(self.follow(&client, global)).await.unwrap_or(Ok(()))
    }

    async fn follow(&self, client: &Client, global: &Global) -> Result<(), Failure> {
        let filter = self.filter.filter();
        let filter = Filter::parse(&filter.tags, &filter.selector).map_err(Failure::usage)?;
        let topic = client.admin().topic(&self.topic).await?;
        for set in &topic.unreachable {
            note(format_args!("warning: {} is out of reach for now: {}", set.broker, set.cause));
        }
        let mut reader = client.reader(&self.topic).start(Start::Last).open().await?;
        let mut newest = self.newest(&mut reader, &topic.queues, global).await?.into_iter();
        note(format_args!("Following {}", self.topic));

        let (mut text, mut left) = (Vec::new(), self.count.unwrap_or(u64::MAX));
        let is_watched = io::stdout().is_terminal();
        let outcome = loop {
            let at_hand = match newest.next() {
                Some(message) => Some(Some(Ok(message))),
                None => reader.next().now_or_never(),
            };
            let is_due = at_hand.is_none() && !text.is_empty() || text.len() >= WRITE_BYTES;
            if is_due && !write_unless_closed(std::mem::take(&mut text)).await? {
                return Ok(());
            }
            let next = match at_hand {
                Some(next) => next,
                None => reader.next().await,
            };
            let message = match next.unwrap_or(Err(Error::Closed)) {
                Ok(message) if passes(&filter, &message) => message,
                Ok(_) => continue,
                Err(error @ (Error::PositionMoved { .. } | Error::Undecodable(_))) => {
                    note(format_args!("warning: {error}"));
                    continue;
                }
                Err(error) => break Err(error.into()),
            };
            match global.format() {
                Format::Json => push_json_line(&mut text, &Shown(&message)),
                Format::People if is_watched => {
                    text.extend(format!("{}\n", Escaped(message.body())).bytes());
                }
                Format::People => text.extend(message.body().iter().chain(b"\n")),
            }
            left -= 1;
            if left == 0 {
                break Ok(());
            }
        };
        write_unless_closed(text).await?;
        outcome
    }

    /// The newest messages before the ends of `queues`, oldest first. Leaves `reader` at those ends.
    async fn newest(
        &self,
        reader: &mut Reader,
        queues: &[QueueInfo],
        global: &Global,
    ) -> Result<Vec<StoredMessage>, Failure> {
        if self.last == 0 {
            return Ok(Vec::new());
        }
        let seek = |of: &QueueInfo, offset| Seek::Offset {
            broker: of.broker.clone(),
            queue: of.queue,
            offset,
        };
        // Any one queue may hold all of them.
        let mut unread = BTreeMap::new();
        for queue in queues.iter().filter(|queue| queue.start < queue.end) {
            let from = queue.end.saturating_sub(self.last.into()).max(queue.start);
            reader.seek(seek(queue, from)).await?;
            unread.insert((queue.broker.clone(), queue.queue), queue.end);
        }
        let (mut newest, mut progressed) = (BTreeMap::new(), tokio::time::Instant::now());
        let mut look_at = progressed + LOOK_INTERVAL;
        while !unread.is_empty() {
            if look_at <= tokio::time::Instant::now() {
                unread.retain(|(set, queue), end| reader.position(set, *queue) < Some(*end));
                if !unread.is_empty() && progressed.elapsed() > global.timeout {
                    let waited = span(global.timeout);
                    return Err(Failure::new(format!(
                        "the newest messages did not come in {waited}"
                    )));
                }
                look_at = tokio::time::Instant::now() + LOOK_INTERVAL;
                continue;
            }
            let Ok(next) = tokio::time::timeout_at(look_at, reader.next()).await else { continue };
            let next = next.unwrap_or(Err(Error::Closed));
            let (queue, reached) = match &next {
                Ok(message) => ((message.broker().into(), message.queue()), message.offset() + 1),
                Err(Error::Undecodable(bad)) => ((bad.broker.clone(), bad.queue), bad.offset + 1),
                Err(Error::PositionMoved { broker, queue, to, .. }) => {
                    ((broker.clone(), *queue), *to)
                }
                Err(error) => return Err(error.clone().into()),
            };
            // What has been sent since is read again afterwards.
            let Some(&end) = unread.get(&queue) else { continue };
            progressed = tokio::time::Instant::now();
            match next {
                Ok(message) if reached <= end => {
                    newest.insert((message.stored_at(), reached, queue.clone()), message);
                }
                Ok(_) => {}
                Err(error) => note(format_args!("warning: {error}")),
            }
            if newest.len() > self.last as usize {
                newest.pop_first();
            }
            if reached >= end {
                unread.remove(&queue);
            }
        }
        for queue in queues {
            reader.seek(seek(queue, queue.end)).await?;
        }
        Ok(newest.into_values().collect())
    }
}

/// Brokers filter only for groups, so this applies their matcher, which reads the stored form.
fn passes(filter: &Filter, message: &StoredMessage) -> bool {
    if filter.takes_all() {
        return true;
    }
    let keys: Vec<_> = message.keys().map(String::from).collect();
    let properties: Vec<_> = message.properties().map(|(k, v)| (k.into(), v.into())).collect();
    let attributes = Attributes {
        born_at: message.born_at().into(),
        tag: message.tag(),
        order_key: message.order_key(),
        keys: &keys,
        properties: &properties,
        ..Attributes::default()
    };
    let mut run = RunBuilder::default();
    run.push(&message.id(), &attributes, &[]);
    run.finish().is_some_and(|run| filter.matches(&run.first().0))
}
