//! The metrics that are measured at each scrape.

use std::time::Duration;

use apogeemq_node::{Levels, Metric};

use super::DiskFindings;
use crate::core::{Backlog, Mastery, Outlook, Survey};

#[rustfmt::skip]
pub(super) fn of_role(out: &Levels, outlook: &Outlook, is_ready: bool) {
    let set = |name, help, value: u64| out.set(Metric::gauge(name, help), value as f64);
    let view = &outlook.view;
    set("apogee_ready", "1 if /readyz holds this server to be ready", is_ready.into());
    if let Some(policy) = view.policy {
        set("apogee_epoch", "The epoch of its set", view.epoch.0);
        set("apogee_replicas", "The brokers that its set has", view.members.len() as u64);
        set("apogee_in_sync_replicas", "Those in sync, the master included", view.in_sync().count() as u64);
        let needed = if policy.wait_for_slaves { policy.min_in_sync } else { 1 };
        set("apogee_min_in_sync", "The in-sync replicas that a SEND_OK needs", needed as u64);
    }
}

#[rustfmt::skip]
pub(super) fn of_store(out: &Levels, retention: Duration, damaged_files: usize) {
    let set = |name, help, value| out.set(Metric::gauge(name, help), value);
    set("apogee_retention_seconds", "How long messages are kept", retention.as_secs_f64());
    set("apogee_damaged_files", "Damaged or missing files that wait for a peer's copy", damaged_files as f64);
}

#[rustfmt::skip]
pub(super) fn of_core(out: &Levels, survey: &Survey) {
    let set = |name, help, value| out.set(Metric::gauge(name, help), value);
    set("apogee_master", "1 if it serves as its set's master", survey.mastery.is_some().into());
    set("apogee_uncommitted_records", "Records that wait for a disk or a slave", survey.uncommitted as f64);
    set("apogee_disk_wait_seconds", "How long the current write or sync has taken", survey.disk_wait.as_secs_f64());
    set("apogee_disk_reserve_bytes", "The free space below which sends are refused", survey.reserve_bytes as f64);
    if let Some(free_bytes) = survey.free_bytes {
        set("apogee_disk_free_bytes", "The free space of the data folder's disk", free_bytes as f64);
    }
    survey.mastery.iter().for_each(|mastery| of_master(out, mastery));
}

#[rustfmt::skip]
fn of_master(out: &Levels, mastery: &Mastery) {
    let set = |name, help, value: u64| out.set(Metric::gauge(name, help), value as f64);
    set("apogee_timers_pending", "Delayed messages and retries whose time has not come", mastery.pending);
    set("apogee_subscriptions_omitted", "Subscriptions that have no series because of the cap", mastery.omitted);
    for slave in &mastery.slaves {
        let id = slave.id.to_string();
        let set = |name, help, value| out.set_for(Metric::gauge(name, help), &[("slave", &id)], value);
        set("apogee_slave_connected", "1 if the slave follows this master", slave.connected.into());
        set("apogee_slave_in_sync", "1 if the slave is in the in-sync set", slave.in_sync.into());
        set("apogee_slave_lag_records", "Records that the slave has not confirmed", slave.records as f64);
        set("apogee_slave_lag_seconds", "How long the slave has been behind", slave.time.as_secs_f64());
    }
    for backlog in &*mastery.backlogs {
        let set = |metric, value: u64| out.set_for(metric, &labels(backlog), value as f64);
        set(Metric::gauge("apogee_group_waiting", "Messages that no consumer has taken"), backlog.waiting);
        set(Metric::gauge("apogee_group_in_flight", "Messages that consumers hold"), backlog.in_flight);
        set(Metric::gauge("apogee_group_retrying", "Messages that wait for another attempt"), backlog.retrying);
        set(Metric::gauge("apogee_group_dead", "Dead letters"), backlog.dead);
        set(Metric::gauge("apogee_group_expired", "Messages that expired before they were acked"), backlog.expired);
        set(Metric::gauge("apogee_group_consumers", "Members that are connected"), backlog.consumers);
    }
}

#[rustfmt::skip]
pub(super) fn of_disk(out: &Levels, backlogs: &[Backlog], findings: &DiskFindings) {
    const AGE: Metric =
        Metric::gauge("apogee_group_oldest_waiting_seconds", "The age of the oldest waiting message");
    const LIFETIME: Metric =
        Metric::gauge("apogee_effective_retention_seconds", "The age at which messages go, by time or by size");
    let set = |name, help, value: u64| out.set(Metric::gauge(name, help), value as f64);
    out.set(LIFETIME, findings.expected_lifetime.as_secs_f64());
    set("apogee_missing_files", "Files of pinned messages still to be fetched", findings.missing_files as u64);
    if let Some(bytes) = findings.log_bytes {
        set("apogee_log_bytes", "The size of the log's files", bytes);
    }
    for (backlog, age) in backlogs.iter().zip(&findings.ages) {
        age.iter().for_each(|age| out.set_for(AGE, &labels(backlog), age.as_secs_f64()));
    }
}

fn labels(backlog: &Backlog) -> [(&'static str, &str); 2] {
    [("group", &backlog.group), ("topic", &backlog.topic)]
}
