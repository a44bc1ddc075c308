//! What RocketMQ's tools change at a nameserver. Each becomes a native request, with its rights and
//! its audit. The tools repeat it at every nameserver.

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{admin, response};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{self, DeleteTopic, Drain, DrainSet, Request, Topic, TopicShare};

use crate::catalog::Catalog;
use crate::service::{Service, Session};

/// It follows the deletion on each master, and so finishes for the sets that have none.
pub async fn delete_topic(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    let name = request.fields.text("topic")?;
    // Whoever deletes a group goes on to delete its topics, which have gone with it.
    if name.starts_with('%')
        && caller.principal().may(Need::SeeTopic(name))
        && service.read(|catalog| catalog.topic(name).is_none()).await?
    {
        return Ok(Command::success());
    }
    if caller.principal().may(Need::AdminTopic(name)) {
        let is_other =
            request.fields.get("clusterName").is_some_and(|it| it != service.cluster_name());
        let look = |catalog: &Catalog| Some(is_due_to_go(catalog, catalog.topic(name)?));
        match service.read(look).await?.filter(|_| !is_other) {
            None => return Ok(Command::success()),
            Some(true) => {}
            // In RocketMQ this would lose no message.
            Some(false) => {
                return Err(Failure::new(
                    response::NOT_SUPPORTED,
                    format_args!(
                        "the route of {name:?} cannot go without its messages; delete the topic on every master first"
                    ),
                ));
            }
        }
    }
    change(service, caller, Kind::DeleteTopic(DeleteTopic { name: name.into() })).await?;
    Ok(Command::success())
}

/// Takes away or restores the permission to write to a set.
pub async fn drain(
    service: &Service,
    caller: &Caller,
    request: &Command,
) -> Result<Command, Failure> {
    let set = request.fields.text("brokerName")?;
    let look = |catalog: &Catalog| {
        let topics = catalog.topics().filter(|topic| topic.shares.iter().any(|it| it.set == set));
        (catalog.sets().find(|it| it.name == set).map(|it| it.drain()), topics.count())
    };
    let (before, topics) = service.read(look).await?;
    let (drain, field) = match (request.code, before) {
        (admin::ADD_WRITE_PERMISSION, _) => (Drain::Off, "addTopicCount"),
        (_, Some(Drain::All)) => (Drain::All, "wipeTopicCount"),
        _ => (Drain::Unkeyed, "wipeTopicCount"),
    };
    change(service, caller, Kind::DrainSet(DrainSet { set: set.into(), drain: drain.into() }))
        .await?;
    Ok(Command::success().with(field, topics))
}

/// Whether the topic has been deleted on some set, and on all that have a master to be asked.
fn is_due_to_go(catalog: &Catalog, topic: &Topic) -> bool {
    let is_withdrawn =
        |share: &TopicShare| share.stock_terms.as_ref().is_some_and(|it| it.withdrawn);
    let mut shares = topic.shares.iter().zip(catalog.sets_of(topic));
    topic.shares.iter().any(is_withdrawn)
        && shares.all(|(share, set)| is_withdrawn(share) || set.master.is_none())
}

async fn change(service: &Service, caller: &Caller, kind: Kind) -> Result<(), Failure> {
    let request = Request { kind: Some(kind), ..Request::default() };
    match Box::pin(Session::new(service, caller).answer(request)).await {
        wire::response::Kind::Refusal(refusal) => Err(refusal.into()),
        _ => Ok(()),
    }
}
