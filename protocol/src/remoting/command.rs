//! One frame: a request or a response.

use std::fmt::Display;

use bytes::{Buf, BufMut, Bytes};

use super::code::{response, version};
use super::fields::{Fields, MAX_FIELDS};
use super::json_header;
use crate::limits::MAX_REQUEST_HEADER_BYTES;

const MAX_BROKER_HEADER_BYTES: usize = 4 << 20;
const RESPONSE_BIT: i32 = 1;
const ONE_WAY_BIT: i32 = 2;
const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST", "NODE_JS",
];

/// What a peer is written in. Clients differ in what they can read, and in what an error does to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(u8);

/// A request or a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// One of [`code`](super::code).
    pub code: i32,
    /// Of its sender.
    pub language: Language,
    /// Of its sender.
    pub version: i32,
    /// Chosen for a request, and repeated in its response.
    pub opaque: i32,
    /// The cause of an error.
    pub remark: String,
    /// Its arguments or results.
    pub fields: Fields,
    /// What follows the header.
    pub body: Bytes,
    pub(super) flag: i32,
    is_binary: bool,
}

/// Why bytes are no frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the remoting frame is malformed: {0}")]
pub struct MalformedFrame(String);

impl Language {
    /// Java.
    pub const JAVA: Self = Self(0);
    /// C++, and so Python too.
    pub const CPP: Self = Self(1);
    /// Go.
    pub const GO: Self = Self(9);
    /// What ApogeeMQ states, because clients before 4.9.4 do not know Rust.
    pub const OTHER: Self = Self(7);

    /// As RocketMQ spells it.
    pub fn name(self) -> &'static str {
        LANGUAGES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }

    pub(super) fn named(name: &str) -> Self {
        LANGUAGES.iter().position(|it| *it == name).map_or(Self::OTHER, |at| Self(at as u8))
    }
}

impl Command {
    /// A request with a JSON header and nothing else.
    pub fn new(code: i32) -> Self {
        let (remark, fields, body) = Default::default();
        let (language, version) = (Language::OTHER, version::V5_5_0);
        Self { code, language, version, opaque: 0, remark, fields, body, flag: 0, is_binary: false }
    }

    /// A success, which [`Self::answering`] completes.
    pub fn success() -> Self {
        Self::new(response::SUCCESS)
    }

    /// An error, which [`Self::answering`] completes.
    pub fn error(code: i32, cause: impl Display) -> Self {
        Self { remark: cause.to_string(), ..Self::new(code) }
    }

    /// With one more field.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.push(name, value);
        self
    }

    /// With this body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// As a request that gets no response.
    pub fn one_way(self) -> Self {
        Self { flag: ONE_WAY_BIT, ..self }
    }

    /// As a request that gets one.
    pub fn two_way(self) -> Self {
        Self { flag: 0, ..self }
    }

    /// As the response to `request`, in the same encoding.
    pub fn answering(self, request: &Self) -> Self {
        Self { flag: RESPONSE_BIT, opaque: request.opaque, is_binary: request.is_binary, ..self }
    }

    /// With a binary header.
    pub fn binary(self) -> Self {
        Self { is_binary: true, ..self }
    }

    /// Whether it answers a request.
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE_BIT != 0
    }

    /// Whether it is a request that must get no response.
    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_BIT != 0
    }

    /// Decodes a whole frame, its length included.
    pub fn parse(frame: Bytes) -> Result<Self, MalformedFrame> {
        Self::parse_within(frame, MAX_REQUEST_HEADER_BYTES)
    }

    /// The same for a broker's frame, whose header may have an id for each message of a batch.
    pub fn parse_from_broker(frame: Bytes) -> Result<Self, MalformedFrame> {
        Self::parse_within(frame, MAX_BROKER_HEADER_BYTES)
    }

    fn parse_within(mut frame: Bytes, limit: usize) -> Result<Self, MalformedFrame> {
        let fault = |text: &str| MalformedFrame(text.into());
        let word = frame.try_get_u64().map_err(|_| fault("it is shorter than its prefix"))? as u32;
        let (encoding, size) = (word >> 24, (word & 0xff_ffff) as usize);
        if size > frame.len().min(limit) {
            return Err(fault(&format!(
                "its header is longer than the frame, or than {} KiB",
                limit >> 10
            )));
        }
        let (header, mut command) = (frame.split_to(size), Self::new(0));
        command.fields = Fields::with_capacity(size);
        match encoding {
            0 => json_header::read(&header, &mut command).map_err(|it| fault(&it.to_string()))?,
            1 => command
                .read_binary(&header)
                .ok_or_else(|| fault("its binary header is cut short or not UTF-8"))?,
            _ => return Err(fault("its header is neither JSON nor binary")),
        }
        Ok(Self { body: frame, ..command })
    }

    /// The frame, as its header and its body.
    ///
    /// # Panics
    /// If the header is 16 MiB or more, or the frame 2 GiB.
    pub fn encode(&self) -> [Bytes; 2] {
        let mut head = Vec::with_capacity(384);
        head.put_u64(0);
        if self.is_binary {
            self.put_binary(&mut head)
        } else {
            json_header::write(self, &mut head)
        }
        let (size, length) = (head.len() - 8, head.len() - 4 + self.body.len());
        assert!(size < 1 << 24 && length < 1 << 31, "a frame of {length} bytes");
        let word = u64::from(self.is_binary) << 24 | size as u64;
        head[..8].copy_from_slice(&((length as u64) << 32 | word).to_be_bytes());
        [head.into(), self.body.clone()]
    }

    fn read_binary(&mut self, mut header: &[u8]) -> Option<()> {
        fn text<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a str> {
            str::from_utf8(bytes.split_off(..length)?).ok()
        }
        let long = |bytes: &mut &[u8]| usize::try_from(bytes.try_get_i32().ok()?).ok();
        self.is_binary = true;
        self.code = header.try_get_i16().ok()?.into();
        self.language = Language(header.try_get_u8().ok()?);
        self.version = header.try_get_i16().ok()?.into();
        (self.opaque, self.flag) = (header.try_get_i32().ok()?, header.try_get_i32().ok()?);
        let length = long(&mut header)?;
        self.remark = text(&mut header, length)?.into();
        let length = long(&mut header)?;
        let mut pairs = header.get(..length)?;
        for _ in 0..MAX_FIELDS {
            let Ok(length) = pairs.try_get_u16() else { break };
            let name_end = self.fields.push_part(text(&mut pairs, length.into())?);
            let length = long(&mut pairs)?;
            self.fields.push_part(text(&mut pairs, length)?);
            self.fields.end_field(name_end);
        }
        pairs.is_empty().then_some(())
    }

    fn put_binary(&self, out: &mut Vec<u8>) {
        out.put_i16(self.code as i16);
        out.put_u8(self.language.0);
        out.put_i16(self.version as i16);
        out.put_i32(self.opaque);
        out.put_i32(self.flag);
        out.put_u32(self.remark.len() as u32);
        out.put_slice(self.remark.as_bytes());
        out.put_u32(
            self.fields.iter().map(|(name, value)| (6 + name.len() + value.len()) as u32).sum(),
        );
        for (name, value) in self.fields.iter() {
            out.put_u16(name.len() as u16);
            out.put_slice(name.as_bytes());
            out.put_u32(value.len() as u32);
            out.put_slice(value.as_bytes());
        }
    }
}
