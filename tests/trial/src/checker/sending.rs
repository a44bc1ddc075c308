//! What senders are promised: what is stored, how often, in which order, and when it appears.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Cancellation, Facts, Message};
use super::{Fault, Findings, Promise};
use crate::{Event, Kind, Label, Outcome};

pub(super) fn check(facts: &Facts<'_>, found: &mut Findings) {
    for (place, label) in &facts.strangers {
        found.add(Fault::NeverSent, format!("{label:?} at {place:?}"));
    }
    for ((place, one), (next, other)) in facts.stored.iter().zip(facts.stored.iter().skip(1)) {
        if place == next {
            found.add(Fault::OffsetReused, format!("{place:?} had {one:?} and {other:?}"));
        }
    }
    // Retention may have taken the messages of other topics before anyone looked.
    let consumed: BTreeSet<_> = (facts.events.iter())
        .filter_map(|(_, event)| match event {
            Event::Subscribed(party) if party.tag.is_none() => Some(party.topic),
            _ => None,
        })
        .collect();
    for (&label, message) in &facts.messages {
        if consumed.contains(message.terms.topic) {
            check_kept(facts, label, message, found);
        }
        check_allowed(facts, label, message, found);
        let is_ok = matches!(message.outcome, Some(Outcome::Ok(_)));
        if facts.rules.promise == Promise::NoSendFails && !is_ok {
            found.add(Fault::Failed, format!("{label:?} got {:?}", message.outcome));
        }
    }
    check_order(facts, found);
}

fn check_kept(facts: &Facts<'_>, label: Label, message: &Message<'_>, found: &mut Findings) {
    let is_due = message.cancellation == Cancellation::NoneOrTooLate
        && (message.terms.kind != Kind::Half || message.commits == Some(true));
    let is_seen = message.first_seen_at.is_some();
    if message.receipt_binds() && (is_due && !is_seen || message.is_half_lost) {
        found.add(Fault::Lost, format!("{label:?} after {:?}", message.outcome));
    }
    if let Some(first) = message.terms.together_with
        && facts.messages[&first].stays()
        && facts.messages[&first].first_seen_at.is_some() != is_seen
    {
        found.add(Fault::Torn, format!("only one of {first:?} and {label:?} is stored"));
    }
}

fn check_allowed(facts: &Facts<'_>, label: Label, message: &Message<'_>, found: &mut Findings) {
    let (Some(seen_at), places) = (message.first_seen_at, &message.places) else { return };
    let objection = match message.outcome {
        // A power cut has undone the commit before its session could learn of it.
        Some(Outcome::NotStored(_))
            if matches!(message.terms.kind, Kind::Session(..))
                && !message.stays()
                && !message.is_seen_once_steady =>
        {
            None
        }
        Some(Outcome::NotStored(why)) => Some(why.as_str()),
        _ if message.terms.kind == Kind::Half && message.commits != Some(true) => {
            Some("its transaction did not commit")
        }
        // A copy on another set is not cancelled with the one that the receipt names.
        _ if message.cancellation == Cancellation::Done
            && !(message.terms.may_move && facts.sets > 1) =>
        {
            message.stays().then_some("it was cancelled")
        }
        _ => None,
    };
    if let Some(why) = objection {
        found.add(Fault::NotToBeDelivered, format!("{label:?} is at {places:?}, though {why}"));
    }
    let sets: BTreeSet<_> = places.iter().map(|place| &place.queue.set).collect();
    if message.stays() && places.len() > if message.terms.may_move { sets.len() } else { 1 } {
        found.add(Fault::Duplicated, format!("{label:?} is at {places:?}"));
    }
    let waited = seen_at - message.sent_at;
    if let Some(delay) = message.terms.delay.filter(|&d| waited + facts.rules.clock_error < d) {
        found.add(Fault::Early, format!("{label:?} came after {waited:?} of {delay:?}"));
    }
}

/// The messages of an order key are on one queue, in the order of their sending.
fn check_order(facts: &Facts<'_>, found: &mut Findings) {
    let mut latest = BTreeMap::new();
    for &(place, label) in &facts.stored {
        if let Some(key) = &facts.messages[&label].terms.order_key
            && let Some((before, other)) = latest.insert(key, (place, label))
            && (before.queue != place.queue || other > label)
        {
            let detail = format!("{other:?} is at {before:?}, and {label:?} at {place:?}");
            found.add(Fault::OutOfOrder, detail);
        }
    }
}
