//! Judges a [`History`] against what a set promises.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_client::Guarantee;

use crate::history::{Event, History, LANES, Label, Outcome, Place};

/// What a run must show, besides what holds in every mode. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// An ASYNC_MASTER that fails may take acknowledged messages with it, but none that was seen.
    NothingSeenIsLost,
    /// Every `SEND_OK` message is where its receipt says.
    NothingAcknowledgedIsLost,
    /// Every send got `SEND_OK`.
    NoSendFails,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    Failed(Label, Outcome),
    Lost(Label, Place),
    StoredAlthoughRefused(Label),
    StoredTwice(Label),
    NeverSent(Label),
    OutOfOrder(Label),
    ChangedAfterBeingSeen(Place),
    AckUndone(Place),
    NeverDelivered(Place),
    ReadOutOfTurn(Place),
    FloorMovedBack(String, Place),
}

pub fn check(history: &History, promise: Promise) -> Vec<Violation> {
    [check_sends(history, promise), check_order(history), check_events(history)].concat()
}

fn check_sends(history: &History, promise: Promise) -> Vec<Violation> {
    let mut copies = BTreeMap::<Label, usize>::new();
    history.stored.values().for_each(|label| *copies.entry(*label).or_default() += 1);
    let mut found = Vec::new();
    for (label, outcome) in history.outcomes() {
        let copies = copies.remove(&label).unwrap_or(0);
        match outcome {
            Outcome::Ok(place) => {
                let is_there = history.stored.get(place) == Some(&label);
                if !is_there && promise >= Promise::NothingAcknowledgedIsLost {
                    found.push(Violation::Lost(label, *place));
                }
            }
            Outcome::NotStored(_) if copies > 0 => {
                found.push(Violation::StoredAlthoughRefused(label));
            }
            _ if promise == Promise::NoSendFails => {
                found.push(Violation::Failed(label, outcome.clone()));
            }
            _ => {}
        }
        let lane = &LANES[label.lane];
        let may_repeat = lane.guarantee == Guarantee::AtLeastOnce && lane.order_key.is_none();
        if copies > 1 && !may_repeat {
            found.push(Violation::StoredTwice(label));
        }
    }
    found.extend(copies.into_keys().map(Violation::NeverSent));
    found
}

/// The messages of an order key are on one queue, in the order of their sending.
fn check_order(history: &History) -> Vec<Violation> {
    let mut latest = BTreeMap::new();
    let ordered = history.stored.iter().filter(|(_, label)| LANES[label.lane].order_key.is_some());
    let misplaced = ordered.filter(|(place, label)| {
        let before = latest.insert(label.lane, (place.queue, label.number));
        before.is_some_and(|(queue, number)| queue != place.queue || number > label.number)
    });
    misplaced.map(|(_, label)| Violation::OutOfOrder(*label)).collect()
}

fn check_events(history: &History) -> Vec<Violation> {
    let (mut delivered, mut acked) = (BTreeSet::new(), BTreeSet::new());
    let (mut cursors, mut floors) = (BTreeMap::new(), BTreeMap::new());
    let mut found = Vec::new();
    for event in &history.events {
        if let Event::Delivered(place, label) | Event::Read(place, label) = event
            && history.stored.get(place) != Some(label)
        {
            found.push(Violation::ChangedAfterBeingSeen(*place));
        }
        found.extend(match event {
            Event::Delivered(place, _) => {
                delivered.insert(place);
                acked.contains(place).then_some(Violation::AckUndone(*place))
            }
            Event::Acked(place) => {
                acked.insert(place);
                None
            }
            Event::Read(place, _) => {
                let expected = cursors.insert(place.queue, place.offset + 1).unwrap_or(0);
                (place.offset != expected).then_some(Violation::ReadOutOfTurn(*place))
            }
            Event::Floor(group, place) => {
                let before = floors.insert((group, place.queue), place.offset).unwrap_or(0);
                (place.offset < before).then(|| Violation::FloorMovedBack(group.clone(), *place))
            }
        });
    }
    let missed = history.stored.keys().filter(|place| !delivered.contains(place));
    found.extend(missed.copied().map(Violation::NeverDelivered));
    found
}

mod it_can_fail {
    use apogeemq_tests::{Cluster, assert_same_records};

    use super::Violation::*;
    use super::*;

    const fn label(lane: usize, number: usize) -> Label {
        Label { lane, number }
    }

    const fn at(offset: u64) -> Place {
        Place { queue: 0, offset }
    }

    /// The violations in a sound history of two ordered messages, after `spoil` has been at it.
    fn after(promise: Promise, spoil: impl FnOnce(&mut History)) -> Vec<Violation> {
        let mut history = History::default();
        for number in 0..2 {
            store(&mut history, at(number as u64), label(0, number));
            history.sends[0].push(Outcome::Ok(at(number as u64)));
        }
        history.events.extend([
            Event::Acked(at(0)),
            Event::Read(at(0), label(0, 0)),
            Event::Floor("g".into(), at(1)),
        ]);
        spoil(&mut history);
        check(&history, promise)
    }

    fn store(history: &mut History, place: Place, label: Label) {
        history.stored.insert(place, label);
        history.events.push(Event::Delivered(place, label));
    }

    #[test]
    fn on_each_broken_promise_about_sends() {
        let strict = |spoil: fn(&mut History)| after(Promise::NoSendFails, spoil);
        assert_eq!(strict(|_| ()), []);

        let lose: fn(&mut History) = |history| history.sends[1].push(Outcome::Ok(at(1)));
        assert_eq!(after(Promise::NothingAcknowledgedIsLost, lose), [Lost(label(1, 0), at(1))]);
        assert_eq!(after(Promise::NothingSeenIsLost, lose), []);

        let fail: fn(&mut History) = |history| history.sends[0][1] = Outcome::Pending;
        assert_eq!(strict(fail), [Failed(label(0, 1), Outcome::Pending)]);
        assert_eq!(after(Promise::NothingAcknowledgedIsLost, fail), []);

        assert_eq!(
            strict(|history| history.sends[0][1] = Outcome::NotStored(String::new())),
            [StoredAlthoughRefused(label(0, 1))]
        );
        assert_eq!(strict(|h| store(h, at(2), label(0, 1))), [StoredTwice(label(0, 1))]);
        assert_eq!(strict(|h| store(h, at(2), label(1, 7))), [NeverSent(label(1, 7))]);
    }

    #[test]
    fn on_an_order_key_that_is_overtaken_or_changes_queue() {
        let elsewhere = Place { queue: 1, offset: 0 };
        for places in [[at(3), at(2)], [elsewhere, Place { offset: 1, ..elsewhere }]] {
            let found = after(Promise::NoSendFails, |history| {
                for (place, number) in places.into_iter().zip(2..) {
                    store(history, place, label(0, number));
                    history.sends[0].push(Outcome::Ok(place));
                }
            });
            assert_eq!(found, [OutOfOrder(label(0, 2))]);
        }
    }

    #[test]
    fn on_each_broken_promise_to_consumers() {
        for (event, violation) in [
            (Event::Delivered(at(0), label(0, 0)), AckUndone(at(0))),
            (Event::Read(at(1), label(0, 9)), ChangedAfterBeingSeen(at(1))),
            (Event::Read(at(0), label(0, 0)), ReadOutOfTurn(at(0))),
            (Event::Floor("g".into(), at(0)), FloorMovedBack("g".into(), at(0))),
        ] {
            assert_eq!(after(Promise::NothingSeenIsLost, |h| h.events.push(event)), [violation]);
        }
        let skipped = after(Promise::NothingSeenIsLost, |history| _ = history.events.remove(1));
        assert_eq!(skipped, [NeverDelivered(at(1))]);
    }

    #[test]
    #[should_panic(expected = "equal records")]
    fn on_a_replica_that_lacks_a_record() {
        let cluster = Cluster::builder().replicas(2).start();
        cluster.replica(0, 1).kill();
        cluster.apogee(["send", "t", "missed"]).run().assert_success();
        cluster.replica(0, 0).kill();
        assert_same_records(cluster.replicas(0));
    }
}
