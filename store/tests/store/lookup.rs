use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_store::{Found, Needle, Options, Store};

use crate::rig::{Applied, Model, QUEUES, id_at, open_real, open_simulated, options, queue};

/// Runs `check` with no index files, with them, and after a restart.
pub fn in_every_state(model: &Model, check: impl Fn(&Store)) {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_real(dir.path()).unwrap();
    store.append(&model.records).unwrap();
    check(&store);
    model.maintain(&store, Sequence(0)).unwrap();
    check(&store);
    drop(store);
    check(&open_real(dir.path()).unwrap().0);
}

fn mixed_model() -> Model {
    let mut model = Model::new(1);
    model.make_mixed(80);
    model
}

#[test]
fn every_record_is_found_by_sequence_offset_and_id() {
    let model = mixed_model();
    in_every_state(&model, |store| model.compare(store).unwrap());
}

#[test]
fn a_queue_that_most_segments_lack_is_found_from_any_offset_in_any_order() {
    let (mut model, rare) = (Model::new(2), queue(1, 7));
    for gap in [0, 40, 1, 25, 0, 60] {
        model.make_mixed(gap);
        model.make(&[rare]);
    }
    model.make_mixed(30);
    in_every_state(&model, |store| {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..100 {
            let offset = QueueOffset(rng.u64(..model.ends()[&rare].0));
            let records = store.read_queue(rare, offset, 1, 1).unwrap();
            let expected = model.runs().find(|run| run.queue == rare && run.end() > offset);
            assert_eq!(Found::all_in(&records[0]).next(), expected);
        }
        assert_eq!(store.read_queue(queue(9, 0), QueueOffset(0), 1, 1).unwrap(), []);
    });
}

#[test]
fn a_time_leads_to_the_first_message_stored_at_or_after_it() {
    let model = mixed_model();
    in_every_state(&model, |store| {
        for (queue, time) in QUEUES
            .into_iter()
            .flat_map(|queue| (0..820).step_by(15).map(move |t| (queue, Timestamp(t))))
        {
            let expected = model
                .runs()
                .find(|run| run.queue == queue && run.time >= time)
                .map(|run| run.offset);
            assert_eq!(store.offset_at_time(queue, time).unwrap(), expected);
        }
    });
}

#[test]
fn a_key_gives_its_topics_committed_messages_newest_first() {
    let (model, topic, committed) = (mixed_model(), TopicId(1), 100);
    let committed =
        model.records.iter().map(|record| record.sequence()).find(|at| at.0 >= committed).unwrap();
    let in_topic = model.runs().filter(|run| run.queue.topic == topic && run.sequence < committed);
    let sequences = in_topic.flat_map(|run| run.sequence.0..run.sequence.plus(run.run.count()).0);
    let mut expected: Vec<_> = sequences.filter(|sequence| sequence % 5 == 3).map(id_at).collect();
    expected.reverse();
    assert!(expected.len() > 5);

    in_every_state(&model, |store| {
        let ids = |key: &str, limit| {
            let found = store
                .find(
                    topic,
                    &Needle::Key(key.into()),
                    &|found| found.sequence < committed,
                    limit,
                    usize::MAX,
                )
                .unwrap();
            found.iter().map(|found| found.run.first().0.id()).collect::<Vec<_>>()
        };
        assert_eq!(ids("key-3", 1000), expected);
        assert_eq!(ids("key-3", 2), expected[..2]);
        assert_eq!(ids("key-9", 1000), []);
    });
}

#[test]
fn a_search_of_the_open_segment_reads_no_other_topics_records() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(4));
    let (store, _) = open_simulated(&fs).unwrap();
    let [wanted, other] = [1, 2].map(|id| QueueId { topic: TopicId(id), number: 0 });
    let records = [model.make(&[other]), model.make(&[wanted])];
    store.append(&records).unwrap();
    crate::rig::flip(&fs, &crate::rig::files_in(&fs, "/data/log")[0], 100);

    let needle = Needle::Id(id_at(records[1].sequence().0));
    let find = |queue: QueueId| store.find(queue.topic, &needle, &|_| true, 10, usize::MAX);
    assert_eq!(find(wanted).unwrap().len(), 1);
    assert!(find(other).is_err());
}

#[test]
fn index_tables_of_many_blocks_are_searched_correctly() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(4));
    let options = Options { segment_bytes: 100_000, ..options() };
    let (store, _) =
        Store::open::<Applied>(std::sync::Arc::new(fs), "/data".as_ref(), &options).unwrap();
    store.append(&model.make_mixed(500)).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    assert!(store.read_log(Sequence(0), usize::MAX).unwrap().len() > 300);
    model.compare(&store).unwrap();
}

#[test]
fn a_read_stops_at_either_limit() {
    let (store, _) = open_simulated(&SimulatedFileSystem::default()).unwrap();
    let mut model = Model::new(5);
    let records: Vec<_> = (0..5).map(|_| model.make(&QUEUES[..1])).collect();
    store.append(&records).unwrap();
    let read = |messages, bytes| {
        store.read_queue(QUEUES[0], QueueOffset(0), messages, bytes).unwrap().len()
    };
    assert_eq!(read(100, usize::MAX), 5);
    assert_eq!(read(records[2].placements()[0].offset.0 as u32, usize::MAX), 2);
    assert_eq!(read(100, records[0].size() + 1), 2);
}

#[test]
fn a_second_opener_is_told_who_has_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let first = open_real(dir.path()).unwrap();
    let refusal = open_real(dir.path()).unwrap_err().to_string();
    assert!(
        refusal.contains("in use by the test") && refusal.contains(dir.path().to_str().unwrap()),
        "{refusal}"
    );
    drop(first);
    open_real(dir.path()).unwrap();
}
