//! The core on a store in memory, with the tests in charge of time and of when the disk answers.

mod commit;
mod cursors;
mod duplicates;
mod filters;
mod leases;
mod replication;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::{GroupId, MessageId, QueueId, QueueOffset, Timestamp};
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_store::{Found, OnDamage, Options, Store};
use tokio::time::Instant;

use super::*;
use crate::Flush;

const TOPIC: TopicId = TopicId(1);
const GROUP: GroupId = GroupId(2);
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
        Self::on(
            SimulatedFileSystem::default(),
            Config { flush: Some(flush), ..Config::new("/data") },
            0,
        )
    }

    fn on(fs: SimulatedFileSystem, config: Config, version: u64) -> Self {
        let mut rig = Self::unregistered(fs, config, 0);
        let members = vec![Member { alive: true, in_sync: true, ..Member::default() }];
        rig.version = version + 1;
        let view = View {
            revision: rig.version,
            epoch: Epoch(rig.version),
            master: Some(0),
            members,
            ..View::default()
        };
        rig.input(whole_catalog(rig.version, view));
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
            next_request,
            jobs,
            outputs,
            stall_writes,
            stall_syncs,
            reading: true,
        }
    }

    fn after_kill(self) -> Self {
        Self::on(self.fs.after_kill(), self.config, self.version)
    }

    fn after_power_loss(self) -> Self {
        Self::on(self.fs.after_power_loss(0, 0.0), self.config, self.version)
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
        let ticket = Ticket { session, request: self.next_request, weight: 1 };
        self.input(Input::Operation(ticket, operation, None));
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
        let open = Operation::OpenConsumer {
            consumer: 1,
            group,
            topic: TOPIC,
            credit,
            filter_version: None,
        };
        assert_eq!(self.ask(SessionId(session), open), Ok(Outcome::Done));
    }

    /// What a session has been delivered since this was last asked.
    fn delivered(&mut self, session: u64) -> Vec<Seen> {
        let is_delivery = |(to, output): &mut (SessionId, Output)| {
            to.0 == session && matches!(output, Output::Delivery { .. })
        };
        let runs = self.outputs.extract_if(.., is_delivery).flat_map(|(_, output)| match output {
            Output::Delivery { runs, .. } => runs,
            _ => Vec::new(),
        });
        runs.flat_map(|(found, attempt)| messages_of(&found, attempt)).collect()
    }

    /// The bodies, each followed by its attempt if that is not the first.
    fn bodies(&mut self, session: u64) -> Vec<String> {
        let show =
            |(_, _, body, attempt)| if attempt == 1 { body } else { format!("{body}#{attempt}") };
        self.delivered(session).into_iter().map(show).collect()
    }

    fn settlement(&self, acked: &[Offsets], failed: &[Offsets]) -> Settle {
        let (acked, failed) = (acked.to_vec(), failed.to_vec());
        Settle { group: GROUP, topic: TOPIC, consumer: 1, epoch: Some(self.epoch()), acked, failed }
    }

    fn ack(&mut self, session: u64, queue: u32, offsets: Range<u64>) {
        let settle = Operation::Settle(self.settlement(&[(queue, offsets)], &[]));
        assert_eq!(self.ask(SessionId(session), settle), Ok(Outcome::Done));
    }

    fn fail(&mut self, session: u64, queue: u32, offsets: Range<u64>) {
        let settle = Operation::Settle(self.settlement(&[], &[(queue, offsets)]));
        assert_eq!(self.ask(SessionId(session), settle), Ok(Outcome::Done));
    }

    /// The group's waiting, in-flight and expired messages.
    fn lag(&mut self) -> (u64, u64, u64) {
        let Ok(Outcome::Lag(rows)) =
            self.ask(PRODUCER, Operation::Lag { group: Some(GROUP), topic: None })
        else {
            panic!("no lag");
        };
        rows.iter().fold((0, 0, 0), |sum, row| {
            (sum.0 + row.waiting, sum.1 + row.in_flight, sum.2 + row.expired)
        })
    }

    fn expire_before(&mut self, queue: u32, offset: u64) {
        let starts = [(QueueId { topic: TOPIC, number: queue }, QueueOffset(offset))].into();
        self.input(Input::Expire(Expiry {
            before: self.core.state.expired_before.plus(1),
            starts,
        }));
    }
}

fn whole_catalog(version: u64, view: View) -> Input {
    let topics = vec![stored::Topic { id: TOPIC.0, name: "orders".into(), queues: 2 }];
    let survivors = Some(stored::Survivors { topics: vec![TOPIC.0], groups: vec![GROUP.0] });
    let change = stored::CatalogChange {
        version,
        topics,
        groups: vec![group(GROUP, false)],
        survivors,
        ..Default::default()
    };
    Input::Catalog { version, changes: vec![change], view: Some(view) }
}

/// A send of producer 1, whose first message has the number `first`.
fn numbered(first: u64, settled_below: u64, bodies: &[&str]) -> Operation {
    let Operation::Append { queues, batch, .. } = append(0, bodies) else { unreachable!() };
    Operation::Append {
        queues,
        batch,
        numbering: Some(Numbering { producer: [1; 16], first, settled_below }),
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
        vec![stored::Subscription { topic_id: TOPIC.0, start_at_end, filter: None }];
    stored::Group { id: id.0, name: format!("group-{id}"), subscriptions, paused: false }
}

fn append(queue: u32, bodies: &[&str]) -> Operation {
    let mut run = RunBuilder::default();
    bodies.iter().for_each(|body| {
        run.push(&MessageId::from_bytes([1; 16]), &Attributes::default(), body.as_bytes())
    });
    Operation::Append {
        queues: vec![QueueId { topic: TOPIC, number: queue }],
        batch: Batch::from_runs(&[run.finish().unwrap()]),
        numbering: None,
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
