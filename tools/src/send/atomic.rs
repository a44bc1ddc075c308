//! `apogee send --atomic`: all the lines in one transaction.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use apogeemq_client::{Client, CommitError, Session};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Send;
use super::limit::BodyLimit;
use super::lines::{Line, read_lines};
use super::results::{Outcome, Results, too_long};
use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::output::{Format, Progress, note};

/// Ctrl-C also ends the program that writes the input, and that may be seen first.
const SIGNAL_GRACE: Duration = Duration::from_millis(50);

impl Send {
    pub(super) async fn run_atomically(mut self, global: &Global) -> Result<(), Failure> {
        let client = global.client()?.connect().await;
        let limit = BodyLimit::new(client.as_ref().ok().map(Client::admin));
        let session = client.map(|client| client.session().compression(self.compression()));
        // After a failure, the lines are only counted.
        let mut session = session.map_err(Failure::from);
        let mut results = Results::new(global.format(), Progress::hidden(), false);
        let lines = match self.body.take() {
            Some(body) => {
                self.add(&mut session, 1, Line::Body(body.into_vec().into())).await;
                1
            }
            None => self.add_stdin(&mut session, limit, global.format()).await?,
        };

        let failure = match session {
            Err(failure) => {
                results.print(&Outcome::not_sent(failure.cause()), lines)?;
                failure.context("nothing was sent")
            }
            Ok(mut session) => match session.commit().await {
                Ok(receipts) => {
                    receipts
                        .into_iter()
                        .try_for_each(|it| results.add(Outcome::of(&Ok(it)), 1, 0))?;
                    results.flush()?;
                    return results.finish(self.topic());
                }
                Err(error) => {
                    match &error {
                        CommitError::Shortfall { receipts, .. } => {
                            receipts.iter().try_for_each(|it| {
                                results.print(&Outcome::of_failed_commit(&error, Some(it)), 1)
                            })?
                        }
                        _ => results.print(&Outcome::of_failed_commit(&error, None), lines)?,
                    }
                    error.into()
                }
            },
        };
        results.flush().and(Err(failure))
    }

    /// Returns how many lines it has read.
    async fn add_stdin(
        &self,
        session: &mut Result<Session, Failure>,
        mut limit: BodyLimit,
        format: Format,
    ) -> Result<u64, Failure> {
        let is_typed = io::stdin().is_terminal();
        if is_typed && session.is_ok() {
            note("Each line is a message. Ctrl-D sends them all, and Ctrl-C none.");
        }
        let (stop, (sender, mut input)) = (stop_on_signal()?, mpsc::channel(1));
        let reading = tokio::task::spawn_blocking(move || {
            let deliver = |lines| sender.blocking_send(lines).is_ok();
            read_lines(io::stdin().lock(), |bytes| limit.exceeded_by(bytes), deliver)
        });
        let mut count = 0;
        // Only a script is owed an answer to each line.
        while session.is_ok() || format == Format::Json && !is_typed {
            let fault = match stop.run_until_cancelled(input.recv()).await {
                Some(Some(lines)) => {
                    for line in lines {
                        count += 1;
                        self.add(session, count, line).await;
                    }
                    continue;
                }
                _ if timeout(SIGNAL_GRACE, stop.cancelled()).await.is_ok() => "interrupted".into(),
                _ => match reading.await.expect("reading does not panic") {
                    Ok(()) => break,
                    Err(error) => format!("cannot read stdin after line {count}: {error}"),
                },
            };
            *session = Err(Failure::new(fault));
            break;
        }
        Ok(count)
    }

    async fn add(&self, session: &mut Result<Session, Failure>, number: u64, line: Line) {
        let Ok(open) = session else { return };
        let added = match line {
            Line::Body(body) => {
                open.send(self.topic(), self.message(body)).await.map_err(Failure::from)
            }
            Line::TooLong { bytes, limit } => Err(Failure::new(too_long(bytes, limit))),
        };
        if let Err(failure) = added {
            *session = Err(failure.context(format_args!("line {number}")));
        }
    }
}
