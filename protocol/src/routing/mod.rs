//! Bindings, and the [`Router`] that finds those which a message matches.
//!
//! A message's routing key is its tag, or empty if it has none. Direct bindings take one look-up
//! however many there are, patterns share a tree of their words, and headers are tested one by one.

mod patterns;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::patterns::{Patterns, words};
use crate::batch::Entry;
use crate::wire::binding::Kind;
use crate::wire::{Binding, Header, Headers, Routing};

/// The limit on the bindings of one group to one topic.
pub const MAX_BINDINGS: usize = 4096;
/// The limit on a binding's key or pattern.
pub const MAX_KEY_BYTES: usize = 255;
/// The limit on the headers of one binding.
pub const MAX_HEADERS: usize = 32;
/// The limit on their names and values together.
pub const MAX_HEADER_BYTES: usize = 1024;

/// The limit on the [`weight`] of all of a topic's bindings, and of a set's temporary ones.
pub const MAX_TOPIC_WEIGHT: usize = 1 << 16;

/// Why bindings are refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindingError {
    /// One is of no kind, or of a later version's.
    #[error("a binding is of a kind that is not known")]
    Unknown,
    /// There are too many.
    #[error("this would make {0} bindings of a group to a topic but the limit is {MAX_BINDINGS}")]
    TooMany(usize),
    /// A key or a pattern is too long.
    #[error("a binding's key has {0} bytes but the limit is {MAX_KEY_BYTES}")]
    LongKey(usize),
    /// A headers binding has none, too many, or one without a name.
    #[error(
        "a headers binding needs 1 to {MAX_HEADERS} named headers, of {MAX_HEADER_BYTES} bytes in all at most"
    )]
    Headers,
    /// They would make routing too slow or too large.
    #[error(
        "{whose} patterns and headers would weigh {weight} but the limit is {limit}; direct bindings weigh nothing"
    )]
    TooHeavy {
        /// Such as "the topic's".
        whose: &'static str,
        /// Their [`weight`].
        weight: usize,
        /// What is allowed.
        limit: usize,
    },
    /// The topic takes another kind only.
    #[error("the topic's routing is {}, so it takes no {} binding", .0.name(), .1.name())]
    WrongKind(Routing, Routing),
}

impl Routing {
    /// What users call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Direct => "direct",
            Self::Topic => "topic",
            Self::Fanout => "fanout",
            Self::Headers => "headers",
        }
    }
}

/// Checks all the bindings that a group is to have to a topic with that `routing`.
pub fn check_bindings(bindings: &[Binding], routing: Routing) -> Result<(), BindingError> {
    if bindings.len() > MAX_BINDINGS {
        return Err(BindingError::TooMany(bindings.len()));
    }
    bindings.iter().try_for_each(|binding| match kind_of(binding)? {
        kind if routing == Routing::Any || routing == kind => Ok(()),
        kind => Err(BindingError::WrongKind(routing, kind)),
    })
}

/// In proportion to the most that testing one message against `bindings` takes, and to their
/// memory. A word after a `#` may be tried for each word of a key.
pub fn weight(bindings: &[Binding]) -> usize {
    let of = |binding: &Binding| match &binding.kind {
        Some(Kind::Topic(pattern)) => {
            let after_hash = words(pattern).skip_while(|word| *word != "#").skip(1);
            words(pattern).count() + 15 * after_hash.count()
        }
        Some(Kind::Headers(test)) => 8 * test.headers.len(),
        _ => 0,
    };
    bindings.iter().map(of).sum()
}

fn kind_of(binding: &Binding) -> Result<Routing, BindingError> {
    match binding.kind.as_ref().ok_or(BindingError::Unknown)? {
        Kind::Direct(key) | Kind::Topic(key) if key.len() > MAX_KEY_BYTES => {
            Err(BindingError::LongKey(key.len()))
        }
        Kind::Direct(_) => Ok(Routing::Direct),
        Kind::Topic(_) => Ok(Routing::Topic),
        Kind::Fanout(_) => Ok(Routing::Fanout),
        Kind::Headers(Headers { headers, .. }) => {
            let bytes: usize = headers.iter().map(|it| it.name.len() + it.value().len()).sum();
            let is_sound = (1..=MAX_HEADERS).contains(&headers.len())
                && bytes <= MAX_HEADER_BYTES
                && headers.iter().all(|header| !header.name.is_empty());
            is_sound.then_some(Routing::Headers).ok_or(BindingError::Headers)
        }
    }
}

/// The bindings of one topic, each leading to a target.
#[derive(Clone, Debug)]
pub struct Router<T> {
    direct: HashMap<String, Vec<T>>,
    patterns: Patterns<T>,
    fanout: Vec<T>,
    headers: Vec<(Headers, T)>,
}

impl<T> Default for Router<T> {
    fn default() -> Self {
        let (direct, patterns, fanout, headers) = Default::default();
        Self { direct, patterns, fanout, headers }
    }
}

impl<T: Copy + Ord> Router<T> {
    /// Adds a binding. One that [`check_bindings`] would refuse matches nothing.
    pub fn add(&mut self, binding: &Binding, target: T) {
        match binding.kind.as_ref().filter(|_| kind_of(binding).is_ok()) {
            Some(Kind::Direct(key)) => self.direct.entry(key.clone()).or_default().push(target),
            Some(Kind::Topic(pattern)) => self.patterns.targets_of(pattern).push(target),
            Some(Kind::Fanout(_)) => self.fanout.push(target),
            Some(Kind::Headers(headers)) => self.headers.push((headers.clone(), target)),
            None => {}
        }
    }

    /// Takes out a binding. A pattern's words keep their memory for as long as the router lasts.
    pub fn remove(&mut self, binding: &Binding, target: T) {
        let remove_from = |targets: &mut Vec<T>| targets.retain(|other| *other != target);
        match binding.kind.as_ref().filter(|_| kind_of(binding).is_ok()) {
            Some(Kind::Direct(key)) => {
                let Some(targets) = self.direct.get_mut(key) else { return };
                remove_from(targets);
                if targets.is_empty() {
                    self.direct.remove(key);
                }
            }
            Some(Kind::Topic(pattern)) => remove_from(self.patterns.targets_of(pattern)),
            Some(Kind::Fanout(_)) => remove_from(&mut self.fanout),
            Some(Kind::Headers(test)) => self.headers.retain(|it| it.1 != target || it.0 != *test),
            None => {}
        }
    }

    /// The targets that take every message.
    pub fn fanout(&self) -> &[T] {
        &self.fanout
    }

    /// Whether any binding has to look at a message.
    pub fn selects(&self) -> bool {
        !(self.direct.is_empty() && self.patterns.is_empty() && self.headers.is_empty())
    }

    /// Makes `targets` those of the bindings which the message matches, other than the fanouts: each once, in order.
    pub fn select(&self, entry: &Entry<'_>, targets: &mut Vec<T>) {
        let key = entry.tag().unwrap_or_default();
        targets.clear();
        targets.extend(self.direct.get(key).into_iter().flatten());
        self.patterns.select(key, targets);
        if !self.headers.is_empty() {
            let mut properties = Vec::from_iter(entry.properties());
            properties.sort_unstable();
            let passed = self.headers.iter().filter(|(test, _)| passes(test, &properties));
            targets.extend(passed.map(|(_, target)| *target));
        }
        targets.sort_unstable();
        targets.dedup();
    }

    /// Whether the message matches any binding.
    pub fn matches(&self, entry: &Entry<'_>) -> bool {
        let mut targets = Vec::new();
        !self.fanout.is_empty() || {
            self.select(entry, &mut targets);
            !targets.is_empty()
        }
    }
}

/// `properties` are in order.
fn passes(Headers { any, headers }: &Headers, properties: &[(&str, &str)]) -> bool {
    let has = |Header { name, value }: &Header| match value {
        Some(value) => properties.binary_search(&(name, value)).is_ok(),
        None => properties.binary_search_by_key(&&**name, |(name, _)| name).is_ok(),
    };
    if *any { headers.iter().any(has) } else { headers.iter().all(has) }
}
