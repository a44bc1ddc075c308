//! A group's settings, as flags and as they are shown.

use std::fmt;
use std::time::Duration;

use apogeemq_client::admin::{GroupOptions, GroupSettings};
use apogeemq_client::{Order, Sharing};
use apogeemq_protocol::limits::{MAX_DELAY, MAX_DELAY_STEPS, MAX_LEASE, MIN_LEASE};
use serde::Serialize;

use crate::output::{millis, span};
use crate::values;

#[derive(Debug, clap::Args)]
pub struct SettingsFlags {
    /// Give every message to every member. Fixed once the group has subscribed
    #[arg(long)]
    broadcast: bool,
    /// Give each message to one member, which is the default
    #[arg(long, conflicts_with = "broadcast")]
    no_broadcast: bool,
    /// Which messages wait for each other. Fixed once the group has subscribed
    #[arg(long, value_enum)]
    order: Option<Ordering>,
    /// Give every message to the member that has been connected longest, while the others stand
    /// by. Fixed once the group has subscribed
    #[arg(long, conflicts_with = "broadcast")]
    exclusive: bool,
    /// Share the messages among the members, which is the default
    #[arg(long, conflicts_with = "exclusive")]
    no_exclusive: bool,
    /// Delete the group once it has had a consumer, and then none for ten seconds
    #[arg(long)]
    auto_delete: bool,
    /// Keep the group when its consumers are gone, which is the default
    #[arg(long, conflicts_with = "auto_delete")]
    no_auto_delete: bool,
    /// Retries before a message is a dead letter, or `default`: 16, or no limit with --order
    #[arg(long, value_name = "N", value_parser = or_default(retries))]
    max_retries: Option<OrDefault<u32>>,
    /// The wait before each retry, of which the last repeats, or `default`: 10s,30s,1m and so on
    /// to 2h, or 1s with --order
    #[arg(long, value_name = "DURATION,...", value_parser = or_default(delays))]
    retry_delays: Option<OrDefault<Vec<Duration>>>,
    /// How long a member may hold a message, or `default`: the broker's, usually 15m
    #[arg(long, value_name = "DURATION", value_parser = or_default(timeout))]
    consume_timeout: Option<OrDefault<Duration>>,
}

/// `None` is the word `default`.
type OrDefault<T> = Option<T>;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Ordering {
    /// None do, which is the default
    None,
    /// Those of one queue
    Queue,
    /// Those with one order key
    Key,
}

impl SettingsFlags {
    pub fn options(&self) -> GroupOptions {
        let mut options = GroupOptions::new();
        if self.broadcast {
            options = options.sharing(Sharing::Broadcasting);
        } else if self.no_broadcast {
            options = options.sharing(Sharing::Clustering);
        }
        if self.exclusive || self.no_exclusive {
            options = options.exclusive(self.exclusive);
        }
        if self.auto_delete || self.no_auto_delete {
            options = options.auto_delete(self.auto_delete);
        }
        if let Some(order) = self.order {
            options = options.order(match order {
                Ordering::None => Order::None,
                Ordering::Queue => Order::Queue,
                Ordering::Key => Order::Key,
            });
        }
        if let Some(delays) = &self.retry_delays {
            options = options.retry_delays(delays.iter().flatten().copied());
        }
        options = match self.max_retries {
            Some(Some(retries)) => options.max_retries(retries),
            Some(None) => options.default_max_retries(),
            None => options,
        };
        match self.consume_timeout {
            Some(Some(timeout)) => options.consume_timeout(timeout),
            Some(None) => options.default_consume_timeout(),
            None => options,
        }
    }
}

fn or_default<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<OrDefault<T>, String> + Clone {
    move |text| (text != "default").then(|| parse(text)).transpose()
}

fn retries(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "write a number of retries, such as 0 or 5, or `default`".into())
}

fn delays(text: &str) -> Result<Vec<Duration>, String> {
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    let delays = words.map(values::delay).collect::<Result<Vec<_>, _>>()?;
    if !(1..=MAX_DELAY_STEPS).contains(&delays.len()) {
        return Err(format!("write 1 to {MAX_DELAY_STEPS} durations, such as 1s,10s,5m"));
    }
    if delays.iter().any(|&delay| delay > MAX_DELAY) {
        return Err(format!("each must be at most {}", span(MAX_DELAY)));
    }
    Ok(delays)
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(values::delay(text)?).filter(|span| (MIN_LEASE..=MAX_LEASE).contains(span));
    timeout.ok_or_else(|| format!("it must be from {} to {}", span(MIN_LEASE), span(MAX_LEASE)))
}

#[derive(Serialize)]
pub struct ShownSettings {
    pub broadcast: bool,
    order: &'static str,
    max_retries: Option<u32>,
    retry_delays_ms: Vec<u64>,
    consume_timeout_ms: Option<u64>,
    pub exclusive: bool,
    auto_delete: bool,
}

impl From<GroupSettings> for ShownSettings {
    fn from(settings: GroupSettings) -> Self {
        Self {
            broadcast: settings.sharing == Sharing::Broadcasting,
            order: match settings.order {
                Order::Queue => "queue",
                Order::Key => "key",
                _ => "none",
            },
            max_retries: settings.max_retries,
            retry_delays_ms: settings.retry_delays.into_iter().map(millis).collect(),
            consume_timeout_ms: settings.consume_timeout.map(millis),
            exclusive: settings.exclusive,
            auto_delete: settings.auto_delete,
        }
    }
}

impl fmt::Display for ShownSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |&ms: &u64| span(Duration::from_millis(ms));
        let delays: Vec<_> = self.retry_delays_ms.iter().map(shown).collect();
        let sharing = match (self.broadcast, self.exclusive) {
            (true, _) => "broadcasting",
            (false, true) => "exclusive",
            (false, false) => "clustering",
        };
        let fields = [
            ("Sharing", sharing.into()),
            ("Order", self.order.into()),
            ("Max retries", self.max_retries.map_or("no limit".into(), |most| most.to_string())),
            ("Retry delays", delays.join(",")),
            (
                "Consume time-out",
                self.consume_timeout_ms.as_ref().map_or("the broker's".into(), shown),
            ),
        ];
        let auto_delete = self.auto_delete.then(|| ("Auto-delete", "on".into()));
        fields
            .iter()
            .chain(&auto_delete)
            .try_for_each(|(name, value)| writeln!(f, "{name:<17} {value}"))
    }
}
