//! The named values of a header.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

/// No request of any client has a quarter as many.
pub(super) const MAX_FIELDS: usize = 128;
/// Enough for the response to a send.
const USUAL_BYTES: usize = 192;

/// A header's `extFields`, end to end in one text. They are few, so a search beats a map.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    text: String,
    /// Where each name ends, and each value.
    ends: Vec<(u32, u32)>,
}

/// A field that a request lacks, or that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the field `{name}` is {}", if *is_missing { "missing" } else { "not a fitting number" })]
pub struct BadField {
    name: &'static str,
    is_missing: bool,
}

impl Fields {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), ends: Vec::with_capacity(16) }
    }

    /// Adds one.
    pub fn push(&mut self, name: &str, value: impl Display) {
        if self.ends.capacity() == 0 {
            *self = Self::with_capacity(USUAL_BYTES);
        }
        let name_end = self.push_part(name);
        write!(self.text, "{value}").expect("a string grows as needed");
        self.end_field(name_end);
    }

    /// Adds a name or a value, and returns where it ends.
    pub(super) fn push_part(&mut self, part: &str) -> u32 {
        self.text.push_str(part);
        self.text.len() as u32
    }

    pub(super) fn end_field(&mut self, name_end: u32) {
        self.ends.push((name_end, self.text.len() as u32));
    }

    /// The names and values, in their order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        let mut start = 0;
        self.ends.iter().map(move |&(name_end, end)| {
            let (name_end, end) = (name_end as usize, end as usize);
            (&self.text[std::mem::replace(&mut start, end)..name_end], &self.text[name_end..end])
        })
    }

    /// A value. An empty one counts as missing, since Go's client sends that for what is not set.
    pub fn get(&self, name: &str) -> Option<&str> {
        // As bytes, and by the first before the rest: a send looks a dozen of them up.
        let (text, name, mut start) = (self.text.as_bytes(), name.as_bytes(), 0);
        let &(from, to) = self.ends.iter().find(|&&(name_end, end)| {
            let found = &text[std::mem::replace(&mut start, end as usize)..name_end as usize];
            found.first() == name.first() && found == name
        })?;
        (from < to).then(|| &self.text[from as usize..to as usize])
    }

    /// A value that has to be there.
    pub fn text(&self, name: &'static str) -> Result<&str, BadField> {
        self.get(name).ok_or(BadField { name, is_missing: true })
    }

    /// A number that has to be there.
    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<T, BadField> {
        self.text(name)?.parse().map_err(|_| BadField { name, is_missing: false })
    }

    /// A number that may be left out.
    pub fn number_or<T: FromStr>(&self, name: &'static str, usual: T) -> Result<T, BadField> {
        if self.get(name).is_some() { self.number(name) } else { Ok(usual) }
    }

    /// A boolean, if it is there. Some C++ clients write `1` and `0`.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }
}

impl fmt::Debug for Fields {
    /// Names only, since a value may be a signature or a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
