//! Cutting input into message bodies.

use std::io::{self, Read};

use bytes::Bytes;

use super::encoding::{decode, read_more};

/// A line of input without its LF or CRLF.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Body(Bytes),
    /// It was counted but not kept.
    TooLong {
        bytes: usize,
        limit: usize,
    },
}

impl Line {
    fn new(
        kept: Bytes,
        dropped: Option<(usize, usize)>,
        exceeded: impl FnOnce(usize) -> Option<usize>,
    ) -> Self {
        match dropped.or_else(|| Some((0, exceeded(kept.len())?))) {
            Some((bytes, limit)) => Self::TooLong { bytes: bytes + kept.len(), limit },
            None => Self::Body(kept),
        }
    }

    /// How long it is, in bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Body(body) => body.len(),
            Self::TooLong { bytes, .. } => *bytes,
        }
    }
}

/// Reads `source` to its end, and gives `deliver` the lines that each read completes, for as long
/// as it returns true. It stops keeping a line once `exceeded` names a limit for its length.
pub fn read_lines(
    source: impl Read,
    mut exceeded: impl FnMut(usize) -> Option<usize>,
    mut deliver: impl FnMut(Vec<Line>) -> bool,
) -> io::Result<()> {
    let mut source = decode(source)?;
    // What is kept of the unfinished line, and how much before that was thrown away for what limit.
    let (mut buffer, mut dropped) = (Vec::new(), None);
    loop {
        let searched = buffer.len();
        if read_more(&mut source, &mut buffer)? == 0 {
            if !buffer.is_empty() {
                deliver(vec![Line::new(buffer.into(), dropped, &mut exceeded)]);
            }
            return Ok(());
        }
        let Some(last_end) = memchr::memrchr(b'\n', &buffer[searched..]) else {
            // The last byte stays, since it may be the CR of a CRLF.
            let certain = buffer.len() - 1;
            if let Some((bytes, limit)) = dropped.or_else(|| Some((0, exceeded(certain)?))) {
                dropped = Some((bytes + buffer.drain(..certain).len(), limit));
            }
            continue;
        };
        // A copy of the exact size, so that a short line in flight does not pin a whole block.
        let complete = Bytes::copy_from_slice(buffer.drain(..=searched + last_end).as_slice());
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', &complete).map(|end| {
            let text = &complete[std::mem::replace(&mut start, end + 1)..end];
            let body = complete.slice_ref(text.strip_suffix(b"\r").unwrap_or(text));
            Line::new(body, dropped.take(), &mut exceeded)
        });
        if !deliver(lines.collect()) {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives at most `.1` bytes a read, like a slow pipe.
    struct Trickle<'a>(&'a [u8], usize);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.1.min(buffer.len());
            self.0.read(&mut buffer[..count])
        }
    }

    fn read(input: &[u8], step: usize) -> (Vec<Line>, io::Result<()>) {
        let mut all = Vec::new();
        let result = read_lines(
            Trickle(input, step),
            |bytes| (bytes > 12).then_some(12),
            |lines| {
                all.extend(lines);
                true
            },
        );
        (all, result)
    }

    #[track_caller]
    fn assert_lines(input: &[u8], expected: &[Line]) {
        for step in 1..=input.len().max(1) {
            let (lines, result) = read(input, step);
            result.unwrap();
            assert_eq!(lines, expected, "with reads of {step} bytes");
        }
    }

    fn body(bytes: impl AsRef<[u8]>) -> Line {
        Line::Body(Bytes::copy_from_slice(bytes.as_ref()))
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn line_endings_and_the_mark_are_all_that_is_removed() {
        assert_lines(b"", &[]);
        assert_lines(b"\xef\xbb\xbf", &[]);
        assert_lines(b"\xef\xbb", &[body(b"\xef\xbb")]);
        assert_lines(
            b"\xef\xbb\xbfa\r\n\n\r\n b\rc \r\r\n\xef\xbb\xbf\xff",
            &[body("a"), body(""), body(""), body(" b\rc \r"), body(b"\xef\xbb\xbf\xff")],
        );
    }

    #[test]
    fn a_line_over_the_limit_is_measured_and_the_rest_go_on() {
        let input = format!("{0}\r\n{0}x\n{0}{0}{0}\r\nnext\n{0}{0}", "x".repeat(12));
        let too_long = |bytes| Line::TooLong { bytes, limit: 12 };
        assert_lines(
            input.as_bytes(),
            &[body("x".repeat(12)), too_long(13), too_long(36), body("next"), too_long(24)],
        );
    }

    #[test]
    fn utf16_becomes_utf8_in_either_byte_order() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_lines(&utf16("é🚀a\r\n\n上海", order), &[body("é🚀a"), body(""), body("上海")]);
            assert_lines(&utf16("one", order), &[body("one")]);
            assert_lines(&utf16("上海\n", order), &[body("上海")]);
        }
    }

    #[test]
    fn binary_lines_that_start_like_utf16_stay_as_they_are() {
        assert_lines(b"\xff\xfe\x00\x01\nok\n", &[body(b"\xff\xfe\x00\x01"), body("ok")]);
        assert_lines(b"\xff\xfe\n", &[body(b"\xff\xfe")]);
        assert_lines(b"\xff\xfeab", &[body(b"\xff\xfeab")]);
    }

    #[test]
    fn broken_utf16_ends_with_an_error_after_the_good_lines() {
        for damage in [&b"\x00\xd8a\x00\n\x00"[..], b"\x00\xd8", b"a"] {
            let (lines, result) = read(&[&utf16("ok\n", u16::to_le_bytes), damage].concat(), 64);
            assert_eq!(lines, [body("ok")]);
            assert!(result.unwrap_err().to_string().contains("not valid UTF-16"));
        }
    }
}
