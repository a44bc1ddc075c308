//! The numbers of a selector: how they are read, compared and combined.

use std::cmp::Ordering;

/// `==` compares the form, for comparing filters. [`Number::compare`] compares the value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Exact(i64),
    /// Always finite, so any two numbers have an order.
    Approximate(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Number {
    /// Reads a property's value.
    pub fn from_property(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Exact).or_else(|| Self::finite(text.parse().ok()?))
    }

    /// Reads a literal, or says what was expected. The sign comes with it because `i64::MIN`
    /// has no positive twin.
    pub fn from_literal(text: &str, negative: bool) -> Result<Self, &'static str> {
        let text = text.to_ascii_lowercase();
        let sign = if negative { "-" } else { "" };
        let whole = text.strip_suffix('l').unwrap_or(&text);
        let (digits, radix) = whole.strip_prefix("0x").map_or((whole, 10), |digits| (digits, 16));
        if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
            let digits = text.strip_suffix(['f', 'd']).unwrap_or(&text);
            let value = format!("{sign}{digits}").parse().map_err(|_| "a number")?;
            return Self::finite(value).ok_or("a number that fits a 64-bit float");
        }
        // JMS reads 010 as eight and SQL as ten, so either guess would surprise someone.
        if radix == 10 && digits.len() > 1 && digits.starts_with('0') {
            return Err("an integer without a leading zero");
        }
        i64::from_str_radix(&format!("{sign}{digits}"), radix)
            .map(Self::Exact)
            .map_err(|_| "an integer that fits 64 bits with its sign")
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Some(left.cmp(&right)),
            // Large integers round to the same float, so a tie is settled on the whole parts.
            _ => Some(
                self.rounded()
                    .partial_cmp(&other.rounded())?
                    .then(self.whole().cmp(&other.whole())),
            ),
        }
    }

    /// Gives `None` on overflow and on division by zero.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        if let (Self::Exact(left), Self::Exact(right)) = (self, other) {
            let result = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
                Operator::Divide => left.checked_div(right),
            };
            return result.map(Self::Exact);
        }
        let (left, right) = (self.rounded(), other.rounded());
        Self::finite(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
        })
    }

    fn finite(value: f64) -> Option<Self> {
        value.is_finite().then_some(Self::Approximate(value))
    }

    fn rounded(self) -> f64 {
        match self {
            Self::Exact(value) => value as f64,
            Self::Approximate(value) => value,
        }
    }

    fn whole(self) -> i128 {
        match self {
            Self::Exact(value) => value.into(),
            Self::Approximate(value) => value as i128,
        }
    }
}
