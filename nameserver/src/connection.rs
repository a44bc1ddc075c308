//! One connection: frames in, answers and pushes out, and bounds on all that waits between.

use std::collections::VecDeque;
use std::io;

use apogeemq_node::{Caller, ReadLimits, RequestReader, ResponseWriter};
use apogeemq_protocol::frame::Frame;
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{Done, Refusal, Request, Response, request, response};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::io::{ReadHalf, WriteHalf};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::catalog::unavailable;
use crate::service::{Service, Session};

const MAX_RUNNING: usize = 128;
/// Reading a little ahead of a request that holds up others shows when its sender has gone.
const MAX_WAITING: usize = 16;
/// With this much unwritten, pushes wait.
const PUSH_BELOW_BYTES: usize = 64 << 10;
/// With this much unwritten, requests wait too.
const ANSWER_BELOW_BYTES: usize = 1 << 20;

struct Connection<'a> {
    session: &'a Session<'a>,
    reader: RequestReader<ReadHalf<Stream>>,
    writer: ResponseWriter<WriteHalf<Stream>>,
    waiting: VecDeque<Request>,
    /// Each gives its response, and whether it was holding up the others.
    running: FuturesUnordered<BoxFuture<'a, (Response, bool)>>,
    held_up: bool,
}

/// Why no more requests are read.
enum End {
    PeerClosed,
    Refused(Refusal),
    Stopping,
}

pub async fn serve(
    service: &Service,
    stream: Stream,
    caller: Caller,
    limits: &ReadLimits,
    stop: &CancellationToken,
) {
    let (session, (reader, writer)) = (Session::new(service, &caller), tokio::io::split(stream));
    let mut connection = Connection {
        session: &session,
        reader: RequestReader::new(reader, limits),
        writer: ResponseWriter::new(writer),
        waiting: VecDeque::new(),
        running: FuturesUnordered::new(),
        held_up: false,
    };
    let end = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(End::Stopping),
        refusal = caller.dismissal() => Ok(End::Refused(refusal)),
        end = connection.converse() => end,
    };
    let peer = caller.peer();
    session.hang_up();
    let refusal = match end {
        Ok(End::PeerClosed) => return drop(stop.run_until_cancelled(connection.finish()).await),
        Ok(End::Refused(refusal)) => refusal,
        Ok(End::Stopping) => unavailable("the nameserver is stopping"),
        Err(error) => return debug!(%peer, "the connection failed: {error}"),
    };
    debug!(%peer, "closing the connection: {refusal}");
    connection.dismiss(refusal).await;
}

impl Connection<'_> {
    async fn converse(&mut self) -> io::Result<End> {
        loop {
            self.start_waiting();
            while self.writer.queued_bytes() < PUSH_BELOW_BYTES
                && let Some(push) = self.session.next_push()
            {
                self.writer.push(&Response::push(push), &[]);
            }
            let room = self.writer.queued_bytes() < ANSWER_BELOW_BYTES;
            tokio::select! {
                biased;
                frame = self.reader.next(), if room && self.waiting.len() < MAX_WAITING => {
                    let taken = match frame {
                        Ok(Some(frame)) => self.take(frame).await,
                        Ok(None) => return Ok(End::PeerClosed),
                        Err(error) => Err(error.refusal().ok_or_else(|| io::Error::other(error))?),
                    };
                    if let Err(refusal) = taken {
                        return Ok(End::Refused(refusal));
                    }
                }
                Some(done) = self.running.next(), if room => self.respond(done),
                written = self.writer.write_some(), if !self.writer.is_empty() => written?,
                () = self.session.push_due() => {}
            }
        }
    }

    async fn take(&mut self, Frame { header, attachment }: Frame<Request>) -> Result<(), Refusal> {
        if let Some(request::Kind::RaftMessage(message)) = header.kind {
            self.session.hear_peer(message, attachment).await?;
            self.respond((Response::to(header.id, response::Kind::Done(Done {})), false));
        } else {
            self.waiting.push_back(header);
        }
        Ok(())
    }

    fn start_waiting(&mut self) {
        while !self.held_up
            && self.running.len() < MAX_RUNNING
            && let Some(request) = self.waiting.pop_front()
        {
            let (session, holds_up) = (self.session, self.session.holds_up_others(&request));
            self.held_up = holds_up;
            self.running.push(Box::pin(async move {
                (Response::to(request.id, session.answer(request).await), holds_up)
            }));
        }
    }

    fn respond(&mut self, (response, held_up): (Response, bool)) {
        self.held_up &= !held_up;
        if response.id != 0 {
            self.writer.push(&response, &[]);
        }
    }

    /// Answers what was read from a peer that may have closed only its sending side.
    async fn finish(mut self) -> io::Result<()> {
        loop {
            self.writer.flush().await?;
            self.start_waiting();
            let Some(done) = self.running.next().await else { return Ok(()) };
            self.respond(done);
        }
    }

    /// Answers what has been started, for as long as there is room, and says goodbye.
    async fn dismiss(mut self, refusal: Refusal) {
        for request in std::mem::take(&mut self.waiting) {
            let unstarted = response::Kind::Refusal(unavailable("the connection is closing"));
            self.respond((Response::to(request.id, unstarted), false));
        }
        while self.writer.queued_bytes() < ANSWER_BELOW_BYTES
            && let Some(done) = self.running.next().await
        {
            self.respond(done);
        }
        self.writer.goodbye(self.reader.into_inner(), refusal).await;
    }
}
