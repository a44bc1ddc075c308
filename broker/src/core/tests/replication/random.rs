//! Seeded faults against one rule: what was acknowledged or seen stays, in its place.

use super::*;

#[test]
fn no_acknowledged_message_is_lost_or_doubled_whatever_fails() {
    let (mut elections, mut acknowledged) = (0, 0);
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let flush = if rng.bool() { Flush::Sync } else { Flush::Async };
        let mut set = Set::new(3, policy(flush, true));
        // The producer repeats its next message, to any node, until it has a SEND_OK.
        let (mut next, mut waiting, mut seen) =
            (0, Vec::<(usize, u64, u64, Ticket)>::new(), String::new());
        for _ in 0..200 {
            let node = rng.usize(..3);
            let (is_running, member) = (set.nodes[node].is_running, set.view.members[node].clone());
            match rng.u8(..24) {
                0 => set.nodes[node].is_cut_off = true,
                1 => set.nodes[node].hears_nameservers = false,
                2 => set.rig(node).stall_syncs = true,
                3 if is_running => set.kill(node),
                4 if member.in_sync && !member.suspect => set.elect(member.id),
                5 if is_running => {
                    _ = set.begin(node, Operation::HandOver { successor: None, leaving: false })
                }
                6 => set.has_quorum = rng.u8(..4) > 0,
                7..=11 if !is_running => {
                    set.restart(node, flush == Flush::Sync && rng.u8(..3) == 0)
                }
                7..=11 => heal(&mut set, node),
                12..=14 => set.pass(rng.u64(..2500)),
                _ if is_running => waiting.push((
                    node,
                    member.incarnation,
                    next,
                    set.begin(node, numbered(next, next, &[&format!("{next},")])),
                )),
                _ => {}
            }
            waiting.retain(|&(node, incarnation, number, ticket)| {
                let answer = (set.view.members[node].incarnation == incarnation)
                    .then(|| set.rig(node).answer(ticket))
                    .flatten();
                if let Some(Ok(Outcome::Stored { status: Status::Ok, offsets, .. })) = &answer {
                    assert_eq!(offsets[0].0, number, "seed {seed}");
                    next = next.max(number + 1);
                }
                answer.is_none()
            });
            let visible = if set.nodes[node].is_running {
                set.visible(node).replace("refused", "")
            } else {
                String::new()
            };
            assert!(
                visible.starts_with(&seen) || seen.starts_with(&visible),
                "seed {seed}: {visible} after {seen}"
            );
            seen = seen.max(visible);
        }

        set.has_quorum = true;
        for node in 0..3 {
            if !set.nodes[node].is_running {
                set.restart(node, false);
            }
            heal(&mut set, node);
        }
        set.pass(5000);
        let master = set.view.in_sync().min_by_key(|member| member.suspect).unwrap().id;
        set.elect(master);
        set.pass(2000);
        let (stored, expected) = (
            set.visible(master as usize),
            (0..next).map(|number| format!("{number},")).collect::<String>(),
        );
        assert!(
            stored == expected || stored == format!("{expected}{next},"),
            "seed {seed}: {stored} for {expected}"
        );
        assert!(stored.starts_with(&seen), "seed {seed}");
        assert_eq!(set.in_sync(), [0, 1, 2], "seed {seed}");
        assert!(
            set.records(0) == set.records(1) && set.records(0) == set.records(2),
            "seed {seed}"
        );
        (elections, acknowledged) = (elections + set.view.epoch.0, acknowledged + next);
    }
    assert!(
        elections > 300 && acknowledged > 200,
        "{elections} elections, {acknowledged} acknowledged"
    );
}

fn heal(set: &mut Set, node: usize) {
    set.isolate(node, false);
    set.rig(node).stall_syncs = false;
}
