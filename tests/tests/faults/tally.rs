//! How much each kind of client got done. A history in which little happens proves little.

use std::collections::BTreeSet;

use apogeemq_trial::workload::GUESTS;
use apogeemq_trial::{Event, History, Outcome};

use crate::guest::TAG;

/// The least that each client has to do in a minute, on average, from the guest's first send to its
/// last. Without faults it does over 100.
const LEAST_PER_MINUTE: u64 = 20;

#[derive(Clone, Copy, Default)]
struct Work {
    sends: u64,
    acknowledged: u64,
    finished: u64,
}

/// Prints the figures, and returns those that are too low.
pub fn report(history: &History) -> Vec<String> {
    let (mut work, mut of_guest) = ([Work::default(); 2], BTreeSet::new());
    let mut span = None;
    let (count, seconds) = history.read(|events| {
        for (at, event) in events {
            match event {
                Event::Sending(label, terms) => {
                    let is_guest = terms.tag == Some(TAG);
                    if is_guest {
                        of_guest.insert(*label);
                        span.get_or_insert(*at..*at).end = *at;
                    }
                    work[usize::from(is_guest)].sends += 1;
                }
                Event::Sent(label, Outcome::Ok(_)) => {
                    work[usize::from(of_guest.contains(label))].acknowledged += 1;
                }
                Event::Finished(party, _) => work[usize::from(**party == *GUESTS)].finished += 1,
                _ => {}
            }
        }
        (events.len(), events.last().map_or(0, |(at, _)| at.as_secs()))
    });
    println!("{count} events in {seconds} s");
    let least = span.map_or(0, |it| (it.end - it.start).as_secs()).max(60) * LEAST_PER_MINUTE / 60;
    let mut problems = Vec::new();
    for (name, Work { sends, acknowledged, finished }) in ["SDK", "Java"].into_iter().zip(work) {
        println!(
            "{name}: {sends} sends, {acknowledged} with SEND_OK; {finished} messages finished"
        );
        if acknowledged.min(finished) < least {
            problems.push(format!("the {name} client got too little done"));
        }
    }
    problems
}
