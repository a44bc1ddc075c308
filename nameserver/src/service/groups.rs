//! Groups that are given their names, and what masters say of the use of groups and topics.

use apogeemq_protocol::limits::MAX_USAGE_REPORTS;
use apogeemq_protocol::wire::{CreateUnnamedGroup, Groups, Refusal, ReportUsage};
use futures_util::future::join_all;
use tokio::time::Instant;
use tracing::info;

use super::{COMMIT_WAIT, Service};
use crate::catalog::{Action, Change, Process, UsageReport, unavailable};
use crate::consensus::Fate;

impl Service {
    pub(super) async fn create_unnamed_group(
        &self,
        request: CreateUnnamedGroup,
    ) -> Result<Groups, Refusal> {
        let token = request.token;
        self.change(Action::CreateUnnamedGroup(request)).await?;
        let catalog = &self.registry.lock().catalog;
        let group = catalog.made_group(token);
        let group = group.ok_or_else(|| unavailable("the group was deleted meanwhile"))?;
        Ok(Groups { catalog_version: catalog.version(), groups: vec![group.clone()], more: false })
    }

    /// Masters tell every nameserver, so only the leader proposes. Nor does it try twice: by then
    /// the report may be untrue, and the master repeats it if not.
    pub(super) async fn note_usage(
        &self,
        process: Process,
        request: ReportUsage,
    ) -> Result<(), Refusal> {
        let Some(term) = self.consensus.status().leading else { return Ok(()) };
        let deadline = Instant::now() + COMMIT_WAIT;
        let note = async |usage| {
            let report = UsageReport { process: process.clone(), usage };
            let (id, name) = (report.usage.id, report.usage.name.clone());
            let command = self.command(Action::NoteUsage(report));
            let changes = self.plan(&command)?;
            let deleted = changes.iter().find_map(|change| match change {
                Change::TopicRemoved(topic) if topic.id == id => Some("topic"),
                Change::GroupRemoved(_) => Some("group"),
                _ => None,
            });
            if !changes.is_empty()
                && let Fate::Applied(Ok(())) =
                    self.consensus.propose(&command, Some(term), deadline).await?
                && let Some(kind) = deleted
            {
                info!(?name, "an unused auto-delete {kind} is being deleted");
            }
            Ok(())
        };
        let reports = request.reports.into_iter().take(MAX_USAGE_REPORTS);
        join_all(reports.map(note)).await.into_iter().collect()
    }
}
