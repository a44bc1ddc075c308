//! Copying the queues of ordinary topics. It can be repeated, and adds what is new.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use apogeemq_client::admin::{Appender, Importer};
use apogeemq_client::{Admin, Error, RefusalCode};
use apogeemq_protocol::batch::RunBuilder;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::lane::Lane;
use super::leftovers::{Kind, Leftovers};
use super::marks::Marks;
use super::meter::Meter;
use super::source::{Broker, Scan};
use super::state::{Folder, State, start_over};
use super::survey::{Holdings, Survey};
use super::{Rocketmq, layout, message};
use crate::failure::Failure;

const POLL: Duration = Duration::from_millis(20);

/// By broker.
pub type AllMarks = BTreeMap<String, Marks>;

/// Where the target's queues end: by topic, one for each of its lanes.
pub type Ends = BTreeMap<String, Vec<u64>>;

/// One queue that is to be copied.
pub struct Task<'a> {
    broker: &'a Broker,
    topic: &'a str,
    /// Among the lanes of the topic.
    index: usize,
    /// The source's offsets that are still to be copied.
    rest: Range<u64>,
    /// Where the target's queue ends.
    end: u64,
}

pub struct Copier<'a> {
    pub admin: &'a Admin,
    pub flags: &'a Rocketmq,
    pub folder: &'a Folder,
    pub state: RefCell<&'a mut State>,
    pub timeout: Duration,
}

/// What is left to copy up to `marks`. A dry run may find that the target lacks a queue.
pub async fn tasks<'a>(
    admin: &Admin,
    (survey, marks): (&'a Survey<'a>, &AllMarks),
    flags: &Rocketmq,
    state: &mut State,
    left: &mut Leftovers,
) -> Result<Vec<Task<'a>>, Failure> {
    let mut tasks = Vec::new();
    for topic in &survey.topics {
        let queues = match admin.topic(topic).await {
            Err(error)
                if flags.dry_run && error.refusal_code() == Some(RefusalCode::UnknownTopic) =>
            {
                Vec::new()
            }
            details => details?.queues,
        };
        let lanes = state.lanes.get_mut(topic).expect("the layout has every topic");
        for (index, lane) in lanes.iter_mut().enumerate() {
            let bounds = marks.get(&lane.broker).and_then(|it| it.get(topic, lane.source_queue));
            // RocketMQ may have dropped a queue that has been copied, and groups still have places in it.
            let is_known = bounds.is_some() || lane.first().is_some();
            let Some(it) = survey.broker(&lane.broker).filter(|_| is_known) else { continue };
            let queue = queues.iter().find(|it| (&it.broker, it.queue) == (&lane.set, lane.queue));
            let (end, pending) = match queue {
                Some(queue) => (queue.end, queue.pending),
                None if flags.dry_run => (0, 0),
                None => {
                    return Err(Failure::new(format!("cannot count {}", place(topic, lane)))
                        .hint("`apogee cluster status` shows which servers are up"));
                }
            };
            if pending > 0 || end > 0 && lane.first().is_none() {
                let cause =
                    format!("{} has messages that this import did not copy", place(topic, lane));
                return Err(Failure::new(cause).hint(
                    "give the --state folder of the import that did, or delete the topic in ApogeeMQ",
                ));
            }
            if let Some(bounds) = bounds.as_ref().filter(|_| lane.first().is_none()) {
                let unread = flags.unread.then(|| first_unread(survey, it, topic, lane));
                lane.pair(unread.unwrap_or(0).clamp(bounds.start, bounds.end), 0);
            }
            let next = lane.to_source(end).expect("the lane has begun");
            let last = match bounds {
                Some(bounds) => bounds.end,
                None => it.broker.bounds(topic, lane.source_queue).await?.end.max(next),
            };
            let mut rest = next..last;
            if next > rest.end {
                return Err(differs(topic, lane));
            }
            if !it.can_read(topic, lane.source_queue) {
                let detail = "RocketMQ does not serve them: see the topic's `perm` and read queues";
                left.add_messages(Kind::Messages, topic, rest.end - rest.start, detail);
                rest.end = rest.start;
            }
            tasks.push(Task { broker: it.broker, topic, index, rest, end });
        }
    }
    Ok(tasks)
}

pub fn messages_in(tasks: &[Task<'_>]) -> u64 {
    tasks.iter().map(|task| task.rest.end - task.rest.start).fold(0, u64::saturating_add)
}

/// A group of the topic that has no position in this queue may want all of it.
fn first_unread(survey: &Survey<'_>, it: &Holdings<'_>, topic: &str, lane: &Lane) -> u64 {
    let groups = survey.subscribers(topic);
    groups.map(|group| it.position(group, topic, lane.source_queue).unwrap_or(0)).min().unwrap_or(0)
}

impl Copier<'_> {
    /// Returns how many messages it has copied, once the target has committed them.
    pub async fn run(
        &self,
        tasks: Vec<Task<'_>>,
        left: &mut Leftovers,
    ) -> Result<(u64, Ends), Failure> {
        self.folder.save(&self.state.borrow())?;
        let meter = Meter::start("Copying", messages_in(&tasks), "of the topics");
        let copies = stream::iter(tasks).map(|mut task| async {
            self.check_last(&task).await?;
            self.copy(&mut task, &meter).await?;
            Ok::<_, Failure>(task)
        });
        let tasks: Vec<_> =
            copies.buffer_unordered(self.flags.parallel.into()).try_collect().await?;
        let mut ends = Ends::new();
        for task in tasks {
            let detail = "they had expired, or were damaged, when their turn came";
            left.add_messages(
                Kind::Messages,
                task.topic,
                self.lane(&task).missing(task.end),
                detail,
            );
            let count = self.state.borrow().lanes[task.topic].len();
            ends.entry(task.topic.into()).or_insert_with(|| vec![0; count])[task.index] = task.end;
        }
        // A set may answer a send before it has committed it, and would not take a position beyond that.
        let (id, lanes) = (self.state.borrow().id, self.state.borrow().lanes.clone());
        let deadline = Instant::now() + self.timeout;
        while let Some(cause) = shortfall(self.admin, id, &lanes, &ends).await? {
            if Instant::now() >= deadline {
                return Err(Failure::new(cause).hint(GO_ON));
            }
            sleep(POLL).await;
        }
        Ok((meter.done(), ends))
    }

    /// Fails if the target's last message is not the one that it should be a copy of.
    async fn check_last(&self, task: &Task<'_>) -> Result<(), Failure> {
        let (lane, Some(last)) = (self.lane(task), task.end.checked_sub(1)) else { return Ok(()) };
        let offset = lane.to_source(last).expect("the lane has begun");
        let Some(ours) = self.importer(task).await?.id_at(lane.queue, last).await? else {
            return Ok(());
        };
        let mut scan = Scan::new(task.broker, task.topic, lane.source_queue, offset..offset + 1);
        match scan.next().await {
            Ok(Some(theirs)) if message::id(&theirs.record) != ours => {
                Err(differs(task.topic, &lane))
            }
            // If nothing is to be copied, it need not be readable.
            Err(failure) if !task.rest.is_empty() => Err(failure),
            _ => Ok(()),
        }
    }

    async fn copy(&self, task: &mut Task<'_>, meter: &Meter) -> Result<(), Failure> {
        if task.rest.is_empty() {
            return Ok(());
        }
        let (importer, lane) = (self.importer(task).await?, self.lane(task));
        let mut appender = importer.appender(lane.queue, task.end);
        let mut scan = Scan::new(task.broker, task.topic, lane.source_queue, task.rest.clone());
        let (mut run, mut has_news) = (RunBuilder::default(), false);
        loop {
            let pulled = scan.next().await?;
            let size = pulled.as_ref().map(|pulled| run.size() + pulled.bytes.len());
            if size.is_none_or(|size| size > importer.batch_bytes()) {
                if std::mem::take(&mut has_news) {
                    self.folder.save(&self.state.borrow())?;
                }
                let stored = store(&mut appender, std::mem::take(&mut run)).await;
                meter.add(stored.map_err(|error| not_stored(task.topic, &lane, error))?);
            }
            let Some(pulled) = pulled else { break };
            if pulled.is_usable(task.broker, self.flags.force)? {
                has_news |= self.pair(task, pulled.record.offset);
                message::push(&pulled.record, &mut run);
                task.end += 1;
            }
        }
        // The queue may end in a gap.
        if self.pair(task, task.rest.end) {
            self.folder.save(&self.state.borrow())?;
        }
        Ok(())
    }

    async fn importer(&self, task: &Task<'_>) -> Result<Importer, Error> {
        let id = self.state.borrow().id;
        self.admin.importer(task.topic, &self.lane(task).set, id).await
    }

    fn lane(&self, task: &Task<'_>) -> Lane {
        self.state.borrow().lanes[task.topic][task.index].clone()
    }

    fn pair(&self, task: &Task<'_>, source: u64) -> bool {
        let mut state = self.state.borrow_mut();
        let lanes = state.lanes.get_mut(task.topic).expect("the layout has every topic");
        lanes[task.index].pair(source, task.end)
    }
}

/// Names a queue that has not committed all that was copied to it, if there is one.
pub async fn shortfall(
    admin: &Admin,
    id: u32,
    lanes: &BTreeMap<String, Vec<Lane>>,
    ends: &Ends,
) -> Result<Option<String>, Error> {
    for (topic, lanes) in lanes {
        let Some(ends) = ends.get(topic) else { continue };
        for set in layout::shape(lanes).0 {
            let queues = admin.importer(topic, set, id).await?.queues().await?;
            let mut here = lanes.iter().zip(ends).filter(|(lane, _)| lane.set == set);
            let is_short = |(lane, end): &(&Lane, &u64)| {
                queues.get(lane.queue as usize).is_none_or(|queue| queue.end < **end)
            };
            if let Some((lane, _)) = here.find(is_short) {
                return Ok(Some(format!("{} lacks some of what it took", place(topic, lane))));
            }
        }
    }
    Ok(None)
}

pub const GO_ON: &str = "once that is put right, the same command goes on where this one stopped";

async fn store(appender: &mut Appender, run: RunBuilder) -> Result<u64, Error> {
    let Some(run) = run.finish() else { return Ok(0) };
    let count = run.count().into();
    appender.append(&[(run, None)]).await.map(|()| count)
}

fn not_stored(topic: &str, lane: &Lane, error: Error) -> Failure {
    let cause = format!("cannot add to {}: {error}", place(topic, lane));
    match error.refusal_code() {
        Some(RefusalCode::Conflict) => start_over(cause),
        _ => Failure::new(cause).hint(GO_ON),
    }
}

fn place(topic: &str, lane: &Lane) -> String {
    format!("queue {} of {topic:?} on {}", lane.queue, lane.set)
}

fn differs(topic: &str, lane: &Lane) -> Failure {
    start_over(format!(
        "{} is no longer a copy of RocketMQ's: somebody has sent to it, or the source is another \
         or has lost messages",
        place(topic, lane)
    ))
}
