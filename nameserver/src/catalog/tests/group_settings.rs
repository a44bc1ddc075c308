use apogeemq_protocol::wire::update_group::RetryLimit;
use apogeemq_protocol::wire::{
    CreateUnnamedGroup, GroupSettings, Order, RetryDelays, Sharing, UpdateGroup,
};

use super::*;

const DAY_MS: u64 = 24 * 3600 * 1000;

pub fn create_with(edit: impl FnOnce(&mut GroupSettings)) -> Action {
    let mut request = CreateGroup { name: "g".into(), settings: None };
    edit(request.settings.insert(GroupSettings::default()));
    Action::CreateGroup(request)
}

pub fn update(edit: impl FnOnce(&mut UpdateGroup)) -> Action {
    let mut request = UpdateGroup { name: "g".into(), ..UpdateGroup::default() };
    edit(&mut request);
    Action::UpdateGroup(request)
}

pub fn join(topic: &str, edit: impl FnOnce(&mut Subscribe)) -> Action {
    let mut request = Subscribe { group: "g".into(), topic: topic.into(), ..Subscribe::default() };
    edit(&mut request);
    Action::Subscribe(request)
}

fn settings(catalog: &Catalog) -> GroupSettings {
    catalog.groups["g"].settings.clone().unwrap()
}

#[test]
fn creating_again_names_the_setting_that_differs() {
    let mut catalog = with_sets(&[]);
    catalog.must(create_with(|s| s.max_retries = Some(3)));
    catalog.ignores(create_with(|s| s.max_retries = Some(3)));
    catalog.ignores(create_group("g"));
    let words = "a retry limit of 3, not the default retry limit; `apogee group update`";
    catalog.refuses(create_with(|_| {}), RefusalCode::Conflict, words);
}

#[test]
fn an_update_changes_only_what_it_gives() {
    let mut catalog = with_sets(&["a"]);
    catalog.refuses(update(|_| {}), RefusalCode::UnknownGroup, "no group \"g\"");
    catalog.must(join("t", |_| {}));
    catalog.ignores(update(|_| {}));
    catalog.must(update(|u| u.retry_limit = Some(RetryLimit::MaxRetries(0))));
    catalog.must(update(|u| u.retry_delays = Some(RetryDelays { ms: vec![0, 366 * DAY_MS] })));
    catalog.must(update(|u| u.consume_timeout_ms = Some(100)));
    catalog.ignores(update(|u| u.retry_limit = Some(RetryLimit::DefaultMaxRetries(false))));
    let GroupSettings { max_retries, retry_delays_ms, consume_timeout_ms, .. } = settings(&catalog);
    assert_eq!((max_retries, retry_delays_ms.len(), consume_timeout_ms), (Some(0), 2, 100));

    catalog.must(update(|u| {
        u.retry_limit = Some(RetryLimit::DefaultMaxRetries(true));
        (u.retry_delays, u.consume_timeout_ms) = (Some(RetryDelays::default()), Some(0));
    }));
    assert_eq!(settings(&catalog), GroupSettings::default());
}

#[test]
fn sharing_and_order_are_fixed_by_the_first_subscription() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(create_with(|s| s.set_order(Order::Queue)));
    catalog.must(update(|u| u.set_order(Order::Key)));
    catalog.must(join("t", |s| s.set_sharing(Sharing::Broadcasting)));
    let fixed = settings(&catalog);
    assert_eq!((fixed.sharing(), fixed.order()), (Sharing::Broadcasting, Order::Key));
    catalog.ignores(join("t", |s| s.set_order(Order::Key)));
    catalog.ignores(update(|u| u.set_sharing(Sharing::Broadcasting)));

    let words = "order by key, not unordered delivery, and that cannot change; use another group";
    for topic in ["t", "u"] {
        catalog.refuses(join(topic, |s| s.set_order(Order::None)), RefusalCode::Conflict, words);
    }
    catalog.must(Action::DeleteTopic("t".into()));
    for action in [update(|u| u.set_sharing(Sharing::Clustering)), create_with(|_| {})] {
        catalog.refuses(action, RefusalCode::Conflict, "with broadcasting, not clustering, and");
    }
}

#[test]
fn settings_that_are_out_of_range_are_refused() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(create_group("g"));
    for (action, words) in [
        (create_with(|s| s.sharing = 2), "sharing 2 is not known"),
        (update(|u| u.order = Some(3)), "order 3 is not known"),
        (join("t", |s| s.sharing = Some(-1)), "sharing -1 is not known"),
        (create_with(|s| s.retry_delays_ms = vec![1; 65]), "65 retry delays but the limit is 64"),
        (update(|u| u.retry_delays = Some(RetryDelays { ms: vec![366 * DAY_MS + 1] })), "366 days"),
        (create_with(|s| s.consume_timeout_ms = 99), "99 ms but must be from 100 ms to 24 hours"),
        (update(|u| u.consume_timeout_ms = Some(DAY_MS + 1)), "86400001 ms but must be"),
    ] {
        catalog.refuses(action, RefusalCode::Invalid, words);
    }
}

#[test]
fn an_exclusive_group_keeps_each_of_its_topics_on_one_set() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("wide", 1, &[]));
    catalog.must(create("narrow", 1, &["a"]));
    catalog.must(subscribe("other", "narrow", Start::First));
    catalog.must(join("t", |s| s.exclusive = Some(true)));
    assert_eq!(catalog.shares("t"), [("b", 8)]);
    catalog.must(grow("t", 9, &[], false));
    for (action, words) in [
        (join("wide", |_| {}), "\"wide\" is on 2"),
        (join("%DLQ%other", |_| {}), "follows its group"),
        (grow("t", 0, &["a"], false), "must stay on one broker set"),
        (subscribe("g", "t", Start::Open), "is exclusive, which RocketMQ's clients"),
        (update(|u| u.exclusive = Some(false)), "an exclusive consumer, not shared consumption"),
        (create_with(|s| (s.exclusive, s.auto_delete) = (true, true)), "not auto-delete on"),
    ] {
        catalog.refuses(action, RefusalCode::Conflict, words);
    }
    let both = create_with(|s| (s.exclusive, s.sharing) = (true, Sharing::Broadcasting.into()));
    catalog.refuses(both, RefusalCode::Invalid, "exclusive and broadcast");
}

#[test]
fn a_name_is_made_once_for_a_request_and_never_again() {
    let mut catalog = with_sets(&[]);
    let ask = |token| Action::CreateUnnamedGroup(CreateUnnamedGroup { token, settings: None });
    catalog.must(ask(2));
    catalog.must(ask(1));
    catalog.ignores(ask(1));
    let name = catalog.made_group(1).unwrap().name.clone();
    assert_eq!((&*name, catalog.groups.len()), ("gen-0000000000000001-2", 2));
    catalog.must(Action::DeleteGroup(name.clone()));
    catalog.must(ask(1));
    assert_ne!(catalog.made_group(1).unwrap().name, name);
}
