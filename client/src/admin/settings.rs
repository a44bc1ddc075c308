//! How a group shares, orders and retries its messages.

use std::time::Duration;

use apogeemq_protocol::retries::RetryPolicy;
use apogeemq_protocol::wire::{self, update_group::RetryLimit};

use crate::producer::rounded_up_ms;
use crate::{Order, Sharing};

/// A group's settings, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSettings {
    /// Which of its members get a message.
    pub sharing: Sharing,
    /// Which of its messages wait for each other.
    pub order: Order,
    /// How many retries a message gets before it becomes a dead letter. `None` is no limit.
    pub max_retries: Option<u32>,
    /// The wait before each retry. The last one repeats.
    pub retry_delays: Vec<Duration>,
    /// How long a member may hold a message. `None` leaves that to each broker set.
    pub consume_timeout: Option<Duration>,
    /// Whether one member gets every message while the others stand by.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
}

/// Settings to give a group. For those that are left out, a new group gets the defaults, and an
/// update changes nothing.
///
/// ```
/// # use std::time::Duration;
/// # use apogeemq_client::{Order, admin::GroupOptions};
/// let options = GroupOptions::new().order(Order::Key).retry_delays([Duration::from_secs(5)]);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct GroupOptions(wire::UpdateGroup);

impl GroupOptions {
    /// Options that state nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The default is [`Sharing::Clustering`]. It is fixed once the group has subscribed.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.0.set_sharing(sharing.to_wire());
        self
    }

    /// The default is [`Order::None`]. It is fixed once the group has subscribed.
    pub fn order(mut self, order: Order) -> Self {
        self.0.set_order(order.to_wire());
        self
    }

    /// Has the member that has been connected longest get every message, while the others stand by.
    /// Each of its topics must be on one broker set. It is fixed once the group has subscribed.
    pub fn exclusive(mut self, is_on: bool) -> Self {
        self.0.exclusive = Some(is_on);
        self
    }

    /// Has the group deleted, with its bindings and dead letters, once it has had a consumer and
    /// then none for ten seconds.
    pub fn auto_delete(mut self, is_on: bool) -> Self {
        self.0.auto_delete = Some(is_on);
        self
    }

    /// How many retries a message gets before it becomes a dead letter.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.0.retry_limit = Some(RetryLimit::MaxRetries(retries));
        self
    }

    /// Goes back to 16 retries, or to no limit in an ordered group.
    pub fn default_max_retries(mut self) -> Self {
        self.0.retry_limit = Some(RetryLimit::DefaultMaxRetries(true));
        self
    }

    /// The wait before each retry, of which the last repeats: at most 64, each up to 366 days. An
    /// empty list is the default: 10 s, 30 s, 1 min and so on to 2 h, or 1 s in an ordered group.
    pub fn retry_delays(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        let ms = delays.into_iter().map(rounded_up_ms).collect();
        self.0.retry_delays = Some(wire::RetryDelays { ms });
        self
    }

    /// How long a member may hold a message before it is delivered again: from 100 ms to a day.
    pub fn consume_timeout(mut self, timeout: Duration) -> Self {
        // On the wire zero is the default, and here it is to be refused as too short.
        self.0.consume_timeout_ms = Some(rounded_up_ms(timeout).max(1));
        self
    }

    /// Goes back to each broker set's consume time-out.
    pub fn default_consume_timeout(mut self) -> Self {
        self.0.consume_timeout_ms = Some(0);
        self
    }

    pub(super) fn to_update(&self, name: &str) -> wire::UpdateGroup {
        wire::UpdateGroup { name: name.into(), ..self.0.clone() }
    }

    /// The settings of a new group, unless nothing is stated.
    pub(super) fn to_settings(&self) -> Option<wire::GroupSettings> {
        (*self != Self::new()).then(|| wire::GroupSettings {
            sharing: self.0.sharing().into(),
            order: self.0.order().into(),
            max_retries: match self.0.retry_limit {
                Some(RetryLimit::MaxRetries(retries)) => Some(retries),
                Some(RetryLimit::DefaultMaxRetries(_)) | None => None,
            },
            retry_delays_ms: self.0.retry_delays.clone().unwrap_or_default().ms,
            consume_timeout_ms: self.0.consume_timeout_ms(),
            auto_delete: self.0.auto_delete(),
            exclusive: self.0.exclusive(),
        })
    }
}

impl GroupSettings {
    pub(super) fn from_wire(settings: &wire::GroupSettings) -> Self {
        let RetryPolicy { max_retries, delays } = RetryPolicy::of(settings);
        let timeout_ms = settings.consume_timeout_ms;
        Self {
            sharing: Sharing::from_wire(settings.sharing()),
            order: Order::from_wire(settings.order()),
            max_retries,
            retry_delays: delays,
            consume_timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)),
            exclusive: settings.exclusive,
            auto_delete: settings.auto_delete,
        }
    }
}
