//! Bytes and numbers as people read them.

use std::fmt::{self, Write};

/// Displays any bytes on one line: control characters as `\u{1b}` or `\n`, and what is not UTF-8 as
/// `\xff`. Tabs stay.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() && character != '\t' {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 message`, `1,200 messages`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_obey_or_garble_is_escaped() {
        let bytes = ["订单\t\x1b[2J\r\n\u{9b}".as_bytes(), b"\xff!"].concat();
        assert_eq!(Escaped(&bytes).to_string(), "订单\t\\u{1b}[2J\\r\\n\\u{9b}\\xff!");
    }
}
