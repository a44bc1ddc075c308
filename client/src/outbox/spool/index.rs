//! What the spool's frames add up to.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{Changes, Label, Manifest, Stamp, Verdict};

#[derive(Default)]
pub struct Index {
    pub slots: BTreeMap<u64, Slot>,
    /// The batches that a set may have stored, each with the file that says so.
    pub manifests: BTreeMap<Stamp, (Manifest, u64)>,
    pub files: BTreeMap<u64, Usage>,
    pub set_aside: BTreeSet<u64>,
    /// The cost of all the messages.
    pub bytes: u64,
}

pub struct Slot {
    pub label: Label,
    pub file: u64,
    pub offset: u64,
}

#[derive(Default)]
pub struct Usage {
    pub bytes: u64,
    /// The messages that it still holds.
    pub numbers: BTreeSet<u64>,
}

impl Index {
    /// Takes in a frame of `file` whose batches start at `offset`.
    ///
    /// A change to an unknown message means nothing: the file that had it is gone, and if it is
    /// still wanted, a later frame has it as it now is.
    pub fn apply(&mut self, changes: Changes, file: u64, mut offset: u64) {
        for label in changes.kept {
            let bytes = u64::from(label.bytes);
            self.insert(Slot { label, file, offset });
            offset += bytes;
        }
        for Verdict { number, refusal } in changes.verdicts {
            if let Some(slot) = self.remove(number) {
                self.insert(Slot { label: Label { refusal, ..slot.label }, ..slot });
            }
        }
        for manifest in changes.opened {
            self.manifests.insert(manifest.stamp.clone(), (manifest, file));
        }
        changes.closed.iter().for_each(|stamp| _ = self.manifests.remove(stamp));
        changes.removed.into_iter().for_each(|number| _ = self.remove(number));
    }

    fn insert(&mut self, slot: Slot) {
        let number = slot.label.number;
        self.remove(number);
        self.bytes += slot.label.cost();
        self.files.entry(slot.file).or_default().numbers.insert(number);
        if slot.label.refusal.is_some() {
            self.set_aside.insert(number);
        }
        self.slots.insert(number, slot);
    }

    fn remove(&mut self, number: u64) -> Option<Slot> {
        let slot = self.slots.remove(&number)?;
        self.bytes -= slot.label.cost();
        self.files.entry(slot.file).or_default().numbers.remove(&number);
        self.set_aside.remove(&number);
        Some(slot)
    }
}
