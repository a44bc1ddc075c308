//! What stands between a peer's message and `raft`, which trusts its peers and panics if it should
//! not have.

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Entry, EntryType, Message, MessageType};
use raft::{RawNode, StateRole};
use tracing::warn;

use super::link::MAX_APPEND_BYTES;
use crate::catalog::{COUNTER_CEILING, Catalog};
use crate::log::Contents;

/// Steps `message` if it is one that a nameserver could have sent.
pub fn step(node: &mut RawNode<Contents>, mut message: Message) -> Result<(), &'static str> {
    check(node, &message)?;
    catch_up_lost_log(node, &mut message);
    node.step(message).map_err(|_| "there is no leader to take it")
}

fn check(node: &RawNode<Contents>, m: &Message) -> Result<(), &'static str> {
    let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
    let raft = &node.raft;
    // It need not be a known member: the news of its joining may be what it brings.
    require(![raft.id, raft::INVALID_ID].contains(&m.from), "it is not from a peer")?;
    let numbers = [m.term, m.log_term, m.index, m.commit, m.reject_hint];
    require(numbers.iter().all(|&n| n < COUNTER_CEILING), "a number is out of range")?;
    let joint = m.entries.iter().any(|entry| entry.entry_type == EntryType::EntryConfChangeV2);
    let unused = (m.priority, m.deprecated_priority, m.request_snapshot);
    require(unused == (0, 0, 0) && !joint, "it uses a feature that nameservers do not")?;
    let forwarded = matches!(m.msg_type, MessageType::MsgPropose | MessageType::MsgReadIndex);
    require((m.term == 0) == forwarded, "its term does not suit its type")?;

    match m.msg_type {
        MessageType::MsgPropose | MessageType::MsgReadIndex | MessageType::MsgReadIndexResp => {
            // An entry that fits no append would stop replication for good.
            let fits = |entry: &Entry| entry.compute_size() as usize <= MAX_APPEND_BYTES;
            require(
                matches!(m.entries.as_slice(), [entry] if fits(entry)),
                "it lacks one small entry",
            )
        }
        MessageType::MsgAppend => {
            let mut last = (m.index, m.log_term);
            let follow = m.entries.iter().all(|entry| {
                let (index, term) = std::mem::replace(&mut last, (entry.index, entry.term));
                entry.index == index + 1 && entry.term >= term.max(1)
            });
            // `raft` gives term 0 to every index that it lacks, so 0 would match past the end.
            let anchored = (m.index == 0) == (m.log_term == 0);
            require(follow && anchored && last.1 <= m.term, "its entries are out of sequence")
        }
        MessageType::MsgAppendResponse => {
            let known = m.index.max(m.reject_hint) <= raft.raft_log.last_index();
            require(known || m.term != raft.term, "it answers entries that were never sent")
        }
        MessageType::MsgSnapshot => {
            let (snapshot, metadata) = (m.get_snapshot(), m.get_snapshot().get_metadata());
            let catalog = Catalog::from_image(&snapshot.data).ok_or("its snapshot is malformed")?;
            let members = ConfState { voters: catalog.nameserver_ids(), ..ConfState::default() };
            let placed = (1..COUNTER_CEILING).contains(&metadata.index)
                && (1..=m.term).contains(&metadata.term);
            require(placed && *metadata.get_conf_state() == members, "its snapshot does not fit")
        }
        MessageType::MsgHeartbeat
        | MessageType::MsgHeartbeatResponse
        | MessageType::MsgRequestPreVote
        | MessageType::MsgRequestPreVoteResponse
        | MessageType::MsgRequestVote
        | MessageType::MsgRequestVoteResponse => Ok(()),
        _ => Err("nameservers do not send its type"),
    }
}

/// Deals with a follower that has lost entries which it had acknowledged, as after a new disk.
/// `raft` would panic on the follower's side, and never send those entries again on the leader's.
fn catch_up_lost_log(node: &mut RawNode<Contents>, m: &mut Message) {
    let raft = &mut node.raft;
    if m.msg_type == MessageType::MsgHeartbeat && m.commit > raft.raft_log.last_index() {
        // An append that cannot match, whose rejection tells the leader where this log ends.
        (m.msg_type, m.index, m.log_term) = (MessageType::MsgAppend, m.commit, m.term);
        m.entries.clear();
    } else if m.msg_type == MessageType::MsgAppendResponse
        && m.reject
        && (raft.state, raft.term) == (StateRole::Leader, m.term)
        && let Some(progress) = raft.mut_prs().get_mut(m.from)
        && m.reject_hint < progress.matched
    {
        warn!("nameserver {} lacks entries that it had acknowledged; sending them again", m.from);
        progress.matched = 0;
        progress.become_probe();
        progress.next_idx = m.index + 1;
    }
}
