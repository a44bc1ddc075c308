//! Keeping many lines in flight through an outbox, which itself sees to outages.

use apogeemq_client::Message;
use apogeemq_client::outbox::{OutboxProducer, PendingAccept};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, Map, Ready, ready};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::lines::Line;
use super::pipeline::{WINDOW_BYTES, WINDOW_LINES};
use super::results::{Outcome, Results, too_long};
use crate::failure::Failure;
use crate::in_order::InOrder;

type Sent = <PendingAccept as Future>::Output;
type Answer = Either<Map<PendingAccept, fn(Sent) -> Outcome>, Ready<Outcome>>;

/// Sends the lines of `input` until it ends or `stop`, and returns once each has its result.
pub async fn send_lines(
    producer: &OutboxProducer,
    results: &mut Results,
    mut input: mpsc::Receiver<Vec<Line>>,
    stop: &CancellationToken,
    message: impl Fn(Bytes) -> Message,
) -> Result<(), Failure> {
    // Each with the size of its line.
    let mut unreported = InOrder::<usize, Answer>::new();
    let (mut unreported_bytes, mut has_input) = (0, true);
    let outcome_of: fn(Sent) -> Outcome = |sent| Outcome::of_accepted(&sent);
    while has_input || !unreported.is_empty() {
        let has_room = unreported.len() < WINDOW_LINES && unreported_bytes < WINDOW_BYTES;
        tokio::select! {
            biased;
            oldest = unreported.next() => {
                let finished = std::iter::from_fn(|| unreported.try_next());
                for (bytes, outcome) in std::iter::once(oldest).chain(finished) {
                    unreported_bytes -= bytes;
                    results.add(outcome, 1, bytes)?;
                }
                results.flush()?;
            }
            lines = stop.run_until_cancelled(input.recv()), if has_input && has_room => {
                has_input = matches!(lines, Some(Some(_)));
                for line in lines.into_iter().flatten().flatten() {
                    let bytes = line.len();
                    let answer = match line {
                        Line::Body(body) => Either::Left(producer.enqueue(message(body)).await.map(outcome_of)),
                        Line::TooLong { bytes, limit } => Either::Right(ready(Outcome::not_sent(too_long(bytes, limit)))),
                    };
                    unreported.push(bytes, answer);
                    unreported_bytes += bytes;
                }
            }
        }
    }
    Ok(())
}
