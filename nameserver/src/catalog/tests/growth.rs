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
