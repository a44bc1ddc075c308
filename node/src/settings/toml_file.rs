//! Settings files in TOML.

use toml::de::{DeTable, DeValue};

use super::file::SettingsFile;
use super::{Assignment, SettingsError};

/// The assignments of a file, in the order of its lines.
pub(super) fn parse(file: &SettingsFile) -> Result<Vec<Assignment>, SettingsError> {
    let SettingsFile { name, bytes } = file;
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = line_number(&bytes[..error.valid_up_to()]);
        let problem = format!("line {line} is not UTF-8; save the file as UTF-8");
        SettingsError::Source { origin: name.clone(), problem }
    })?;
    let line_at = |position: usize| {
        format!("{name}, line {}", line_number(&text.as_bytes()[..position.min(text.len())]))
    };
    let table = DeTable::parse(text).map_err(|error| SettingsError::Source {
        origin: line_at(error.span().map_or(0, |span| span.start)),
        problem: format!("not valid TOML: {}", error.message().replace(char::is_control, " ")),
    })?;
    let mut found = Vec::new();
    flatten(table.get_ref(), "", &mut found);
    found.sort();
    let assignments = found.into_iter().map(|(position, key, value)| {
        let origin = line_at(position);
        match value {
            Some(value) => Ok(Assignment { key, value, origin }),
            None => {
                let problem =
                    format!("{key:?} must be a string, a number, a boolean or a list of them");
                Err(SettingsError::Source { origin, problem })
            }
        }
    });
    assignments.collect()
}

fn flatten(table: &DeTable<'_>, prefix: &str, found: &mut Vec<(usize, String, Option<String>)>) {
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        match value.get_ref() {
            DeValue::Table(inner) if !inner.is_empty() => flatten(inner, &(name + "."), found),
            value => found.push((key.span().start, name, as_text(value))),
        }
    }
}

/// A value as it would be written after a flag.
fn as_text(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(boolean) => boolean.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| as_text(item.get_ref())).collect::<Option<Vec<_>>>()?.join(",")
        }
        DeValue::Datetime(_) | DeValue::Table(_) => return None,
    })
}

/// The line on which the text that follows `before` begins.
fn line_number(before: &[u8]) -> usize {
    before.split(|&byte| byte == b'\n').count()
}
