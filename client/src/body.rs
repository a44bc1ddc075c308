//! Bodies that say what they are: text, bytes, and with the feature `serde` maps and objects.

use bytes::Bytes;
#[cfg(feature = "serde")]
use serde_json::{Map, Value};

use crate::{Message, StoredMessage};

const CONTENT_TYPE: &str = "CONTENT_TYPE";
const TEXT: &str = "text/plain; charset=utf-8";
const BYTES: &str = "application/octet-stream";
const JSON: &str = "application/json";

/// Why a body cannot be read or written as the type that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BodyError {
    /// The message says that it is something else.
    #[error("the body is not {wanted}: its content type is {content_type:?}")]
    #[non_exhaustive]
    WrongType {
        /// What was asked for, such as "text".
        wanted: &'static str,
        /// What the message says.
        content_type: String,
    },
    /// The bytes are not what they should be.
    #[error("the body is not {wanted}: {cause}")]
    #[non_exhaustive]
    Malformed {
        /// What was asked for.
        wanted: &'static str,
        /// What is wrong, and where.
        cause: String,
    },
    /// JSON has no form for the object, as for a map whose keys are tuples.
    #[error("the object cannot be written as JSON: {0}")]
    Unwritable(String),
}

impl Message {
    /// A message of the type `text/plain; charset=utf-8`.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(text.into()).content_type(TEXT)
    }

    /// A message of the type `application/octet-stream`.
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::new(bytes).content_type(BYTES)
    }

    /// A JSON object of these names and values, of the type `application/json`. Of two entries with
    /// one name, the last counts.
    ///
    /// ```
    /// # use apogeemq_client::{Message, serde_json::Value};
    /// let message = Message::map([("item", Value::from("tea")), ("count", Value::from(2))]);
    /// assert_eq!(message.body(), br#"{"count":2,"item":"tea"}"#);
    /// ```
    #[cfg(feature = "serde")]
    pub fn map(entries: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>) -> Self {
        let entries = entries.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self::new(Value::Object(entries.collect()).to_string()).content_type(JSON)
    }

    /// `object` as JSON, of the type `application/json`.
    #[cfg(feature = "serde")]
    pub fn object(object: &(impl serde::Serialize + ?Sized)) -> Result<Self, BodyError> {
        let json = serde_json::to_vec(object).map_err(|it| BodyError::Unwritable(printable(it)))?;
        Ok(Self::new(json).content_type(JSON))
    }

    /// Says what the body is, as a media type, in the property `CONTENT_TYPE`.
    pub fn content_type(self, content_type: impl Into<String>) -> Self {
        self.property(CONTENT_TYPE, content_type)
    }
}

/// A message with no content type may be read as anything that its bytes are.
impl StoredMessage {
    /// What its sender says that the body is.
    pub fn content_type(&self) -> Option<&str> {
        self.property(CONTENT_TYPE).filter(|stated| !stated.trim().is_empty())
    }

    /// The body, if it is UTF-8 and its type is `text/*` or JSON, with no other charset.
    pub fn text(&self) -> Result<&str, BodyError> {
        const WANTED: &str = "UTF-8 text";
        self.require(WANTED, is_text)?;
        str::from_utf8(self.body()).map_err(|error| malformed(WANTED, error))
    }

    /// The body, if its type is `application/octet-stream`. [`Self::body`] takes any.
    pub fn bytes(&self) -> Result<&[u8], BodyError> {
        self.require("plain bytes", |stated| essence(stated) == BYTES).map(|()| self.body())
    }

    /// The names and values of a body that is a JSON object.
    #[cfg(feature = "serde")]
    pub fn map(&self) -> Result<Map<String, Value>, BodyError> {
        self.json("a map")
    }

    /// The body as a `T`, if its type is `application/json` or ends in `+json`.
    #[cfg(feature = "serde")]
    pub fn object<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, BodyError> {
        self.json("the expected object")
    }

    #[cfg(feature = "serde")]
    fn json<'a, T: serde::Deserialize<'a>>(&'a self, wanted: &'static str) -> Result<T, BodyError> {
        self.require(wanted, is_json)?;
        serde_json::from_slice(self.body()).map_err(|error| malformed(wanted, error))
    }

    fn require(&self, wanted: &'static str, fits: fn(&str) -> bool) -> Result<(), BodyError> {
        match self.content_type() {
            Some(stated) if !fits(&stated.to_ascii_lowercase()) => {
                Err(BodyError::WrongType { wanted, content_type: stated.into() })
            }
            _ => Ok(()),
        }
    }
}

/// A media type without its parameters.
fn essence(stated: &str) -> &str {
    stated.split(';').next().unwrap_or_default().trim()
}

fn is_json(stated: &str) -> bool {
    essence(stated) == JSON || essence(stated).ends_with("+json")
}

fn is_text(stated: &str) -> bool {
    let parameters = stated.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    let mut charsets = parameters.filter(|(name, _)| name.trim() == "charset");
    (essence(stated).starts_with("text/") || is_json(stated))
        && charsets
            .all(|(_, it)| matches!(it.trim().trim_matches('"'), "utf-8" | "utf8" | "us-ascii"))
}

fn malformed(wanted: &'static str, cause: impl ToString) -> BodyError {
    BodyError::Malformed { wanted, cause: printable(cause) }
}

/// A parser's error may quote the body.
fn printable(cause: impl ToString) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    cause.to_string().chars().take(500).map(shown).collect()
}
