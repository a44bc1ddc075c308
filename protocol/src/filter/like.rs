//! `LIKE` patterns, matched in one pass with no backtracking.
//!
//! A pattern is a row of steps, one for each character or `_`. Matching keeps a bit for each
//! step, set while the text read so far can end just before it. A character moves every bit whose
//! step accepts it one place on, and a bit whose step follows a `%` also stays. So a character
//! costs one look-up for every 64 steps, whatever the wildcards.

use std::collections::BTreeMap;

use super::MAX_TEXT_BYTES;

const BLOCK_STEPS: usize = u64::BITS as usize;
/// Enough for any pattern, since a pattern is shorter than its selector.
const MAX_BLOCKS: usize = MAX_TEXT_BYTES.div_ceil(BLOCK_STEPS);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern {
    blocks: Vec<Block>,
    /// The bit after the last step, in the last block.
    end: u64,
}

/// Sixty-four steps, a bit each.
#[derive(Clone, Debug, Default, PartialEq)]
struct Block {
    literals: BTreeMap<char, u64>,
    underscores: u64,
    after_percent: u64,
}

impl Pattern {
    /// Gives `None` if `escape` is followed by anything but `%`, `_` or itself.
    pub fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let (mut blocks, mut block, mut step) = (Vec::new(), Block::default(), 1u64);
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if Some(character) == escape => {
                    let next =
                        characters.next().filter(|next| ['%', '_', character].contains(next));
                    *block.literals.entry(next?).or_default() |= step;
                }
                '%' => {
                    block.after_percent |= step;
                    continue;
                }
                '_' => block.underscores |= step,
                _ => *block.literals.entry(character).or_default() |= step,
            }
            step = step.rotate_left(1);
            if step == 1 {
                blocks.push(std::mem::take(&mut block));
            }
        }
        blocks.push(block);
        Some(Self { blocks, end: step })
    }

    pub fn matches(&self, text: &str) -> bool {
        let reached = &mut [0u64; MAX_BLOCKS][..self.blocks.len()];
        reached[0] = 1;
        for character in text.chars() {
            let (mut carry, mut alive) = (0, 0);
            for (bits, block) in reached.iter_mut().zip(&self.blocks) {
                let literals = block.literals.get(&character).unwrap_or(&0);
                let moving = *bits & (literals | block.underscores);
                *bits = (moving << 1) | carry | (*bits & block.after_percent);
                carry = moving >> (BLOCK_STEPS - 1);
                alive |= *bits;
            }
            if alive == 0 {
                return false;
            }
        }
        reached.last().is_some_and(|bits| bits & self.end != 0)
    }
}
