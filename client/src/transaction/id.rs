//! What a transaction is known by.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::OffsetRange;

/// Names a transaction to its broker set. It prints and parses as
/// `TOPIC:SET:TOPIC_ID:QUEUE:OFFSET:EPOCH`.
///
/// The epoch is the one in which the id was handed out, so after a failover one transaction has two
/// ids. Both stay valid, and neither ever names another transaction. To recognise a transaction,
/// use its message id.
///
/// ```
/// let id: apogeemq_client::TransactionId = "orders:broker-a:7:3:1042:1".parse().unwrap();
/// assert_eq!((id.topic(), id.broker()), ("orders", "broker-a"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionId {
    pub(crate) topic: Arc<str>,
    pub(crate) set: Arc<str>,
    pub(crate) place: Place,
}

/// Where a half message is within its set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub topic_id: u64,
    pub queue: u32,
    pub offset: u64,
    pub epoch: u64,
}

/// A text is no [`TransactionId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a transaction id has the form TOPIC:SET:TOPIC_ID:QUEUE:OFFSET:EPOCH, as in orders:broker-a:7:3:1042:1"
)]
#[non_exhaustive]
pub struct InvalidTransactionId;

impl TransactionId {
    /// The topic that its message is for.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The name of the broker set that holds it.
    pub fn broker(&self) -> &str {
        &self.set
    }

    /// The number of its message's queue on that set.
    pub fn queue(&self) -> u32 {
        self.place.queue
    }
}

impl Place {
    pub fn range(self) -> OffsetRange {
        OffsetRange { queue: self.queue, start: self.offset, end: self.offset.saturating_add(1) }
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, set, place: Place { topic_id, queue, offset, epoch } } = self;
        write!(f, "{topic}:{set}:{topic_id}:{queue}:{offset}:{epoch}")
    }
}

impl FromStr for TransactionId {
    type Err = InvalidTransactionId;

    fn from_str(text: &str) -> Result<Self, InvalidTransactionId> {
        parse(text).ok_or(InvalidTransactionId)
    }
}

fn parse(text: &str) -> Option<TransactionId> {
    let parts: Vec<_> = text.splitn(6, ':').collect();
    let [topic, set, topic_id, queue, offset, epoch] = parts[..] else { return None };
    NameKind::Topic.check(topic).and(NameKind::BrokerSet.check(set)).ok()?;
    let place = Place {
        topic_id: topic_id.parse().ok()?,
        queue: queue.parse().ok()?,
        offset: offset.parse().ok().filter(|&offset| offset < u64::MAX)?,
        // To a broker, zero means the present epoch, in which the offset may be another's.
        epoch: epoch.parse().ok().filter(|&epoch| epoch > 0)?,
    };
    Some(TransactionId { topic: topic.into(), set: set.into(), place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_and_nothing_else_parses() {
        let text = "a%b|c:set.1:7:3:1042:2";
        assert_eq!(text.parse::<TransactionId>().unwrap().to_string(), text);
        let last = format!("t:s:1:0:{}:1", u64::MAX);
        for wrong in
            ["", "t:s:1:0:0", "t:s:1:0:0:1:1", ":s:1:0:0:1", "t:s:1:-1:0:1", "t:s:1:0:0:0", &last]
        {
            assert_eq!(wrong.parse::<TransactionId>(), Err(InvalidTransactionId), "{wrong}");
        }
    }
}
