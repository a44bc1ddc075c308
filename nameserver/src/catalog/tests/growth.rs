use super::*;

impl Catalog {
    fn keyless(&self, topic: &str) -> Vec<u32> {
        self.topics[topic].shares.iter().map(|share| share.keyless_queues).collect()
    }
}

#[test]
fn added_queues_take_no_keys_until_the_keys_are_moved() {
    let mut catalog = with_sets(&["a", "b", "c"]);
    catalog.must(create("t", 2, &["b"]));
    catalog.must(grow("t", 3, &[], false));
    catalog.must(grow("t", 0, &["a", "b", "a"], false));
    assert_eq!((catalog.shares("t"), catalog.keyless("t")), (vec![("b", 3), ("a", 3)], vec![1, 3]));
    catalog.must(grow("t", 5, &["c"], false));
    catalog.ignores(grow("t", 5, &["c"], false));
    assert_eq!(catalog.shares("t"), [("b", 5), ("a", 5), ("c", 5)]);
    assert_eq!(catalog.keyless("t"), [3, 5, 5]);

    catalog.must(grow("t", 0, &[], true));
    catalog.ignores(grow("t", 5, &[], true));
    assert_eq!(catalog.keyless("t"), [0, 0, 0]);
}

#[test]
fn a_topic_never_shrinks_and_grows_only_onto_sets_with_brokers() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(create("t", 4, &[]));
    catalog.refuses(grow("t", 3, &[], false), RefusalCode::Conflict, "cannot shrink to 3");
    catalog.refuses(grow("t", 1025, &[], false), RefusalCode::OverLimit, "the limit is 1024");
    catalog.refuses(grow("t", 8, &["b"], false), RefusalCode::Conflict, "no broker of set \"b\"");
    catalog.refuses(grow("t", 8, &["b c"], false), RefusalCode::Invalid, "contains ' '");
    catalog.refuses(grow("u", 8, &[], false), RefusalCode::UnknownTopic, "no topic \"u\"");
}

#[test]
fn a_grown_topic_may_be_created_again_as_it_was_or_as_it_is() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("t", 2, &["a"]));
    catalog.must(grow("t", 4, &["b"], false));
    catalog.ignores(create("t", 2, &["a"]));
    catalog.ignores(create("t", 4, &["a", "b"]));
    catalog.refuses(create("t", 3, &[]), RefusalCode::Conflict, "4 queues on set \"a\", not 3");
}

#[test]
fn keys_move_to_the_added_queues_when_their_last_set_is_removed() {
    let mut catalog = with_sets(&["a", "b", "c"]);
    catalog.must(create("t", 2, &["a"]));
    catalog.must(grow("t", 3, &["b", "c"], false));
    for (set, keyless) in [("c", vec![1, 3]), ("a", vec![0])] {
        catalog.lose_broker(set);
        catalog.must(give_up(set));
        assert_eq!(catalog.keyless("t"), keyless);
    }
}

#[test]
fn each_set_has_a_limit_on_its_queues_which_deleting_makes_room_under() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("t", 6, &["a"]));
    let plan = |catalog: &Catalog, action| {
        catalog.plan(&Command { limits: Limits { queues: 10, ..ROOMY }, action: Some(action) })
    };
    for action in [create("u", 5, &[]), grow("t", 11, &[], false)] {
        let reason = plan(&catalog, action).unwrap_err().reason;
        assert!(reason.contains("11 queues on set \"a\" but the limit is 10"), "{reason}");
    }
    for action in [create("u", 4, &[]), create("u", 10, &["b"]), grow("t", 10, &["b"], false)] {
        assert!(plan(&catalog, action).is_ok());
    }
    catalog.must(create("v", 4, &["a"]));
    catalog.must(Action::DeleteTopic("t".into()));
    assert!(plan(&catalog, create("u", 6, &[])).is_ok());
    assert!(plan(&catalog, create("u", 7, &[])).is_err());
}

#[test]
fn a_queue_counts_again_for_each_group_that_subscribes() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(create("t", 10, &["a"]));
    catalog.must(subscribe("g", "t", Start::First));
    let needs = |catalog: &Catalog, action: Action| {
        (1..100).find(|&queues| {
            let (limits, action) = (Limits { queues, ..ROOMY }, Some(action.clone()));
            catalog.plan(&Command { limits, action }).is_ok()
        })
    };
    // Each subscription also has a queue of retries and one of dead letters.
    assert_eq!(needs(&catalog, subscribe("h", "t", Start::First)), Some(3 * 10 + 4));
    assert_eq!(needs(&catalog, grow("t", 11, &[], false)), Some(2 * 11 + 2));
    // A set that is over the limit keeps what it has.
    assert_eq!(needs(&catalog, subscribe("g", "t", Start::First)), Some(1));
    assert_eq!(needs(&catalog, Action::DeleteTopic("t".into())), Some(1));
    catalog.must(Action::DeleteGroup("g".into()));
    assert_eq!(needs(&catalog, create("u", 1, &[])), Some(10 + 1));
}
