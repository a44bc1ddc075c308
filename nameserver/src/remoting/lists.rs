//! The cluster's brokers and topics, as RocketMQ's tools list them.

use std::collections::BTreeSet;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::admin;
use apogeemq_protocol::remoting::standard::{Standard, TEMPLATE_TOPIC};
use apogeemq_protocol::remoting::{Command, Failure};
use serde_json::json;

use super::routes::{broker_data, wants_quoted_ids};
use crate::catalog::Catalog;
use crate::service::Service;

pub async fn cluster(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    caller.principal().check(Need::Any).map_err(Failure::denied)?;
    let (cluster, is_strict) = (service.cluster_name(), wants_quoted_ids(request));
    let look = |catalog: &Catalog| {
        let live = catalog.sets().filter_map(|set| {
            let data = broker_data(set, cluster, is_strict)?;
            Some((&set.name, format!("{}:{data}", json!(set.name))))
        });
        let (names, brokers): (Vec<_>, Vec<_>) = live.unzip();
        let (brokers, clusters) = (brokers.join(","), json!({ cluster: names }));
        format!(r#"{{"brokerAddrTable":{{{brokers}}},"clusterAddrTable":{clusters}}}"#)
    };
    Ok(Command::success().with_body(service.read(look).await?))
}

/// All of them, those of a named cluster, or the standard ones.
pub async fn topics(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    caller.principal().check(Need::Any).map_err(Failure::denied)?;
    let cluster = service.cluster_name();
    let is_other =
        request.code == admin::TOPICS_OF_CLUSTER && request.fields.text("cluster")? != cluster;
    let look = |catalog: &Catalog| {
        let has_template =
            catalog.sets().flat_map(|set| &set.settings).any(|it| it.auto_create_topics);
        let standard =
            Standard::names(cluster).filter(|name| has_template || name != TEMPLATE_TOPIC);
        let of_sets =
            catalog.sets().filter(|set| set.settings.is_some()).map(|set| set.name.clone());
        let mut names: BTreeSet<_> = standard.chain(of_sets).collect();
        if request.code != admin::SYSTEM_TOPICS {
            names.extend(catalog.topics().map(|topic| topic.name.clone()));
        }
        names
    };
    let names = if is_other { BTreeSet::new() } else { service.read(look).await? };
    Ok(Command::success().with_body(json!({ "topicList": names }).to_string()))
}
