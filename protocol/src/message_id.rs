//! The id that a producer gives a message.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The id that a producer gave a message. It stays the same when the message is sent or delivered
/// again.
///
/// The SDK's ids print as 32 upper-case hexadecimal digits. Other producers' ids may be any text of
/// 1 to 255 bytes, and letter case matters.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub(crate) Form);

/// Each id has exactly one form, so that equal text means equal ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Form {
    Binary([u8; 16]),
    Text(Arc<str>),
}

/// Text that cannot be a [`MessageId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message id has 1 to 255 bytes, but this one has {0}")]
pub struct InvalidMessageId(usize);

impl MessageId {
    pub(crate) const MAX_BYTES: usize = 255;

    /// The id that prints as these bytes in hexadecimal.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Form::Binary(bytes))
    }

    /// The bytes that a batch holds for it.
    #[doc(hidden)]
    pub fn as_stored(&self) -> &[u8] {
        match &self.0 {
            Form::Binary(bytes) => bytes,
            Form::Text(text) => text.as_bytes(),
        }
    }
}

/// The number that `text` spells, if it is 32 upper-case hexadecimal digits.
pub(crate) fn binary_form(text: &str) -> Option<[u8; 16]> {
    let fits = text.len() == 32 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'A'..=b'F'));
    fits.then(|| u128::from_str_radix(text, 16).ok()).flatten().map(u128::to_be_bytes)
}

impl FromStr for MessageId {
    type Err = InvalidMessageId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.len() > Self::MAX_BYTES {
            return Err(InvalidMessageId(text.len()));
        }
        Ok(Self(binary_form(text).map_or_else(|| Form::Text(text.into()), Form::Binary)))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Binary(bytes) => write!(f, "{:032X}", u128::from_be_bytes(*bytes)),
            Form::Text(text) => f.write_str(text),
        }
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MessageId").field(&self.to_string()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_survives_parsing_whatever_its_form() {
        let upper = "0A0B0C0D0E0F00010203040506070809";
        for text in [upper, &upper.to_lowercase(), "+A0B0C0D0E0F00010203040506070809", "订单-1"] {
            assert_eq!(text.parse::<MessageId>().unwrap().to_string(), text);
        }
        assert_eq!(upper.parse::<MessageId>().unwrap().as_stored().len(), 16);
        assert_eq!("".parse::<MessageId>(), Err(InvalidMessageId(0)));
        assert_eq!("x".repeat(256).parse::<MessageId>(), Err(InvalidMessageId(256)));
    }
}
