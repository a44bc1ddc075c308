//! The SDK's metrics.
//!
//! A meter holds the series of one thing, such as a topic's sends. It looks them up when it is made,
//! so counting is an atomic addition, and that is done once for a batch.
//!
//! Meters are built from the instruments of `on`. Without the feature `metrics` they get those of
//! `off`, which have no size and do nothing, so no other code needs to know which it is.

mod consuming;
#[cfg_attr(feature = "metrics", path = "on.rs")]
#[cfg_attr(not(feature = "metrics"), path = "off.rs")]
mod instruments;
#[cfg(feature = "outbox")]
mod outbox;
mod sending;
mod transactions;

pub(crate) use consuming::{ConsumerMeter, Handled, HandlerMeter, Settled};
pub(crate) use instruments::{ByTopic, IS_ON, Shared};
#[cfg(feature = "outbox")]
pub(crate) use outbox::OutboxMeter;
pub(crate) use sending::{SendMeter, Sent};
pub(crate) use transactions::{CheckMeter, DecisionMeter};

use self::instruments::{Counter, Gauge, Labels};
use crate::Server;

/// A name and a description.
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
struct Metric(&'static str, &'static str);

const CONNECTIONS: Metric = Metric("apogeemq_client_connections", "Open connections");
const CONNECTIONS_LOST: Metric =
    Metric("apogeemq_client_connections_lost_total", "Connections that broke or were replaced");

/// Counts a connection as open until it is dropped.
pub(crate) struct ConnectionMeter {
    open: Gauge,
    lost: Counter,
}

impl ConnectionMeter {
    pub fn open(server: &Server) -> Self {
        let labels = match server {
            Server::Nameserver => Labels::fixed("server", "nameserver"),
            Server::Broker(set) => Labels::new(&[("set", set)]).with("server", "broker"),
        };
        let meter =
            Self { open: labels.gauge(CONNECTIONS), lost: labels.counter(CONNECTIONS_LOST) };
        meter.open.increment(1.0);
        meter
    }

    pub fn lost(self) {
        self.lost.increment(1);
    }
}

impl Drop for ConnectionMeter {
    fn drop(&mut self) {
        self.open.increment(-1.0);
    }
}
