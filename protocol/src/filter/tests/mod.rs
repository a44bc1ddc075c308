mod matching;
mod random;
mod refusals;

use super::{Filter, FilterError, FilterPart, MAX_NESTING, MAX_TEXT_BYTES};
use crate::MessageId;
use crate::batch::{Attributes, Run, RunBuilder};

fn message(tag: Option<&str>, properties: &[(&str, &str)]) -> Run {
    let properties: Vec<_> =
        properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let attributes = Attributes { tag, properties: &properties, ..Attributes::default() };
    let mut builder = RunBuilder::default();
    builder.push(&MessageId::from_bytes([1; 16]), &attributes, b"");
    builder.finish().unwrap()
}

fn passes(tags: &str, selector: &str, message: &Run) -> bool {
    let filter = Filter::parse(tags, selector).unwrap_or_else(|e| panic!("{selector}: {e}"));
    filter.matches(&message.first().0)
}

/// A selector is unknown if neither it nor its negation passes.
fn truth(selector: &str, message: &Run) -> Option<bool> {
    let (plain, negated) =
        (passes("", selector, message), passes("", &format!("NOT ({selector})"), message));
    assert!(!(plain && negated), "{selector} is both true and false");
    (plain || negated).then_some(plain)
}
