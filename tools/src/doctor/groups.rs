//! The checks of consumer groups.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use apogeemq_client::Admin;
use apogeemq_client::admin::{HeldMessage, SubscriptionLag};
use futures_util::future::join_all;

use super::Report;
use super::Severity::Warning;
use crate::output::{abridged, age, counted, span};

const RECENTLY: Duration = Duration::from_secs(15 * 60);

pub async fn examine(admin: &Admin, stalled_after: Duration, report: &mut Report) {
    let (lag, groups) = match tokio::try_join!(admin.lag(None, None), admin.groups()) {
        Ok(answers) => answers,
        Err(error) => return unchecked("groups", error, report),
    };
    lag.unreachable.iter().for_each(|set| unchecked(&set.broker, &set.cause, report));
    for lag in &lag.subscriptions {
        let is_paused = groups.iter().any(|group| group.name == lag.group && group.paused);
        progress(lag, is_paused, stalled_after, report);
    }

    let with_dead = lag.subscriptions.iter().filter(|lag| lag.dead > 0);
    let with_dead: BTreeSet<_> = with_dead.map(|lag| &lag.group).collect();
    let since = SystemTime::now() - RECENTLY;
    let counts = join_all(with_dead.iter().map(|group| admin.dead_letters_since(group, since)));
    for (group, count) in with_dead.iter().zip(counts.await) {
        match count {
            Ok((0, _)) => {}
            Ok((count, _)) => report.add(
                (Warning, "dead-letters", group),
                format!("{} in the last {}", counted(count, "new dead letter"), span(RECENTLY)),
                format!("`apogee dlq list {group}` gives the reasons; fix the cause, then replay"),
            ),
            Err(error) => unchecked(group, error, report),
        }
    }
}

fn unchecked(subject: &str, why: impl Display, report: &mut Report) {
    report.add(
        (Warning, "unchecked", subject),
        format!("backlogs and dead letters are unknown: {why}"),
        "mend the servers, and run `apogee doctor` again",
    );
}

fn progress(lag: &SubscriptionLag, is_paused: bool, stalled_after: Duration, report: &mut Report) {
    let SubscriptionLag { group, topic, .. } = lag;
    let about = (Warning, "stalled", group.as_str());
    if let Some(stuck) = lag.stuck.first() {
        let failures = counted(stuck.attempts.into(), "time");
        let key = stuck.order_key.as_deref().map(abridged);
        let key = key.map(|key| format!(" with the order key {key}")).unwrap_or_default();
        let colon = if stuck.reason.is_empty() { "" } else { ": " };
        return report.add(
            about,
            format!(
                "a message of {topic}{key} has failed {failures} and holds up others{colon}{}",
                stuck.reason
            ),
            format!("`apogee group show {group}` names it; fix the handler, or set --max-retries"),
        );
    }
    let ages = [(lag.waiting, lag.oldest_age), (lag.due_retries, lag.oldest_retry_age)];
    if ages.iter().any(|(count, age)| *count > 0 && age.is_none()) {
        unchecked(group, format_args!("the oldest message of {topic} cannot be read"), report);
    }
    let oldest = lag.oldest_age.max(lag.oldest_retry_age);
    let Some(waited) = oldest.filter(|&waited| waited >= stalled_after) else {
        // A consumer that hangs may have prefetched everything, so that nothing waits.
        if let Some(HeldMessage { member, age: Some(old), .. }) = &lag.oldest_held
            && *old >= stalled_after
        {
            report.add(
                about,
                format!(
                    "member {member} holds a message of {topic} that is {} old: it hangs or is \
                     too slow",
                    age(*old)
                ),
                format!("`apogee lag --group {group}` names the message; restart that consumer"),
            );
        }
        return;
    };
    let (why, advice) = if is_paused {
        ("it is paused", format!("`apogee group resume {group}`"))
    } else if lag.members.iter().any(|member| member.connected) {
        let advice =
            format!("`apogee group show {group}` shows what each holds; restart or add some");
        ("its consumers hang or are too slow", advice)
    } else {
        ("no consumer is connected", format!("start one, or `apogee group delete {group}`"))
    };
    let waiting = counted(lag.waiting + lag.due_retries, "message");
    report.add(
        about,
        format!("{waiting} of {topic} waiting, for up to {}: {why}", age(waited)),
        advice,
    );
}
