//! Pulls: reading a queue from the client's cursor, through its filter.
//!
//! A pull moves the cursor, and so the group, past what its filter rejects. It therefore stops
//! short of a message that someone who shares the position may want.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Caller;
use apogeemq_protocol::batch::Entry;
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::names::RETRY_PREFIX;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::terms::READ;
use apogeemq_protocol::remoting::{Command, Failure, Recipient, Served};
use apogeemq_protocol::{GroupId, Handle, QueueOffset};
use apogeemq_store::Found;
use tokio::time::{Instant, sleep, timeout};

use super::bookmarks::Cursor;
use super::connection::Connection;
use super::dispatch::Answer;
use super::heartbeats::HEARTBEAT_WAIT;
use super::roster::{Member, Wish};
use crate::allowance::Allowance;
use crate::core::{Amount, Operation, Outcome, Pull, Pulled};
use crate::state::queue_of;

const COMMITS: i32 = 1;
const MAY_HOLD: i32 = 2;
const HAS_FILTER: i32 = 4;
const IS_LITE: i32 = 16;

/// What one response holds, though always one message.
const RESPONSE: Amount = Amount { messages: 32, bytes: 256 << 10 };
/// What is read at a time for a filter to test.
const SCAN: Amount = Amount { messages: 800, bytes: 1 << 20 };
/// Clients give up after 30 s.
const MAX_HOLD: Duration = Duration::from_secs(25);
/// A held pull that finds only rejected messages ends this soon, so that its group commits past them.
const SKIP_LIMIT: Duration = Duration::from_secs(1);
/// A standard topic comes into being with its first message, which no pull can wait for.
const UNBORN_HOLD: Duration = Duration::from_secs(1);

/// With a number of milliseconds, the remark of a pull that a broker makes again. Its fields cannot
/// be changed, since they are signed.
const REPEATED: &str = "repeated after ";

/// What a pull takes, and what it must not pass.
#[derive(Default)]
struct Sieve {
    own: Filter,
    /// Each with the error that a message gets which only it takes.
    others: Vec<(Filter, Failure)>,
}

/// Messages as a response's body.
pub(super) struct Records<'a> {
    to: Recipient<'a>,
    allowance: &'a Allowance,
    topic: &'a str,
    scratch: String,
    pub count: u32,
    pub bytes: Vec<u8>,
}

impl<'a> Records<'a> {
    /// Fails if the response would be refused with this message. Copying it first would let clients
    /// that never read keep the broker too busy to stay master.
    pub fn check_room(&self, (entry, body): (Entry<'_>, &[u8])) -> Result<(), Failure> {
        Ok(self.allowance.check(self.bytes.len() + self.to.most_body_bytes(&entry, body))?)
    }

    /// Adds the message that is `at` places into `found`.
    pub fn push(
        &mut self,
        found: &Found,
        at: u32,
        (entry, body): (Entry<'_>, &[u8]),
        checks: Option<u32>,
    ) {
        let served = Served {
            entry,
            body,
            topic: self.topic,
            queue: queue_of(found.queue).number,
            offset: found.offset.plus(at).0,
            handle: Handle::new(found.sequence.plus(at), found.epoch),
            stored_at: found.time,
            checks,
        };
        served.put(&self.to, &mut self.scratch, &mut self.bytes);
        self.count += 1;
    }
}

impl Connection<'_> {
    /// For the client that sent `request`.
    pub fn records<'a>(&'a self, request: &Command, topic: &'a str) -> Records<'a> {
        let to = self.gateway.recipient(request, self.store_host);
        let allowance = &self.gateway.responses;
        Records { to, allowance, topic, scratch: String::new(), count: 0, bytes: Vec::new() }
    }

    pub async fn pull(&self, caller: &Caller, request: &Command) -> Answer {
        let fields = &request.fields;
        let (name, topic, flags) = (
            fields.text("consumerGroup")?,
            fields.text("topic")?,
            fields.number_or("sysFlag", 0i32)?,
        );
        let from = QueueOffset(fields.number::<i64>("queueOffset")?.max(0) as u64);
        let hold =
            Duration::from_millis(fields.number_or("suspendTimeoutMillis", 0i64)?.max(0) as u64);
        let hold = if flags & MAY_HOLD != 0 { hold.min(MAX_HOLD) } else { Duration::ZERO };
        let hold = hold.saturating_sub(waited(request).unwrap_or_default());
        let most = Amount {
            messages: fields.number_or("maxMsgNums", 1i32)?.max(1) as u32,
            bytes: fields
                .number_or("maxMsgBytes", i32::MAX)?
                .try_into()
                .ok()
                .filter(|it| *it > 0)
                .unwrap_or(usize::MAX),
        }
        .min(RESPONSE);

        // First, since a broker that has just started waits here for the catalog, which has the group.
        let found = self.find_queue(caller, request).await?;
        let group = self.reader(name)?;
        self.check_takes_stock(name, topic)?;
        if let (COMMITS, Ok(offset)) = (flags & COMMITS, fields.number::<u64>("commitOffset"))
            && waited(request).is_none()
        {
            // The client repeats it, so the pull need not wait for it or share its fate.
            let _ = self.submit_commit(caller, request, offset).await;
        }
        if group.as_ref().is_some_and(|group| group.entry.paused) {
            return Err(Failure::denied(format_args!("group {name:?} is paused")));
        }
        let Some((local, queue)) = found else {
            if self.standard(topic).is_none() {
                return Err(self.local(topic).map_or_else(
                    || self.no_topic(topic),
                    |_| Failure::invalid("the topic has no such queue here"),
                ));
            }
            sleep(hold.min(UNBORN_HOLD)).await;
            let code =
                if from.0 == 0 { response::PULL_NOT_FOUND } else { response::PULL_OFFSET_MOVED };
            return Ok(pulled(code, QueueOffset(0), QueueOffset(0)..QueueOffset(0)));
        };
        local.open_to(READ)?;
        let (version, group) = group.map_or((local.since, None), |it| {
            (it.since.max(local.since), Some(GroupId(it.entry.id)))
        });
        let _ = timeout(
            HEARTBEAT_WAIT,
            self.gateway.roster.wait_for(|| self.is_in_step(request, flags)),
        )
        .await;

        if self.takes_from_queue(name, topic) {
            if self.wish(request, flags)?.is_some() {
                return Err(Failure::denied(format_args!(
                    "topic {topic:?} is point-to-point, so its group takes no filter"
                )));
            }
            // A pull needs no subscription otherwise, and only one group can have this one.
            self.subscriber(caller, name, (topic, local)).await?;
        }

        let follower = self.follower(request, name, flags);
        let sharer = follower.as_ref().filter(|member| !member.broadcasts).map(|_| name);
        if follower.is_some() {
            let cursor = Cursor::of(name, topic, queue.number);
            if self.bookmarks.is_void(cursor, local.id) {
                let (start, span) = self.safe_start(caller, request, sharer).await?;
                if from > start {
                    return Ok(pulled(response::PULL_OFFSET_MOVED, start, span));
                }
            }
            self.bookmarks.set(cursor, local.id);
        }

        let (mut outlook, leads) =
            (self.gateway.entrance.core.outlook.clone(), self.gateway.leads());
        let (mut records, mut offset, mut deadline) =
            (self.records(request, topic), from, Instant::now() + hold);
        let mut limit = if self.wish(request, flags)?.is_none() { most } else { SCAN };
        let mut _held;
        loop {
            let wait = match records.count {
                0 => deadline.saturating_duration_since(Instant::now()),
                _ => Duration::ZERO,
            };
            let asked = self
                .desk
                .submit(
                    caller.principal(),
                    version,
                    Operation::Pull(Pull { group, queue, offset, limit, wait }),
                )
                .await?;
            // Only the master hears of resets, and has the newest messages.
            let has_moved = async {
                outlook
                    .wait_for(|now| !now.leads && (leads || now.view.master.is_some()))
                    .await
                    .is_ok()
            };
            let outcome = tokio::select! {
                biased;
                outcome = asked.answer() => outcome?,
                true = has_moved => return Err(Failure::new(response::NOT_MASTER, "the master has changed")),
            };
            let Outcome::Pulled(Pulled { runs, next, moved, span }) = outcome else {
                unreachable!("a pull is answered with what it pulled")
            };
            if moved {
                let (next, span) = match sharer {
                    Some(_) if from > span.end => self.safe_start(caller, request, sharer).await?,
                    _ => (next, span),
                };
                self.count_pull(group, queue, 0, next);
                return Ok(pulled(response::PULL_OFFSET_MOVED, next, span));
            }
            // While the pull was held, the members or their filters may have changed.
            let (stopped_at, obstacle) = if runs.is_empty() {
                (None, None)
            } else {
                self.sieve(request, flags)?.sift(&runs, most, &mut records)
            };
            offset = stopped_at.unwrap_or(next);
            // A read ends with what is in memory, but applications count on a full response.
            limit = runs.iter().map(Amount::of).fold(limit, Amount::minus);
            let has_room =
                records.count < most.messages && limit.messages > 0 && limit.bytes > most.bytes / 2;
            let has_more = stopped_at.is_none() && !runs.is_empty() && offset < span.end;
            if has_room && has_more && records.bytes.len() < most.bytes {
                // A connection may have thousands of pulls that each hold a part of their response.
                _held = self.gateway.responses.take(records.bytes.capacity());
                if _held.is_some() || records.count == 0 {
                    continue;
                }
            }
            if records.count > 0 {
                self.count_pull(group, queue, records.count, offset);
                return Ok(pulled(response::SUCCESS, offset, span).with_body(records.bytes));
            }
            match obstacle {
                Some(failure) if offset == from => return Err(failure),
                None if !runs.is_empty() && Instant::now() < deadline => {
                    (deadline, limit) = (deadline.min(Instant::now() + SKIP_LIMIT), SCAN);
                }
                _ if offset == from => return Ok(pulled(response::PULL_NOT_FOUND, offset, span)),
                _ => return Ok(pulled(response::PULL_RETRY_IMMEDIATELY, offset, span)),
            }
        }
    }

    /// The member that pulls, if its client moves the cursor. A plain pull consumer chooses its
    /// offset and its filter for each pull, whatever its heartbeats say.
    fn follower(&self, request: &Command, group: &str, flags: i32) -> Option<Arc<Member>> {
        let is_lite = flags & IS_LITE != 0 || request.code == request::LITE_PULL;
        let member = self.gateway.roster.member(group, self.desk.session);
        member.filter(|member| member.is_passive || is_lite)
    }

    /// Where a member whose cursor means nothing misses no message, and what the queue holds.
    async fn safe_start(
        &self,
        caller: &Caller,
        request: &Command,
        group: Option<&str>,
    ) -> Result<(QueueOffset, Range<QueueOffset>), Failure> {
        let (committed, span) = self.cursor(caller, request, group).await?;
        Ok((committed.unwrap_or_default().max(span.start), span))
    }

    /// Whether the pull's filter is known, or the newest heartbeat cannot make it take more.
    fn is_in_step(&self, request: &Command, flags: i32) -> bool {
        flags & HAS_FILTER != 0
            || self
                .wish(request, flags)
                .is_ok_and(|it| it.is_none_or(|it| !is_behind(&it, request)))
    }

    /// What the pull asks for, unless that is every message.
    fn wish(&self, request: &Command, flags: i32) -> Result<Option<Arc<Wish>>, Failure> {
        let fields = &request.fields;
        let (group, topic) = (fields.text("consumerGroup")?, fields.text("topic")?);
        let wish = if flags & HAS_FILTER != 0 {
            let expression = fields.get("subscription").unwrap_or_default();
            Arc::new(Wish::new(expression, fields.get("expressionType"), i64::MAX))
        } else if topic.starts_with(RETRY_PREFIX) {
            // A retry has passed the filter before.
            return Ok(None);
        } else {
            let member = self.gateway.roster.member(group, self.desk.session);
            member.and_then(|member| member.wishes.get(topic).cloned()).ok_or_else(|| {
                let remark = format_args!(
                    "no heartbeat on this connection has subscribed group {group:?} to {topic:?}"
                );
                Failure::new(response::SUBSCRIPTION_NOT_EXIST, remark)
            })?
        };
        Ok((!filter_of(&wish)?.takes_all()).then_some(wish))
    }

    fn sieve(&self, request: &Command, flags: i32) -> Result<Sieve, Failure> {
        let Some(wish) = self.wish(request, flags)? else { return Ok(Sieve::default()) };
        let (group, topic) = (request.fields.text("consumerGroup")?, request.fields.text("topic")?);
        let (own, mut others) = (filter_of(&wish)?.clone(), Vec::new());
        if is_behind(&wish, request) {
            let remark = "the pull is newer than the heartbeat that has its filter";
            others
                .push((Filter::default(), Failure::new(response::SUBSCRIPTION_NOT_LATEST, remark)));
        }
        if let Some(member) = self.follower(request, group, flags) {
            for (who, theirs) in self.rivals(group, topic, &member, &wish) {
                let remark = format_args!(
                    "group {group:?} disagrees about {topic:?}: this member takes {:?}, but {who} takes {:?}; \
                     the queue waits at the first message that it would skip",
                    wish.expression(),
                    theirs.expression()
                );
                let failure = Failure::new(response::SUBSCRIPTION_PARSE_FAILED, remark);
                others.extend(theirs.filter.clone().ok().map(|filter| (filter, failure)));
            }
        }
        Ok(Sieve { own, others })
    }
}

impl Sieve {
    /// Says where it stopped, if that is before the end of `runs`, and what it must not pass there.
    fn sift(
        self,
        runs: &[Found],
        most: Amount,
        records: &mut Records<'_>,
    ) -> (Option<QueueOffset>, Option<Failure>) {
        if self.own.takes_all() {
            records
                .bytes
                .reserve(runs.iter().map(|it| it.run.size() + 256 * it.run.count() as usize).sum());
        }
        for found in runs {
            for (at, (entry, body)) in (0..).zip(found.run.messages()) {
                let here = Some(found.offset.plus(at));
                if records.count >= most.messages {
                    return (here, None);
                }
                if self.own.matches(&entry) {
                    // Only the first message can make a response large.
                    if records.count == 0
                        && let Err(failure) = records.check_room((entry, body))
                    {
                        return (here, Some(failure));
                    }
                    let before = records.bytes.len();
                    records.push(found, at, (entry, body), None);
                    if records.count > 1 && records.bytes.len() > most.bytes {
                        records.bytes.truncate(before);
                        records.bytes.shrink_to(2 * most.bytes);
                        records.count -= 1;
                        return (here, None);
                    }
                } else if let Some((_, failure)) =
                    self.others.iter().find(|it| it.0.matches(&entry))
                {
                    return (here, Some(failure.clone()));
                }
            }
        }
        (None, None)
    }
}

fn filter_of(wish: &Wish) -> Result<&Filter, Failure> {
    wish.filter.as_ref().map_err(|it| Failure::new(response::SUBSCRIPTION_PARSE_FAILED, it))
}

fn is_behind(wish: &Wish, pull: &Command) -> bool {
    pull.fields.number("subVersion").is_ok_and(|version: i64| version > wish.version)
}

/// A pull to make again when it has waited for `time`. It is held only for the rest of its time, and
/// does not commit, since the group may have gone further meanwhile.
pub(super) fn repeat(pull: &Command, time: Duration) -> Command {
    let (mut again, time) = (pull.clone(), time.saturating_add(waited(pull).unwrap_or_default()));
    again.remark = format!("{REPEATED}{}", time.as_millis());
    again
}

fn waited(pull: &Command) -> Option<Duration> {
    pull.remark.strip_prefix(REPEATED)?.parse().ok().map(Duration::from_millis)
}

fn pulled(code: i32, next: QueueOffset, span: Range<QueueOffset>) -> Command {
    let response = Command::new(code).with("nextBeginOffset", next).with("minOffset", span.start);
    response.with("maxOffset", span.end).with("suggestWhichBrokerId", 0)
}
