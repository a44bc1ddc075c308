//! What an operation takes of the memory for uncommitted records.

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::Binding;
use prost::Message;

use crate::core::{Operation, Temporary, Transact};

/// The size of the record that an operation logs, if it logs one.
pub(super) fn logged_bytes(operation: &Operation) -> Option<usize> {
    match operation {
        Operation::Append { batch, .. } => Some(logged_batch_bytes(batch)),
        Operation::SendBack(send_back) => Some(send_back.run.size() + 128),
        Operation::Transact(transact) => Some(logged_transact_bytes(transact)),
        Operation::Settle(settle) => Some(32 * settle.acked.len()),
        Operation::Rebind { bindings, .. } => Some(logged_bindings_bytes(bindings)),
        Operation::OpenTemporary(_, Temporary { tags, selector, bindings }) => {
            Some(tags.len() + selector.len() + bindings.as_deref().map_or(0, logged_bindings_bytes))
        }
        Operation::Commit { .. } | Operation::Lock(_) => Some(0),
        _ => None,
    }
}

fn logged_batch_bytes(batch: &Batch) -> usize {
    batch.bytes().len() + 128 * batch.runs().len()
}

/// No less than its record takes. A member's name may be in each settlement.
fn logged_transact_bytes(transact: &Transact) -> usize {
    let acks = transact.acks.iter().map(|acks| 320 + 32 * acks.offsets.len());
    acks.chain(transact.batch.iter().map(logged_batch_bytes)).sum()
}

fn logged_bindings_bytes(bindings: &[Binding]) -> usize {
    bindings.iter().map(|binding| 8 + binding.encoded_len()).sum()
}
