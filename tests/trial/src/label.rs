//! The name of a message, which its body carries.

use std::fmt;

/// Tells a message from all others of its history. Later sends of one order key have higher ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub u64);

impl Label {
    /// `LABEL:PADDING:` and then that many letters, which begin at the label's place in the alphabet.
    pub fn body(self, padding: usize) -> String {
        let letters = (b'a'..=b'z').cycle().skip((self.0 % 26) as usize).take(padding);
        format!("{}:{padding}:{}", self.0, String::from_iter(letters.map(char::from)))
    }

    /// The label of a body, unless a byte of it has changed.
    pub fn of(body: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(body).ok()?.splitn(3, ':');
        let label = Self(fields.next()?.parse().ok()?);
        (label.body(fields.nth(1)?.len()).as_bytes() == body).then_some(label)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
