//! Trying each set with a real send.

use std::time::Duration;

use apogeemq_protocol::wire;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Admin, OrderKeys};
use crate::{Error, Message, Receipt, SendError};

/// The topic that probes go to, which has one queue on each set.
pub const PROBE_TOPIC: &str = "apogee-probe";

/// How a send to one set went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// The name of the set.
    pub broker: String,
    /// What its only attempt came to.
    pub result: Result<Receipt, SendError>,
    /// From the call to that result.
    pub latency: Duration,
}

impl Admin {
    /// Sends one small message to each set that is not draining, first putting [`PROBE_TOPIC`] on
    /// those that lack it.
    pub async fn probe(&self) -> Result<Vec<Probe>, Error> {
        let mut sets = self.get_cluster(self.deadline()).await?.sets;
        sets.retain(|set| set.drain() == wire::Drain::Off);
        let known = self.topics().await?.into_iter().find(|topic| topic.name == PROBE_TOPIC);
        let topic = match known {
            Some(topic) => topic,
            None => self.create_topic(PROBE_TOPIC, 1, &[]).await?,
        };
        let names = sets.iter().map(|set| set.name.as_str());
        let lacking: Vec<_> =
            names.filter(|name| topic.sets.iter().all(|share| share.broker != *name)).collect();
        if !lacking.is_empty() {
            self.grow_topic(PROBE_TOPIC, 0, &lacking, OrderKeys::Spread).await?;
        }

        let (sites, mut next) = (self.sites(PROBE_TOPIC).await?, 0);
        let probes = sites.iter().filter_map(|site| {
            let queue = next;
            next += site.share.keyed_queues as usize;
            let producer = self.client.producer(PROBE_TOPIC).retries(0);
            (!site.share.is_draining).then_some(async move {
                // Connects, so that the latency is the send's alone. The send reports any failure.
                _ = site.queues(0).await;
                let (producer, began) =
                    (producer.queue_selector(move |_, _| queue), Instant::now());
                let result = producer.send(Message::new("probe")).await;
                Probe { broker: site.share.set.to_string(), result, latency: began.elapsed() }
            })
        });
        Ok(join_all(probes).await)
    }
}
