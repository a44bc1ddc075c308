//! `apogee store dump`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use apogeemq_broker::notes::Notes;
use apogeemq_protocol::batch::{Entry, Run};
use apogeemq_protocol::{Sequence, Timestamp};
use apogeemq_store::{Placement, Record, Seen, Verdict};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::{open, within};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Escaped, Format, moment, note, push_json_line, unless_closed};
use crate::values;

const HEADER: &str = "    SEQUENCE  EPOCH  TIME                      CONTENT\n";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee store dump /var/lib/apogee/broker-a --from 1200 --limit 20
  apogee store dump /var/lib/apogee/broker-a --topic orders --messages --json")]
pub struct Dump {
    /// The broker's data folder
    dir: PathBuf,
    /// Start at the record that holds this sequence number
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
    from: u64,
    /// Only this topic's messages, and the records that concern it
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Print the messages too
    #[arg(long)]
    messages: bool,
    /// End after N records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Dump {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        let (inspection, mut notes) = open(&self.dir)?;
        let is_unknown = |notes: &Notes| self.topic.clone().filter(|name| !notes.knows_topic(name));
        // A deleted topic is named only by the record that created it.
        let from = if is_unknown(&notes).is_some() { 0 } else { self.from };
        let mut stdout = BufWriter::new(io::stdout().lock());
        let (mut printed, mut is_damaged, mut ended) = (0, false, None);
        let read = inspection.read(Sequence(from), |seen| {
            let row = match seen {
                Seen::Record { path, position, is_kept, record } => {
                    self.row(&mut notes, record, path, position, is_kept)
                }
                Seen::Finding(finding) => {
                    is_damaged |= finding.verdict == Verdict::Damage;
                    let (path, at) = (within(&self.dir, &finding.path), finding.position);
                    let is_torn = finding.verdict == Verdict::TornTail;
                    let kind = if is_torn { "a torn tail in " } else { "" };
                    note(format_args!("warning: {kind}{path} at offset {at}: {}", finding.fault));
                    Ok(None)
                }
            };
            let mut text = Vec::new();
            match (row, global.format()) {
                (Ok(None), _) => return ControlFlow::Continue(()),
                (Ok(Some(row)), Format::Json) => push_json_line(&mut text, &row),
                (Ok(Some(row)), Format::People) => {
                    text = format!("{}{row}", if printed == 0 { HEADER } else { "" }).into();
                }
                (Err(failure), _) => ended = Some(Err(failure)),
            }
            printed += 1;
            if let Err(error) = stdout.write_all(&text) {
                ended = Some(unless_closed(error));
            }
            match ended.is_some() || Some(printed) == self.limit {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        stdout.flush().or_else(unless_closed)?;
        read.map_err(Failure::new).and(ended.unwrap_or(Ok(())))?;
        if is_damaged {
            return Err(Failure::new("the dump came across damaged or missing data")
                .hint("`apogee store verify` checks the whole folder"));
        }
        match is_unknown(&notes) {
            Some(topic) => Err(Failure::new(format!("the log knows no topic {topic}"))),
            None => Ok(()),
        }
    }

    /// What is to be shown of `record`, if anything.
    fn row<'a>(
        &self,
        notes: &mut Notes,
        record: &'a Record,
        path: &Path,
        position: u64,
        kept: bool,
    ) -> Result<Option<Row<'a>>, Failure> {
        let mut changes = notes
            .read(record.note())
            .map_err(|error| Failure::new(format!("{path:?} at offset {position}: {error}")))?;
        if record.tip().next.0 <= self.from {
            return Ok(None);
        }
        let is_wanted = |name: &String| self.topic.as_ref().is_none_or(|topic| topic == name);
        let place = |(run, placement, _): (&'a Run, Placement, _)| {
            let (topic, queue, lane) = notes.queue(placement.queue);
            let offset = placement.offset.0;
            let messages = || run.messages().zip(offset..).map(Message::new).collect();
            is_wanted(&topic).then(|| Placed {
                topic,
                queue,
                lane,
                offset,
                count: placement.count,
                due_at: placement.due.map(time),
                messages: self.messages.then(messages),
            })
        };
        let placements: Vec<_> = record.runs().filter_map(place).collect();
        if self.topic.is_some() && placements.is_empty() {
            changes.retain(|change| change.topics.iter().any(is_wanted));
            if changes.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(Row {
            sequence: record.sequence().0,
            epoch: record.epoch().0,
            time: time(record.time()),
            commit_mark: record.commit_mark().0,
            file: within(&self.dir, path),
            position,
            bytes: record.size(),
            kept,
            placements,
            changes: changes.into_iter().map(|c| Change { kind: c.kind, text: c.text }).collect(),
        }))
    }
}

/// RFC 3339 ends with the year 9999, and a producer's clock may say anything.
fn time(time: Timestamp) -> String {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    if time.0 < YEAR_10000_MS { moment(time.into()) } else { format!("{} ms", time.0) }
}

#[derive(Serialize)]
struct Row<'a> {
    sequence: u64,
    epoch: u64,
    time: String,
    commit_mark: u64,
    file: String,
    position: u64,
    bytes: usize,
    kept: bool,
    placements: Vec<Placed<'a>>,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    kind: &'static str,
    text: String,
}

#[derive(Serialize)]
struct Placed<'a> {
    topic: String,
    queue: u32,
    lane: Option<&'static str>,
    offset: u64,
    count: u32,
    due_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Vec<Message<'a>>>,
}

#[derive(Serialize)]
struct Message<'a> {
    offset: u64,
    message_id: String,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    order_key: Option<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    compression: Option<String>,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl<'a> Message<'a> {
    fn new(((entry, body), offset): ((Entry<'a>, &'a [u8]), u64)) -> Self {
        let compression = match entry.compressed() {
            Ok(packed) => packed.map(|packed| format!("{:?}", packed.codec).to_lowercase()),
            Err(_) => Some("unknown".into()),
        };
        let text = str::from_utf8(body).ok().filter(|_| compression.is_none());
        Self {
            offset,
            message_id: entry.id().to_string(),
            tag: entry.tag(),
            keys: entry.keys().collect(),
            order_key: entry.order_key(),
            properties: entry.properties().collect(),
            compression,
            body: text.map_or_else(|| Body::Base64(BASE64_STANDARD.encode(body)), Body::Text),
        }
    }
}

/// The columns have fixed widths, since rows are printed as they are read.
impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sequence, epoch, time, .. } = self;
        let kept = if self.kept { "kept: " } else { "" };
        let mut line = |text: String| {
            writeln!(f, "{sequence:>12}  {epoch:>5}  {time}  {kept}{}", Escaped(text.as_bytes()))
        };
        for Placed { topic, queue, lane, offset, count, due_at, messages } in &self.placements {
            let lane = lane.map(|lane| format!("({lane})")).unwrap_or_default();
            let due = due_at.as_ref().map(|due| format!(" due {due}")).unwrap_or_default();
            let end = offset.saturating_add((*count).into());
            line(format!("messages: {topic} {queue}{lane}@{offset}..{end}{due}"))?;
            messages.iter().flatten().try_for_each(|message| line(message.to_string()))?;
        }
        for Change { kind, text } in &self.changes {
            line(format!("{kind}: {text}"))?;
        }
        if self.placements.is_empty() && self.changes.is_empty() {
            line(format!("commit mark: {}", self.commit_mark))?;
        }
        Ok(())
    }
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  @{} {}", self.offset, self.message_id)?;
        self.tag.iter().try_for_each(|tag| write!(f, " tag={tag}"))?;
        self.keys.iter().try_for_each(|key| write!(f, " key={key}"))?;
        self.order_key.iter().try_for_each(|key| write!(f, " order_key={key}"))?;
        self.properties.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        self.compression.iter().try_for_each(|codec| write!(f, " compression={codec}"))?;
        match &self.body {
            Body::Text(text) => write!(f, " body={text}"),
            Body::Base64(text) => write!(f, " body_base64={text}"),
        }
    }
}
