//! What consumers are promised: everything of theirs, in order, and nothing that they have acked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::Facts;
use super::{Fault, Findings, Promise};
use crate::{Event, Kind, Label, Name, Party, Place};

/// Half of what lies between a lost holder's last chance to begin a message and its standby's first.
const TAKEOVER_MARGIN: Duration = Duration::from_millis(500);

pub(super) fn check(facts: &Facts<'_>, found: &mut Findings) {
    for (_, event) in facts.events {
        if let Event::Subscribed(party) = event {
            check_finished(facts, party, found);
            check_acks(facts, party, found);
            check_holders(facts, party, found);
            if party.is_ordered {
                check_order(facts, party, found);
            }
        }
    }
    check_positions(facts, found);
}

/// A cursor gives each offset in turn, and a floor never moves back.
fn check_positions(facts: &Facts<'_>, found: &mut Findings) {
    let (mut cursors, mut floors) = (BTreeMap::new(), BTreeMap::new());
    for (_, event) in facts.events {
        match event {
            Event::Read(name, place) => {
                let due = cursors.insert((name, &place.queue), place.offset + 1).unwrap_or(0);
                if place.offset != due {
                    found.add(Fault::OutOfOrder, format!("{name} read {place:?} instead of {due}"));
                }
            }
            Event::Floor(name, place) => {
                let before = floors.insert((name, &place.queue), place.offset).unwrap_or(0);
                if place.offset < before {
                    found.add(Fault::AckUndone, format!("{name} fell from {before} to {place:?}"));
                }
            }
            _ => {}
        }
    }
}

fn check_finished(facts: &Facts<'_>, party: &Party, found: &mut Findings) {
    let takes = |label: &Label| {
        let tag = facts.messages.get(label).and_then(|message| message.terms.tag);
        party.tag.is_none() || party.tag == tag
    };
    let (name, mut finished, mut rejected) = (&party.name, BTreeSet::new(), BTreeSet::new());
    for (_, event) in facts.events {
        match event {
            Event::Finished(by, place) if by == name => _ = finished.insert(place),
            Event::Rejecting(by, place) if by == name => _ = rejected.insert(place),
            // No group runs out of retries, so a dead letter needs one of these reasons.
            Event::Dead(by, place, label) if by == name => {
                let expires = facts.messages.get(label).is_some_and(|it| it.terms.expires);
                finished.extend((expires || rejected.contains(place)).then_some(place));
            }
            Event::Delivered { party, label, .. } if party == name && !takes(label) => {
                found.add(Fault::Misrouted, format!("{name} got {label:?}"));
            }
            _ => {}
        }
    }
    // A session's acks have taken effect if its sends have.
    let mut sessions = BTreeMap::new();
    for (label, message) in &facts.messages {
        if let Kind::Session(by, places) = &message.terms.kind
            && by == name
            && message.terms.together_with.is_none()
            && message.first_seen_at.is_some()
            && message.stays()
        {
            for place in places {
                finished.insert(place);
                if let Some(other) = sessions.insert(place, label) {
                    let detail = format!("{name} made both {other:?} and {label:?} of {place:?}");
                    found.add(Fault::Duplicated, detail);
                }
            }
        }
    }
    for (place, label) in &facts.stored {
        if *place.queue.topic == *party.topic && takes(label) && !finished.contains(place) {
            found.add(Fault::Unfinished, format!("{name} never finished {label:?} at {place:?}"));
        }
    }
}

/// A delivery after a confirmed ack need not undo it. It may have been prefetched before, for at
/// most a lease. Or it may come from a master that does not know that it has been deposed, though
/// not to the client that has heard the new one, nor once the cluster is steady.
fn check_acks(facts: &Facts<'_>, party: &Party, found: &mut Findings) {
    let (name, grace) = (&party.name, facts.rules.lease + facts.rules.clock_error);
    let mut confirmed = BTreeMap::<(&Place, Label), Vec<(u64, Duration)>>::new();
    // Where messages may be lost, a place may have had several.
    let mut begun = BTreeMap::new();
    let mut rejected = BTreeSet::new();
    for (at, event) in facts.events {
        match event {
            Event::Confirmed { party, client, place } if party == name => {
                if let Some(&label) = begun.get(&(client, place)) {
                    confirmed.entry((place, label)).or_default().push((*client, *at));
                }
            }
            Event::Rejecting(party, place) if party == name => _ = rejected.insert(place),
            Event::Delivered { party, client, place, label, .. } if party == name => {
                // A dead letter that another member made meanwhile may have been replayed.
                let may_be_replayed = rejected.contains(place)
                    || facts.messages.get(label).is_none_or(|message| message.terms.expires);
                let is_steady = facts.steady_at.is_some_and(|steady| *at > steady + grace);
                begun.insert((client, place), *label);
                let mut acks = confirmed.get(&(place, *label)).into_iter().flatten();
                if let Some((_, acked)) =
                    acks.find(|(by, acked)| (by == client || is_steady) && *at > *acked + grace)
                    && !may_be_replayed
                    && facts.messages[label].stays()
                {
                    let detail =
                        format!("{name} acked {place:?} at {acked:?}, and got it at {at:?}");
                    found.add(Fault::AckUndone, detail);
                }
            }
            _ => {}
        }
    }
}

/// A fencing token belongs to one member. In an exclusive group, nobody begins a message once a
/// later holder has, nor right after one that has not closed and so might have begun another.
fn check_holders(facts: &Facts<'_>, party: &Party, found: &mut Findings) {
    let (mut holders, mut highest, mut active) = (BTreeMap::<_, &Name>::new(), 0, None);
    for (at, event) in facts.events {
        active.take_if(|_| matches!(event, Event::Leaving));
        let Event::Delivered { party: name, member, place, token, .. } = event else { continue };
        // Changes of the holder are records, and may be lost with the others.
        let is_promised = facts.rules.promise > Promise::NothingIsMadeUp
            || facts.steady_at.is_some_and(|steady| *at > steady);
        if *name != party.name || !is_promised {
            continue;
        }
        let Some(token) = token else {
            if party.is_exclusive {
                found.add(
                    Fault::TwoHolders,
                    format!("{member} of {name} had no token for {place:?}"),
                );
            }
            continue;
        };
        let scope = (!party.is_exclusive).then_some(&place.queue);
        let holder = *holders.entry((scope, token)).or_insert(member);
        if holder != member {
            let detail = format!("{holder} and {member} of {name} both had the token {token}");
            found.add(Fault::TwoHolders, detail);
        }
        if party.is_exclusive && *token < highest {
            let detail =
                format!("at {at:?}, {member} of {name} began {place:?} after its successor");
            found.add(Fault::TwoHolders, detail);
        }
        if let Some((other, then)) = active.replace((member, *at)).filter(|_| party.is_exclusive)
            && other != member
            && *token > highest
            && *at < then + TAKEOVER_MARGIN
        {
            found.add(
                Fault::TwoHolders,
                format!("at {at:?}, {member} of {name} did not wait for {other}"),
            );
        }
        highest = highest.max(*token);
    }
}

/// A message is begun only once the one before it with the same key is finished.
fn check_order(facts: &Facts<'_>, party: &Party, found: &mut Findings) {
    let (mut latest, mut predecessors) = (BTreeMap::new(), BTreeMap::new());
    for &(place, label) in &facts.stored {
        let key = facts.messages[&label].terms.order_key.as_ref();
        if let Some(before) = key.and_then(|key| latest.insert(key, place)) {
            predecessors.insert((place, label), before);
        }
    }
    let mut finished = BTreeSet::new();
    for (at, event) in facts.events {
        match event {
            Event::Finished(name, place) if *name == party.name => _ = finished.insert(place),
            Event::Delivered { party: name, place, label, .. } if *name == party.name => {
                if let Some(before) = predecessors.get(&(place, *label))
                    && !finished.contains(before)
                {
                    let detail = format!("at {at:?}, {name} began {place:?} before {before:?}");
                    found.add(Fault::OutOfOrder, detail);
                }
            }
            _ => {}
        }
    }
}
