//! What a request takes of its connection's window.

use super::WINDOW;
use super::requests::Translated;
use crate::core::{Operation, PeerOperation};

impl Translated {
    /// A rough measure of the memory that it takes until its answer is written. The messages of a
    /// read are left out, because the core accounts for those.
    pub fn weight(&self) -> u32 {
        match self {
            Self::Operation(
                Operation::Find { .. }
                | Operation::ListPending { .. }
                | Operation::Transactions(_)
                | Operation::Lag { .. }
                | Operation::Holdings
                | Operation::OffsetsAt { .. },
            ) => WINDOW / 4,
            Self::Operation(Operation::Peer(
                PeerOperation::Follow(..)
                | PeerOperation::Fetch { .. }
                | PeerOperation::FetchPinned { .. },
            )) => WINDOW / 2,
            Self::Operation(Operation::Backup(..) | Operation::Inventory) => WINDOW / 2,
            Self::Health | Self::Operation(Operation::Trace { .. }) => WINDOW / 2,
            Self::Operation(Operation::Bounds { .. } | Operation::OpenTemporary(..)) => 64,
            Self::Operation(Operation::Read(read)) => {
                1 + read.positions.len().min(4096) as u32 / 16
            }
            Self::Operation(Operation::Append { targets, .. }) => {
                1 + targets.len().min(4096) as u32 / 16
            }
            Self::Operation(Operation::Transact(transact)) => {
                1 + transact.targets.len().min(4096) as u32 / 16
            }
            Self::Operation(Operation::Settle(settle)) => {
                let failed = settle
                    .failed
                    .iter()
                    .map(|failure| 1 + (failure.offsets.len() + failure.reason.len() / 32) / 16);
                1 + (failed.sum::<usize>() + (settle.begun.len() + settle.extended.len()) / 16)
                    .min(1024) as u32
            }
            Self::Operation(
                Operation::Reset(_)
                | Operation::Rebind { .. }
                | Operation::Recheck { .. }
                | Operation::CancelPending { .. }
                | Operation::ReleaseDead { .. },
            ) => 512,
            Self::Operation(Operation::Decide(decide)) => {
                1 + (decide.commit.len() + decide.roll_back.len()) as u32 / 8
            }
            _ => 1,
        }
    }
}
