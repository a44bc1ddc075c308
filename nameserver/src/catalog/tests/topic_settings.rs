use apogeemq_protocol::wire::{Filter, PutShare, Routing, Sharing, TopicSettings, UpdateTopic};

use super::bindings::{bind, direct, unbind};
use super::group_settings::join;
use super::*;

pub fn declare(edit: impl FnOnce(&mut TopicSettings)) -> Action {
    let mut request = CreateTopic { name: "t".into(), ..CreateTopic::default() };
    edit(request.settings.insert(TopicSettings::default()));
    Action::CreateTopic(request)
}

pub fn update(edit: impl FnOnce(&mut UpdateTopic)) -> Action {
    let mut request = UpdateTopic { name: "t".into(), ..UpdateTopic::default() };
    edit(&mut request);
    Action::UpdateTopic(request)
}

#[test]
fn declaring_again_names_the_setting_that_differs() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(declare(|_| {}));
    assert_eq!(catalog.topics["t"].settings, None);
    for (action, words) in [
        (declare(|s| s.ttl_ms = 5), "no time to live, not a time to live of 5 ms"),
        (declare(|s| s.retention_ms = 6), "not a retention time of 6 ms"),
        (declare(|s| s.retention_bytes = 7), "not a retention size of 7 bytes"),
        (declare(|s| s.keep_until_taken = true), "not keep-until-taken on"),
        (declare(|s| s.point_to_point = true), "point-to-point off, not point-to-point on"),
        (declare(|s| s.set_routing(Routing::Topic)), "any routing, not topic routing"),
        (declare(|s| s.auto_delete = true), "not auto-delete on; `apogee topic update`"),
    ] {
        catalog.refuses(action, RefusalCode::Conflict, words);
    }
    catalog.must(update(|u| u.ttl_ms = Some(5)));
    catalog.ignores(declare(|s| s.ttl_ms = 5));
    catalog.ignores(create("t", 8, &[]));
}

#[test]
fn settings_outlast_changes_of_shape_and_an_update_changes_only_what_it_gives() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(declare(|s| (s.ttl_ms, s.retention_bytes) = (5, 7)));
    catalog.must(grow("t", 9, &[], false));
    let share = PutShare { topic: "t".into(), set: "a".into(), queues: 10, stock_terms: None };
    catalog.must(Action::PutShare(share));
    catalog.must(judge(&broker("b"), false));
    catalog.must(give_up("b"));
    let mut catalog = Catalog::from_image(&catalog.to_image()).unwrap();
    catalog.must(update(|u| u.ttl_ms = Some(0)));
    let expected = TopicSettings { retention_bytes: 7, ..TopicSettings::default() };
    assert_eq!(catalog.topics["t"].settings, Some(expected));
    catalog.ignores(update(|u| u.retention_bytes = Some(7)));
}

#[test]
fn settings_that_are_out_of_range_are_refused() {
    let mut catalog = with_sets(&["a"]);
    catalog.refuses(update(|_| {}), RefusalCode::UnknownTopic, "no topic");
    catalog.must(declare(|s| s.point_to_point = true));
    for (action, words) in [
        (declare(|s| s.routing = 5), "routing 5 is not known"),
        (declare(|s| s.ttl_ms = u64::MAX), "the limit is 3660 days"),
        (update(|u| u.retention_ms = Some(u64::MAX)), "the retention time is"),
        (update(|u| u.retention_bytes = Some(u64::MAX)), "the retention size is"),
        (update(|u| u.set_routing(Routing::Direct)), "has no routing"),
        (update(|u| u.name = "%DLQ%g".into()), "cannot be updated"),
    ] {
        catalog.refuses(action, RefusalCode::Invalid, words);
    }
}

#[test]
fn a_point_to_point_topic_has_one_plain_group_which_starts_at_the_first_message() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(declare(|s| s.point_to_point = true));
    let filter = Some(Filter { tags: "paid".into(), ..Filter::default() });
    for (action, words) in [
        (join("t", |s| s.set_sharing(Sharing::Broadcasting)), "would broadcast"),
        (join("t", |s| s.filter = filter), "takes no filter"),
        (bind("g", &[direct("k")]), "has no bindings"),
    ] {
        catalog.refuses(action, RefusalCode::Conflict, words);
    }
    catalog.must(subscribe("g", "t", Start::Last));
    assert_eq!(catalog.groups["g"].subscriptions[0].start(), Start::First);
    catalog.ignores(subscribe("g", "t", Start::Last));
    catalog.refuses(subscribe("h", "t", Start::First), RefusalCode::Conflict, "group \"g\" takes");
    catalog.must(Action::DeleteGroup("g".into()));
    catalog.must(subscribe("h", "t", Start::First));
}

#[test]
fn an_update_may_not_contradict_the_subscribers() {
    let mut catalog = with_sets(&["a"]);
    let (queue, fanout) = (
        || update(|u| u.point_to_point = Some(true)),
        || update(|u| u.set_routing(Routing::Fanout)),
    );
    catalog.must(bind("g", &[direct("k")]));
    catalog.refuses(queue(), RefusalCode::Conflict, "subscribes by bindings");
    catalog.refuses(fanout(), RefusalCode::Conflict, "bindings of another kind");
    catalog.must(unbind("g", &[direct("k")]));
    catalog.must(fanout());
    catalog.refuses(bind("g", &[direct("k")]), RefusalCode::Conflict, "takes no direct binding");

    catalog.must(Action::DeleteTopic("t".into()));
    catalog.must(subscribe("g", "t", Start::First));
    catalog.must(subscribe("h", "t", Start::First));
    catalog.refuses(queue(), RefusalCode::Conflict, "\"h\" is a second subscriber");
    catalog.must(Action::DeleteGroup("h".into()));
    catalog.must(queue());
}

#[test]
fn keep_until_taken_outlasts_point_to_point_unless_it_is_turned_off_too() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(declare(|s| s.point_to_point = true));
    catalog.ignores(update(|u| u.point_to_point = Some(true)));
    catalog.refuses(update(|u| u.keep_until_taken = Some(false)), RefusalCode::Invalid, "as well");
    let mut plain = catalog.clone();
    plain.must(update(|u| (u.point_to_point, u.keep_until_taken) = (Some(false), Some(false))));
    assert_eq!(plain.topics["t"].settings, None);

    catalog.must(update(|u| u.point_to_point = Some(false)));
    catalog.ignores(declare(|s| s.keep_until_taken = true));
    catalog.refuses(declare(|_| {}), RefusalCode::Conflict, "exists with keep-until-taken on");
    catalog.must(update(|u| u.point_to_point = Some(true)));
    catalog.ignores(declare(|s| s.point_to_point = true));
}
