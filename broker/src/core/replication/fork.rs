//! Finding where two logs part.
//!
//! One master writes each epoch, so two logs that both have an epoch agree on everything up to
//! where the shorter of them leaves it.

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Tip;

use crate::core::journal::Journal;
use crate::state::State;

/// Where each epoch begins in a replica's log, oldest first.
pub(super) fn epochs_of(state: &State, journal: &Journal) -> Vec<(Epoch, Sequence)> {
    // A state from another replica knows of epochs that the log has not reached.
    let committed = state.epochs.iter().copied().filter(|&(_, start)| start < journal.committed());
    committed.chain(journal.pending_epochs()).collect()
}

/// A log by its epochs and its end.
pub(super) type Outline<'a> = (&'a [(Epoch, Sequence)], Sequence);

/// The sequence number up to which two logs certainly agree.
pub(super) fn fork(slave: Outline<'_>, master: Outline<'_>) -> Sequence {
    let end_of = |(epochs, end): Outline<'_>, at: usize| {
        epochs.get(at + 1).map_or(end, |&(_, next)| next.min(end))
    };
    let shared = slave
        .0
        .iter()
        .enumerate()
        .rev()
        .find_map(|(at, epoch)| Some((at, master.0.binary_search(epoch).ok()?)));
    shared.map_or(Sequence(0), |(in_slave, in_master)| {
        end_of(slave, in_slave).min(end_of(master, in_master))
    })
}

/// Whether a log has every record up to `tip`.
pub(super) fn reaches((epochs, end): Outline<'_>, tip: Tip) -> bool {
    let at = epochs.binary_search_by_key(&tip.epoch, |&(epoch, _)| epoch);
    at.is_ok_and(|at| tip.next <= epochs.get(at + 1).map_or(end, |&(_, next)| next))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each digit is a record of that epoch.
    fn fork_of(slave: &str, master: &str) -> u64 {
        let epochs = |log: &str| {
            let mut epochs: Vec<_> = (0..)
                .zip(log.bytes())
                .map(|(at, epoch)| (Epoch(epoch.into()), Sequence(at)))
                .collect();
            epochs.dedup_by_key(|(epoch, _)| *epoch);
            epochs
        };
        fork(
            (&epochs(slave), Sequence(slave.len() as u64)),
            (&epochs(master), Sequence(master.len() as u64)),
        )
        .0
    }

    #[test]
    fn it_steps_back_until_the_epochs_agree() {
        assert_eq!(fork_of("", "112"), 0);
        assert_eq!(fork_of("11", "1112"), 2);
        assert_eq!(fork_of("11111", "1112"), 3);
        assert_eq!(fork_of("11224", "111335"), 2);
        assert_eq!(fork_of("1113", "12244"), 1);
        assert_eq!(fork_of("22", "113"), 0);
    }
}
