//! A topic's own limits, against a plain list of its messages.

use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_store::{Found, Retention, Store, TopicLimits, Trim};

use crate::rig::{Model, QUEUES, open_simulated};

const TOPIC: TopicId = TopicId(1);

/// Works one step at a time, as with no time to spare, and returns the starts of both queues.
fn finish(trim: &mut Trim, store: &Store, spans: &[Range<QueueOffset>], now: u64) -> [u64; 2] {
    let is_done = |_| trim.advance(store, spans, Timestamp(now), &|| false).unwrap();
    assert!((0..10_000).any(is_done));
    Vec::from_iter(trim.starts().map(|(_, start)| start.0)).try_into().unwrap()
}

fn spans(model: &Model, starts: [u64; 2]) -> [Range<QueueOffset>; 2] {
    [0, 1]
        .map(|n| QueueOffset(starts[n])..model.ends().get(&QUEUES[n]).copied().unwrap_or_default())
}

/// The topic's runs that are left in whole or in part.
fn left(model: &Model, starts: [u64; 2]) -> Vec<Found> {
    let is_left = |run: &Found| run.end().0 > starts[run.queue.number as usize];
    model.runs().filter(|run| run.queue.topic == TOPIC).filter(is_left).collect()
}

#[test]
fn by_size_the_newest_are_left_though_records_are_shared_and_segments_go() {
    for seed in 0..20 {
        let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(seed));
        let (store, _) = open_simulated(&fs).unwrap();
        let limits = TopicLimits { max_age: None, max_bytes: Some(3000) };
        let (mut trim, mut starts, mut expired) = (Trim::new(TOPIC, limits), [0; 2], Sequence(0));
        for round in 0..6 {
            store.append(&model.make_mixed(80)).unwrap();
            model.maintain(&store, expired).unwrap();
            starts = finish(&mut trim, &store, &spans(&model, starts), 0);

            let left = left(&model, starts);
            let whole = left.iter().filter(|run| run.offset.0 >= starts[run.queue.number as usize]);
            let size = |run: &Found| run.run.size();
            assert!(left.iter().map(size).sum::<usize>() >= 3000, "seed {seed}");
            assert!(whole.skip(2).map(size).sum::<usize>() < 3000, "seed {seed}");
            let later =
                model.runs().filter(|run| run.queue.topic == TOPIC && run.time > left[0].time);
            assert!(later.into_iter().all(|run| run.offset.0 >= starts[run.queue.number as usize]));
            let afresh = finish(&mut Trim::new(TOPIC, limits), &store, &spans(&model, starts), 0);
            assert_eq!(afresh, starts, "seed {seed}");

            // The set's own limit takes less than the topic's, and then more.
            let max_bytes = Some(if round % 2 == 0 { 16_000 } else { 3000 });
            let retention = Retention { max_age: Duration::from_secs(1000), max_bytes };
            let records = expired..model.tip().next;
            if let Some(expiry) = store.find_expiry(retention, Timestamp(0), records).unwrap() {
                let start = |n: usize| expiry.starts.get(&QUEUES[n]).map_or(0, |start| start.0);
                (starts, expired) = ([0, 1].map(|n| starts[n].max(start(n))), expiry.before);
            }
        }
    }
}

#[test]
fn by_age_exactly_the_older_go_and_none_that_is_not_committed() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(100)).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    let limits =
        TopicLimits { max_age: Some(Duration::from_millis(200)), max_bytes: Some(1 << 30) };
    let (mut trim, committed) = (Trim::new(TOPIC, limits), spans(&model, [0; 2]));
    for now in (0..1300).step_by(70) {
        let young = |run: &Found| run.queue.topic == TOPIC && run.time.0 + 200 >= now;
        let starts = finish(&mut trim, &store, &committed, now);
        assert_eq!(left(&model, starts), Vec::from_iter(model.runs().filter(young)), "at {now}");
    }
    store.append(&model.make_mixed(20)).unwrap();
    assert_eq!(finish(&mut trim, &store, &committed, 9000), committed.map(|span| span.end.0));
}
