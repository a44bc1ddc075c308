//! Patterns of words between dots, in which `*` stands for one word and `#` for none or more.
//!
//! They form a tree, and a key is matched by following every branch at once. So a word costs at
//! most one step for each node, and no pattern makes it go back.

use std::collections::BTreeMap;

use super::MAX_KEY_BYTES;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Patterns<T> {
    /// The root comes first, unless there is no pattern.
    nodes: Vec<Node<T>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Node<T> {
    /// By the next word, which may be `*` or `#`.
    next: BTreeMap<Box<str>, usize>,
    /// Whether a `#` leads here, so that it may take further words.
    repeats: bool,
    targets: Vec<T>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self { nodes: Vec::new() }
    }
}

impl<T: Copy> Patterns<T> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn add(&mut self, pattern: &str, target: T) {
        let new = |repeats| Node { next: BTreeMap::new(), repeats, targets: Vec::new() };
        if self.is_empty() {
            self.nodes.push(new(false));
        }
        let mut at = 0;
        for word in words(pattern) {
            if word == "#" && self.nodes[at].repeats {
                continue;
            }
            let fresh = self.nodes.len();
            at = *self.nodes[at].next.entry(word.into()).or_insert(fresh);
            if at == fresh {
                self.nodes.push(new(word == "#"));
            }
        }
        self.nodes[at].targets.push(target);
    }

    /// A key that is longer than a pattern may be matches none, which bounds the work.
    pub fn select(&self, key: &str, targets: &mut Vec<T>) {
        if self.is_empty() || key.len() > MAX_KEY_BYTES {
            return;
        }
        let (mut reached, mut next) = (Vec::new(), Vec::new());
        self.enter(0, &mut reached);
        for word in words(key) {
            for at in reached.drain(..) {
                let node = &self.nodes[at];
                let stays = node.repeats.then_some(&at);
                let steps = [node.next.get(word), node.next.get("*"), stays];
                steps.into_iter().flatten().for_each(|&to| self.enter(to, &mut next));
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut reached, &mut next);
        }
        targets.extend(reached.into_iter().flat_map(|at| &self.nodes[at].targets));
    }

    /// A `#` that follows is reached too, since it may take no word.
    fn enter(&self, at: usize, reached: &mut Vec<usize>) {
        reached.push(at);
        reached.extend(self.nodes[at].next.get("#"));
    }
}

/// The empty key has no word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(move |_| !text.is_empty())
}
