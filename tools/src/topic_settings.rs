//! A topic's settings, as flags and as they are shown.

use std::fmt;
use std::time::Duration;

use apogeemq_client::admin::{Routing, TopicOptions, TopicSettings};
use apogeemq_protocol::limits::{MAX_RETENTION_BYTES, MAX_TOPIC_SPAN};
use serde::Serialize;

use crate::output::{counted, millis, span};
use crate::values;

#[derive(Debug, clap::Args)]
pub struct SettingsFlags {
    /// How long a message may wait before it becomes a dead letter, or `none`, which is the default
    #[arg(long, value_name = "DURATION", value_parser = time)]
    ttl: Option<Duration>,
    /// How long messages are kept, if that is less than the broker's time, or `none`
    #[arg(long, value_name = "DURATION", value_parser = time)]
    retention: Option<Duration>,
    /// How much is kept on each broker set, or `none`
    #[arg(long, value_name = "SIZE", value_parser = size)]
    retention_size: Option<u64>,
    /// Keep each message, past any retention, until every group is done with it
    #[arg(long)]
    keep_until_taken: bool,
    /// Let retention remove messages that are not taken, which is the default
    #[arg(long, conflicts_with_all = ["keep_until_taken", "point_to_point"])]
    no_keep_until_taken: bool,
    /// Let only one group subscribe, and keep each message until that has taken it
    #[arg(long)]
    point_to_point: bool,
    /// Let any number of groups subscribe, which is the default
    #[arg(long, conflicts_with = "point_to_point")]
    no_point_to_point: bool,
    /// The only kind of binding that it takes [default: any]
    #[arg(long, value_enum)]
    routing: Option<Kind>,
    /// Delete the topic once it has had a binding or a subscription, and has none left
    #[arg(long)]
    auto_delete: bool,
    /// Keep the topic when it is unused, which is the default
    #[arg(long, conflicts_with = "auto_delete")]
    no_auto_delete: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Any,
    Direct,
    Topic,
    Fanout,
    Headers,
}

impl SettingsFlags {
    pub fn options(&self) -> TopicOptions {
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        let routing = self.routing.map(|kind| match kind {
            Kind::Any => Routing::Any,
            Kind::Direct => Routing::Direct,
            Kind::Topic => Routing::Topic,
            Kind::Fanout => Routing::Fanout,
            Kind::Headers => Routing::Headers,
        });
        let keep = switch(self.keep_until_taken, self.no_keep_until_taken);
        let point_to_point = switch(self.point_to_point, self.no_point_to_point);
        let auto_delete = switch(self.auto_delete, self.no_auto_delete);
        let mut options = TopicOptions::new();
        options = self.ttl.into_iter().fold(options, TopicOptions::ttl);
        options = self.retention.into_iter().fold(options, TopicOptions::retention);
        options = self.retention_size.into_iter().fold(options, TopicOptions::retention_size);
        options = keep.into_iter().fold(options, TopicOptions::keep_until_taken);
        options = point_to_point.into_iter().fold(options, TopicOptions::point_to_point);
        options = routing.into_iter().fold(options, TopicOptions::routing);
        auto_delete.into_iter().fold(options, TopicOptions::auto_delete)
    }
}

/// Zero for the word `none`.
fn time(text: &str) -> Result<Duration, String> {
    if text == "none" {
        return Ok(Duration::ZERO);
    }
    let time = Some(values::delay(text)?).filter(|it| !it.is_zero() && *it <= MAX_TOPIC_SPAN);
    time.ok_or_else(|| {
        format!("it must be above zero and at most {}, or `none`", span(MAX_TOPIC_SPAN))
    })
}

/// Zero for the word `none`. As in the servers' settings, `GB` means `GiB`.
fn size(text: &str) -> Result<u64, &'static str> {
    if text == "none" {
        return Ok(0);
    }
    let bytes = crate::values::bytes(text).ok();
    bytes
        .filter(|bytes| (1..=MAX_RETENTION_BYTES).contains(bytes))
        .ok_or("write a size above zero, such as 500MB or 20GiB, or `none`")
}

#[derive(Serialize)]
pub struct ShownSettings {
    ttl_ms: Option<u64>,
    retention_ms: Option<u64>,
    retention_bytes: Option<u64>,
    keep_until_taken: bool,
    point_to_point: bool,
    routing: String,
    auto_delete: bool,
}

impl From<TopicSettings> for ShownSettings {
    fn from(settings: TopicSettings) -> Self {
        Self {
            ttl_ms: settings.ttl.map(millis),
            retention_ms: settings.retention.map(millis),
            retention_bytes: settings.retention_size,
            keep_until_taken: settings.keep_until_taken,
            point_to_point: settings.point_to_point,
            routing: settings.routing.to_string(),
            auto_delete: settings.auto_delete,
        }
    }
}

/// A further line for each that is not the default.
impl fmt::Display for ShownSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |ms| span(Duration::from_millis(ms));
        let on = |is_on: bool| is_on.then(|| "on".to_owned());
        let fields = [
            ("Point-to-point", on(self.point_to_point)),
            ("Keep until taken", on(self.keep_until_taken)),
            ("Time to live", self.ttl_ms.map(time)),
            ("Retention", self.retention_ms.map(time)),
            ("Retention size", self.retention_bytes.map(|bytes| counted(bytes, "byte"))),
            ("Routing", Some(self.routing.clone()).filter(|routing| routing != "any")),
            ("Auto-delete", on(self.auto_delete)),
        ];
        let mut set = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        set.try_for_each(|(name, value)| write!(f, "\n{name:<17} {value}"))
    }
}
