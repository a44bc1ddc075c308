//! `--idle`: telling an empty topic from a consumer that is not being served.

use std::time::Duration;

use apogeemq_client::admin::{QueueLag, SubscriptionLag};
use apogeemq_client::{Admin, Sharing};
use tokio::time::{Instant, sleep};

use crate::failure::{Failure, MissingSets};
use crate::output::{counted, note};

/// How soon to ask again when the brokers hold messages that have not arrived.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a leased message may be on its way here. After that, another member must have it.
const LONGEST_TRANSIT: Duration = Duration::from_secs(2);

pub struct Idle {
    pub admin: Admin,
    /// `None` for a temporary consumer, for which no broker reports a lag.
    pub group: Option<String>,
    /// Empty means all of the group's.
    pub topics: Vec<String>,
    pub member: String,
    pub sharing: Sharing,
    /// `None` waits for ever.
    pub span: Option<Duration>,
    pub timeout: Duration,
}

impl Idle {
    /// Waits out the span, and then until the brokers confirm that the silence means an empty topic.
    pub async fn until_drained(&self) -> Result<(), Failure> {
        const DOUBT: &str = "cannot tell whether messages are left";
        let Self { admin, group, topics, .. } = self;
        let Some(idle) = self.span else { return std::future::pending().await };
        let (mut silent_since, mut waited_before) = (Instant::now(), 0);
        sleep(idle).await;
        let Some(group) = group else { return Ok(()) };
        let only = if let [topic] = &topics[..] { Some(topic.as_str()) } else { None };
        loop {
            let lag = admin.lag(Some(group), only).await;
            let lag = lag.map_err(|error| Failure::from(error).context(DOUBT))?;
            MissingSets::new(&lag.unreachable).check(DOUBT)?;
            let own = lag.subscriptions.iter();
            let own = own.filter(|it| topics.is_empty() || topics.contains(&it.topic));
            let parts = own.map(|subscription| self.own_part(subscription, &lag.queues));
            let (waiting, is_any_leased) =
                parts.fold((0, false), |sum, part| (sum.0 + part.0, sum.1 || part.1));
            if waiting == 0 && (!is_any_leased || silent_since.elapsed() > LONGEST_TRANSIT) {
                if let Some(topic) = only
                    && lag.queues.iter().all(|queue| queue.end == 0)
                {
                    note(format_args!(
                        "The topic {topic} has never had a message; `apogee topic list` shows the others."
                    ));
                }
                return Ok(());
            }
            if waiting < std::mem::replace(&mut waited_before, waiting) {
                // A filter is working through messages that it rejects, or another member is taking them.
                silent_since = Instant::now();
            }
            if waiting > 0 && silent_since.elapsed() > idle + self.timeout {
                let left = counted(waiting, "message");
                let fault = format!("nothing is being delivered, with {left} waiting");
                return Err(Failure::new(fault));
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// How many waiting messages could come to this member, and whether any may be on their way.
    fn own_part(&self, subscription: &SubscriptionLag, queues: &[QueueLag]) -> (u64, bool) {
        let members = || subscription.members.iter();
        let own = members().find(|member| member.name == self.member);
        if let Some(own) = own.filter(|_| self.sharing == Sharing::Broadcasting) {
            return (own.behind.saturating_sub(own.in_flight), own.in_flight > 0);
        }
        let others = members().filter(|member| member.connected && member.name != self.member);
        let theirs: Vec<_> = others.flat_map(|member| &member.queues).collect();
        let open =
            queues.iter().filter(|queue| queue.topic == subscription.topic).filter(|queue| {
                !theirs.iter().any(|(set, number)| (set, *number) == (&queue.broker, queue.queue))
            });
        (open.map(|queue| queue.waiting).sum(), subscription.in_flight > 0)
    }
}
