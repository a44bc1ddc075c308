//! Each promise, broken once in a history that is otherwise sound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Fault::*;
use super::Promise::*;
use super::*;
use crate::{Kind, Label, Name, Outcome, Party, Place, Terms};

const LEASE_MS: u64 = 2000;

struct Story {
    history: History,
    now_ms: Arc<AtomicU64>,
}

fn at(offset: u64) -> Place {
    Place::new("t", "a", 0, offset)
}

fn plain() -> Terms {
    Terms { topic: "t", ..Terms::default() }
}

fn faults(promise: Promise, party: Party, tell: impl FnOnce(&Story)) -> Vec<Fault> {
    let now_ms = Arc::<AtomicU64>::default();
    let clock = now_ms.clone();
    let story =
        Story { history: History::new(move || Duration::from_millis(clock.load(Relaxed))), now_ms };
    story.add(Event::Subscribed(Party { name: "g".into(), topic: "t", ..party }));
    story.take(story.send(plain(), Outcome::Ok(Some(at(0)))), at(0));
    tell(&story);
    let (lease, clock_error) = (Duration::from_millis(LEASE_MS), Duration::from_millis(10));
    check(&story.history, Rules { promise, lease, clock_error }).iter().map(|it| it.fault).collect()
}

fn strictly(tell: impl FnOnce(&Story)) -> Vec<Fault> {
    faults(NothingAcknowledgedIsLost, Party::default(), tell)
}

impl Story {
    fn add(&self, event: Event) {
        self.history.record(event);
    }

    fn wait(&self, ms: u64) {
        self.now_ms.fetch_add(ms, Relaxed);
    }

    fn send(&self, terms: Terms, outcome: Outcome) -> Label {
        let label = self.history.sending(terms);
        self.add(Event::Sent(label, outcome));
        label
    }

    fn send_unanswered(&self, terms: Terms) -> Label {
        self.history.sending(terms)
    }

    fn deliver(&self, label: Label, place: Place, client: u64, token: Option<u64>) {
        let (party, member) = ("g".into(), client.to_string().into());
        self.add(Event::Delivered { party, client, member, place, label, token });
    }

    fn take(&self, label: Label, place: Place) {
        self.deliver(label, place.clone(), 1, None);
        self.add(Event::Finished("g".into(), place));
    }
}

#[test]
fn a_loss_counts_as_far_as_the_modes_promise() {
    let lose =
        |outcome: Outcome, kind| move |it: &Story| _ = it.send(Terms { kind, ..plain() }, outcome);
    let under = |promise, tell| faults(promise, Party::default(), tell);
    assert_eq!(strictly(|_| ()), []);
    assert_eq!(strictly(lose(Outcome::Ok(None), Kind::Plain)), [Lost]);
    assert_eq!(strictly(lose(Outcome::Ok(Some(at(1))), Kind::Plain)), [Lost, Unfinished]);
    assert_eq!(strictly(lose(Outcome::Ok(None), Kind::NonPersistent)), []);
    assert_eq!(strictly(lose(Outcome::Doubtful(String::new()), Kind::Plain)), []);
    assert_eq!(under(NothingSeenIsLost, lose(Outcome::Ok(None), Kind::Plain)), []);
    assert_eq!(under(NothingSeenIsLost, lose(Outcome::ShortOfCopies, Kind::Plain)), [Lost]);
    assert_eq!(under(NothingIsMadeUp, lose(Outcome::ShortOfCopies, Kind::Plain)), []);
    let once_steady = |it: &Story| {
        it.add(Event::Steady);
        it.send(plain(), Outcome::Ok(None));
    };
    assert_eq!(faults(NothingIsMadeUp, Party::default(), once_steady), [Lost]);
}

#[test]
fn only_a_power_cut_excuses_a_delivery_from_a_session_that_did_not_commit() {
    let objects = |promise, is_still_there: bool| {
        let found = faults(promise, Party::default(), |it| {
            let label =
                it.send_unanswered(Terms { kind: Kind::Session("g".into(), vec![]), ..plain() });
            it.take(label, at(1));
            it.add(Event::Sent(label, Outcome::NotStored(String::new())));
            it.add(Event::Steady);
            is_still_there.then(|| it.add(Event::Seen(at(1), label)));
        });
        found.contains(&NotToBeDelivered)
    };
    assert!(!objects(NothingIsMadeUp, false));
    assert!(objects(NothingIsMadeUp, true) && objects(NothingSeenIsLost, false));
}

#[test]
fn where_no_send_may_fail_each_needs_its_answer() {
    let after = |outcome: Option<Outcome>, is_stored: bool| {
        faults(NoSendFails, Party::default(), |it| {
            let label = it.send_unanswered(plain());
            outcome.into_iter().for_each(|outcome| it.add(Event::Sent(label, outcome)));
            is_stored.then(|| it.take(label, at(1)));
        })
    };
    assert_eq!(after(Some(Outcome::Ok(None)), true), []);
    assert_eq!(after(Some(Outcome::Ok(None)), false), [Lost]);
    assert_eq!(after(Some(Outcome::ShortOfCopies), true), [Failed]);
    assert_eq!(after(Some(Outcome::NotStored("no".into())), false), [Failed]);
    assert_eq!(after(None, true), [Failed]);
}

#[test]
fn a_cursor_gives_each_offset_in_turn_and_a_floor_never_moves_back() {
    let course = |event: fn(Name, Place) -> Event, offsets: &[u64]| {
        strictly(|it| {
            for &offset in offsets {
                it.add(event("g".into(), at(offset)));
            }
            it.add(event("g".into(), Place::new("t", "a", 1, 0)));
            it.add(event("h".into(), at(0)));
        })
    };
    assert_eq!([course(Event::Read, &[0, 1, 2]), course(Event::Floor, &[1, 1, 5])].concat(), []);
    for offsets in [&[1][..], &[0, 2], &[0, 0]] {
        assert_eq!(course(Event::Read, offsets), [OutOfOrder]);
    }
    assert_eq!(course(Event::Floor, &[2, 1]), [AckUndone]);
}

#[test]
fn nothing_may_come_that_was_not_sent_or_was_refused_in_any_mode() {
    let laxly = |tell: fn(&Story)| faults(NothingIsMadeUp, Party::default(), tell);
    assert_eq!(laxly(|it| it.take(Label(99), at(1))), [NeverSent]);
    assert_eq!(
        laxly(|it| it.take(it.send_unanswered(Terms { topic: "u", ..plain() }), at(1))),
        [NeverSent]
    );
    assert_eq!(
        laxly(|it| it.take(it.send(plain(), Outcome::NotStored("no".into())), at(1))),
        [NotToBeDelivered]
    );
}

#[test]
fn a_message_has_one_place_and_a_place_one_message() {
    let twice = |may_move, second: Place| {
        strictly(|it| {
            let label = it.send_unanswered(Terms { may_move, ..plain() });
            it.take(label, at(1));
            it.take(label, second);
        })
    };
    assert_eq!(twice(false, at(1)), []);
    assert_eq!(twice(true, Place::new("t", "b", 0, 0)), []);
    assert_eq!(twice(false, Place::new("t", "b", 0, 0)), [Duplicated]);
    assert_eq!(twice(true, at(2)), [Duplicated]);
    assert_eq!(strictly(|it| it.take(it.send_unanswered(plain()), at(0))), [OffsetReused]);
}

#[test]
fn a_transaction_has_the_outcome_of_its_database() {
    let outcome = |commits: Option<bool>, is_delivered: bool| {
        strictly(|it| {
            let label = it.send(Terms { kind: Kind::Half, ..plain() }, Outcome::Ok(None));
            commits.into_iter().for_each(|commits| it.add(Event::Decided { label, commits }));
            if is_delivered {
                it.take(label, at(1));
            }
        })
    };
    assert_eq!((outcome(Some(true), true), outcome(Some(false), false)), (vec![], vec![]));
    assert_eq!(outcome(Some(true), false), [Lost]);
    assert_eq!(outcome(Some(false), true), [NotToBeDelivered]);
    assert_eq!(outcome(None, true), [NotToBeDelivered]);
    let denied = |it: &Story| {
        it.add(Event::HalfLost(it.send(Terms { kind: Kind::Half, ..plain() }, Outcome::Ok(None))))
    };
    assert_eq!(strictly(denied), [Lost]);
}

#[test]
fn a_timer_fires_in_its_time_unless_it_is_cancelled() {
    let timer = |cancelled: Option<bool>, fires_after: Option<u64>| {
        strictly(|it| {
            let label = it
                .send(Terms { delay: Some(Duration::from_secs(1)), ..plain() }, Outcome::Ok(None));
            it.add(Event::Cancelling(label));
            cancelled
                .into_iter()
                .for_each(|was_pending| it.add(Event::Cancelled(label, was_pending)));
            if let Some(ms) = fires_after {
                it.wait(ms);
                it.take(label, at(1));
            }
        })
    };
    assert_eq!(
        [timer(Some(false), Some(995)), timer(Some(true), None), timer(None, None)].concat(),
        []
    );
    assert_eq!(timer(Some(false), Some(980)), [Early]);
    assert_eq!(timer(Some(false), None), [Lost]);
    assert_eq!(timer(Some(true), Some(1000)), [NotToBeDelivered]);
}

#[test]
fn a_session_takes_effect_whole_and_once() {
    let sessions = |stored_of_each: &'static [u64]| {
        strictly(|it| {
            it.deliver(it.send_unanswered(plain()), at(1), 1, None);
            for (&stored, first_offset) in stored_of_each.iter().zip([10, 20]) {
                let terms = Terms { kind: Kind::Session("g".into(), vec![at(1)]), ..plain() };
                let first = it.send_unanswered(terms.clone());
                let second = it.send_unanswered(Terms { together_with: Some(first), ..terms });
                (0..stored)
                    .zip([first, second])
                    .for_each(|(n, label)| it.take(label, at(first_offset + n)));
            }
        })
    };
    assert_eq!(sessions(&[0, 2]), []);
    assert_eq!(sessions(&[0]), [Unfinished]);
    assert_eq!(sessions(&[1]), [Torn]);
    assert_eq!(sessions(&[2, 2]), [Duplicated]);
}

#[test]
fn an_order_key_is_stored_and_begun_in_order() {
    let ordered = |places: [Place; 2], begun: [usize; 2]| {
        faults(NothingSeenIsLost, Party { is_ordered: true, ..Party::default() }, |it| {
            let labels = [(); 2]
                .map(|()| it.send_unanswered(Terms { order_key: Some("k".into()), ..plain() }));
            begun.into_iter().for_each(|index| it.take(labels[index], places[index].clone()));
        })
    };
    assert_eq!(ordered([at(1), at(2)], [0, 1]), []);
    assert_eq!(ordered([at(1), at(2)], [1, 0]), [OutOfOrder]);
    assert_eq!(ordered([at(2), at(1)], [1, 0]), [OutOfOrder]);
    assert_eq!(ordered([at(1), Place::new("t", "a", 1, 0)], [0, 1]), [OutOfOrder]);
}

#[test]
fn a_party_finishes_all_of_its_own_and_gets_nothing_else() {
    assert_eq!(
        strictly(|it| it.deliver(it.send_unanswered(plain()), at(1), 1, None)),
        [Unfinished]
    );
    assert_eq!(
        strictly(|it| it.add(Event::Seen(at(1), it.send_unanswered(plain())))),
        [Unfinished]
    );
    let dead = |expires, is_rejected: bool| {
        strictly(|it| {
            is_rejected.then(|| it.add(Event::Rejecting("g".into(), at(1))));
            it.add(Event::Dead(
                "g".into(),
                at(1),
                it.send_unanswered(Terms { expires, ..plain() }),
            ));
        })
    };
    assert_eq!([dead(true, false), dead(false, true)].concat(), []);
    assert_eq!(dead(false, false), [Unfinished]);
    let choosy = Party { tag: Some("red"), ..Party::default() };
    assert_eq!(faults(NothingIsMadeUp, choosy, |_| ()), [Misrouted]);
}

#[test]
fn an_acked_message_comes_again_only_from_a_prefetch_or_a_deposed_master() {
    let again = |client, after_ms, is_steady: bool| {
        strictly(|it| {
            it.add(Event::Confirmed { party: "g".into(), client: 1, place: at(0) });
            is_steady.then(|| it.add(Event::Steady));
            it.wait(after_ms);
            it.deliver(Label(0), at(0), client, None);
        })
    };
    assert_eq!([again(1, LEASE_MS, true), again(2, 2 * LEASE_MS, false)].concat(), []);
    assert_eq!(
        [again(1, 2 * LEASE_MS, false), again(2, 2 * LEASE_MS, true)].concat(),
        [AckUndone; 2]
    );
}

#[test]
fn an_exclusive_queue_has_one_holder_at_a_time() {
    let play = |between: fn(&Story), turns: &'static [(u64, u64)]| {
        let found =
            faults(NothingSeenIsLost, Party { is_exclusive: true, ..Party::default() }, |it| {
                for &(member, token) in turns {
                    it.deliver(Label(0), at(0), member, Some(token));
                    between(it);
                }
            });
        // The story's first delivery has no token.
        assert_eq!(found.first(), Some(&TwoHolders));
        found[1..].to_vec()
    };
    assert_eq!(play(|it| it.wait(100), &[(1, 5), (2, 6)]), [TwoHolders]);
    assert_eq!(play(|it| it.add(Event::Leaving), &[(1, 5), (2, 6)]), []);
    let holders = |turns| play(|it| it.wait(1000), turns);
    assert_eq!(holders(&[(1, 5), (1, 5), (2, 6), (1, 7)]), []);
    assert_eq!(holders(&[(1, 5), (2, 5)]), [TwoHolders]);
    assert_eq!(holders(&[(1, 5), (2, 6), (1, 5)]), [TwoHolders]);
}

#[test]
fn every_replica_has_the_same() {
    let audit = |end, offsets: Option<&[u64]>| {
        let offsets = offsets.map(|offsets| offsets.iter().copied().collect());
        strictly(|it| it.add(Event::Audited { end: at(end), offsets }))
    };
    assert_eq!([audit(1, Some(&[0])), audit(1, None)].concat(), []);
    assert_eq!([audit(0, None), audit(1, Some(&[]))].concat(), [ReplicasDiffer; 2]);
    let logs = |second: (u64, u32)| {
        strictly(|it| {
            for (replica, record) in [(0, (7, 1)), (1, second)] {
                it.add(Event::Log { set: "a".into(), replica, checksums: [record].into() });
            }
        })
    };
    assert_eq!([logs((7, 1)), logs((8, 2))].concat(), []);
    assert_eq!(logs((7, 2)), [ReplicasDiffer]);
}

#[test]
fn a_stall_a_surprise_and_a_garbled_body_count() {
    assert_eq!(strictly(|it| it.add(Event::Stalled(String::new()))), [Stalled]);
    assert_eq!(strictly(|it| it.add(Event::Surprise(String::new()))), [Surprise]);
    let body = Label(31).body(40);
    assert_eq!(Label::of(body.as_bytes()), Some(Label(31)));
    assert_eq!(Label::of(body.replace('k', "j").as_bytes()), None);
    assert_eq!(Label::of(&body.as_bytes()[..body.len() - 1]), None);
}
