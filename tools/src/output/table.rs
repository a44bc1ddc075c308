//! Aligned columns.

use std::fmt;

use super::{Escaped, grouped};

/// Rows under a header, in plain columns that `grep` and `awk` can take apart.
pub struct Table<const COLUMNS: usize> {
    header: [&'static str; COLUMNS],
    rows: Vec<[Cell; COLUMNS]>,
}

/// Text, which is set to the left, or a number, which is set to the right.
pub struct Cell {
    text: String,
    is_number: bool,
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        let text = if text.is_empty() { "-".into() } else { Escaped(text.as_bytes()).to_string() };
        Self { text, is_number: false }
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self { text: grouped(number), is_number: true }
    }
}

impl From<u32> for Cell {
    fn from(number: u32) -> Self {
        u64::from(number).into()
    }
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(
        header: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [Cell; COLUMNS]>,
    ) -> Self {
        Self { header, rows: rows.into_iter().collect() }
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout: [_; COLUMNS] = std::array::from_fn(|column| {
            let mut cells = self.rows.iter().map(|row| &row[column]);
            let widths = cells.clone().map(|cell| cell.text.chars().count());
            (widths.fold(self.header[column].len(), usize::max), cells.any(|cell| cell.is_number))
        });
        let rows = self.rows.iter().map(|row| row.each_ref().map(|cell| cell.text.as_str()));
        for row in std::iter::once(self.header).chain(rows) {
            let cells = row.iter().zip(layout).map(|(text, (width, is_number))| {
                let padding = " ".repeat(width - text.chars().count());
                if is_number { padding + text } else { format!("{text}{padding}") }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_line_up_on_the_right_and_text_is_escaped() {
        let rows = [
            ["orders".into(), 7u64.into(), "".into()],
            ["a\n".into(), 1_200_000u64.into(), "x".into()],
        ];
        assert_eq!(
            Table::new(["TOPIC", "LAG", "NOTE"], rows).to_string(),
            "TOPIC         LAG  NOTE\n\
             orders          7  -\n\
             a\\n     1,200,000  x\n"
        );
    }
}
