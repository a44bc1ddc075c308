//! Showing transactions to an operator.

use apogeemq_protocol::{Epoch, QueueId, TopicId};
use apogeemq_store::Found;

use crate::core::{Refused, queries};
use crate::state::{Standing, State, half_lane, is_half};

const MAX_LISTED: u32 = 1000;

/// A place is a queue, not its lane, and a half offset.
#[derive(Debug)]
pub(crate) enum Selection {
    Undecided {
        topic: Option<TopicId>,
        parked_only: bool,
        after: Option<(QueueId, u64)>,
        limit: u32,
    },
    One((QueueId, u64), Option<Epoch>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub epoch: Epoch,
    pub transactions: Vec<Transaction>,
    pub open: u64,
    pub parked: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transaction {
    pub lane: QueueId,
    pub offset: u64,
    pub topic: String,
    pub standing: Standing,
    pub checks: u32,
    /// Only the store has it.
    pub half: Option<Found>,
}

impl Listing {
    pub fn of(state: &State, selection: Selection) -> Result<Self, Refused> {
        let describe = |(lane, offset): (QueueId, u64)| Transaction {
            lane,
            offset,
            topic: state
                .topics
                .get(&lane.topic)
                .map(|topic| topic.name.clone())
                .unwrap_or_default(),
            standing: state.standing(lane, offset),
            checks: state.transactions.checks(lane, offset),
            half: None,
        };
        let topic = match selection {
            Selection::One((queue, _), _) => {
                queries::queue(state, queue).map(|_| Some(queue.topic))?
            }
            Selection::Undecided { topic, .. } => topic,
        };
        topic.map(|topic| queries::topic(state, topic)).transpose()?;
        let lanes = || {
            state
                .pins
                .queues()
                .filter(|&lane| is_half(lane) && topic.is_none_or(|only| only == lane.topic))
        };
        let transactions = match selection {
            Selection::One((queue, offset), epoch) => {
                let lane = half_lane(queue);
                let end = state
                    .queue(lane)
                    .map_or(0, |queue| queue.end_as_of(epoch.unwrap_or(state.tip.epoch)).0);
                let found = describe((lane, offset));
                vec![if offset < end {
                    found
                } else {
                    Transaction { standing: Standing::Lost, checks: 0, ..found }
                }]
            }
            Selection::Undecided { parked_only, after, limit, .. } => {
                let pins = if parked_only { &state.transactions.parked } else { &state.pins };
                let (first, from) = after.map_or((QueueId::default(), 0), |(queue, offset)| {
                    (half_lane(queue), offset.saturating_add(1))
                });
                let places = lanes().filter(|&lane| lane >= first).flat_map(|lane| {
                    let next = move |from| pins.first(lane, from);
                    let offsets = std::iter::successors(
                        next(if lane == first { from } else { 0 }),
                        move |offset| next(offset + 1),
                    );
                    offsets.map(move |offset| (lane, offset))
                });
                places.take(limit.min(MAX_LISTED) as usize).map(describe).collect()
            }
        };
        let parked = lanes().map(|lane| state.transactions.parked.count(lane)).sum();
        let open = lanes().map(|lane| state.pins.count(lane)).sum::<u64>().saturating_sub(parked);
        Ok(Self { epoch: state.tip.epoch, transactions, open, parked })
    }

    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        self.transactions
            .iter()
            .map(|it| 512 + it.half.as_ref().map_or(0, |half| half.run.size()))
            .sum()
    }
}
