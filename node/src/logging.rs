//! Writing `tracing` events to stderr, each on one line.

use std::fmt;
use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::prelude::*;

use crate::access::AUDIT;

/// How events are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// A line for people.
    Text,
    /// A line that is a JSON object.
    Json,
}

/// Sends `tracing` events to stderr, unless the process has a subscriber already.
pub fn log_to_stderr(level: LevelFilter, format: LogFormat) {
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let builder = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level.max(LevelFilter::INFO))
        .with_target(false)
        // Its report of a failed write goes to stderr too, and panics if that is closed.
        .log_internal_errors(false);
    let wanted = Targets::new().with_default(level).with_target(AUDIT, LevelFilter::INFO);
    let _ = match format {
        LogFormat::Text => {
            builder.with_ansi(colour).fmt_fields(Escaping).finish().with(wanted).try_init()
        }
        LogFormat::Json => builder.json().flatten_event(true).finish().with(wanted).try_init(),
    };
}

/// Escapes control characters, so that a client's or a peer's words can neither forge a line nor
/// steer a terminal.
struct Escaping;

impl<'writer> FormatFields<'writer> for Escaping {
    fn format_fields<R: RecordFields>(&self, mut out: Writer<'writer>, fields: R) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        text.chars().try_for_each(|character| match character {
            control if control.is_control() => write!(out, "{}", control.escape_default()),
            _ => out.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_stays_on_its_line_whatever_it_quotes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let builder = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
        let subscriber = builder.with_ansi(false).fmt_fields(Escaping).finish();
        let words = "é\nINFO forged\u{1b}[2J";
        tracing::subscriber::with_default(subscriber, || tracing::warn!(%words, "said {words}"));
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert!(!log.trim_end().contains(char::is_control), "{log:?}");
        assert_eq!(log.matches(r"é\nINFO forged").count(), 2, "{log:?}");
    }
}
