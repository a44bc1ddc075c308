//! Adding and removing nameservers.

use super::*;

fn change(catalog: &Catalog, id: u64, address: Option<&str>) -> Action {
    let (address, members) = (address.map(Into::into), catalog.nameserver_ids());
    Action::ChangeMembers(MemberChange { id, address, members })
}

#[test]
fn a_change_may_be_repeated_but_an_id_is_never_reused() {
    let mut catalog = with_sets(&[]);
    for (id, address) in [(2, Some("ns:2")), (1, None)] {
        let action = change(&catalog, id, address);
        catalog.must(action.clone());
        catalog.ignores(action);
    }
    let mut catalog = Catalog::from_image(&catalog.to_image()).unwrap();
    assert_eq!((catalog.nameserver_ids(), catalog.founders()), (vec![2], &[1][..]));
    catalog.refuses(change(&catalog, 1, Some("ns:1")), RefusalCode::Conflict, "never reused");
    catalog.must(change(&catalog, 3, Some("ns:1")));
}

#[test]
fn a_change_that_makes_no_sense_is_refused() {
    let mut catalog = with_sets(&[]);
    for (id, address, code, words) in [
        (1, None, RefusalCode::Conflict, "is the only one"),
        (2, None, RefusalCode::Conflict, "no nameserver 2"),
        (1, Some("ns:2"), RefusalCode::Conflict, "is at ns:1 already"),
        (2, Some("ns:1"), RefusalCode::Conflict, "is at ns:1 already"),
        (0, Some("ns:2"), RefusalCode::Invalid, "start at 1"),
        (2, Some("nowhere"), RefusalCode::Invalid, "nowhere"),
    ] {
        catalog.refuses(change(&catalog, id, address), code, words);
    }
    let overtaken = change(&catalog, 8, Some("ns:8"));
    catalog.must(change(&catalog, 2, Some("ns:2")));
    catalog.refuses(overtaken, RefusalCode::Unavailable, "one change at a time");
    (3..=7).for_each(|id| catalog.must(change(&catalog, id, Some(&format!("ns:{id}")))));
    catalog.refuses(change(&catalog, 8, Some("ns:8")), RefusalCode::OverLimit, "limit is 7");
}

#[test]
fn one_that_joins_learns_the_founders_from_the_log() {
    let founded = with_sets(&[]);
    let mut joined = Catalog::new(BTreeMap::new());
    let nameservers = founded.nameservers().collect();
    joined.must(Action::Found(Found { cluster_id: CLUSTER_ID, nameservers, format_level: 1 }));
    assert_eq!(joined, founded);
}
