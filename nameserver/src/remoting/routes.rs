//! Routes as RocketMQ's clients read them.
//!
//! They know a master only as the broker with id 0. Go's client cuts the text of `brokerAddrs` by
//! hand, so it has no spaces, and bare ids unless the client is known to want quoted ones.

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{response, version};
use apogeemq_protocol::remoting::standard::Standard;
use apogeemq_protocol::remoting::terms::{Shape, WRITE};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::{Broker, BrokerSet, Drain};
use serde_json::json;

use crate::catalog::{Catalog, unknown_topic};
use crate::service::Service;

/// A topic's queues on one set.
struct Share<'a> {
    set: &'a BrokerSet,
    shape: Shape,
}

pub async fn get_route(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    let (topic, cluster) = (request.fields.text("topic")?, service.cluster_name());
    let is_strict = wants_quoted_ids(request);
    let look = |catalog: &Catalog| {
        let standard =
            Standard::of(topic, cluster, |name| catalog.sets().any(|set| set.name == name));
        let need = if standard.is_some() { Need::Any } else { Need::SeeTopic(topic) };
        caller.principal().check(need).map_err(Failure::denied)?;
        let shares = shares(catalog, topic, standard);
        // Clients keep the route that they had, which is better than one without brokers.
        let body = route(&shares, cluster, is_strict).ok_or_else(|| match shares.len() {
            0 => Failure::new(response::TOPIC_NOT_EXIST, unknown_topic(topic)),
            _ => Failure::new(response::TOPIC_NOT_EXIST, "no broker that has the topic is alive"),
        })?;
        Ok(Command::success().with_body(body))
    };
    service.read(look).await?
}

pub fn wants_quoted_ids(request: &Command) -> bool {
    request.version >= version::V4_9_4
        || request.fields.flag("acceptStandardJsonOnly") == Some(true)
}

fn shares<'a>(catalog: &'a Catalog, topic: &str, standard: Option<Standard>) -> Vec<Share<'a>> {
    if let Some(topic) = catalog.topic(topic) {
        let shapes = topic.shares.iter().map(|share| Shape::of(share, standard));
        return catalog
            .sets_of(topic)
            .zip(shapes)
            .map(|(set, shape)| Share { set, shape })
            .collect();
    }
    let share = |set: &'a BrokerSet| {
        Some(Share { set, shape: standard?.shape(topic, &set.name, set.settings.as_ref()?)? })
    };
    catalog.sets().filter_map(share).collect()
}

/// A set with no live broker is left out of the brokers, since clients fail on one with no address.
/// Its queues stay, so that consumers do not share out the others anew.
fn route(shares: &[Share<'_>], cluster: &str, is_strict: bool) -> Option<String> {
    let brokers: Vec<_> =
        shares.iter().filter_map(|it| broker_data(it.set, cluster, is_strict)).collect();
    let queues = shares.iter().map(|Share { set, shape }| {
        let closed = if set.drain() == Drain::Off { 0 } else { WRITE };
        json!({"brokerName": set.name, "perm": shape.permissions & !closed, "readQueueNums": shape.read_queues, "topicSysFlag": 0, "writeQueueNums": shape.write_queues})
    });
    let (queues, list) = (serde_json::Value::from_iter(queues), brokers.join(","));
    (!brokers.is_empty()).then(|| {
        format!(r#"{{"brokerDatas":[{list}],"filterServerTable":{{}},"queueDatas":{queues}}}"#)
    })
}

/// A set's live brokers, if it has any.
pub fn broker_data(set: &BrokerSet, cluster: &str, is_strict: bool) -> Option<String> {
    let spare_id = set.brokers.iter().map(|broker| u64::from(broker.id) + 1).max()?;
    let id = |broker: &Broker| match (broker.id, set.master) {
        (id, Some(master)) if id == master => 0,
        (0, master) => master.map_or(spare_id, u64::from),
        (id, _) => id.into(),
    };
    let mut live: Vec<_> =
        set.brokers.iter().filter(|it| it.alive).map(|it| (id(it), &it.address)).collect();
    live.sort();
    let quote = if is_strict { "\"" } else { "" };
    let addresses: Vec<_> =
        live.iter().map(|(id, address)| format!("{quote}{id}{quote}:{}", json!(address))).collect();
    let (name, cluster, list) = (json!(set.name), json!(cluster), addresses.join(","));
    (!live.is_empty()).then(|| format!(r#"{{"brokerAddrs":{{{list}}},"brokerName":{name},"cluster":{cluster},"enableActingMaster":false}}"#))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_master_has_id_0_and_the_dead_have_none() {
        let addresses = |master, is_strict| {
            let broker =
                |id| Broker { id, address: format!("h:{id}"), alive: id != 1, ..Broker::default() };
            let set =
                BrokerSet { master, brokers: [0, 1, 2].map(broker).into(), ..BrokerSet::default() };
            broker_data(&set, "c", is_strict).unwrap().split(['{', '}']).nth(2).unwrap().to_owned()
        };
        assert_eq!(addresses(Some(0), true), r#""0":"h:0","2":"h:2""#);
        assert_eq!(addresses(Some(2), false), r#"0:"h:2",2:"h:0""#);
        assert_eq!(addresses(None, false), r#"2:"h:2",3:"h:0""#);
    }
}
