//! Settings files in Java's properties syntax.
//!
//! Where Java would misread what people write, this departs from it: text is UTF-8, any kind of
//! space around a key or a value is dropped, full-width `＝` and `：` separate, and a `#` after a
//! space begins a comment. Bytes in another encoding matter only in a value that is used.

use super::SettingsError;
use super::file::SettingsFile;

const SEPARATORS: [char; 4] = ['=', ':', '＝', '：'];

/// One key of a properties file. It has no `Debug`, because its value may be a secret.
#[derive(Clone)]
pub struct Property {
    key: String,
    value: String,
    file: String,
    line: usize,
    has_separator: bool,
    is_continued: bool,
}

impl Property {
    /// Its key. On a stray line that is any text, so show [`label`](Self::label) instead.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Its value, to look at but not to show.
    pub fn raw_value(&self) -> &str {
        &self.value
    }

    /// Its value, unless that has been misread or may have swallowed another key's.
    pub fn value(&self) -> Result<&str, SettingsError> {
        let value = &self.value;
        let problem = if value.contains(char::REPLACEMENT_CHARACTER) {
            "is not UTF-8; save the file as UTF-8"
        } else if value.contains(['=', '{'])
            && (self.is_continued || value.contains(char::is_whitespace))
        {
            "runs into another key; give each a line of its own that does not end in `\\`"
        } else if value.starts_with(['"', '\'', '[', '“', '‘']) && !value.contains("]:") {
            "takes no quotes or brackets here; if this file is TOML, end its name in .toml"
        } else if value.contains(char::is_control) {
            "has a control character; write a backslash as `\\\\`"
        } else {
            return Ok(value);
        };
        Err(self.error(format!("the value of `{}` {problem}", self.label())))
    }

    /// Its key, or its line if that is no assignment and so may be a piece of a secret.
    pub fn label(&self) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        // Base64 ends in what looks like a separator.
        let is_assignment = self.has_separator && !self.value.trim_matches('=').is_empty();
        if is_assignment && (1..=80).contains(&self.key.len()) && self.key.chars().all(is_plain) {
            return self.key.clone();
        }
        format!("line {}", self.line)
    }

    /// Its file and line.
    pub fn origin(&self) -> String {
        format!("{}, line {}", self.file, self.line)
    }

    /// An error at its line.
    pub fn error(&self, problem: impl Into<String>) -> SettingsError {
        SettingsError::Source { origin: self.origin(), problem: problem.into() }
    }
}

/// The properties of a file, in the order of its lines.
pub(super) fn parse(file: &SettingsFile) -> Result<Vec<Property>, SettingsError> {
    let text = String::from_utf8_lossy(&file.bytes).replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(is_space)).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut is_continued) = (String::new(), false);
        let mut goes_on = append(&mut whole, first);
        while goes_on && let Some((next, _)) = lines.next() {
            (goes_on, is_continued) = (append(&mut whole, next), true);
        }
        let end = unescaped(&whole).find(|&(_, c)| is_space(c) || SEPARATORS.contains(&c));
        let (key, rest) = whole.split_at(end.map_or(whole.len(), |(at, _)| at));
        let rest = rest.trim_start_matches(is_space);
        let value = rest.strip_prefix(SEPARATORS);
        let decode = |text| {
            unescape(text).ok_or_else(|| SettingsError::Source {
                origin: format!("{}, line {line}", file.name),
                problem: "`\\u` needs four hex digits; write a backslash as `\\\\`".into(),
            })
        };
        properties.push(Property {
            key: decode(key)?,
            value: decode(value.unwrap_or(rest))?.trim_matches(is_space).into(),
            file: file.name.clone(),
            line,
            has_separator: value.is_some(),
            is_continued,
        });
    }
    Ok(properties)
}

/// Files that were joined have byte-order marks inside, and pasted text has zero-width spaces.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}')
}

/// Adds `line` without its comment, and says whether the next line belongs to it.
fn append(whole: &mut String, line: &str) -> bool {
    let comment = unescaped(line).find(|&(at, c)| c == '#' && line[..at].ends_with(is_space));
    let line = comment.map_or(line, |(at, _)| &line[..at]);
    let goes_on = line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
    whole.push_str(&line[..line.len() - usize::from(goes_on)]);
    goes_on
}

/// The characters that are no part of an escape, with their positions.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    text.char_indices().filter(move |&(_, character)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\';
        !was_escaped && !is_escaped
    })
}

fn unescape(text: &str) -> Option<String> {
    // Two `\u` escapes may make one character.
    let (mut units, mut characters) = (Vec::new(), text.chars());
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next() {
                Some('u') => {
                    let digit = |unit, _| Some(unit << 4 | characters.next()?.to_digit(16)? as u16);
                    units.push((0..4).try_fold(0, digit)?);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
