//! A parsed selector and its value for a message. `None` is SQL's NULL, or unknown.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::like::Pattern;
use super::number::{Number, Operator};
use crate::batch::Entry;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Tag,
    Property(String),
    /// Worked out from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    Test(Box<Self>, Box<Test>),
}

/// What is asked about a value. The negated forms, `<>` among them, are an [`Expression::Not`].
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Test {
    IsNull,
    Equals(Expression),
    /// Holds if the value compares with the expression in one of these ways.
    Orders(&'static [Ordering], Expression),
    Between(Expression, Expression),
    InTexts(BTreeSet<String>),
    InNumbers(Vec<Number>),
    Like(Pattern),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

impl Expression {
    pub fn truth(&self, entry: &Entry<'_>) -> Option<bool> {
        self.value(entry)?.boolean()
    }

    fn number(&self, entry: &Entry<'_>) -> Option<Number> {
        self.value(entry)?.number()
    }

    fn value<'a>(&'a self, entry: &Entry<'a>) -> Option<Value<'a>> {
        let truths = |terms: &'a [Self]| terms.iter().map(|term| term.truth(entry));
        Some(match self {
            Self::Null => return None,
            Self::Boolean(boolean) => Value::Boolean(*boolean),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Tag => Value::Text(entry.tag()?),
            Self::Property(wanted) => {
                Value::Text(entry.properties().find(|(name, _)| name == wanted)?.1)
            }
            Self::Arithmetic(first, rest) => Value::Number(
                rest.iter().try_fold(first.number(entry)?, |left, (operator, right)| {
                    left.apply(*operator, right.number(entry)?)
                })?,
            ),
            Self::Not(condition) => Value::Boolean(!condition.truth(entry)?),
            Self::And(terms) => Value::Boolean(decided_by(false, truths(terms))?),
            Self::Or(terms) => Value::Boolean(decided_by(true, truths(terms))?),
            Self::Test(subject, test) => Value::Boolean(test.holds(subject.value(entry), entry)?),
        })
    }
}

impl Test {
    fn holds(&self, subject: Option<Value<'_>>, entry: &Entry<'_>) -> Option<bool> {
        let compare = |other: &Expression| subject?.number()?.compare(other.number(entry)?);
        Some(match self {
            Self::IsNull => subject.is_none(),
            Self::Equals(other) => subject?.equals(other.value(entry)?)?,
            Self::Orders(wanted, other) => wanted.contains(&compare(other)?),
            Self::Between(low, high) => decided_by(
                false,
                [compare(low).map(Ordering::is_ge), compare(high).map(Ordering::is_le)],
            )?,
            Self::InTexts(texts) => texts.contains(subject?.text()?),
            Self::InNumbers(numbers) => {
                let subject = subject?.number()?;
                numbers.iter().any(|number| subject.compare(*number) == Some(Ordering::Equal))
            }
            Self::Like(pattern) => pattern.matches(subject?.text()?),
            Self::Contains(part) => subject?.text()?.contains(part),
            Self::StartsWith(part) => subject?.text()?.starts_with(part),
            Self::EndsWith(part) => subject?.text()?.ends_with(part),
        })
    }
}

/// AND is decided by one false term and OR by one true term, even beside unknown ones.
fn decided_by(decisive: bool, terms: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for term in terms {
        if term == Some(decisive) {
            return term;
        }
        outcome = outcome.and(term);
    }
    outcome
}

impl<'a> Value<'a> {
    /// Text is converted to the type of the other side.
    fn equals(self, other: Value<'_>) -> Option<bool> {
        Some(match (self, other) {
            (Value::Text(left), Value::Text(right)) => left == right,
            (Value::Boolean(_), _) | (_, Value::Boolean(_)) => {
                self.boolean()? == other.boolean()?
            }
            _ => self.number()?.compare(other.number()?)?.is_eq(),
        })
    }

    fn boolean(self) -> Option<bool> {
        match self {
            Self::Boolean(boolean) => Some(boolean),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case("false") => Some(false),
            Self::Text(_) | Self::Number(_) => None,
        }
    }

    fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => Number::from_property(text),
            Self::Boolean(_) => None,
        }
    }

    fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Boolean(_) | Self::Number(_) => None,
        }
    }
}
