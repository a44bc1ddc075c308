//! What a finished process left.

use std::fmt;
use std::process::ExitStatus;

use serde_json::Value;

/// The exit status and output of a finished process.
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// What it wrote to stdout.
    pub stdout: Vec<u8>,
    /// What it wrote to stderr.
    pub stderr: String,
}

impl Output {
    /// Panics unless the exit status is 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_exit(0)
    }

    /// Panics unless the exit status is `code`.
    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, got {self:?}");
        self
    }

    /// Panics unless stderr contains `text`.
    #[track_caller]
    pub fn assert_stderr(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, got {self:?}");
        self
    }

    /// Stdout, which must be UTF-8.
    #[track_caller]
    pub fn stdout_text(&self) -> &str {
        str::from_utf8(&self.stdout).expect("stdout is UTF-8")
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Stdout as one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e} in {line:?}"));
        self.stdout_text().lines().map(parse).collect()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stdout = String::from_utf8_lossy(&self.stdout);
        let (stdout, stderr) = (tail(&stdout), tail(&self.stderr));
        write!(f, "{}\n--- stdout\n{stdout}\n--- stderr\n{stderr}", self.status)
    }
}

/// As much of the end of `text` as is worth showing in a failure.
pub(crate) fn tail(text: &str) -> &str {
    const SHOWN_BYTES: usize = 8 << 10;
    (text.len().saturating_sub(SHOWN_BYTES)..).find_map(|start| text.get(start..)).unwrap_or(text)
}
