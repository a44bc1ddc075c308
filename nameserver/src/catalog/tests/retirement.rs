use apogeemq_protocol::wire::{Drain, DrainSet, KeyGap};

use super::*;

fn drain(set: &str, drain: Drain) -> Action {
    Action::DrainSet(DrainSet { set: set.into(), drain: drain.into() })
}

fn retire(catalog: &Catalog, set: &str) -> Action {
    let grounds = Some(Grounds::EmptyAtRevision(catalog.sets[set].view.revision));
    Action::RemoveSet(RemoveSet { set: set.into(), grounds })
}

#[test]
fn a_draining_set_gets_no_new_queues() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(drain("b", Drain::Unkeyed));
    catalog.ignores(drain("b", Drain::Unkeyed));
    catalog.must(create("made", 1, &[]));
    catalog.must(Action::UseTopic("used".into()));
    assert_eq!([catalog.shares("made"), catalog.shares("used")], [[("a", 1)], [("a", 8)]]);
    catalog.refuses(create("t", 1, &["b"]), RefusalCode::Conflict, "is draining");
    catalog.refuses(grow("made", 0, &["b"], false), RefusalCode::Conflict, "is draining");
    catalog.must(drain("a", Drain::All));
    catalog.refuses(create("t", 1, &[]), RefusalCode::Unavailable, "every set is draining");
    catalog.refuses(drain("c", Drain::All), RefusalCode::Conflict, "no set \"c\"");
    let odd = Action::DrainSet(DrainSet { set: "a".into(), drain: 9 });
    catalog.refuses(odd, RefusalCode::Invalid, "9");
}

#[test]
fn a_set_goes_only_if_it_cannot_have_taken_a_send_since_it_was_found_empty() {
    let mut catalog = with_sets(&["a", "b"]);
    for stage in [Drain::Off, Drain::Unkeyed] {
        catalog.must(drain("b", stage));
        for action in [retire(&catalog, "b"), give_up("b")] {
            catalog.refuses(action, RefusalCode::Conflict, "still takes sends");
        }
    }
    catalog.must(drain("b", Drain::All));
    let overtaken = retire(&catalog, "b");
    catalog.must(drain("b", Drain::Off));
    catalog.must(drain("b", Drain::All));
    catalog.refuses(overtaken, RefusalCode::Conflict, "has changed since");
    let groundless = Action::RemoveSet(RemoveSet { set: "b".into(), grounds: None });
    catalog.refuses(groundless, RefusalCode::Invalid, "force");

    catalog.must(judge(&broker("b"), false));
    catalog.refuses(retire(&catalog, "b"), RefusalCode::Conflict, "has changed since");
    catalog.must(judge(&broker("b"), true));
    catalog.must(retire(&catalog, "b"));
    assert_eq!(catalog.sets.keys().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn the_old_brokers_stay_out_even_once_the_name_is_used_again() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(drain("a", Drain::All));
    catalog.must(retire(&catalog, "a"));
    let mut catalog = Catalog::from_image(&catalog.to_image()).unwrap();
    let start = |broker_id, log_epoch| {
        let (incarnation, address) = (5, format!("new:{}", broker_id + 1));
        register(Register { broker_id, log_epoch, incarnation, address, ..broker("a") }, None)
    };
    catalog.refuses(register(broker("a"), None), RefusalCode::Conflict, "or removed");
    catalog.refuses(start(0, 1), RefusalCode::Conflict, "was removed");
    catalog.refuses(start(1, 0), RefusalCode::Unavailable, "only a new broker 0");

    catalog.must(start(0, 0));
    assert_eq!(catalog.epoch_and_master("a"), (2, Some("new:1")));
    catalog.refuses(start(1, 1), RefusalCode::Conflict, "was removed");
    catalog.must(start(1, 0));
    catalog.must(start(2, 2));
}

#[test]
fn a_removed_set_leaves_a_gap_until_the_keys_are_spread() {
    let mut catalog = with_sets(&["a", "b", "c", "d"]);
    catalog.must(create("t", 2, &["a", "b", "c"]));
    catalog.must(grow("t", 3, &["d"], false));
    for set in ["b", "d"] {
        catalog.lose_broker(set);
        catalog.must(give_up(set));
    }
    assert_eq!(catalog.topics["t"].key_gaps, [KeyGap { first: 2, count: 2 }]);
    catalog.must(grow("t", 0, &[], true));
    assert_eq!(catalog.topics["t"].key_gaps, []);
}
