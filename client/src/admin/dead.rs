//! Dead letters: the messages that a group has given up on.

use std::num::NonZeroU32;
use std::time::Duration;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::limits::MAX_REPLAYED_MESSAGES;
use apogeemq_protocol::names::{DEAD_PREFIX, NameKind};
use apogeemq_protocol::wire::{self, find_messages::By, request};
use tokio::time::{Instant, sleep_until};

use super::listing::{Source, Stretch};
use super::lookup::MAX_FOUND;
use super::site::{Site, on_each, tally};
use super::{Admin, Listing, sort_out};
use crate::{Error, RefusalCode};

/// Into how many requests a second of a paced replay is split.
const STEPS_PER_SECOND: u64 = 20;

/// Which of a group's dead letters are meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Letters {
    /// Those that are there when the call begins.
    All,
    /// Of those, the ones that the group had from this topic.
    Topic(String),
    /// The one with this id, or several if it died more than once.
    Id(MessageId),
}

/// The letters that were chosen on the sets that answered, and why another did not.
struct Choice {
    group_id: u64,
    stretches: Vec<(Site, Stretch)>,
    failure: Option<Error>,
}

impl Admin {
    /// Counts dead letters of `group`, and lists them in the order in which they died. The
    /// [origin](crate::StoredMessage::origin) of each has its topic, its attempts and the reason.
    pub async fn dead_letters(&self, group: &str, which: &Letters) -> Result<Listing, Error> {
        let (_, sites) = self.dead_sites(group, which).await?;
        let begin = |site: Site| async move {
            if let Letters::Id(id) = which {
                let found = site.find(&By::MessageId(id.to_string()), false, MAX_FOUND).await?;
                let count = found.count();
                return Ok((vec![Source::of_found(site, found)], count));
            }
            let (stretches, count) = choose(&site, which).await?;
            let source = |stretch| Source::of_stretch(site.clone(), stretch);
            Ok((stretches.into_iter().map(source).collect(), count))
        };
        let sites = sites.into_iter().map(Site::or_its_slaves);
        let (sets, unreachable) = sort_out(on_each(sites, begin).await)?;
        Ok(Listing::new(sets.into_iter().map(|(_, set)| set), unreachable))
    }

    /// Drops dead letters for good, and returns how many. A set that is out of reach fails the
    /// call, but does not stop it on the others.
    pub async fn purge_dead_letters(&self, group: &str, which: &Letters) -> Result<u64, Error> {
        let Choice { group_id, stretches, mut failure } =
            self.choose_on_masters(group, which).await?;
        let mut count = 0;
        for (site, stretch) in stretches {
            match release(&site, group_id, stretch, false).await {
                Ok(purged) => count += purged,
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        tally(count, "purged", failure)
    }

    /// Gives dead letters back to their group alone, at attempt 1, and returns how many. One that
    /// dies again during the call is not replayed twice. Those of a broadcasting group or of a
    /// deleted topic are refused.
    ///
    /// It goes no faster than `per_second`, and calls `progress` with the count so far. A set that
    /// is out of reach fails the call, but does not stop it on the others. If the future is dropped,
    /// each letter is either replayed or still dead.
    pub async fn replay_dead_letters(
        &self,
        group: &str,
        which: &Letters,
        per_second: Option<NonZeroU32>,
        mut progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        let Choice { group_id, stretches, mut failure } =
            self.choose_on_masters(group, which).await?;
        let mut replay = Replay { group_id, per_second, next_step: Instant::now(), count: 0 };
        for (site, stretch) in stretches {
            if let Err(error) = replay.run(&site, stretch, &mut progress).await {
                failure.get_or_insert(error);
            }
        }
        tally(replay.count, "replayed", failure)
    }

    async fn choose_on_masters(&self, group: &str, which: &Letters) -> Result<Choice, Error> {
        let (group_id, sites) = self.dead_sites(group, which).await?;
        let work = |site: Site| async move { Ok((choose(&site, which).await?.0, site)) };
        let mut choice = Choice { group_id, stretches: Vec::new(), failure: None };
        for (_, result) in on_each(sites, work).await {
            match result {
                Ok((stretches, site)) => {
                    choice.stretches.extend(stretches.into_iter().map(|s| (site.clone(), s)));
                }
                Err(error) => _ = choice.failure.get_or_insert(error),
            }
        }
        Ok(choice)
    }

    /// The group's id, and the sites of its dead-letter topic. It has none until it subscribes.
    async fn dead_sites(&self, group: &str, which: &Letters) -> Result<(u64, Vec<Site>), Error> {
        if let Letters::Topic(topic) = which {
            NameKind::Topic.check(topic)?;
        }
        let group_id = self.named_group(group).await?.id;
        match self.sites(&format!("{DEAD_PREFIX}{group}")).await {
            Err(error) if error.refusal_code() == Some(RefusalCode::UnknownTopic) => {
                Ok((group_id, Vec::new()))
            }
            sites => Ok((group_id, sites?)),
        }
    }
}

/// Where the letters are on one set, and how many there are.
async fn choose(site: &Site, which: &Letters) -> Result<(Vec<Stretch>, u64), Error> {
    if let Letters::Id(id) = which {
        let found = site.find(&By::MessageId(id.to_string()), false, MAX_FOUND).await?;
        let stretches = found.ranges().map(|range| Stretch { range, epoch: found.epoch });
        return Ok((stretches.collect(), found.count()));
    }
    let wire::Queues { epoch, queues, .. } = site.queues(0).await?;
    let (mut stretches, mut count) = (Vec::new(), 0);
    for (bounds, queue) in queues.iter().zip(0..).filter(|(bounds, _)| bounds.messages > 0) {
        let range = wire::OffsetRange { queue, start: bounds.start, end: bounds.end };
        let mut stretch = Stretch { range, epoch };
        // A queue belongs to one subscription. The catalog forgets which when its topic is deleted.
        if let Letters::Topic(topic) = which
            && !stretch.read(site, 1).await?.is_some_and(|first| first.comes_from(topic))
        {
            continue;
        }
        stretches.push(stretch);
        count += bounds.messages;
    }
    Ok((stretches, count))
}

async fn release(site: &Site, group_id: u64, stretch: Stretch, replay: bool) -> Result<u64, Error> {
    let Stretch { range, epoch } = stretch;
    let release = wire::ReleaseDead { group_id, ranges: vec![range], epoch, replay };
    Ok(site.ask::<wire::Counted>(request::Kind::ReleaseDead(release)).await?.messages)
}

struct Replay {
    group_id: u64,
    per_second: Option<NonZeroU32>,
    /// Time that a slow step loses is not made up for, since that would be a burst.
    next_step: Instant,
    count: u64,
}

impl Replay {
    async fn run(
        &mut self,
        site: &Site,
        mut rest: Stretch,
        progress: &mut impl FnMut(u64),
    ) -> Result<(), Error> {
        let per_second = self.per_second.map(NonZeroU32::get);
        let most = per_second.map_or(u64::MAX, |rate| u64::from(rate) / STEPS_PER_SECOND);
        while rest.range.start < rest.range.end {
            let end = rest.range.start.saturating_add(most.clamp(1, MAX_REPLAYED_MESSAGES));
            let range = wire::OffsetRange { end: end.min(rest.range.end), ..rest.range };
            sleep_until(self.next_step).await;
            let began = Instant::now();
            let replayed = release(site, self.group_id, Stretch { range, ..rest }, true).await?;
            self.count += replayed;
            progress(self.count);
            if let Some(rate) = per_second {
                self.next_step = began + Duration::from_secs(replayed.min(most.max(1))) / rate;
            }
            rest.range.start = range.end;
            if replayed == 0 {
                // The gap may be far wider than a step.
                rest.read(site, 1).await?;
            }
        }
        Ok(())
    }
}
