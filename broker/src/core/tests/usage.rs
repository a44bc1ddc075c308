use super::*;

/// What the master says of the group after that many seconds.
fn after(rig: &mut Rig, seconds: u32) -> Option<Occupancy> {
    (0..seconds).for_each(|_| rig.pass(Duration::from_secs(1)));
    rig.core.outlook().usage.get(&GROUP.0).copied()
}

#[test]
fn a_group_is_vacant_only_after_the_grace_and_a_new_master_counts_afresh() {
    let mut rig = Rig::under(Flush::Sync, stored::Rules { auto_delete: true, ..rules() });
    assert_eq!(
        (after(&mut rig, 9), after(&mut rig, 1)),
        (Some(Occupancy::Unknown), Some(Occupancy::Unseen))
    );
    rig.open(1, 1);
    rig.close(1);
    assert_eq!(after(&mut rig, 0), Some(Occupancy::InUse));
    assert_eq!(after(&mut rig, 10), Some(Occupancy::InUse));
    assert_eq!(after(&mut rig, 1), Some(Occupancy::Left));
    rig.open(1, 1);
    assert_eq!(after(&mut rig, 60), Some(Occupancy::InUse));
    let mut rig = rig.after_kill();
    assert_eq!(
        (after(&mut rig, 9), after(&mut rig, 1)),
        (Some(Occupancy::Unknown), Some(Occupancy::Unseen))
    );
}

#[test]
fn nothing_is_said_of_an_ordinary_group() {
    let mut rig = Rig::new(Flush::Sync);
    rig.open(1, 1);
    assert_eq!(after(&mut rig, 20), None);
}

#[test]
fn a_group_without_a_topic_is_not_vacant_and_its_next_topic_brings_the_whole_grace() {
    let mut rig = Rig::under(Flush::Sync, stored::Rules { auto_delete: true, ..rules() });
    let subscribed = stored::Group { rules: Some(rig.rules.clone()), ..group(GROUP, false) };
    let idle = stored::Group { subscriptions: Vec::new(), ..subscribed.clone() };
    assert_eq!(after(&mut rig, 10), Some(Occupancy::Unseen));
    rig.catalog(stored::CatalogChange { groups: vec![idle], ..Default::default() });
    assert_eq!(after(&mut rig, 60), Some(Occupancy::Unknown));
    rig.catalog(stored::CatalogChange { groups: vec![subscribed], ..Default::default() });
    assert_eq!(after(&mut rig, 9), Some(Occupancy::Unknown));
    assert_eq!(after(&mut rig, 2), Some(Occupancy::Unseen));
}
