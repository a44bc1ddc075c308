use apogeemq_protocol::wire::SetFilter;

use super::super::shares::keyed_queues;
use super::*;

fn join(group: &str, topic: &str) -> Action {
    subscribe(group, topic, Start::First)
}

impl Catalog {
    /// What brokers and producers rely on, whatever has happened.
    pub(super) fn assert_queues_are_in_place(&self) {
        let by_id = |id| self.topics.values().find(|topic| topic.id == id).unwrap();
        for topic in self.topics.values() {
            assert_eq!(self.sets_of(topic).count(), topic.shares.len());
            assert!(topic.group_id != 0 || topic.shares.iter().any(|s| keyed_queues(s) > 0));
        }
        let subscribed = || self.groups.values().filter(|group| group.retry_queues > 0);
        assert_eq!(self.group_topics, 2 * subscribed().count());
        for group in subscribed() {
            let (retry, dead) = (by_id(group.retry_topic_id), by_id(group.dead_topic_id));
            assert_eq!((retry.group_id, dead.group_id), (group.id, group.id));
            assert_eq!(retry.shares, dead.shares);
            assert!(retry.shares.iter().all(|share| share.queues == group.retry_queues));
            assert!(group.subscriptions.is_sorted_by(|a, b| a.retry_queue < b.retry_queue));
            for subscription in &group.subscriptions {
                assert!(subscription.retry_queue < group.retry_queues);
                for share in &by_id(subscription.topic_id).shares {
                    assert!(retry.shares.iter().any(|own| own.set == share.set));
                }
            }
        }
    }

    fn retry_queues(&self, group: &str) -> Vec<u32> {
        self.groups[group].subscriptions.iter().map(|s| s.retry_queue).collect()
    }
}

#[test]
fn they_come_with_the_first_subscription_and_before_its_group() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(create("t", 0, &[]));
    catalog.must(create_group("g"));
    assert_eq!(catalog.topics.len(), 1);
    let set_filter = SetFilter { group: "g".into(), topic: "t".into(), ..SetFilter::default() };
    let changes = catalog.run(&command(Action::SetFilter(set_filter))).unwrap();
    let [Change::Topic(retry), Change::Topic(dead), Change::Group(group)] = &changes[..] else {
        panic!("{changes:?}");
    };
    assert_eq!((&*retry.name, &*dead.name), ("%RETRY%g", "%DLQ%g"));
    assert_eq!((retry.id, dead.id), (group.retry_topic_id, group.dead_topic_id));
    catalog.assert_queues_are_in_place();
}

#[test]
fn each_subscription_has_a_queue_that_outlives_it() {
    let mut catalog = with_sets(&["a", "b"]);
    for (topic, set) in [("t", "b"), ("u", "a")] {
        catalog.must(create(topic, 4, &[set]));
        catalog.must(join("g", topic));
    }
    catalog.must(Action::DeleteTopic("u".into()));
    assert_eq!(catalog.shares("%DLQ%g"), [("b", 2), ("a", 2)]);
    catalog.must(join("g", "u"));
    assert_eq!(catalog.shares("%RETRY%g"), [("b", 3), ("a", 3)]);
    assert_eq!(catalog.retry_queues("g"), [0, 2]);

    for _ in 3..1024 {
        catalog.must(Action::DeleteTopic("u".into()));
        catalog.must(join("g", "u"));
    }
    assert_eq!(catalog.retry_queues("g"), [0, 1023]);
    catalog.ignores(join("g", "u"));
    catalog.refuses(join("g", "v"), RefusalCode::OverLimit, "has made 1024 subscriptions");
}

#[test]
fn a_new_set_spreads_around_a_ring_of_groups_that_take_dead_letters() {
    let mut catalog = with_sets(&["a", "b", "c"]);
    catalog.must(create("t", 1, &["a"]));
    catalog.must(create("u", 1, &["c"]));
    for (group, topic) in [("g", "t"), ("h", "%DLQ%g"), ("i", "%DLQ%h"), ("g", "%DLQ%i")] {
        catalog.must(join(group, topic));
    }
    catalog.must(grow("t", 0, &["b"], false));
    assert_eq!(catalog.shares("%RETRY%i"), [("a", 1), ("b", 1)]);
    catalog.must(join("i", "u"));
    assert_eq!(catalog.shares("%RETRY%h"), [("a", 1), ("b", 1), ("c", 1)]);
    assert_eq!(catalog.shares("%DLQ%i"), [("a", 2), ("b", 2), ("c", 2)]);
    catalog.assert_queues_are_in_place();

    catalog.must(Action::DeleteGroup("i".into()));
    assert_eq!((catalog.topic("%RETRY%i"), catalog.topic("%DLQ%i")), (None, None));
    assert_eq!(catalog.retry_queues("g"), [0]);
}

#[test]
fn their_names_are_reserved() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(join("g", "t"));
    for name in ["%RETRY%g", "%DLQ%g", "%DLQ%nobody", "%RETRY%"] {
        for action in
            [create(name, 0, &[]), grow(name, 9, &[], false), Action::DeleteTopic(name.into())]
        {
            catalog.refuses(action, RefusalCode::Invalid, "are reserved");
        }
    }
    catalog.ignores(Action::UseTopic("%DLQ%g".into()));
    for action in [Action::UseTopic("%DLQ%h".into()), join("g", "%DLQ%h")] {
        catalog.refuses(action, RefusalCode::UnknownTopic, "when group \"h\" first subscribes");
    }
    catalog.refuses(join("h", "%RETRY%g"), RefusalCode::Invalid, "no group may subscribe");
    catalog.refuses(join("g", "%DLQ%g"), RefusalCode::Invalid, "its own dead letters");
}

#[test]
fn the_name_of_the_half_topic_is_reserved() {
    let (catalog, name) = (with_sets(&["a"]), "RMQ_SYS_TRANS_HALF_TOPIC");
    for action in [create(name, 0, &[]), Action::UseTopic(name.into()), join("g", name)] {
        catalog.refuses(action, RefusalCode::Invalid, "is reserved");
    }
}

#[test]
fn they_do_not_count_as_topics() {
    let (mut catalog, limits) = (with_sets(&["a"]), Limits { topics: 2, ..ROOMY });
    for action in [join("g", "t"), join("g", "u"), join("h", "u")] {
        catalog.run(&Command { limits, action: Some(action) }).unwrap();
    }
    assert_eq!(catalog.topics.len(), 6);
}

#[test]
fn a_dead_set_that_only_they_are_on_goes_by_request_or_with_the_group() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("t", 1, &["a"]));
    catalog.must(join("g", "t"));
    catalog.lose_broker("a");
    catalog.must(Action::DeleteTopic("t".into()));
    assert_eq!(catalog.route("%DLQ%g").unwrap().sets[0].name, "a");

    for action in [Action::DeleteGroup("g".into()), give_up("a")] {
        let mut catalog = catalog.clone();
        catalog.must(action);
        assert_eq!(catalog.sets.keys().collect::<Vec<_>>(), ["b"]);
    }
    catalog.must(give_up("a"));
    let mut catalog = Catalog::from_image(&catalog.to_image()).unwrap();
    catalog.must(join("g", "t"));
    assert_eq!((catalog.shares("%DLQ%g"), catalog.retry_queues("g")), (vec![("b", 2)], vec![1]));
}

#[test]
fn they_cannot_take_the_catalog_past_its_size() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("t", 1, &["a"]));
    (0..20).for_each(|number| catalog.must(join(&format!("g{number}"), "t")));
    catalog.bytes = MAX_BYTES - 100;
    catalog.must(grow("t", 2, &[], false));
    catalog.refuses(grow("t", 2, &["b"], false), RefusalCode::OverLimit, "bytes but the limit");
}
