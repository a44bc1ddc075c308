//! The two fields of the W3C's Trace Context.

use std::fmt;
use std::str::FromStr;

use crate::{Message, StoredMessage};

pub(super) const PARENT_PROPERTY: &str = "traceparent";
const STATE_PROPERTY: &str = "tracestate";

const SAMPLED: u8 = 1;
/// That, and the mark of a random trace id. The others must not be passed on.
const KNOWN_FLAGS: u8 = 0b11;
const MAX_STATE_ENTRIES: usize = 32;

/// The place in a distributed trace from which a message was sent. It travels as the properties
/// `traceparent` and `tracestate`, and parses from and displays as the first.
///
/// ```
/// # use apogeemq_client::{Message, TraceContext};
/// let header = "00-5c1e0f7a9b3d4e62a8f0c4d2e6b17a90-1d2c3b4a5f6e7081-01";
/// let context = header.parse::<TraceContext>()?.with_state("shop=eu")?;
/// let message = Message::new("17 paid").trace_context(&context);
/// assert_eq!(message.get_property("traceparent"), Some(header));
/// # Ok::<(), apogeemq_client::InvalidTraceContext>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
    state: String,
}

/// Why something is no [`TraceContext`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid trace context: {0}")]
pub struct InvalidTraceContext(&'static str);

impl TraceContext {
    /// The context of a span. Neither id may be all zeros. Only the lowest two `flags` are kept,
    /// since no others have a meaning.
    pub fn new(
        trace_id: [u8; 16],
        span_id: [u8; 8],
        flags: u8,
    ) -> Result<Self, InvalidTraceContext> {
        if trace_id == [0; 16] || span_id == [0; 8] {
            return Err(InvalidTraceContext("an id is all zeros"));
        }
        Ok(Self { trace_id, span_id, flags: flags & KNOWN_FLAGS, state: String::new() })
    }

    /// The same with another `tracestate`: up to 32 of `KEY=VALUE`, separated by commas.
    pub fn with_state(&self, state: &str) -> Result<Self, InvalidTraceContext> {
        let mut entries = Vec::<(&str, &str)>::new();
        let members = state.split(',').map(|member| member.trim_matches([' ', '\t']));
        for member in members.filter(|member| !member.is_empty()) {
            let entry =
                member.split_once('=').filter(|(key, value)| is_key(key) && is_value(value));
            let entry = entry.ok_or(InvalidTraceContext("its state has a malformed entry"))?;
            if entries.iter().any(|(key, _)| *key == entry.0) {
                return Err(InvalidTraceContext("its state has a key twice"));
            }
            if entries.len() == MAX_STATE_ENTRIES {
                return Err(InvalidTraceContext("its state has more than 32 entries"));
            }
            entries.push(entry);
        }
        let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(Self { state: entries.join(","), ..*self })
    }

    /// The id of the whole trace.
    pub fn trace_id(&self) -> [u8; 16] {
        self.trace_id
    }

    /// The id of the sender's span, which the W3C calls the parent id.
    pub fn span_id(&self) -> [u8; 8] {
        self.span_id
    }

    /// The trace flags.
    pub fn flags(&self) -> u8 {
        self.flags
    }

    /// Whether the sender may have recorded its span.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// The `tracestate`, without blanks between its entries. It is empty if there is none.
    pub fn state(&self) -> &str {
        &self.state
    }

    fn of_properties<'a>(property: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let context: Self = property(PARENT_PROPERTY)?.parse().ok()?;
        let with_state = property(STATE_PROPERTY).and_then(|state| context.with_state(state).ok());
        Some(with_state.unwrap_or(context))
    }
}

impl FromStr for TraceContext {
    type Err = InvalidTraceContext;

    fn from_str(traceparent: &str) -> Result<Self, InvalidTraceContext> {
        let mut fields = traceparent.split('-');
        let ([version], trace_id, span_id, [flags]) =
            (hex(fields.next())?, hex(fields.next())?, hex(fields.next())?, hex(fields.next())?);
        match version {
            0xFF => Err(InvalidTraceContext("there is no version ff")),
            // A later version may add fields.
            0 if fields.next().is_some() => Err(InvalidTraceContext("version 00 has four fields")),
            _ => Self::new(trace_id, span_id, flags),
        }
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        write!(f, "00-{trace:032x}-{span:016x}-{:02x}", self.flags)
    }
}

impl Message {
    /// Sets the properties `traceparent` and `tracestate`. The client's
    /// [tracer](crate::ClientBuilder::tracer) then leaves the message alone.
    pub fn trace_context(self, context: &TraceContext) -> Self {
        let message = self.property(PARENT_PROPERTY, context.to_string());
        match context.state() {
            "" => message.without_property(STATE_PROPERTY),
            state => message.property(STATE_PROPERTY, state),
        }
    }

    /// Like [`StoredMessage::trace_context`].
    pub fn get_trace_context(&self) -> Option<TraceContext> {
        TraceContext::of_properties(|name| self.get_property(name))
    }
}

impl StoredMessage {
    /// The context that it was sent in, if its `traceparent` is valid. An invalid `tracestate` is
    /// left out.
    pub fn trace_context(&self) -> Option<TraceContext> {
        TraceContext::of_properties(|name| self.property(name))
    }
}

fn hex<const BYTES: usize>(field: Option<&str>) -> Result<[u8; BYTES], InvalidTraceContext> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let field = field.filter(|field| field.len() == 2 * BYTES && field.bytes().all(is_digit));
    let number = field.and_then(|field| u128::from_str_radix(field, 16).ok());
    let bytes = number.and_then(|number| number.to_be_bytes().last_chunk().copied());
    bytes.ok_or(InvalidTraceContext("it needs 2, 32, 16 and 2 lowercase hex digits, joined by '-'"))
}

fn is_key(key: &str) -> bool {
    let is_word = |word: &str, most: usize, may_begin_with_digit: bool| {
        word.len() <= most
            && word.starts_with(|c: char| {
                c.is_ascii_lowercase() || may_begin_with_digit && c.is_ascii_digit()
            })
            && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-' | '*' | '/'))
    };
    match key.split_once('@') {
        Some((tenant, system)) => is_word(tenant, 241, true) && is_word(system, 14, false),
        None => is_word(key, 256, false),
    }
}

fn is_value(value: &str) -> bool {
    (1..=256).contains(&value.len()) && value.chars().all(|c| matches!(c, ' '..='~') && c != '=')
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0c1e0f7a9b3d4e62a8f0c4d2e6b17a90";
    const SPAN: &str = "002c3b4a5f6e7081";

    fn parse(pattern: &str) -> Result<TraceContext, InvalidTraceContext> {
        pattern.replace('T', TRACE).replace('S', SPAN).parse()
    }

    #[test]
    fn a_traceparent_of_any_version_is_passed_on_as_version_00() {
        for (text, flags) in
            [("00-T-S-01", 1), ("00-T-S-fe", 2), ("01-T-S-00", 0), ("cc-T-S-03-é", 3)]
        {
            let context = parse(text).unwrap();
            assert_eq!(context.to_string(), format!("00-{TRACE}-{SPAN}-0{flags}"));
            assert_eq!(context.is_sampled(), flags % 2 == 1);
            assert_eq!(context.span_id(), [0, 0x2C, 0x3B, 0x4A, 0x5F, 0x6E, 0x70, 0x81]);
        }
    }

    #[test]
    fn a_malformed_traceparent_is_refused() {
        let shapes =
            ["", "00-T-S", "00-S-T-01", "00-T0-S-01", "00-T-S-01-", "01-T-S-01x", "0-T-S-01"];
        let digits =
            ["ff-T-S-01", "00-T-S-0A", "00-T-S-+1", "00-T-S-é", " 00-T-S-01", "00-T-S-01\n"];
        let zeros = [&*format!("00-{:032}-S-01", 0), &*format!("00-T-{:016}-01", 0)];
        for text in shapes.into_iter().chain(digits).chain(zeros) {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_tracestate_follows_the_grammar() {
        let state = |text: &str| parse("00-T-S-01").unwrap().with_state(text).map(|it| it.state);
        assert_eq!(state(" a=1 ,,\t7x@y*/= b c,").unwrap(), "a=1,7x@y*/= b c");
        for text in ["a", "a=", "=1", "A=1", "7=1", "a@7=1", "a@b@c=1", "a=b=c", "a=é", "a=1,a=2"]
        {
            assert!(state(text).is_err(), "{text:?}");
        }
        for (extra, is_valid) in [(0, true), (1, false)] {
            let word = |length: usize| "x".repeat(length + extra);
            let many: String = (0..32 + extra).map(|n| format!("k{n}=v,")).collect();
            let keys = [word(256), format!("{}@s", word(241)), format!("t@{}", word(14))];
            for text in
                keys.map(|key| key + "=v").into_iter().chain([many, format!("k={}", word(256))])
            {
                assert_eq!(state(&text).is_ok(), is_valid, "{text:?}");
            }
        }
    }

    #[test]
    fn a_context_replaces_both_properties() {
        let context = parse("00-T-S-01").unwrap();
        let message = Message::new("").trace_context(&context.with_state("a=1").unwrap());
        assert_eq!(message.get_trace_context().unwrap().state(), "a=1");
        assert_eq!(message.trace_context(&context).get_trace_context(), Some(context));
    }
}
