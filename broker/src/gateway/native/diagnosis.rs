//! The answers that tell an operator how the broker is, what it holds, and what became of a message.

use std::time::Duration;

use apogeemq_protocol::wire::{self, MessageStage};

use crate::core::{
    Fate, GroupFate, Holding, HoldingKind, Holdings, SlaveLag, Stage, Trace, Traced,
};
use crate::monitoring::Checkup;

pub(super) fn health(
    Checkup { me, clock, unready, survey, retention, damaged_files }: Checkup,
    (sends, window): (Vec<wire::TopicSends>, Duration),
) -> wire::Health {
    let slaves = survey.mastery.iter().flat_map(|mastery| &mastery.slaves);
    let slaves = slaves.map(|&SlaveLag { id, connected, in_sync, records, time }| {
        let behind_ms = time.as_millis() as u64;
        wire::SlaveHealth { broker_id: id, connected, in_sync, behind: records, behind_ms }
    });
    wire::Health {
        set: me.set.clone(),
        broker_id: me.id,
        clock_ms: clock.0,
        is_master: survey.mastery.is_some(),
        unready: unready.unwrap_or_default(),
        free_bytes: survey.free_bytes,
        reserve_bytes: survey.reserve_bytes,
        disk_wait_ms: survey.disk_wait.as_millis() as u64,
        damaged_files: damaged_files.iter().map(|path| path.display().to_string()).collect(),
        slaves: slaves.collect(),
        parked_transactions: survey.mastery.as_ref().map_or(0, |mastery| mastery.parked),
        sends,
        window_ms: window.as_millis() as u64,
        retention_ms: retention.max_age.as_millis() as u64,
        retention_bytes: retention.max_bytes.unwrap_or_default(),
    }
}

pub(super) fn holdings(Holdings { revision, rows, omitted_messages }: Holdings) -> wire::Holdings {
    let rows = rows.into_iter().map(|Holding { kind, topic, group, messages }| {
        let kind = match kind {
            HoldingKind::Unacked => wire::HoldingKind::Unacked,
            HoldingKind::Retries => wire::HoldingKind::Retries,
            HoldingKind::DeadLetters => wire::HoldingKind::DeadLetters,
            HoldingKind::Timers => wire::HoldingKind::Timers,
            HoldingKind::HalfMessages => wire::HoldingKind::HalfMessages,
            HoldingKind::Unsubscribed => wire::HoldingKind::Unsubscribed,
            HoldingKind::Uncommitted => wire::HoldingKind::Uncommitted,
        };
        wire::Holding { kind: kind.into(), topic, group, messages }
    });
    wire::Holdings { revision, holdings: rows.collect(), omitted_messages }
}

pub(super) fn trace(Trace { messages, is_master, copies_seen, more }: Trace) -> wire::Trace {
    let messages = messages.into_iter().map(message).collect();
    wire::Trace { messages, is_master, copies_seen: copies_seen as u32, more }
}

fn message(Traced { id, place, copy, stage, synced, groups }: Traced) -> wire::TracedMessage {
    let stage = match stage {
        Stage::Uncommitted => MessageStage::Uncommitted,
        Stage::Half => MessageStage::Half,
        Stage::Parked => MessageStage::Parked,
        Stage::RolledBack => MessageStage::RolledBack,
        Stage::Scheduled => MessageStage::Scheduled,
        Stage::Cancelled => MessageStage::Cancelled,
        Stage::Visible => MessageStage::Visible,
        Stage::Removed => MessageStage::Removed,
    };
    let (topic, queue, offset) = place;
    wire::TracedMessage {
        message_id: id.to_string(),
        topic,
        queue,
        offset,
        sequence: copy.sequence.0,
        epoch: copy.epoch.0,
        stored_at_ms: copy.time.0,
        due_ms: copy.due.filter(|_| stage != MessageStage::Removed).unwrap_or_default().0,
        stage: stage.into(),
        synced,
        groups: groups.into_iter().map(group).collect(),
    }
}

fn group(GroupFate { group, member, fate, attempts, reason, due }: GroupFate) -> wire::GroupFate {
    let fate = match fate {
        Fate::Waiting => wire::Fate::Waiting,
        Fate::InFlight => wire::Fate::InFlight,
        Fate::Retrying => wire::Fate::Retrying,
        Fate::Dead => wire::Fate::Dead,
        Fate::Purged => wire::Fate::Purged,
        Fate::Acked => wire::Fate::Acked,
        Fate::FilteredOut => wire::Fate::FilteredOut,
        Fate::AckedOrExpired => wire::Fate::AckedOrExpired,
        Fate::AckedOrDead => wire::Fate::AckedOrDead,
        Fate::WaitingOrInFlight => wire::Fate::WaitingOrInFlight,
    };
    let due_ms = due.unwrap_or_default().0;
    wire::GroupFate { group, member, fate: fate.into(), attempts, reason, due_ms }
}
