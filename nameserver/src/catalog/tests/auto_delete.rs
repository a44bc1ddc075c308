use apogeemq_protocol::wire::Usage;

use super::bindings::{bind, direct, unbind};
use super::group_settings::{create_with, update};
use super::topic_settings::declare;
use super::*;

/// What the master of `set` says of the topic or group `name`.
fn report(catalog: &Catalog, set: &str, name: &str, vacant_at: Option<u64>) -> Action {
    let id = catalog.topic(name).map_or_else(|| catalog.groups[name].id, |topic| topic.id);
    let usage = Usage { id, name: name.into(), vacant_at, epoch: catalog.sets[set].view.epoch };
    Action::NoteUsage(UsageReport { process: (&broker(set)).into(), usage })
}

#[test]
fn a_group_goes_once_all_its_sets_agree_and_no_late_report_counts() {
    let mut catalog = with_sets(&["a", "b", "c"]);
    catalog.must(create("t", 1, &["a", "b"]));
    catalog.must(create_with(|s| s.auto_delete = true));
    catalog.must(subscribe("g", "t", Start::First));
    catalog.ignores(report(&catalog, "c", "g", Some(0)));
    catalog.must(report(&catalog, "a", "g", Some(0)));
    catalog.must(report(&catalog, "a", "g", None));
    catalog.ignores(report(&catalog, "a", "g", Some(0)));
    catalog.must(report(&catalog, "b", "g", Some(1)));
    let vacancies = &catalog.groups["g"].tenancy.as_ref().unwrap().vacancies;
    assert_eq!(Vec::from_iter(vacancies.iter().map(|it| &it.set)), ["b"]);
    let mut topicless = catalog.clone();
    topicless.must(Action::DeleteTopic("t".into()));
    topicless.ignores(report(&catalog, "a", "g", Some(1)));

    let mut kept = catalog.clone();
    kept.must(update(|u| u.auto_delete = Some(false)));
    kept.ignores(report(&catalog, "a", "g", Some(1)));
    let mut deposed = catalog.clone();
    deposed.must(judge(&broker("a"), false));
    deposed.ignores(report(&catalog, "a", "g", Some(1)));

    catalog.must(report(&catalog, "a", "g", Some(1)));
    assert!(catalog.group("g").is_none() && catalog.topic("%DLQ%g").is_none());
}

#[test]
fn a_topic_stays_while_a_group_has_a_binding_to_it() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(declare(|s| s.auto_delete = true));
    assert_eq!(catalog.topics["t"].tenancy, None);
    catalog.must(bind("g", &[direct("k")]));
    catalog.ignores(report(&catalog, "a", "t", Some(1)));
    catalog.must(unbind("g", &[direct("k")]));
    catalog.must(report(&catalog, "a", "t", Some(1)));

    // A new binding outdates what the masters have said.
    catalog.must(bind("g", &[direct("k")]));
    catalog.must(unbind("g", &[direct("k")]));
    catalog.ignores(report(&catalog, "b", "t", Some(1)));
    catalog.must(report(&catalog, "b", "t", Some(2)));
    catalog.must(report(&catalog, "a", "t", Some(2)));
    assert!(catalog.topic("t").is_none() && catalog.groups["g"].subscriptions.is_empty());
}

#[test]
fn a_masters_word_ends_with_its_epoch() {
    for name in ["g", "t"] {
        let mut catalog = with_sets(&["a", "b"]);
        catalog.must(declare(|s| s.auto_delete = true));
        catalog.must(create_with(|s| s.auto_delete = true));
        catalog.must(bind("g", &[direct("k")]));
        catalog.must(unbind("g", &[direct("k")]));
        let vote = |catalog: &Catalog, set| report(catalog, set, name, Some((name == "t").into()));
        let exists = |catalog: &Catalog| catalog.group("g").and(catalog.topic("t")).is_some();
        let earlier = vote(&catalog, "a");
        catalog.must(earlier.clone());
        catalog.must(judge(&broker("a"), false));
        let mut masterless = catalog.clone();
        masterless.must(vote(&catalog, "b"));
        assert!(exists(&masterless), "{name}");

        catalog.must(judge(&broker("a"), true));
        catalog.must(vote(&catalog, "b"));
        catalog.ignores(earlier);
        assert!(exists(&catalog), "{name}");
        catalog.must(vote(&catalog, "a"));
        assert!(!exists(&catalog), "{name}");
    }
}
