//! What became of each message, and of them all.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Instant;

use apogeemq_client::outbox::Accepted;
use apogeemq_client::{CommitError, Error, MessageId, Receipt, SendError, SendStatus};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::failure::Failure;
use crate::output::{Format, Progress, counted, grouped, push_json_line, write_stdout};

const WRITE_BYTES: usize = 64 << 10;
/// How many failures are told on stderr as they happen. The summary counts them all.
const TOLD_FAILURES: u32 = 10;

const KEPT: &str = "KEPT";
pub const KEPT_HINT: &str = "do not send KEPT messages again: the next send with this --outbox delivers them, as does --drain";

const UNROUTED_HINT: &str =
    "`apogee lag --topic TOPIC` shows the groups that subscribe; check their filters and bindings";

pub fn too_long(bytes: usize, limit: usize) -> String {
    format!("the body is {bytes} bytes but no set's limit is above {limit}")
}

/// What became of one message.
pub struct Outcome {
    status: &'static str,
    id: Option<MessageId>,
    receipt: Option<Receipt>,
    /// Set unless the status is `SEND_OK`.
    error: Option<String>,
    is_mandatory: bool,
}

impl Outcome {
    pub fn of(result: &Result<Receipt, SendError>) -> Self {
        match result {
            Ok(receipt) => Self {
                status: SendStatus::SendOk.as_str(),
                id: Some(receipt.message_id()),
                receipt: Some(receipt.clone()),
                error: None,
                is_mandatory: false,
            },
            Err(error) => Self {
                status: error.status_name(),
                id: Some(error.message_id()),
                receipt: error.receipt().cloned(),
                error: Some(error.cause().map_or_else(|| error.to_string(), Error::to_string)),
                is_mandatory: false,
            },
        }
    }

    pub fn of_accepted(result: &Result<Accepted, SendError>) -> Self {
        match result {
            Ok(Accepted::Stored(receipt)) => Self::of(&Ok(receipt.clone())),
            Ok(Accepted::Kept { message_id, cause, .. }) => {
                let behind = || "earlier messages of its order key are in the outbox".into();
                let error = Some(cause.as_ref().map_or_else(behind, Error::to_string));
                let id = Some(message_id.clone());
                Self { status: KEPT, id, receipt: None, error, is_mandatory: false }
            }
            Err(error) => Self::of(&Err(error.clone())),
        }
    }

    /// A message that was never handed to the SDK, and so has no id.
    pub fn not_sent(reason: impl Display) -> Self {
        let error = Some(reason.to_string());
        Self { status: "NOT_STORED", id: None, receipt: None, error, is_mandatory: false }
    }

    /// A message of a transaction that has failed, with its receipt if that is a shortfall.
    pub fn of_failed_commit(error: &CommitError, receipt: Option<&Receipt>) -> Self {
        let (id, receipt) = (receipt.map(Receipt::message_id), receipt.cloned());
        Self { status: error.status_name(), id, receipt, ..Self::not_sent(error) }
    }

    pub fn mandatory(self, is_mandatory: bool) -> Self {
        Self { is_mandatory, ..self }
    }

    /// Fails if it is mandatory and stored, and no group is known to take it.
    pub fn check_routed(&self) -> Result<(), Failure> {
        let Some((fault, id)) = self.routing_fault().zip(self.id.as_ref()) else { return Ok(()) };
        Err(Failure::new(format!("message {id} is stored, but {fault}")).hint(UNROUTED_HINT))
    }

    fn routing_fault(&self) -> Option<&'static str> {
        match self.receipt.as_ref().filter(|_| self.is_mandatory)?.routed() {
            Some(true) => None,
            Some(false) => Some("no group takes it"),
            None => Some("the broker did not say in time whether a group takes it"),
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (receipt, mut map) = (self.receipt.as_ref(), serializer.serialize_map(None)?);
        map.serialize_entry("status", self.status)?;
        map.serialize_entry("message_id", &self.id.as_ref().map(MessageId::to_string))?;
        map.serialize_entry("broker", &receipt.map(Receipt::broker))?;
        map.serialize_entry("queue", &receipt.map(Receipt::queue))?;
        map.serialize_entry("offset", &receipt.map(Receipt::offset))?;
        map.serialize_entry("attempts", &receipt.map(Receipt::attempts))?;
        if receipt.is_some_and(Receipt::is_pending) {
            map.serialize_entry("pending", &true)?;
        }
        if self.is_mandatory {
            map.serialize_entry("routed", &receipt.and_then(Receipt::routed))?;
        }
        if let Some(error) = &self.error {
            map.serialize_entry("error", error)?;
        }
        map.end()
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.status)?;
        if let Some(receipt) = &self.receipt {
            let (set, queue, offset) = (receipt.broker(), receipt.queue(), receipt.offset());
            write!(f, " {} at {set}, queue {queue}, ", receipt.message_id())?;
            match receipt.is_pending() {
                true => f.write_str("pending")?,
                false => write!(f, "offset {offset}")?,
            }
        }
        self.error.iter().try_for_each(|error| write!(f, ": {error}"))
    }
}

/// The outcomes of the lines of stdin, in order: a JSON line each, or else a summary.
pub struct Results {
    format: Format,
    progress: Progress,
    started: Instant,
    unwritten: Vec<u8>,
    lines: u64,
    input_bytes: u64,
    /// How many lines have each status other than `SEND_OK`.
    failed: BTreeMap<&'static str, u64>,
    /// How many of those are stored all the same.
    shortfalls: u64,
    is_mandatory: bool,
    /// How many mandatory lines are stored with no group known to take them.
    unrouted: u64,
    last_error: Option<String>,
    told_failures: u32,
    /// The cause that the summary's hint is about.
    cause: Option<Error>,
}

impl Results {
    pub fn new(format: Format, progress: Progress, is_mandatory: bool) -> Self {
        Self {
            format,
            progress,
            started: Instant::now(),
            unwritten: Vec::new(),
            lines: 0,
            input_bytes: 0,
            failed: BTreeMap::new(),
            shortfalls: 0,
            is_mandatory,
            unrouted: 0,
            last_error: None,
            told_failures: 0,
            cause: None,
        }
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// Has the summary say what to do about `cause`.
    pub fn advise(&mut self, cause: &Error) {
        self.cause = Some(cause.clone());
    }

    /// Records one outcome for the next `lines` lines, which hold `bytes` together.
    pub fn add(&mut self, outcome: Outcome, lines: u64, bytes: usize) -> Result<(), Failure> {
        let outcome = &outcome.mandatory(self.is_mandatory);
        if outcome.error.is_some() {
            *self.failed.entry(outcome.status).or_default() += lines;
            if outcome.receipt.is_some() {
                self.shortfalls += lines;
            }
            self.tell_failure(outcome);
        } else if let Some(fault) = outcome.routing_fault() {
            if self.unrouted == 0 {
                self.progress.note(format_args!("line {}: stored, but {fault}", self.lines + 1));
            }
            self.unrouted += lines;
        }
        self.lines += lines;
        self.input_bytes += bytes as u64 + lines;
        self.progress.set_at(self.lines, self.input_bytes);
        self.print(outcome, lines)
    }

    /// Gives scripts one outcome for that many lines, and leaves it out of the summary.
    pub fn print(&mut self, outcome: &Outcome, lines: u64) -> Result<(), Failure> {
        if self.format == Format::Json {
            for _ in 0..lines {
                push_json_line(&mut self.unwritten, outcome);
                if self.unwritten.len() >= WRITE_BYTES {
                    self.flush()?;
                }
            }
        }
        Ok(())
    }

    fn tell_failure(&mut self, outcome: &Outcome) {
        if outcome.error != self.last_error && self.told_failures < TOLD_FAILURES {
            self.progress.note(format_args!("line {}: {outcome}", self.lines + 1));
            self.last_error.clone_from(&outcome.error);
            self.told_failures += 1;
        }
    }

    /// Unlike other commands, this fails on a closed pipe, since it leaves input unsent.
    pub fn flush(&mut self) -> Result<(), Failure> {
        write_stdout(&self.unwritten).map_err(|error| {
            let lines = self.lines;
            Failure::new(format!("cannot write to stdout: {error}"))
                .hint(format!("lines after line {lines} may not have been sent"))
        })?;
        self.unwritten.clear();
        Ok(())
    }

    /// Prints the summary, and fails unless every line is `SEND_OK`, and routed if it is mandatory.
    pub fn finish(self, topic: &str) -> Result<(), Failure> {
        drop(self.progress);
        let failed: u64 = self.failed.values().sum();
        if self.format == Format::People {
            let sent = counted(self.lines - failed + self.shortfalls, "message");
            let seconds = self.started.elapsed().as_secs_f64();
            let caveat = match self.shortfalls {
                0 => String::new(),
                count => format!(", {} stored with a shortfall (do not resend)", grouped(count)),
            };
            self.format.print(&format!("Sent {sent} to {topic} in {seconds:.2} s{caveat}"))?;
        }
        match self.cause {
            None if failed == 0 && self.unrouted > 0 => Err(Failure::new(format!(
                "{} of {} reached no group, though all are stored",
                grouped(self.unrouted),
                counted(self.lines, "message"),
            ))
            .hint(UNROUTED_HINT)),
            None if failed == 0 => Ok(()),
            Some(cause) if failed == 0 => Err(cause.into()),
            cause => {
                let counts =
                    self.failed.iter().map(|(status, &n)| format!("{} {status}", grouped(n)));
                let failure = Failure::new(format!(
                    "{} of {} did not get SEND_OK: {}",
                    grouped(failed),
                    counted(self.lines, "message"),
                    counts.collect::<Vec<_>>().join(", "),
                ));
                let is_kept = self.failed.contains_key(KEPT);
                let failure = if is_kept { failure.hint(KEPT_HINT) } else { failure };
                Err(cause.iter().fold(failure, Failure::hint_for))
            }
        }
    }
}
