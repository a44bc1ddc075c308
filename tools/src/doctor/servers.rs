//! The checks of nameservers and brokers.

use std::time::Duration;

use apogeemq_client::admin::{BrokerHealth, BrokerInfo, Health, NameserverInfo, SetInfo};

use super::Report;
use super::Severity::{Critical, Warning};
use crate::output::{age, counted, grouped, span};

const MAX_SKEW_MS: u64 = 1000;
pub const SLOW_DISK: Duration = Duration::from_secs(2);

pub fn examine(health: &Health, report: &mut Report) {
    quorum(&health.cluster.nameservers, report);
    if health.cluster.sets.is_empty() {
        let advice = "start a broker whose --nameservers names this cluster";
        report.add((Critical, "master", "cluster"), "no broker has registered", advice);
    }
    for set in &health.cluster.sets {
        roles(set, report);
        for broker in &set.brokers {
            let subject = format!("{}/{}", set.name, broker.id);
            let is_master = set.master.as_ref() == Some(&broker.address);
            let answer = &health.brokers[&(set.name.clone(), broker.id)];
            presence((&subject, is_master), broker, answer, report);
            answer.iter().for_each(|own| storage((&subject, is_master), own, report));
        }
    }
    clocks(health, report);
}

fn quorum(nameservers: &[NameserverInfo], report: &mut Report) {
    let (up, all) = (nameservers.iter().filter(|it| it.answers).count(), nameservers.len());
    if up <= all / 2 || !nameservers.iter().any(|it| it.is_leader) {
        report.add(
            (Critical, "quorum", "nameservers"),
            format!("{up} of {all} answer and no majority has a leader, so nothing fails over"),
            "start the missing nameservers, and check that they can reach each other",
        );
    } else {
        for it in nameservers.iter().filter(|it| it.answers && !it.knows_leader) {
            report.add(
                (Warning, "quorum", &format!("nameserver/{}", it.id)),
                "it knows of no leader, so it counts for no quorum and its routes may be old",
                "check the network between it and the other nameservers",
            );
        }
    }
    for NameserverInfo { id, address, failure, .. } in nameservers.iter().filter(|it| !it.answers) {
        report.add(
            (Warning, "quorum", &format!("nameserver/{id}")),
            format!("it does not answer at {address}: {}", failure.as_deref().unwrap_or_default()),
            format!("start it, or replace it, beginning with `apogee nameserver remove {id}`"),
        );
    }
}

fn roles(set: &SetInfo, report: &mut Report) {
    let name = &set.name;
    if set.master.is_none() {
        report.add(
            (Critical, "master", name),
            "it has no master, and takes no sends",
            format!(
                "start an in-sync broker, or see what `apogee broker elect {name} ID` would lose"
            ),
        );
    } else if set.short_of_copies {
        let in_sync = set.brokers.iter().filter(|broker| broker.in_sync).count();
        report.add(
            (Critical, "copies", name),
            format!(
                "{in_sync} in sync of {} needed: sends get SLAVE_NOT_AVAILABLE",
                set.min_in_sync
            ),
            "start or add a slave, and wait until `apogee cluster status` shows it in sync",
        );
    }
}

fn presence(
    (subject, is_master): (&str, bool),
    broker: &BrokerInfo,
    answer: &Result<BrokerHealth, String>,
    report: &mut Report,
) {
    let severity = if is_master { Critical } else { Warning };
    match (broker.alive, answer) {
        (false, Err(why)) => report.add(
            (Warning, "copies", subject),
            format!("it is down: {why}"),
            "start it, or forget it with `apogee broker remove` and start another in its place",
        ),
        (false, Ok(_)) => report.add(
            (Warning, "copies", subject),
            "it runs, but the nameservers do not hear from it",
            "check its --nameservers, and the network between it and them",
        ),
        (true, Err(why)) => report.add(
            (severity, "address", subject),
            format!("the nameservers hear from it, but {} fails from here: {why}", broker.address),
            "give it an --advertise address that clients can reach, or open the firewall",
        ),
        (true, Ok(BrokerHealth { unready: Some(why), .. })) => report.add(
            (severity, if is_master { "master" } else { "copies" }, subject),
            why,
            "watch `apogee cluster status`; if it does not catch up, its log says why",
        ),
        (true, Ok(_)) => {}
    }
}

fn storage((subject, is_master): (&str, bool), own: &BrokerHealth, report: &mut Report) {
    if let Some(free) = own.free_bytes.filter(|&free| free / 2 <= own.reserve_bytes) {
        report.add(
            (
                if is_master && free <= own.reserve_bytes { Critical } else { Warning },
                "disk",
                subject,
            ),
            format!(
                "{} bytes are free, and sends stop at {}",
                grouped(free),
                grouped(own.reserve_bytes)
            ),
            "free some space, enlarge the disk, or shorten the broker's retention",
        );
    }
    if own.disk_wait >= SLOW_DISK {
        report.add(
            (Critical, "disk", subject),
            format!("a write or sync has taken {} so far", age(own.disk_wait)),
            "check the device and the kernel's log, and move a master with `apogee broker switch`",
        );
    }
    if !own.damaged_files.is_empty() {
        report.add(
            (Critical, "damage", subject),
            format!("damaged or missing: {}", own.damaged_files.join(", ")),
            "start a replica that has the records, which it mends from, or restore its folder",
        );
    }
    if own.parked_transactions > 0 {
        report.add(
            (Warning, "transactions", subject),
            format!(
                "no producer has decided {}",
                counted(own.parked_transactions, "parked transaction")
            ),
            "see `apogee txn list --parked`, then recheck, commit or roll back each",
        );
    }
}

/// The median is taken to be right, so that one wrong clock is blamed and not all the others.
fn clocks(health: &Health, report: &mut Report) {
    let brokers = health.brokers.iter().filter_map(|((set, id), answer)| {
        Some((answer.as_ref().ok()?.clock_ahead_ms, format!("{set}/{id}")))
    });
    let mut clocks: Vec<_> = brokers.chain([(0, "this machine".into())]).collect();
    clocks.sort();
    let middle = [clocks[(clocks.len() - 1) / 2].0, clocks[clocks.len() / 2].0];
    let right = middle[usize::from(middle[1].unsigned_abs() < middle[0].unsigned_abs())];
    for (ahead, subject) in clocks.iter().filter(|(ahead, _)| ahead.abs_diff(right) > MAX_SKEW_MS) {
        let by = span(Duration::from_millis(ahead.abs_diff(right)));
        report.add(
            (Warning, "clock", subject),
            format!(
                "its clock is {by} {} the others",
                if *ahead > right { "ahead of" } else { "behind" }
            ),
            "run NTP on every machine: delays and retention go by the master's clock",
        );
    }
}
