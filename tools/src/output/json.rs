//! JSON that is safe to show on a terminal.

use std::io::{self, Write};

use serde::Serialize;

/// Appends `value` as one line.
pub fn push_json_line(buffer: &mut Vec<u8>, value: &impl Serialize) {
    push_json(buffer, value);
    buffer.push(b'\n');
}

pub fn push_json(buffer: &mut Vec<u8>, value: &impl Serialize) {
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut *buffer, EscapeAllControls))
        .expect("reports have text keys, and a Vec takes every write");
}

/// JSON itself escapes only U+0000 to U+001F, but terminals also obey U+007F to U+009F.
struct EscapeAllControls;

impl serde_json::ser::Formatter for EscapeAllControls {
    fn write_string_fragment<W>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        // In UTF-8, each of those characters starts with one of these bytes.
        if memchr::memchr2(0x7f, 0xc2, fragment.as_bytes()).is_none() {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|character| match character.is_control() {
            true => write!(writer, "\\u{:04x}", u32::from(character)),
            false => write!(writer, "{character}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_character_is_escaped_and_reads_back() {
        let text = "é£\x1b\x7f\u{9b}\n";
        let mut line = Vec::new();
        push_json_line(&mut line, &text);
        assert_eq!(str::from_utf8(&line), Ok("\"é£\\u001b\\u007f\\u009b\\n\"\n"));
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
    }
}
