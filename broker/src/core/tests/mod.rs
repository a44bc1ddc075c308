//! The core on a store in memory, with the tests in charge of time and of when the disk answers.

mod broadcasting;
mod commit;
mod cursors;
mod drain;
mod driving;
mod duplicates;
mod exclusive;
mod filters;
mod keeping;
mod leases;
mod lifetimes;
mod nonsense;
mod ordering;
mod priorities;
mod replication;
mod resets;
mod retries;
mod routing;
mod sessions;
mod temporary;
mod terms;
mod timers;
mod transactions;
mod usage;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, MessageId, QueueId, QueueOffset, Timestamp};
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_store::{Expiry, Found, OnDamage, Options, Store};
use tokio::time::Instant;

use super::*;
use crate::Flush;
use crate::state::Numbering;

const TOPIC: TopicId = TopicId(1);
const GROUP: GroupId = GroupId(2);
const RETRIES: TopicId = TopicId(9000);
const DEAD: TopicId = TopicId(9001);
const PRODUCER: SessionId = SessionId(100);

type Answer = Result<Outcome, Refused>;

/// A delivered message: its queue, offset, body and attempt.
type Seen = (u32, u64, String, u32);

struct Rig {
    config: Config,
    fs: SimulatedFileSystem,
    store: Store,
    core: Core,
    now: Now,
    version: u64,
    rules: stored::Rules,
    next_request: u64,
    /// The effects that the disk has been given.
    jobs: VecDeque<Effect>,
    outputs: Vec<(SessionId, Output)>,
    stall_writes: bool,
    stall_syncs: bool,
    /// Whether sessions read what they are sent.
    reading: bool,
}

impl Rig {
    /// A lone master with one topic of two queues, and one group that subscribes to it.
    fn new(flush: Flush) -> Self {
        Self::under(flush, rules())
    }

    fn under(flush: Flush, rules: stored::Rules) -> Self {
        let config = Config { flush: Some(flush), ..Config::new("/data") };
        Self::on(
            SimulatedFileSystem::default(),
            config,
            0,
            (rules, Now { instant: Instant::now(), wall: Timestamp(1) }),
        )
    }

    fn on(
        fs: SimulatedFileSystem,
        config: Config,
        version: u64,
        (rules, now): (stored::Rules, Now),
    ) -> Self {
        let mut rig = Self { rules, now, ..Self::unregistered(fs, config, 0) };
        let members = vec![Member { alive: true, in_sync: true, ..Member::default() }];
        rig.version = version + 1;
        let view = View {
            revision: rig.version,
            epoch: Epoch(rig.version),
            master: Some(0),
            members,
            delay_levels: rig.config.delay_levels.clone(),
            ..View::default()
        };
        rig.input(whole_catalog(rig.version, view, rig.rules.clone()));
        rig
    }

    fn unregistered(fs: SimulatedFileSystem, config: Config, incarnation: u64) -> Self {
        let options = Options {
            segment_bytes: 64 << 10,
            holder: String::new(),
            new_id: 1,
            on_damage: OnDamage::Refuse,
        };
        let (store, replayed) =
            Store::open::<Replayed>(Arc::new(fs.clone()), &config.data_dir, &options).unwrap();
        let now = Now { instant: Instant::now(), wall: Timestamp(1) };
        let opened = Opened {
            replayed,
            start: store.segment_start(Sequence(0)),
            tip: store.tip(),
            space: store.space().unwrap(),
        };
        let me = Peer { cluster_id: 7, set: config.name.clone(), id: config.id, incarnation };
        let core = Core::new(&config, me, opened, now);
        let (version, next_request, jobs, outputs, stall_writes, stall_syncs) = Default::default();
        Self {
            config,
            fs,
            store,
            core,
            now,
            version,
            rules: rules(),
            next_request,
            jobs,
            outputs,
            stall_writes,
            stall_syncs,
            reading: true,
        }
    }

    fn after_kill(self) -> Self {
        Self::on(self.fs.after_kill(), self.config, self.version, (self.rules, self.now))
    }

    fn after_power_loss(self) -> Self {
        Self::on(
            self.fs.after_power_loss(0, 0.0),
            self.config,
            self.version,
            (self.rules, self.now),
        )
    }

    fn epoch(&self) -> Epoch {
        self.core.view.epoch
    }

    /// Gives the core an input, and runs it and the disk until both rest.
    fn input(&mut self, input: Input) {
        let mut inputs = vec![input];
        while !inputs.is_empty() {
            inputs.drain(..).for_each(|input| self.core.step(self.now, input));
            let mut effects = Vec::new();
            self.core.end_turn(self.now, &mut effects).unwrap();
            self.jobs.extend(effects);
            for effect in std::mem::take(&mut self.jobs) {
                inputs.extend(self.carry_out(effect));
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Output(session, output) => {
                let bytes = output.message_bytes();
                self.outputs.push((session, output));
                (self.reading && bytes > 0).then_some(Input::Sent(session, bytes))
            }
            Effect::Write(records) if !self.stall_writes => Some(
                self.store.append(&records).map_or(Input::WriteRefused { disk_full: true }, |()| {
                    Input::Written(self.store.tip().next)
                }),
            ),
            Effect::Sync if !self.stall_syncs => Some(Input::Synced(self.store.sync().unwrap())),
            Effect::Load(load, amount) => {
                let records =
                    self.store.read_queue(load.queue, load.from, amount.messages, amount.bytes);
                Some(Input::Loaded(load, records.map_err(|error| Cause::Damaged.because(error))))
            }
            Effect::Cut(end) if !self.stall_syncs => {
                self.store.cut(end).unwrap();
                Some(Input::Cut(self.store.tip().next))
            }
            Effect::ReadLog(session, from) => Some(Input::LogRead(
                session,
                from,
                Ok(self.store.read_log(from, SHIPMENT_BYTES).unwrap()),
            )),
            Effect::LoadDue(epoch, query) => {
                let page = self.store.read_due(&query).unwrap();
                let unreadable =
                    page.unreadable.map(|(key, error)| (key, Cause::Damaged.because(error)));
                Some(Input::DueLoaded(
                    epoch,
                    Ok(DueLoad { runs: page.runs, next: page.next, unreadable }),
                ))
            }
            Effect::Search(ticket, search) => Some(Input::Searched(
                ticket,
                Ok(crate::driver::search::answer(&self.store, &search).unwrap()),
            )),
            Effect::Continue(topic) => Some(Input::Continue(topic)),
            stalled => {
                self.jobs.push_back(stalled);
                None
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now {
            instant: self.now.instant + time,
            wall: Timestamp(self.now.wall.0 + time.as_millis() as u64),
        };
        self.input(Input::Tick);
    }

    fn catalog(&mut self, change: stored::CatalogChange) {
        self.version += 1;
        let version = self.version;
        self.input(Input::Catalog {
            version,
            changes: vec![stored::CatalogChange { version, ..change }],
            view: None,
        });
    }

    fn begin(&mut self, session: SessionId, operation: Operation) -> Ticket {
        self.next_request += 1;
        let ticket = Ticket { session, request: self.next_request, weight: 1, send: None };
        self.input(Input::Operation(ticket, apogeemq_node::Principal::server(), operation, None));
        ticket
    }

    fn answer(&mut self, ticket: Ticket) -> Option<Answer> {
        let mut answers = self
            .outputs
            .extract_if(.., |(_, output)| matches!(output, Output::Answer(to, _) if *to == ticket));
        let Some((_, Output::Answer(_, answer))) = answers.next() else { return None };
        assert!(answers.next().is_none(), "answered twice");
        Some(answer)
    }

    fn ask(&mut self, session: SessionId, operation: Operation) -> Answer {
        let ticket = self.begin(session, operation);
        self.answer(ticket).expect("an answer")
    }

    fn send(&mut self, queue: u32, bodies: &[&str]) {
        let answer = self.ask(PRODUCER, append(queue, bodies));
        assert!(matches!(answer, Ok(Outcome::Stored { status: Status::Ok, .. })), "{answer:?}");
    }

    fn open(&mut self, session: u64, messages: u32) {
        self.open_in(GROUP, session, Amount { messages, bytes: usize::MAX });
    }

    fn open_in(&mut self, group: GroupId, session: u64, credit: Amount) {
        let open = Operation::OpenConsumer(Open { group, credit, ..opening(session) });
        assert_eq!(self.ask(SessionId(session), open), Ok(Outcome::Done));
    }

    /// What a session has been delivered since this was last asked.
    fn leased(&mut self, session: u64) -> Vec<Leased> {
        let is_delivery = |(to, output): &mut (SessionId, Output)| {
            to.0 == session && matches!(output, Output::Delivery(_))
        };
        let runs = self.outputs.extract_if(.., is_delivery).flat_map(|(_, output)| match output {
            Output::Delivery(delivery) => delivery.runs,
            _ => Vec::new(),
        });
        runs.collect()
    }

    /// The same by single messages, with a retry's attempts counted as a client does.
    fn delivered(&mut self, session: u64) -> Vec<Seen> {
        let mut seen = Vec::new();
        for Leased { found, queue, attempt, .. } in self.leased(session) {
            let earlier = found.run.entries().map(|entry| {
                entry.origin().filter(|_| queue == RETRY_QUEUE).map_or(0, |origin| origin.attempts)
            });
            let messages = messages_of(&found, attempt).into_iter().zip(earlier);
            seen.extend(messages.map(|((_, offset, body, attempt), earlier)| {
                (queue, offset, body, attempt + earlier)
            }));
        }
        seen
    }

    /// The bodies, each followed by its attempt if that is not the first.
    fn bodies(&mut self, session: u64) -> Vec<String> {
        let show =
            |(_, _, body, attempt)| if attempt == 1 { body } else { format!("{body}#{attempt}") };
        self.delivered(session).into_iter().map(show).collect()
    }

    fn settlement(&self, session: u64) -> Settle {
        let Open { group, topic, consumer, member, .. } = opening(session);
        Settle { group, topic, consumer, member, epoch: Some(self.epoch()), ..Settle::default() }
    }

    /// Returns what had lapsed.
    fn settle(&mut self, session: u64, settle: Settle) -> Vec<Offsets> {
        match self.ask(SessionId(session), Operation::Settle(settle)) {
            Ok(Outcome::Settled { lapsed }) => lapsed,
            other => panic!("{other:?}"),
        }
    }

    fn ack(&mut self, session: u64, queue: u32, offsets: Range<u64>) {
        self.settle(session, Settle { acked: vec![(queue, offsets)], ..self.settlement(session) });
    }

    /// Asks for a retry as the schedule says.
    fn fail(&mut self, session: u64, queue: u32, offsets: Range<u64>) -> Vec<Offsets> {
        self.fail_as(
            session,
            Failure {
                offsets: vec![(queue, offsets)],
                reason: "busy".into(),
                ..Failure::default()
            },
        )
    }

    fn fail_as(&mut self, session: u64, failure: Failure) -> Vec<Offsets> {
        self.settle(session, Settle { failed: vec![failure], ..self.settlement(session) })
    }

    fn crash(&mut self, session: u64) {
        self.input(Input::SessionEnded { session: SessionId(session), blameless: false });
    }

    fn close(&mut self, session: u64) {
        assert_eq!(
            self.ask(
                SessionId(session),
                Operation::CloseConsumer { consumer: 1, is_returning: false }
            ),
            Ok(Outcome::Done)
        );
    }

    /// Why consumers have been ended. It clears every output.
    fn ended(&mut self) -> Vec<Cause> {
        let causes = self.outputs.drain(..).filter_map(|(_, output)| match output {
            Output::ConsumerEnded { cause, .. } => Some(cause.cause),
            _ => None,
        });
        causes.collect()
    }

    fn report(&mut self) -> Lag {
        match self.ask(PRODUCER, Operation::Lag { group: Some(GROUP), topic: None }) {
            Ok(Outcome::Lag(lag)) => lag,
            other => panic!("{other:?}"),
        }
    }

    /// The group's waiting, in-flight and expired messages.
    fn lag(&mut self) -> (u64, u64, u64) {
        let Lag { queues, subscriptions } = self.report();
        queues.iter().fold((0, subscriptions[0].in_flight, 0), |sum, row| {
            (sum.0 + row.waiting, sum.1 + row.in_flight, sum.2 + row.expired)
        })
    }

    /// The group's retrying and dead messages.
    fn failing(&mut self) -> (u64, u64) {
        let row = &self.report().subscriptions[0];
        (row.retrying, row.dead)
    }

    fn assert_state_can_be_saved(&self) {
        let state = &self.core.state;
        assert_eq!(State::restore(&state.save(), state.tip).as_ref(), Ok(state));
    }

    fn expire_before(&mut self, queue: u32, offset: u64) {
        let starts = [(QueueId { topic: TOPIC, number: queue }, QueueOffset(offset))].into();
        self.input(Input::Expire(Expiry {
            before: self.core.state.expired_before.plus(1),
            starts,
        }));
    }
}

fn whole_catalog(version: u64, view: View, rules: stored::Rules) -> Input {
    let topic = |id: TopicId, name: &str, queues, group_id| stored::Topic {
        entry: Vec::new(),
        id: id.0,
        name: name.into(),
        queues,
        group_id,
        rules: None,
    };
    let topics = vec![
        topic(TOPIC, "orders", 2, 0),
        topic(RETRIES, "%RETRY%g", 1, GROUP.0),
        topic(DEAD, "%DLQ%g", 1, GROUP.0),
    ];
    let survivors = Some(stored::Survivors {
        topics: topics.iter().map(|topic| topic.id).collect(),
        groups: vec![GROUP.0],
    });
    let groups = vec![stored::Group { rules: Some(rules), ..group(GROUP, false) }];
    let change = stored::CatalogChange { version, topics, groups, survivors, ..Default::default() };
    Input::Catalog { version, changes: vec![change], view: Some(view) }
}

/// Retries at once and for ever.
fn rules() -> stored::Rules {
    stored::Rules { retry_topic_id: RETRIES.0, dead_topic_id: DEAD.0, ..Default::default() }
}

/// Each session is a member of its own.
fn opening(session: u64) -> Open {
    let credit = Amount { messages: 100, bytes: usize::MAX };
    Open {
        consumer: 1,
        group: GROUP,
        topic: TOPIC,
        member: format!("m{session}"),
        credit,
        ..Open::default()
    }
}

fn to(queue: u32) -> Vec<Target> {
    vec![Target { queue: QueueId { topic: TOPIC, number: queue }, delay: None, half: false }]
}

/// A send of producer 1, whose first message has the number `first`.
fn numbered(first: u64, settled_below: u64, bodies: &[&str]) -> Operation {
    let Operation::Append { targets, batch, .. } = append(0, bodies) else { unreachable!() };
    Operation::Append {
        targets,
        batch,
        numbering: Some(Numbering { producer: [1; 16], first, settled_below }),
        mandatory: false,
    }
}

/// The status and the first offset of a send that has been answered.
fn status(answer: Option<Answer>) -> Option<(Status, u64)> {
    answer.map(|answer| match answer {
        Ok(Outcome::Stored { status, offsets, .. }) => (status, offsets[0].0),
        other => panic!("{other:?}"),
    })
}

fn group(id: GroupId, start_at_end: bool) -> stored::Group {
    let subscriptions =
        vec![stored::Subscription { topic_id: TOPIC.0, start_at_end, ..Default::default() }];
    stored::Group {
        entry: Vec::new(),
        id: id.0,
        name: format!("group-{id}"),
        subscriptions,
        paused: false,
        rules: (id == GROUP).then(rules),
    }
}

fn append(queue: u32, bodies: &[&str]) -> Operation {
    let mut run = RunBuilder::default();
    bodies.iter().for_each(|body| {
        run.push(&MessageId::from_bytes([1; 16]), &Attributes::default(), body.as_bytes())
    });
    Operation::Append {
        targets: to(queue),
        batch: Batch::from_runs(&[run.finish().unwrap()]),
        numbering: None,
        mandatory: false,
    }
}

fn messages_of(found: &Found, attempt: u32) -> Vec<Seen> {
    let seen = |(offset, (_, body)): (u64, (_, &[u8]))| {
        (found.queue.number, offset, String::from_utf8_lossy(body).into(), attempt)
    };
    (found.offset.0..).zip(found.run.messages()).map(seen).collect()
}

fn cause(answer: Option<Answer>) -> Cause {
    answer.expect("an answer").expect_err("a refusal").cause
}

const NOTHING: [&str; 0] = [];
