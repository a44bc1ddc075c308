//! Patterns of words between dots, in which `*` stands for one word and `#` for none or more.
//!
//! They form a tree, and a key is matched by following every branch at once. So a word costs at
//! most one step for each node, and no pattern makes it go back.

use super::MAX_KEY_BYTES;

#[derive(Clone, Debug)]
pub(super) struct Patterns<T> {
    /// The root comes first, unless there is no pattern.
    nodes: Vec<Node<T>>,
}

#[derive(Clone, Debug)]
struct Node<T> {
    /// In the order of the next word, which may be `*` or `#`.
    next: Vec<(Box<str>, usize)>,
    /// Whether a `#` leads here, so that it may take further words.
    repeats: bool,
    targets: Vec<T>,
}

impl<T> Node<T> {
    fn place_of(&self, word: &str) -> Result<usize, usize> {
        self.next.binary_search_by(|(other, _)| (**other).cmp(word))
    }

    fn after(&self, word: &str) -> Option<usize> {
        self.place_of(word).ok().map(|place| self.next[place].1)
    }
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

    /// Those of a pattern, which is added if it is new.
    pub fn targets_of(&mut self, pattern: &str) -> &mut Vec<T> {
        let new = |repeats| Node { next: Vec::new(), repeats, targets: Vec::new() };
        if self.is_empty() {
            self.nodes.push(new(false));
        }
        let mut at = 0;
        for word in words(pattern) {
            let (fresh, node) = (self.nodes.len(), &mut self.nodes[at]);
            at = match node.place_of(word) {
                _ if word == "#" && node.repeats => at,
                Ok(place) => node.next[place].1,
                Err(place) => {
                    node.next.insert(place, (word.into(), fresh));
                    self.nodes.push(new(word == "#"));
                    fresh
                }
            };
        }
        &mut self.nodes[at].targets
    }

    /// A key that is longer than a pattern may be matches none, which bounds the work.
    pub fn select(&self, key: &str, targets: &mut Vec<T>) {
        if self.is_empty() || key.len() > MAX_KEY_BYTES {
            return;
        }
        let (mut reached, mut next, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        self.enter(0, &mut reached, &mut ends);
        for word in words(key) {
            for at in reached.drain(..) {
                let node = &self.nodes[at];
                let steps = [node.after(word), node.after("*"), node.repeats.then_some(at)];
                steps.into_iter().flatten().for_each(|to| self.enter(to, &mut next, &mut ends));
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut reached, &mut next);
        }
        ends.append(&mut reached);
        ends.sort_unstable();
        ends.dedup();
        targets.extend(ends.into_iter().flat_map(|at| &self.nodes[at].targets));
    }

    /// A `#` that follows is reached too, since it may take no word. A last one takes whatever is
    /// left, and so goes to `ends` at once.
    fn enter(&self, at: usize, reached: &mut Vec<usize>, ends: &mut Vec<usize>) {
        for at in [Some(at), self.nodes[at].after("#")].into_iter().flatten() {
            let is_last = self.nodes[at].repeats && self.nodes[at].next.is_empty();
            if is_last { ends.push(at) } else { reached.push(at) }
        }
    }
}

/// The empty key has no word.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(move |_| !text.is_empty())
}
