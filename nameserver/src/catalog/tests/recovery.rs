//! Rebuilding a catalog from a copy and from brokers that know different versions of it.

use apogeemq_protocol::wire::{Broker, Inventory, ReplicationMode, Standing};

use super::*;

/// What broker `id` of `set` would say, having logged `catalog`, with this log.
fn witness(catalog: &Catalog, (set, id): (&str, u32), (epoch, end): (u64, u64)) -> Inventory {
    let has_share = |topic: &&Arc<Topic>| topic.shares.iter().any(|share| share.set == set);
    let registration = Register {
        cluster_id: CLUSTER_ID,
        broker_id: id,
        address: format!("{set}{id}:1"),
        store_id: 7 + u64::from(id),
        log_epoch: epoch,
        log_end: end,
        catalog_version: catalog.version,
        ..broker(set)
    };
    Inventory {
        registration: Some(registration),
        catalog_version: catalog.version,
        topics: catalog.topics.values().filter(has_share).map(|it| Topic::clone(it)).collect(),
        groups: catalog.groups.values().map(|group| Group::clone(group)).collect(),
        ..Inventory::default()
    }
}

#[track_caller]
fn recover(copy: &Catalog, witnesses: impl IntoIterator<Item = Inventory>) -> Catalog {
    let mut evidence = Evidence::new(copy.clone());
    witnesses.into_iter().for_each(|witness| evidence.hear(witness).unwrap());
    let catalog = evidence.rebuild(1, 0).unwrap();
    assert_eq!(Catalog::from_image(&catalog.to_image()).as_ref(), Some(&catalog));
    catalog
}

/// The master of set "a", and those in sync.
#[track_caller]
fn roles(witnesses: impl IntoIterator<Item = Inventory>) -> (u32, Vec<u32>) {
    let set = &recover(&with_sets(&["a"]), witnesses).sets["a"];
    (set.view.master.unwrap(), set.in_sync().map(|broker| broker.id).collect())
}

/// Every version of a catalog with the sets "a" and "b", through random changes.
fn history(rng: &mut fastrand::Rng) -> Vec<Catalog> {
    let mut versions = vec![with_sets(&["a", "b"])];
    for _ in 0..40 {
        let (topic, group) = (["t", "u", "%DLQ%g"][rng.usize(..3)], ["g", "h"][rng.usize(..2)]);
        let set = [["a"], ["b"]][rng.usize(..2)];
        let action = match rng.u8(..8) {
            0 | 1 => create(topic, 2, &set),
            2 => grow(topic, rng.u32(2..9), &set, rng.bool()),
            3 => Action::DeleteTopic(topic.into()),
            4 => Action::DeleteGroup(group.into()),
            _ => subscribe(group, topic, Start::Last),
        };
        let mut next = versions.last().unwrap().clone();
        if next.run(&command(action)).is_ok() {
            versions.push(next);
        }
    }
    versions
}

#[test]
fn current_brokers_give_back_the_latest_catalog_whatever_the_copy_and_the_stragglers() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let versions = history(&mut rng);
        let (latest, none) = (versions.last().unwrap(), Catalog::default());
        let mut any = || &versions[rng.usize(..versions.len())];
        let current = ["a", "b"].map(|set| witness(latest, (set, 0), (1, 9)));
        let behind = ["a", "b"].map(|set| witness(any(), (set, 1), (1, 5)));
        let copy = if seed % 5 == 0 { &none } else { any() };

        let catalog = recover(copy, behind.into_iter().chain(current));
        assert_eq!((&catalog.topics, &catalog.groups), (&latest.topics, &latest.groups), "{seed}");
        assert!(catalog.last_id > latest.last_id && catalog.version > latest.version);
    }
}

#[test]
fn a_set_that_is_behind_loses_no_topic_that_still_exists_and_every_group_has_its_queues() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let versions = history(&mut rng);
        let [copy, a, b] = [(); 3].map(|()| &versions[rng.usize(..versions.len())]);
        let witnesses = [witness(a, ("a", 0), (1, 9)), witness(b, ("b", 0), (1, 9))];
        let catalog = recover(copy, witnesses.clone());

        let exists = |catalog: &Catalog, id| catalog.topics.values().any(|topic| topic.id == id);
        for topic in witnesses.iter().flat_map(|witness| &witness.topics) {
            let is_live = exists(versions.last().unwrap(), topic.id);
            assert!(!is_live || exists(&catalog, topic.id), "{seed}: {topic:?}");
        }
        for group in catalog.groups.values() {
            for subscription in &group.subscriptions {
                let topic = catalog.topics.values().find(|it| it.id == subscription.topic_id);
                let retries = catalog.shares(&format!("%RETRY%{}", group.name));
                for share in &topic.unwrap().shares {
                    assert!(retries.contains(&(&share.set, group.retry_queues)), "{seed}");
                }
            }
        }
    }
}

#[test]
fn the_master_is_whoever_can_lack_nothing() {
    let catalog = with_sets(&["a"]);
    let log = |id, log| witness(&catalog, ("a", id), log);
    assert_eq!(roles([log(0, (1, 99)), log(1, (2, 50)), log(2, (2, 60))]), (2, vec![2]));
    assert_eq!(roles([log(0, (2, 10)), log(1, (2, 60)), log(2, (2, 60))]), (1, vec![1, 2]));
    // A slave may have been asked later than its master, and a deposed master may not know.
    let leading = |id, end| Inventory { leading: true, ..log(id, end) };
    assert_eq!(roles([log(0, (2, 70)), leading(1, (2, 60)), leading(2, (1, 99))]), (1, vec![1]));
    // One that is still copying has never been in sync, but one that has lost a file may have.
    let copying = Inventory { copying: true, ..log(0, (2, 61)) };
    assert_eq!(roles([copying, log(1, (2, 60))]), (1, vec![1]));
    let damaged = || Inventory { lacks_files: true, ..log(0, (2, 60)) };
    assert_eq!(roles([damaged(), log(1, (2, 59))]), (0, vec![0]));
    assert_eq!(roles([damaged(), log(1, (2, 60))]), (1, vec![1]));
}

#[test]
fn only_a_sync_master_keeps_the_slaves_that_it_waits_for() {
    for (mode, in_sync) in [(ReplicationMode::Sync, vec![0, 1]), (ReplicationMode::Async, vec![0])]
    {
        let catalog = with_sets(&["a"]);
        let [mut master, awaited, behind] =
            [0, 1, 2].map(|id| witness(&catalog, ("a", id), (1, 9)));
        let mut view = catalog.sets["a"].view.clone();
        view.settings.as_mut().unwrap().set_replication(mode);
        view.brokers = Vec::from_iter((0..3).map(|id| Broker {
            id,
            in_sync: id < 2,
            ..view.brokers[0].clone()
        }));
        view.revision += 1;
        (master.leading, master.set) = (true, Some(view));
        assert_eq!(roles([master, awaited, behind]), (0, in_sync));
    }
}

#[test]
fn a_folder_that_was_not_heard_joins_only_if_it_has_nothing_to_lose() {
    let mut old = with_sets(&["a", "b"]);
    let catalog = recover(&old, [witness(&old, ("a", 0), (3, 50))]);
    assert!(catalog.sets["a"].view.epoch > 3);
    let admits = |seen: &Catalog, place, log, standing: Standing| {
        let request = witness(seen, place, log).registration.unwrap();
        catalog.rivals(&Register { standing: standing.into(), ..request }).is_ok()
    };
    assert!(admits(&old, ("a", 0), (3, 90), Standing::Whole));
    assert!(admits(&old, ("a", 1), (3, 50), Standing::Whole));
    assert!(!admits(&old, ("a", 1), (3, 51), Standing::Whole));
    assert!(!admits(&old, ("b", 0), (1, 5), Standing::Whole));
    assert!(admits(&old, ("b", 0), (1, 5), Standing::Restored));
    assert!(admits(&Catalog::default(), ("b", 0), (0, 0), Standing::Whole));
    assert!(!admits(&old, ("c", 0), (1, 5), Standing::Restored));
    old.must(create("later", 1, &[]));
    // The old nameservers have come back, and gone on before the recovered one was started.
    assert!(!admits(&old, ("a", 0), (3, 90), Standing::Whole));
    assert!(!admits(&old, ("a", 1), (3, 40), Standing::Whole));
    assert!(!admits(&old, ("b", 0), (1, 5), Standing::Restored));
}
