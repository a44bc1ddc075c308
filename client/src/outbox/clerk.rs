//! The outbox's thread. It owns the spool, so no file is touched on the runtime's threads.
//!
//! Each turn takes all that has arrived, decides, commits once, and only then tells senders and
//! writes to the network. So the sends that arrive during one sync share the next.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;

use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::desk::{Desk, Input};
use super::letter::tell;
use super::topic::Topic;
use super::{Accepted, Backlog, OutboxError};
use crate::meter::{OutboxMeter, Sent};
use crate::producer::message_id;
use crate::{Error, Event, SendError};

/// What the handles see of the thread.
#[derive(Clone, Debug, Default)]
pub(super) struct Status {
    pub backlog: Backlog,
    /// Why nothing that waits can be delivered now.
    pub obstacle: Option<Error>,
    /// Why the thread has ended.
    pub end: Option<OutboxError>,
}

pub(super) struct Clerk {
    desk: Desk,
    status: watch::Sender<Status>,
    meter: OutboxMeter,
    topics: BTreeMap<String, Topic>,
    next_number: u64,
    flushes: Vec<oneshot::Sender<()>>,
    is_closing: bool,
}

impl Clerk {
    pub fn new(desk: Desk, status: watch::Sender<Status>, meter: OutboxMeter) -> Self {
        let mut topics = BTreeMap::new();
        for label in desk.spool.labels().filter(|label| label.refusal.is_none()) {
            topic(&mut topics, &label.topic, &desk).queue(label);
        }
        for manifest in desk.spool.manifests() {
            let name = &desk.spool.label(manifest.numbers[0]).topic;
            topic(&mut topics, name, &desk).inherit(manifest.clone(), &desk);
        }
        let next_number = desk.spool.labels().next_back().map_or(0, |label| label.number + 1);
        status.send_modify(|status| status.backlog = desk.spool.backlog());
        meter.set(desk.spool.backlog());
        Self { desk, status, meter, topics, next_number, flushes: Vec::new(), is_closing: false }
    }

    pub fn run(mut self, inputs: Receiver<Input>) {
        let _ended = self.desk.ended.clone().drop_guard();
        let end = self.work(&inputs).err().unwrap_or(OutboxError::Closed);
        if end != OutboxError::Closed {
            tracing::error!("the outbox has stopped: {end}");
            _ = self.desk.context.events.send(Event::OutboxFailed { cause: end.clone() });
        }
        // A frame that failed may have reached the disk all the same, and a batch its set.
        let unknown =
            |message_id| Err(SendError::Unknown { message_id, cause: end.clone().into() });
        let results = &mut self.desk.results;
        for (_, result) in results.iter_mut() {
            if let Ok(Accepted::Kept { message_id, .. }) = result {
                *result = unknown(message_id.clone());
            }
        }
        let fresh = self.topics.values_mut().flat_map(Topic::take_fresh);
        results.extend(fresh.map(|fresh| (fresh.sender, unknown(message_id(fresh.id)))));
        tell(results);
        // Whoever sees the end may open the folder again.
        drop(self.desk.spool);
        self.status.send_modify(|status| status.end = Some(end));
    }

    fn work(&mut self, inputs: &Receiver<Input>) -> Result<(), OutboxError> {
        loop {
            self.turn()?;
            if !self.topics.values().any(Topic::has_fresh) {
                self.flushes.clear();
                if self.is_closing {
                    return Ok(());
                }
            }
            let alarm = self.topics.values().filter_map(|topic| topic.alarm(self.desk.now)).min();
            let first = match alarm {
                Some(alarm) => inputs.recv_timeout(alarm - Instant::now()).ok(),
                None => inputs.recv().ok(),
            };
            for input in first.into_iter().chain(inputs.try_iter()) {
                self.take(input)?;
            }
        }
    }

    fn take(&mut self, input: Input) -> Result<(), OutboxError> {
        let Self { desk, topics, .. } = self;
        match input {
            Input::Send(fresh) if self.is_closing => {
                let (message_id, cause) = (message_id(fresh.id), OutboxError::Closed.into());
                fresh.sender.meter.count(Sent::NotStored, 1);
                _ = fresh.sender.result.send(Err(SendError::NotStored { message_id, cause }));
            }
            Input::Send(mut fresh) => {
                fresh.letter.label.number = self.next_number;
                self.next_number += 1;
                topic(topics, &fresh.letter.label.topic, desk).accept(*fresh);
            }
            Input::Look => {}
            Input::Asked(name, failure) => topic(topics, &name, desk).on_asked(failure, desk)?,
            Input::Landed(name, stamp, end) => {
                topic(topics, &name, desk).land(&stamp, end, desk)?
            }
            Input::List(most, list) => {
                let numbers: Vec<_> = desk.spool.set_aside().iter().take(most).copied().collect();
                _ = list.send(numbers.into_iter().map(|n| desk.read(n)).collect::<Result<_, _>>()?);
            }
            Input::Resolve { numbers, retries, count } => {
                let mut chosen = desk.spool.set_aside().clone();
                if let Some(numbers) = numbers {
                    chosen = numbers.into_iter().filter(|number| chosen.contains(number)).collect();
                }
                for &number in &chosen {
                    if retries {
                        desk.spool.judge(number, None);
                        let label = desk.spool.label(number);
                        topic(topics, &label.topic, desk).queue(label);
                    } else {
                        desk.spool.remove(number);
                    }
                }
                self.commit()?;
                _ = count.send(chosen.len() as u64);
            }
            Input::Flush(flushed) => self.flushes.push(flushed),
            Input::Close => self.is_closing = true,
            Input::Stop => (self.is_closing, desk.is_stopping) = (true, true),
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<(), OutboxError> {
        let desk = &mut self.desk;
        desk.now = Instant::now();
        // Kept messages are packed before fresh ones are kept, since only what has been committed
        // can be read. Those get their turn right after this one.
        for topic in self.topics.values_mut() {
            topic.review(desk);
            topic.abandon_strays(desk)?;
            if !self.is_closing {
                topic.pack(true, desk)?;
            }
            topic.sweep(desk);
            topic.pack(false, desk)?;
        }
        if desk.spool.has_staged() {
            _ = desk.inputs.send(Input::Look);
        }
        self.commit()?;
        self.topics.values_mut().try_for_each(|topic| topic.dispatch(&mut self.desk))?;

        let held = self.topics.values().filter(|topic| topic.has_kept());
        let obstacles = held.map(|topic| topic.obstacle(&self.desk)).collect::<Option<Vec<_>>>();
        self.status.send_if_modified(|status| {
            let was_stuck = status.obstacle.is_some();
            status.obstacle = obstacles.and_then(|mut obstacles| obstacles.pop());
            status.obstacle.is_some() != was_stuck
        });
        Ok(())
    }

    /// Syncs what is staged, and tells those who waited for that.
    fn commit(&mut self) -> Result<(), OutboxError> {
        let desk = &mut self.desk;
        desk.spool.commit()?;
        desk.events.drain(..).for_each(|event| _ = desk.context.events.send(event));
        let backlog = desk.spool.backlog();
        self.meter.set(backlog);
        self.status.send_if_modified(|it| std::mem::replace(&mut it.backlog, backlog) != backlog);
        tell(&mut desk.results);
        Ok(())
    }
}

fn topic<'a>(topics: &'a mut BTreeMap<String, Topic>, name: &str, desk: &Desk) -> &'a mut Topic {
    if !topics.contains_key(name) {
        topics.insert(name.into(), Topic::new(name, desk));
    }
    topics.get_mut(name).expect("it was just inserted")
}
