use apogeemq_protocol::wire::binding::Kind;
use apogeemq_protocol::wire::{Bind, Binding, Header, Headers, Unbind};

use super::*;

pub fn direct(key: &str) -> Binding {
    Binding { kind: Some(Kind::Direct(key.into())) }
}

pub fn bind(group: &str, bindings: &[Binding]) -> Action {
    Action::Bind(Bind { group: group.into(), topic: "t".into(), bindings: bindings.into() })
}

pub fn unbind(group: &str, bindings: &[Binding]) -> Action {
    Action::Unbind(Unbind { group: group.into(), topic: "t".into(), bindings: bindings.into() })
}

fn headers(names: &[&str]) -> Binding {
    let headers = names.iter().map(|&name| Header { name: name.into(), value: None }).collect();
    Binding { kind: Some(Kind::Headers(Headers { any: false, headers })) }
}

#[test]
fn bindings_are_a_set_and_their_subscription_outlasts_them() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(bind("g", &[direct("x"), headers(&["b", "a"]), direct("x")]));
    catalog.ignores(bind("g", &[headers(&["a", "b", "a"]), direct("x")]));
    catalog.ignores(unbind("g", &[direct("y")]));
    catalog.ignores(subscribe("g", "t", Start::First));
    let subscription = &catalog.groups["g"].subscriptions[0];
    assert_eq!(subscription.bindings, [direct("x"), headers(&["a", "b"])]);
    assert_eq!((subscription.bound, subscription.start()), (true, Start::Last));

    catalog.must(unbind("g", &[headers(&["b", "a"]), direct("x")]));
    let subscription = &catalog.groups["g"].subscriptions[0];
    assert!(subscription.bound && subscription.bindings.is_empty());
    assert_eq!(Catalog::from_image(&catalog.to_image()).unwrap(), catalog);
}

#[test]
fn plain_and_bound_subscriptions_do_not_mix() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(subscribe("plain", "t", Start::First));
    for action in [bind("plain", &[direct("x")]), unbind("plain", &[direct("x")])] {
        catalog.refuses(action, RefusalCode::Conflict, "bind another group");
    }
    catalog.must(create_group("g"));
    catalog.refuses(unbind("g", &[]), RefusalCode::UnknownGroup, "never bound");
    catalog.must(bind("g", &[direct("x")]));
    catalog.refuses(subscribe("g", "t", Start::Open), RefusalCode::Conflict, "RocketMQ's clients");
}

#[test]
fn binding_creates_only_what_a_first_use_may() {
    let mut catalog = with_sets(&["manual"]);
    catalog.refuses(bind("g", &[]), RefusalCode::UnknownTopic, "no topic");
    catalog.must(create("t", 1, &[]));
    catalog.refuses(bind("g", &[]), RefusalCode::UnknownGroup, "does not create groups");
}

#[test]
fn bindings_are_limited_in_number_and_size() {
    let mut catalog = with_sets(&["a"]);
    catalog.refuses(bind("g", &[Binding::default()]), RefusalCode::Invalid, "not known");
    catalog.refuses(bind("g", &[headers(&[])]), RefusalCode::Invalid, "needs 1 to 32");
    catalog.must(bind("g", &Vec::from_iter((0..4096).map(|n| direct(&n.to_string())))));
    catalog.refuses(bind("g", &[direct("x")]), RefusalCode::OverLimit, "4097 bindings");
    let large = Vec::from_iter((0..2100).map(|n| headers(&[&format!("{n:01000}")])));
    catalog.refuses(bind("h", &large), RefusalCode::OverLimit, "the limit is 2097152");
}
