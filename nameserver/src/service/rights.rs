//! The right that each request needs, and how the audit log describes it.

use apogeemq_node::{Need, Principal};
use apogeemq_protocol::names::MADE_PREFIX;
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{GetRoute, Refusal, RefusalCode, UseTopic};

/// Enough for any request that is within its limits to be recognised.
const MAX_DESCRIPTION_CHARS: usize = 4096;

/// Refuses a request that `principal` may not make.
pub fn authorize(principal: &Principal, request: &Kind) -> Result<(), Refusal> {
    let needs = match request {
        Kind::Ping(_) => return Ok(()),
        Kind::GetCluster(_) | Kind::ListTopics(_) | Kind::ListGroups(_) => vec![Need::Any],
        Kind::GetRoute(GetRoute { topic, create: false }) => vec![Need::SeeTopic(topic)],
        // To monitor a topic is no reason to bring it about.
        Kind::GetRoute(GetRoute { topic, .. }) | Kind::UseTopic(UseTopic { name: topic, .. }) => {
            let may_read = principal.may(Need::Consume(topic));
            vec![if may_read { Need::Consume(topic) } else { Need::Publish(topic) }]
        }
        Kind::Subscribe(it) => vec![Need::Consume(&it.topic), Need::Join(&it.group)],
        Kind::Bind(it) => vec![Need::Consume(&it.topic), Need::Join(&it.group)],
        Kind::Unbind(it) => vec![Need::Consume(&it.topic), Need::Join(&it.group)],
        Kind::GetGroupTopics(it) => vec![Need::Join(&it.group)],

        Kind::CreateTopic(it) => vec![Need::AdminTopic(&it.name)],
        Kind::UpdateTopic(it) => vec![Need::AdminTopic(&it.name)],
        Kind::GrowTopic(it) => vec![Need::AdminTopic(&it.name)],
        Kind::DeleteTopic(it) => vec![Need::AdminTopic(&it.name)],
        Kind::PutShare(it) => vec![Need::AdminTopic(&it.topic)],
        Kind::WithdrawShare(it) => vec![Need::AdminTopic(&it.topic)],
        Kind::WithdrawGroup(it) => vec![Need::AdminGroup(&it.group)],
        Kind::CreateGroup(it) => vec![Need::AdminGroup(&it.name)],
        Kind::CreateUnnamedGroup(_) => vec![Need::AdminGroup(MADE_PREFIX)],
        Kind::UpdateGroup(it) => vec![Need::AdminGroup(&it.name)],
        Kind::PauseGroup(it) => vec![Need::AdminGroup(&it.name)],
        Kind::DeleteGroup(it) => vec![Need::AdminGroup(&it.name)],
        Kind::SetFilter(it) => vec![Need::AdminGroup(&it.group), Need::Consume(&it.topic)],

        Kind::Register(_)
        | Kind::Heartbeat(_)
        | Kind::WatchCatalog(_)
        | Kind::RaftMessage(_)
        | Kind::ChangeInSync(_)
        | Kind::ReportUsage(_)
        | Kind::Resign(_) => vec![Need::Node],

        // Users, members, masters and backups, and whatever is not listed.
        _ => vec![Need::Admin],
    };
    let denied = |reason| Refusal::new(RefusalCode::Denied, reason);
    needs.into_iter().try_for_each(|need| principal.check(need).map_err(denied))
}

/// What an operator's request would change. Others have no description.
pub fn describe(request: &Kind) -> Option<String> {
    let description = match request {
        Kind::CreateTopic(it) => format!("{it:?}"),
        Kind::UpdateTopic(it) => format!("{it:?}"),
        Kind::Bind(it) => format!("{it:?}"),
        Kind::Unbind(it) => format!("{it:?}"),
        Kind::CreateUnnamedGroup(it) => format!("{it:?}"),
        Kind::GrowTopic(it) => format!("{it:?}"),
        Kind::DeleteTopic(it) => format!("{it:?}"),
        Kind::PutShare(it) => format!("{it:?}"),
        Kind::WithdrawShare(it) => format!("{it:?}"),
        Kind::WithdrawGroup(it) => format!("{it:?}"),
        Kind::UpdateSet(it) => format!("{it:?}"),
        Kind::CreateGroup(it) => format!("{it:?}"),
        Kind::UpdateGroup(it) => format!("{it:?}"),
        Kind::PauseGroup(it) => format!("{it:?}"),
        Kind::DeleteGroup(it) => format!("{it:?}"),
        Kind::SetFilter(it) => format!("{it:?}"),
        Kind::RemoveBroker(it) => format!("{it:?}"),
        Kind::DrainSet(it) => format!("{it:?}"),
        Kind::RemoveSet(it) => format!("{it:?}"),
        Kind::ElectMaster(it) => format!("{it:?}"),
        Kind::AddNameserver(it) => format!("{it:?}"),
        Kind::RemoveNameserver(it) => format!("{it:?}"),
        Kind::UpgradeCluster(it) => format!("{it:?}"),
        Kind::GetCatalogImage(it) => format!("{it:?}"),
        Kind::DeleteUser(it) => format!("{it:?}"),
        // A secret shows as `[secret]`.
        Kind::CreateUser(it) => format!("{it:?}"),
        Kind::UpdateUser(it) => format!("{it:?}"),
        _ => return None,
    };
    Some(description.chars().take(MAX_DESCRIPTION_CHARS).collect())
}
