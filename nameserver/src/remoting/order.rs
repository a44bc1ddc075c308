//! The one namespace of RocketMQ's key-value store that its tools need: the queues of ordered topics.
//!
//! The value follows from the topic, which the tools change first. So a write succeeds if it agrees.

use std::collections::BTreeSet;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{admin, response};
use apogeemq_protocol::remoting::terms::Shape;
use apogeemq_protocol::remoting::{Command, Failure};

use crate::catalog::Catalog;
use crate::service::Service;

const NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

pub async fn setting(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    let (fields, principal) = (&request.fields, caller.principal());
    let (namespace, topic) = (fields.text("namespace")?, fields.text("key")?);
    let need = if request.code == admin::GET_VALUE {
        Need::SeeTopic(topic)
    } else {
        Need::AdminTopic(topic)
    };
    let queues = service.read(|catalog| ordered_queues(catalog, topic)).await?;
    // Whoever deletes a group also deletes the settings of its topics, which have none.
    let is_idle = request.code == admin::DELETE_VALUE && queues.is_empty();
    principal.check(if is_idle { Need::SeeTopic(topic) } else { need }).map_err(Failure::denied)?;
    if namespace != NAMESPACE {
        let remark = format_args!("the only namespace that is supported is {NAMESPACE}");
        return Err(Failure::new(response::NOT_SUPPORTED, remark));
    }
    let stated = fields.get("value").unwrap_or_default().split(';').filter(|it| !it.is_empty());
    let value = Vec::from_iter(queues.iter().map(String::as_str)).join(";");
    match request.code {
        admin::GET_VALUE if queues.is_empty() => Err(Failure::new(
            response::QUERY_NOT_FOUND,
            format_args!("topic {topic:?} is not ordered"),
        )),
        admin::GET_VALUE => Ok(Command::success().with("value", value)),
        admin::PUT_VALUE if BTreeSet::from_iter(stated).into_iter().eq(&queues) => {
            Ok(Command::success())
        }
        _ if is_idle => Ok(Command::success()),
        _ => Err(Failure::new(
            response::NOT_SUPPORTED,
            format_args!(
                "the order setting of {topic:?} follows from the topic, and is {value:?}; `updateTopic -o` changes it"
            ),
        )),
    }
}

fn ordered_queues(catalog: &Catalog, topic: &str) -> BTreeSet<String> {
    let shares = catalog.topic(topic).into_iter().flat_map(|topic| &topic.shares);
    let ordered = shares.filter(|share| share.stock_terms.as_ref().is_some_and(|it| it.ordered));
    ordered.map(|share| format!("{}:{}", share.set, Shape::of(share, None).write_queues)).collect()
}
