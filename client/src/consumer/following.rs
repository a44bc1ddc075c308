//! Finding out which topics a group has, for a member that names none.

use std::time::Duration;

use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::member::{Member, Topic};
use super::subscription::Grounds;
use crate::client::Core;
use crate::{Error, RefusalCode, Sharing, Start};

/// A topic's messages wait for the group from when it is bound, so this delays them and loses none.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many routes are asked for at once.
const CONCURRENT_ROUTES: usize = 32;

pub(super) async fn ask(
    core: &Core,
    request: wire::GetGroupTopics,
    deadline: Instant,
) -> Result<wire::GroupTopics, Error> {
    let nameservers = &core.routes.nameservers;
    let answer: wire::GroupTopics =
        nameservers.ask(request::Kind::GetGroupTopics(request), deadline).await?;
    // So that the routes, and with them the brokers, are new enough to know the subscriptions.
    nameservers.saw_version(answer.catalog_version);
    Ok(answer)
}

/// Finds the routes of those topics. It does not subscribe, which would bring back a subscription
/// or a topic that has just been deleted.
pub(super) async fn routes(
    core: &Core,
    group: &wire::GroupTopics,
    start: Start,
    deadline: Instant,
) -> Result<Vec<Topic>, Error> {
    let sharing = Sharing::from_wire(group.settings.clone().unwrap_or_default().sharing());
    let grounds = || Grounds::Group { id: group.group_id, filter_version: 0, sharing, start };
    let mut topics = Vec::new();
    for names in group.topics.chunks(CONCURRENT_ROUTES) {
        let fetches = names.iter().map(|name| core.routes.fetch(name, false, deadline));
        for route in join_all(fetches).await {
            match route {
                Ok(route) => topics.push((route, grounds())),
                Err(error) if error.refusal_code() == Some(RefusalCode::UnknownTopic) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(topics)
}

/// Waits until the group has topics that the member lacks, however long the nameservers are away.
pub(super) async fn new_topics(member: &Member, group_id: u64) -> Result<Vec<Topic>, Error> {
    loop {
        sleep(POLL_INTERVAL).await;
        match look(member, group_id).await {
            Ok(topics) if topics.is_empty() => {}
            Err(error) if error.is_transient() => {}
            result => return result,
        }
    }
}

async fn look(member: &Member, group_id: u64) -> Result<Vec<Topic>, Error> {
    let (core, group) = (&member.core, &member.terms.group);
    let known = member.subscriptions.lock().values().map(|it| it.route.topic_id).collect();
    let request = wire::GetGroupTopics { group: group.to_string(), known, local: true };
    let deadline = core.context.deadline();
    let mut answer = ask(core, request, deadline).await?;
    if answer.group_id != group_id {
        let reason = format!("the group {group:?} was deleted");
        return Err(Error::Refused { code: RefusalCode::UnknownGroup, reason });
    }
    // A topic that was made anew waits until its namesake has been given up.
    answer.topics.retain(|name| !member.subscriptions.lock().contains_key(&**name));
    routes(core, &answer, Start::First, deadline).await
}
