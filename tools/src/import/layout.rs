//! Which of the target's queues each of the source's goes to, and creating them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogeemq_client::Admin;
use apogeemq_client::admin::{GroupOptions, OrderKeys, SetInfo};
use apogeemq_protocol::limits::MAX_LEASE;

use super::lane::Lane;
use super::leftovers::{Kind, Leftovers};
use super::source::bodies::GroupConfig;
use super::state::State;
use super::survey::Survey;
use crate::failure::Failure;

const USUAL_RETRIES: u32 = 16;
const USUAL_TIMEOUT_MINUTES: u64 = 15;

/// Gives a lane to each of the survey's queues that has none. Brokers that share a set lie side by
/// side in it, in the order in which a queue selector counts them.
pub fn plan(
    survey: &Survey<'_>,
    sets: &[SetInfo],
    map: &[(String, String)],
    state: &mut State,
    left: &mut Leftovers,
) -> Result<(), Failure> {
    if let Some((name, _)) = map.iter().find(|(name, _)| survey.broker(name).is_none()) {
        return Err(Failure::new(format!(
            "--map names {name:?}, which is no broker of RocketMQ's"
        )));
    }
    for it in &survey.brokers {
        let broker = &it.broker.name;
        let topics = it.topics.iter().filter(|(name, _)| survey.topics.contains(*name));
        for (topic, config) in topics {
            let lanes = state.lanes.entry(topic.clone()).or_default();
            let own = Vec::from_iter(lanes.iter().filter(|lane| lane.broker == *broker));
            let set = set_of(broker, own.first().map(|lane| &lane.set[..]), sets, map)?;
            let (count, first) = (own.len() as u32, lanes.iter().filter(|it| it.set == set.name));
            let added = (count..config.queues()).zip(first.count() as u32..);
            lanes.extend(added.map(|(from, to)| Lane::new(broker, from, &set.name, to)));
            if set.delay_levels != it.delay_levels {
                let detail = format!("its delay levels, which differ from those of {}", set.name);
                left.add(Kind::Setting, broker, detail);
            }
        }
    }
    // The survey lacks a topic whose only broker is down.
    let wanted = state.lanes.iter().filter(|it| !survey.is_partial || survey.topics.contains(it.0));
    survey.check_has(wanted.flat_map(|(_, lanes)| lanes).map(|lane| &lane.broker))
}

fn set_of<'a>(
    broker: &str,
    earlier: Option<&str>,
    sets: &'a [SetInfo],
    map: &[(String, String)],
) -> Result<&'a SetInfo, Failure> {
    let mapped = map.iter().find(|(from, _)| from == broker).map(|(_, to)| &to[..]);
    if let Some(earlier) = earlier.filter(|earlier| mapped.is_some_and(|to| to != *earlier)) {
        return Err(Failure::new(format!("this import has already put {broker:?} on {earlier:?}")));
    }
    match (earlier.or(mapped), sets) {
        (None, [only]) => Ok(only),
        (name, _) => {
            let name = name.unwrap_or(broker);
            sets.iter().find(|set| set.name == name).ok_or_else(|| {
                Failure::new(format!("ApogeeMQ has no broker set {name:?} for RocketMQ's {broker}"))
                    .hint(format!("start one, or choose another with --map {broker}=SET"))
            })
        }
    }
}

/// A topic's sets, and the one number of queues that it has on each.
pub fn shape(lanes: &[Lane]) -> (Vec<&str>, u32) {
    let sets = BTreeSet::from_iter(lanes.iter().map(|lane| &lane.set[..]));
    (sets.into_iter().collect(), lanes.iter().map(|lane| lane.queue + 1).max().unwrap_or(0))
}

/// Creates and grows topics, unless it is a dry run. Nothing is ever removed.
pub async fn create_topics(
    admin: &Admin,
    survey: &Survey<'_>,
    state: &State,
    is_dry: bool,
    left: &mut Leftovers,
) -> Result<(), Failure> {
    let known = admin.topics().await?.into_iter().map(|topic| (topic.name, topic.sets));
    let known = BTreeMap::from_iter(known);
    for topic in &survey.topics {
        let (lanes, shares) = (&state.lanes[topic], known.get(topic).map_or(&[][..], |it| it));
        let (sets, needed) = shape(lanes);
        let queues = shares.iter().map(|share| share.queues).fold(needed, u32::max);
        let added = sets.iter().filter(|set| shares.iter().all(|it| it.broker != **set)).count();
        let total = (shares.len() + added) * queues as usize;
        if total != lanes.len() {
            let detail =
                format!("its number of queues, which goes from {} to {total}", lanes.len());
            left.add(Kind::Setting, topic, detail);
        }
        let made = if is_dry || added == 0 && shares.iter().all(|share| share.queues >= needed) {
            continue;
        } else if shares.is_empty() {
            admin.create_topic(topic, queues, &sets).await
        } else {
            admin.grow_topic(topic, queues, &sets, OrderKeys::Stay).await
        };
        made.map_err(|error| Failure::from(error).context(format!("topic {topic}")))?;
    }
    Ok(())
}

/// Creates the groups and subscriptions that are missing. The others may be in use, and stay as they are.
pub async fn create_groups(
    admin: &Admin,
    survey: &Survey<'_>,
    state: &State,
) -> Result<(), Failure> {
    let known = admin.groups().await?.into_iter().map(|group| (group.name, group.subscriptions));
    let known = BTreeMap::from_iter(known);
    let in_group = |group: &str, error| Failure::from(error).context(format!("group {group}"));
    for (name, config) in &survey.groups {
        // One that has no subscription may have been created just before a kill.
        let create = async {
            if !known.contains_key(name) {
                admin.create_group_with(name, &options_of(config)).await?;
            }
            if !config.consume_enable && known.get(name).is_none_or(Vec::is_empty) {
                admin.pause_group(name).await?;
            }
            Ok(())
        };
        create.await.map_err(|error| in_group(name, error))?;
    }
    for (group, topic) in survey.subscriptions() {
        if known.get(group).is_some_and(|known| known.iter().any(|it| it.topic == topic)) {
            continue;
        }
        // With no position, a stock consumer would by default skip what was sent before it came.
        let (sets, queues) = shape(&state.lanes[topic]);
        let starts = Vec::from_iter((0..queues).map(|queue| (queue, 0)));
        for set in sets {
            let place = async {
                admin.importer(topic, set, state.id).await?.place_group(group, &starts).await
            };
            place.await.map_err(|error| in_group(group, error))?;
        }
    }
    Ok(())
}

fn options_of(config: &GroupConfig) -> GroupOptions {
    let retries = u32::try_from(config.retry_max_times).ok().filter(|it| *it != USUAL_RETRIES);
    let minutes = config.consume_timeout_minute.and_then(|minutes| u64::try_from(minutes).ok());
    let minutes = minutes.filter(|minutes| ![0, USUAL_TIMEOUT_MINUTES].contains(minutes));
    let timeout = minutes.map(|it| Duration::from_secs(it.saturating_mul(60)).min(MAX_LEASE));
    let options = retries.into_iter().fold(GroupOptions::new(), GroupOptions::max_retries);
    timeout.into_iter().fold(options, GroupOptions::consume_timeout)
}
