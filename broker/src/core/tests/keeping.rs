//! Topics that keep their messages until they are taken.

use super::*;

const OTHER: GroupId = GroupId(3);
const FIRST: QueueId = QueueId { topic: TOPIC, number: 0 };
const ALL: Amount = Amount { messages: 100, bytes: usize::MAX };

fn keeping(point_to_point: bool) -> Rig {
    let mut rig = Rig::new(Flush::Async);
    rig.set_topic(stored::TopicRules {
        keep_until_taken: true,
        point_to_point,
        ..Default::default()
    });
    rig
}

fn pinned(rig: &Rig) -> Vec<u64> {
    rig.core.state.pins.ranges(FIRST, 0..u64::MAX).flatten().collect()
}

#[test]
fn everything_waits_for_the_first_group_and_goes_once_it_is_taken() {
    let mut rig = keeping(false);
    rig.remove_group(GROUP);
    rig.send(0, &["a", "b", "c"]);
    rig.expire_before(0, 2);
    rig.set_group(stored::Group { subscriptions: Vec::new(), ..group(OTHER, false) });
    assert_eq!(pinned(&rig), [0, 1]);
    rig.assert_state_can_be_saved();
    rig.set_group(group(GROUP, false));
    assert_eq!(rig.lag(), (3, 0, 0));
    rig.open(1, 1);
    assert_eq!(rig.take_all(GROUP, 1), ["a", "b", "c"]);
    assert!(pinned(&rig).is_empty());
}

#[test]
fn a_message_stays_until_every_group_has_taken_it_and_cursors_find_it() {
    let mut rig = keeping(false);
    rig.bind(OTHER, &["b"]);
    rig.send_tagged(0, &["a/0", "b/1", "a/2", "a/3", "a/4"]);
    rig.ack(1, 0, 0..3);
    rig.expire_before(0, 4);
    assert_eq!((pinned(&rig), rig.lag()), (vec![1, 3], (2, 0, 0)));
    assert_eq!(rig.read_all(FIRST, 0, Expired::Skip(None)), ["b/1", "a/3", "a/4"]);
    let commit = Operation::Commit { group: GROUP, queue: FIRST, offset: QueueOffset(5) };
    assert_eq!(rig.ask(PRODUCER, commit), Ok(Outcome::Done));
    assert_eq!(pinned(&rig), [1]);
    rig.open_in(OTHER, 2, ALL);
    assert_eq!(rig.take_all(OTHER, 2), ["b/1"]);
    assert!(pinned(&rig).is_empty());
}

#[test]
fn the_next_group_of_a_point_to_point_topic_gets_only_what_the_last_left() {
    let mut rig = keeping(true);
    rig.send(0, &["a", "b", "c", "d"]);
    rig.expire_before(0, 2);
    rig.ack(1, 0, 0..1);
    rig.ack(1, 0, 2..3);
    rig.remove_group(GROUP);
    rig.set_group(group(OTHER, false));
    rig.open_in(OTHER, 2, ALL);
    assert_eq!(rig.take_all(OTHER, 2), ["b", "d"]);
    assert!(pinned(&rig).is_empty());
}

#[test]
fn so_does_one_that_comes_in_the_same_change_that_ends_the_last() {
    let mut rig = keeping(true);
    rig.send(0, &["a", "b", "c"]);
    rig.ack(1, 0, 0..2);
    let (groups, removed_groups) = (vec![group(OTHER, false)], vec![GROUP.0]);
    rig.catalog(stored::CatalogChange { groups, removed_groups, ..Default::default() });
    rig.open_in(OTHER, 2, ALL);
    assert_eq!(rig.take_all(OTHER, 2), ["c"]);
    assert!(pinned(&rig).is_empty());
}
