mod auto_delete;
mod bindings;
mod elections;
mod group_settings;
mod group_topics;
mod growth;
mod nameservers;
mod recovery;
mod released;
mod retirement;
mod topic_settings;

use apogeemq_protocol::wire::remove_set::Grounds;
use apogeemq_protocol::wire::{
    CreateGroup, CreateTopic, GrowTopic, Register, RemoveBroker, RemoveSet, SetSettings, Start,
    Subscribe,
};

use super::*;

const CLUSTER_ID: u64 = 0xC1;
const ROOMY: Limits =
    Limits { topics: 9999, groups: 9999, subscriptions: 9999, brokers: 9999, queues: 0 };

pub fn command(action: Action) -> Command {
    Command { limits: ROOMY, action: Some(action) }
}

/// A founded cluster with one live broker in each of `sets`.
pub fn with_sets(sets: &[&str]) -> Catalog {
    let mut catalog = Catalog::new([(1, "ns:1".into())].into());
    catalog.must(Action::Found(Found { cluster_id: CLUSTER_ID, ..Found::default() }));
    sets.iter().for_each(|set| catalog.must(register(broker(set), None)));
    catalog
}

impl Catalog {
    #[track_caller]
    fn must(&mut self, action: Action) {
        self.run(&command(action)).unwrap();
    }

    #[track_caller]
    fn ignores(&self, action: Action) {
        assert_eq!(self.plan(&command(action)), Ok(Vec::new()));
    }

    #[track_caller]
    fn refuses(&self, action: Action, code: RefusalCode, words: &str) {
        let refusal = self.plan(&command(action)).unwrap_err();
        assert!(refusal.code() == code && refusal.reason.contains(words), "{refusal:?}");
    }

    fn shares(&self, topic: &str) -> Vec<(&str, u32)> {
        self.topics[topic].shares.iter().map(|share| (&*share.set, share.queues)).collect()
    }

    fn lose_broker(&mut self, set: &str) {
        self.must(judge(&broker(set), false));
        self.must(remove(set));
    }

    fn epoch_and_master(&self, set: &str) -> (u64, Option<&str>) {
        (self.sets[set].view.epoch, self.sets[set].view.master_address())
    }
}

/// A broker of a set whose name begins with "manual" creates nothing on first use.
fn broker(set: &str) -> Register {
    let auto = !set.starts_with("manual");
    let settings = SetSettings {
        auto_create_topics: auto,
        auto_create_groups: auto,
        default_queues: 8,
        ..SetSettings::default()
    };
    let (set, address, settings) = (set.into(), format!("{set}:1"), Some(settings));
    Register { set, address, store_id: 7, incarnation: 1, settings, ..Register::default() }
}

fn register(request: Register, replaces: Option<u64>) -> Action {
    Action::Register(Registration { request, replaces })
}

fn judge(request: &Register, alive: bool) -> Action {
    Action::Judge(Verdict { process: request.into(), alive })
}

fn remove(set: &str) -> Action {
    Action::RemoveBroker(RemoveBroker { set: set.into(), broker_id: 0, force: true })
}

fn give_up(set: &str) -> Action {
    Action::RemoveSet(RemoveSet { set: set.into(), grounds: Some(Grounds::Force(true)) })
}

fn create(name: &str, queues: u32, sets: &[&str]) -> Action {
    let sets = sets.iter().map(|set| set.to_string()).collect();
    Action::CreateTopic(CreateTopic { name: name.into(), queues, sets, settings: None })
}

fn grow(name: &str, queues: u32, add_sets: &[&str], move_keys: bool) -> Action {
    let add_sets = add_sets.iter().map(|set| set.to_string()).collect();
    Action::GrowTopic(GrowTopic { name: name.into(), queues, add_sets, move_keys })
}

pub fn create_group(name: &str) -> Action {
    Action::CreateGroup(CreateGroup { name: name.into(), settings: None })
}

fn subscribe(group: &str, topic: &str, start: Start) -> Action {
    Action::Subscribe(Subscribe {
        group: group.into(),
        topic: topic.into(),
        start: start.into(),
        ..Subscribe::default()
    })
}

#[test]
fn the_first_founding_holds() {
    with_sets(&[]).ignores(Action::Found(Found { cluster_id: 2, ..Found::default() }));
}

#[test]
fn a_topic_goes_on_every_set_with_a_broker_or_on_those_named() {
    with_sets(&[]).refuses(
        create("t", 0, &[]),
        RefusalCode::Unavailable,
        "no broker has registered",
    );
    let mut catalog = with_sets(&["c", "a", "manual"]);
    catalog.must(judge(&broker("c"), false));
    catalog.must(create("all", 0, &[]));
    catalog.must(create("some", 2, &["c", "a", "c"]));
    catalog.must(Action::UseTopic("used".into()));
    assert_eq!(catalog.shares("all"), [("a", 8), ("c", 8), ("manual", 8)]);
    assert_eq!(catalog.shares("some"), [("a", 2), ("c", 2)]);
    assert_eq!(catalog.shares("used"), [("a", 8), ("c", 8)]);

    catalog.ignores(create("some", 2, &["a", "c"]));
    catalog.ignores(create("some", 0, &[]));
    catalog.refuses(create("some", 3, &[]), RefusalCode::Conflict, "2 queues on set \"a\", not 3");
    catalog.refuses(create("some", 2, &["a"]), RefusalCode::Conflict, "other sets");
    catalog.refuses(create("t", 2, &["b"]), RefusalCode::Conflict, "no broker of set \"b\"");
    catalog.refuses(create("t", 1025, &[]), RefusalCode::OverLimit, "the limit is 1024");
    catalog.refuses(create("a b", 1, &[]), RefusalCode::Invalid, "contains ' '");
}

#[test]
fn subscribing_creates_all_that_is_missing_or_nothing() {
    let mut catalog = with_sets(&["a", "manual"]);
    catalog.must(subscribe("g", "used", Start::Last));
    catalog.ignores(subscribe("g", "used", Start::First));
    assert_eq!((catalog.topics["used"].id, catalog.groups["g"].id), (1, 2));
    assert_eq!(catalog.groups["g"].subscriptions[0].start(), Start::Last);

    catalog.must(create("all", 0, &[]));
    catalog.refuses(subscribe("new", "all", Start::First), RefusalCode::UnknownGroup, "\"manual\"");
    catalog.must(subscribe("g", "all", Start::First));
    with_sets(&["manual"]).refuses(
        subscribe("g", "t", Start::First),
        RefusalCode::UnknownTopic,
        "",
    );
}

#[test]
fn deleting_takes_the_subscriptions_and_never_frees_an_id() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(subscribe("g", "gone", Start::First));
    catalog.must(subscribe("g", "kept", Start::First));
    catalog.must(Action::DeleteTopic("gone".into()));
    let subscribed: Vec<_> = catalog.groups["g"].subscriptions.iter().map(|s| s.topic_id).collect();
    assert_eq!(subscribed, [5]);
    catalog.must(Action::DeleteGroup("g".into()));
    catalog.must(Action::DeleteTopic("kept".into()));
    catalog.refuses(Action::DeleteGroup("g".into()), RefusalCode::UnknownGroup, "no group \"g\"");
    catalog.refuses(Action::DeleteTopic("kept".into()), RefusalCode::UnknownTopic, "no topic");

    let mut catalog = Catalog::from_image(&catalog.to_image()).unwrap();
    catalog.must(subscribe("g", "gone", Start::First));
    assert_eq!((catalog.topics["gone"].id, catalog.groups["g"].id), (6, 7));
}

#[test]
fn each_cap_gives_its_limit_and_the_count() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(subscribe("g", "t", Start::First));
    catalog.must(create_group("idle"));
    let limits = Limits { topics: 1, groups: 2, subscriptions: 1, brokers: 1, ..ROOMY };
    let plan = |action| catalog.plan(&Command { limits, action: Some(action) });
    for (action, words) in [
        (create("u", 0, &[]), "2 topics but the limit is 1"),
        (create_group("h"), "3 groups but the limit is 2"),
        (subscribe("idle", "t", Start::First), "2 subscriptions but the limit is 1"),
        (register(broker("b"), None), "2 brokers but the limit is 1"),
    ] {
        let refusal = plan(action).unwrap_err();
        assert!(
            refusal.code() == RefusalCode::OverLimit && refusal.reason.contains(words),
            "{refusal}"
        );
    }
    assert!(plan(register(Register { incarnation: 2, ..broker("a") }, Some(1))).is_ok());
}

#[test]
fn each_incarnation_gets_one_epoch_and_a_late_one_displaces_nobody() {
    let mut catalog = with_sets(&["a"]);
    catalog.ignores(register(broker("a"), None));
    let second = Register { incarnation: 2, address: "new:1".into(), ..broker("a") };
    catalog.must(register(second, Some(1)));
    assert_eq!(catalog.epoch_and_master("a"), (2, Some("new:1")));
    catalog.must(register(Register { incarnation: 3, log_epoch: 40, ..broker("a") }, Some(2)));
    assert_eq!(catalog.epoch_and_master("a"), (41, Some("a:1")));

    catalog.refuses(register(broker("a"), Some(3)), RefusalCode::Conflict, "replaced by a later");
    catalog.refuses(judge(&broker("a"), false), RefusalCode::Conflict, "replaced by a later");
    let overtaken = register(Register { incarnation: 9, ..broker("a") }, Some(2));
    catalog.refuses(overtaken, RefusalCode::Unavailable, "registered meanwhile");
}

#[test]
fn a_broker_that_does_not_belong_is_told_why() {
    let catalog = with_sets(&["a"]);
    for (request, words) in [
        (Register { cluster_id: 5, ..broker("a") }, "have lost their data"),
        (
            Register { store_id: 8, ..broker("a") },
            "`apogee broker remove a 0 --force` once it is down",
        ),
        (Register { address: "a:1".into(), ..broker("b") }, "in use by broker 0 of set \"a\""),
    ] {
        catalog.refuses(register(request, None), RefusalCode::Conflict, words);
    }
    for request in [
        Register { address: "nowhere".into(), ..broker("b") },
        Register { log_epoch: u64::MAX, ..broker("b") },
        Register { settings: None, ..broker("b") },
        Register { standing: 9, ..broker("b") },
    ] {
        catalog.refuses(register(request, None), RefusalCode::Invalid, "");
    }
}

#[test]
fn a_set_takes_delay_levels_that_are_within_the_limits() {
    let with_levels = |delay_levels_ms: Vec<u64>| {
        let settings = broker("a").settings.map(|rest| SetSettings { delay_levels_ms, ..rest });
        register(Register { settings, ..broker("a") }, None)
    };
    let mut catalog = with_sets(&[]);
    catalog.refuses(with_levels(vec![1; 65]), RefusalCode::Invalid, "65 delay levels");
    catalog.refuses(with_levels(vec![1, u64::MAX]), RefusalCode::Invalid, "366 days");
    catalog.must(with_levels(vec![100, 5000]));
    assert_eq!(catalog.sets["a"].view.settings.as_ref().unwrap().delay_levels_ms, [100, 5000]);
}

#[test]
fn a_dead_broker_returns_in_a_new_epoch_unless_its_address_was_taken() {
    let mut catalog = with_sets(&["a"]);
    catalog.must(judge(&broker("a"), false));
    assert_eq!(catalog.epoch_and_master("a"), (1, None));
    catalog.must(judge(&broker("a"), true));
    assert_eq!(catalog.epoch_and_master("a"), (2, Some("a:1")));

    catalog.must(judge(&broker("a"), false));
    catalog.must(register(Register { address: "a:1".into(), ..broker("b") }, None));
    catalog.refuses(judge(&broker("a"), true), RefusalCode::Conflict, "in use");
}

#[test]
fn a_set_outlives_its_broker_for_as_long_as_a_topic_needs_it() {
    let mut catalog = with_sets(&["a", "b"]);
    catalog.must(create("t", 0, &["a"]));
    catalog.refuses(remove("a"), RefusalCode::Conflict, "is alive at a:1");
    catalog.lose_broker("a");
    catalog.lose_broker("b");
    assert_eq!(catalog.sets.keys().collect::<Vec<_>>(), ["a"]);
    catalog.refuses(register(broker("b"), None), RefusalCode::Conflict, "or removed");

    let mut replaced = catalog.clone();
    replaced.must(register(Register { store_id: 8, ..broker("a") }, None));
    assert_eq!(replaced.epoch_and_master("a"), (2, Some("a:1")));
    catalog.must(Action::DeleteTopic("t".into()));
    assert!(catalog.sets.is_empty());
}

#[test]
fn pages_cover_a_long_list_once() {
    let mut catalog = with_sets(&[]);
    let names: Vec<_> = (0..2500).map(|number| format!("{number:0255}")).collect();
    names.iter().for_each(|name| catalog.must(create_group(name)));
    let (mut listed, mut pages) = (Vec::<String>::new(), Vec::new());
    while pages.last() != Some(&false) {
        let page = catalog.groups_after(listed.last().map_or("", |name| name));
        listed.extend(page.groups.into_iter().map(|group| group.name));
        pages.push(page.more);
    }
    assert_eq!((listed, pages), (names, vec![true, true, false]));
}

/// An image is rebuilt from nothing, so this also checks the indexes that are kept step by step.
#[test]
fn after_any_commands_an_image_gives_the_same_catalog_and_damage_to_it_no_panic() {
    let (mut rng, mut catalog) = (fastrand::Rng::with_seed(1), with_sets(&[]));
    for _ in 0..3000 {
        let [a, b] = [(); 2].map(|()| ["a", "b", "c", "manual"][rng.usize(..4)]);
        let known =
            catalog.sets.get(a).and_then(|set| set.processes.first()).map(|p| p.incarnation);
        let start = |incarnation| Register { incarnation, ..broker(a) };
        let action = match rng.u8(..14) {
            0 => register(start(rng.u64(..)), known),
            1 => judge(&start(known.unwrap_or(0)), rng.bool()),
            2 => remove(a),
            3 => create(a, 1, &[b]),
            4 => Action::DeleteTopic(a.into()),
            5 => Action::DeleteGroup(a.into()),
            6 => give_up(a),
            7 | 8 => grow(a, rng.u32(..12), &[b], rng.bool()),
            9 | 10 => subscribe(a, &format!("%DLQ%{b}"), Start::First),
            _ => subscribe(a, b, Start::First),
        };
        let _ = catalog.run(&command(action));
        catalog.assert_queues_are_in_place();
        let mut image = catalog.to_image();
        assert_eq!(Catalog::from_image(&image).as_ref(), Some(&catalog));

        let position = image.len() - 1 - rng.usize(..image.len().min(300));
        image[position] = rng.u8(..);
        if let Some(mut damaged) = Catalog::from_image(&image) {
            let _ = damaged.run(&command(subscribe(b, a, Start::First)));
            let _ = damaged.run(&command(grow(a, 12, &[b], false)));
            let _ = damaged.run(&command(Action::DeleteGroup(a.into())));
            let _ = damaged.run(&command(Action::DeleteTopic(b.into())));
            let _ = damaged.run(&command(remove(b)));
        }
    }
    assert!(catalog.version() > 1000);
}
