use apogeemq_store::fs::SimulatedFileSystem;
use bytes::Bytes;
use raft::StateRole;
use raft::eraftpb::{ConfState, Entry, EntryType, MessageType};

use super::*;
use crate::catalog::tests::{command, create_group};
use crate::{Config, Peer};

/// Nameserver 1 of three, on a disk in memory. The test plays the other two.
fn group(seed: u64) -> (Consensus, Driver) {
    let (mut env, mut config) = (Env::system().with_seed(seed), Config::new("/data"));
    env.fs = Arc::new(SimulatedFileSystem::default());
    config.peers = (1..=3).map(|id| Peer { id, address: format!("ns:{id}") }).collect();
    config.snapshot_entries = 3;
    let (consensus, driver, _dialer) =
        Recovered::open(&env, &config).unwrap().into_parts(&env, &config, "ns:1");
    (consensus, driver)
}

/// A message whose numbers are near those of `driver`, or now and then absurd.
fn arbitrary_message(rng: &mut fastrand::Rng, driver: &Driver) -> Message {
    let raft = &driver.node.raft;
    let mut near = |value: u64| match rng.u8(..40) {
        0 => u64::MAX,
        1 | 2 => 0,
        3..=12 => value.saturating_add(rng.u64(..5)).saturating_sub(3),
        _ => value,
    };
    let (last, last_term) = (raft.raft_log.last_index(), raft.raft_log.last_term());
    let mut m = Message {
        to: 1,
        from: near(2),
        term: near(raft.term + 1).saturating_sub(1),
        ..Message::new()
    };
    (m.index, m.log_term, m.reject_hint) = (near(last), near(last_term), near(last));
    (m.commit, m.commit_term, m.priority) = (near(last), near(last_term), near(0) as i64);
    for offset in 1..=near(1).min(3) {
        let (index, term) = (near(m.index.saturating_add(offset)), near(m.term));
        m.entries.push(Entry { index, term, data: vec![1].into(), ..Entry::new() });
    }
    let metadata = m.mut_snapshot().mut_metadata();
    (metadata.index, metadata.term) = (near(last + 1), near(raft.term));
    let (voters, listed) =
        (vec![1, 2, near(3)], [1, 2, near(3)].map(|id| (id, format!("ns:{id}"))));
    metadata.set_conf_state(ConfState { voters, ..ConfState::new() });
    m.mut_snapshot().data =
        if rng.u8(..9) > 0 { Catalog::new(listed.into()).to_image().into() } else { Bytes::new() };
    m.msg_type = rng.choice(<MessageType as protobuf::ProtobufEnum>::values()).copied().unwrap();
    m.reject = rng.u8(..4) == 0;
    if rng.u8(..20) == 0 {
        m.entries.push(Entry { entry_type: EntryType::EntryConfChange, ..Entry::new() });
    }
    m
}

#[tokio::test]
async fn no_message_from_a_peer_panics_raft() {
    let (mut roles, mut snapshots) = (Vec::new(), 0);
    for seed in 0..100 {
        let (mut rng, (_consensus, mut driver)) = (fastrand::Rng::with_seed(seed), group(seed));
        for _ in 0..150 {
            for _ in 0..rng.u8(..8) {
                let message = arbitrary_message(&mut rng, &driver);
                let _ = guard::step(&mut driver.node, message);
            }
            snapshots += usize::from(driver.node.snap().is_some());
            driver.work_off().await.unwrap();
            if rng.u8(..8) == 0 {
                driver.node.campaign().unwrap();
                driver.work_off().await.unwrap();
            }
            roles.push(driver.node.raft.state);
        }
    }
    assert!(roles.contains(&StateRole::Leader) && snapshots > 0);
}

#[tokio::test]
async fn a_proposal_is_known_to_be_lost_once_a_later_term_commits_and_stays_void() {
    let (consensus, mut driver) = group(1);
    let from_leader = |msg_type, term| Message { msg_type, from: 2, to: 1, term, ..Message::new() };
    guard::step(&mut driver.node, from_leader(MessageType::MsgHeartbeat, 1)).unwrap();
    let create = command(create_group("g"));
    let (waiter, fate) = oneshot::channel();
    driver.take(Input::Propose { command: create.clone().into(), term: None, waiter });

    // The forwarded proposal arrives late, and the leader logs it in its next term.
    let mut entries = driver.node.raft.msgs.pop().unwrap().entries;
    (entries[0].index, entries[0].term) = (1, 2);
    let append = Message { entries, commit: 1, ..from_leader(MessageType::MsgAppend, 2) };
    guard::step(&mut driver.node, append).unwrap();
    driver.work_off().await.unwrap();
    assert!(matches!(fate.await, Ok(Fate::Lost)));
    assert_eq!((driver.node.raft.raft_log.applied, driver.registry.version()), (1, 0));

    let unanswered = consensus.propose(&create, None, Instant::now()).await.unwrap_err();
    assert_eq!(unanswered.code(), RefusalCode::OutcomeUnknown);
}

#[test]
fn a_seed_fixes_when_a_follower_campaigns() {
    let ticks_to_campaign = |seed| {
        let mut driver = group(seed).1;
        (1..100).find(|_| {
            driver.tick();
            driver.node.raft.state == StateRole::PreCandidate
        })
    };
    let [first, second] = [(); 2].map(|()| (0..20).map(ticks_to_campaign).collect::<Vec<_>>());
    assert_eq!(first, second);
    assert!(first.iter().any(|ticks| *ticks != first[0]));
}
