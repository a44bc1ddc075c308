//! The native gateway: one task for each connection, reading and writing side by side.

mod backup;
mod costs;
mod diagnosis;
mod fields;
mod replies;
mod requests;
mod responses;
mod transact;

use std::sync::Arc;

use apogeemq_node::{Caller, Need, Principal, RequestReader, ResponseWriter};
use apogeemq_protocol::frame::Frame;
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{
    Refusal, RefusalCode, Relayed, Request, Response, request, response,
};
use apogeemq_protocol::{GroupId, TopicId};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use self::requests::Translated;
use super::Entrance;
use super::mailboxes::{Letter, Mailbox};
use super::remoting::RemotingGateway;
use crate::core::{Input, Outcome, Output, SendMark, SessionId, Ticket};
use crate::driver::Command;
use crate::membership::Enrolment;
use crate::monitoring::Vitals;

/// The weight of a connection's requests whose answers are not written yet. At that, reading stops.
const WINDOW: u32 = 16_384;
/// Standbys wait for as long as a dead holder's connection lasts. The SDK pings twice a second.
const EXCLUSIVE_SILENCE_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct NativeGateway {
    entrance: Arc<Entrance>,
    vitals: Arc<Vitals>,
    enrolment: Arc<Enrolment>,
    remoting: Arc<RemotingGateway>,
    stop: CancellationToken,
}

/// What the two halves of a connection share.
struct Connection<'a> {
    gateway: &'a NativeGateway,
    caller: Caller,
    session: SessionId,
    window: Semaphore,
    /// Answers that did not need the core.
    direct: mpsc::UnboundedSender<(Ticket, response::Kind)>,
    mailbox: Mailbox<'a>,
}

impl NativeGateway {
    pub fn new(
        entrance: Arc<Entrance>,
        vitals: Arc<Vitals>,
        enrolment: Arc<Enrolment>,
        remoting: Arc<RemotingGateway>,
        stop: CancellationToken,
    ) -> Self {
        Self { entrance, vitals, enrolment, remoting, stop }
    }

    async fn health(&self, principal: &Principal) -> response::Kind {
        if let Err(reason) = principal.check(Need::Monitor) {
            return response::Kind::Refusal(Refusal::new(RefusalCode::Denied, reason));
        }
        let Some(checkup) = self.vitals.check_up().await else {
            let refusal = Refusal::new(RefusalCode::Unavailable, "the broker is stopping");
            return response::Kind::Refusal(refusal);
        };
        response::Kind::Health(diagnosis::health(
            checkup,
            self.entrance.tally.recent.report(Instant::now()),
        ))
    }

    pub async fn serve(self: Arc<Self>, stream: Stream, caller: Caller) {
        let (read_half, write_half) = tokio::io::split(stream);
        let (mut reader, mut writer) = (
            RequestReader::new(read_half, &self.entrance.read_limits),
            ResponseWriter::new(write_half),
        );
        let (session, outputs) = self.entrance.open_session().await;
        let (direct, direct_answers) = mpsc::unbounded_channel();
        let (mailbox, letters) = self.entrance.mailboxes.mailbox();
        let connection = Connection {
            gateway: &self,
            caller,
            session,
            window: Semaphore::new(WINDOW as usize),
            direct,
            mailbox,
        };

        let read_and_finish = async {
            let stopping = || Refusal::new(RefusalCode::NotMaster, "the broker is stopping");
            let farewell = tokio::select! {
                biased;
                () = self.stop.cancelled() => Some(stopping()),
                refusal = connection.caller.dismissal() => Some(refusal),
                farewell = connection.read(&mut reader) => farewell,
            };
            connection.end_session().await;
            let _ =
                timeout(self.entrance.closing_time, connection.window.acquire_many(WINDOW)).await;
            farewell
        };
        let farewell = tokio::select! {
            biased;
            farewell = read_and_finish => farewell,
            () = connection.write(&mut writer, outputs, direct_answers, letters) => {
                connection.end_session().await;
                None
            }
        };
        // With answers still owed, the client must not hear that its open requests had no effect.
        let answered = connection.window.available_permits() == WINDOW as usize;
        self.entrance.core.send(Command::Detach(session)).await;
        if let Some(refusal) = farewell.filter(|_| answered) {
            debug!(peer = %connection.caller.peer(), "closing a connection: {refusal}");
            writer.goodbye(reader.into_inner(), refusal).await;
        }
    }
}

impl Connection<'_> {
    /// Reads until the connection has to end, and returns what to tell the client.
    async fn read(&self, reader: &mut RequestReader<ReadHalf<Stream>>) -> Option<Refusal> {
        loop {
            match reader.next().await {
                Ok(frame) => {
                    let frame = frame?;
                    let joins = match &frame.header.kind {
                        Some(request::Kind::OpenConsumer(open)) => Some(GroupId(open.group_id)),
                        _ => None,
                    };
                    self.handle(frame).await;
                    if joins.is_some_and(|group| self.gateway.remoting.is_exclusive(group)) {
                        reader.expect_word_within(EXCLUSIVE_SILENCE_LIMIT);
                    }
                }
                Err(error) => return error.refusal(),
            }
        }
    }

    /// Cancel safe: the request takes effect, and its weight is taken, only in the last step.
    async fn handle(&self, Frame { header, attachment }: Frame<Request>) {
        let entrance = &self.gateway.entrance;
        let send = match &header.kind {
            Some(request::Kind::Send(send)) => {
                Some((Instant::now(), TopicId(send.targets.first().map_or(0, |it| it.topic_id))))
            }
            Some(request::Kind::Transact(transact)) if !transact.withdraw => {
                transact.targets.first().map(|first| (Instant::now(), TopicId(first.topic_id)))
            }
            _ => None,
        };
        let translated = requests::translate(header.kind, attachment, &entrance.message_limits());
        let ticket = Ticket {
            session: self.session,
            request: header.id,
            weight: translated.weight(),
            send: send.map(|(since, topic)| SendMark {
                since,
                topic,
                messages: translated.messages(),
            }),
        };
        let weight =
            self.window.acquire_many(ticket.weight).await.expect("the window is never closed");
        match translated {
            Translated::Answer(answer) => _ = self.direct.send((ticket, answer)),
            Translated::Health => {
                _ = self.direct.send((ticket, self.gateway.health(&self.caller.principal()).await))
            }
            Translated::Replies(errand) => {
                let answer = self.run_errand(header.catalog_version, errand).await;
                _ = self.direct.send((ticket, answer));
            }
            Translated::Operation(operation) => {
                match entrance.catch_up(header.catalog_version, &operation).await {
                    Err(refused) => {
                        _ = self.direct.send((
                            ticket,
                            response::Kind::Refusal(super::verdicts::refusal(refused)),
                        ))
                    }
                    Ok(()) => {
                        let reservation = match super::logged::logged_bytes(&operation) {
                            Some(bytes) => entrance.reserve(bytes).await,
                            None => None,
                        };
                        let principal = self.caller.principal();
                        let input = Input::Operation(ticket, principal, operation, reservation);
                        entrance.core.input(input).await;
                    }
                }
            }
        }
        weight.forget();
    }

    /// Writes whatever has gathered, until the connection or the core fails.
    async fn write(
        &self,
        writer: &mut ResponseWriter<WriteHalf<Stream>>,
        mut outputs: mpsc::UnboundedReceiver<Output>,
        mut direct_answers: mpsc::UnboundedReceiver<(Ticket, response::Kind)>,
        mut letters: mpsc::UnboundedReceiver<Letter>,
    ) {
        const GATHER: usize = 256;
        let (mut gathered, mut direct, mut replies) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            tokio::select! {
                biased;
                _ = direct_answers.recv_many(&mut direct, GATHER) => {}
                count = outputs.recv_many(&mut gathered, GATHER) => if count == 0 { return },
                _ = letters.recv_many(&mut replies, GATHER) => {}
            }
            // Replies join every write, so that a stream of deliveries cannot starve them.
            if !letters.is_empty() {
                replies.extend(std::iter::from_fn(|| letters.try_recv().ok()).take(GATHER));
            }
            for reply in &replies {
                let relayed = Relayed { now_ms: self.gateway.remoting.now().0 };
                let push = Response::push(response::Kind::Relayed(relayed));
                writer.push(&push, std::slice::from_ref(&reply.batch));
            }
            let (mut weight, mut message_bytes) = (0, 0);
            let direct = direct.drain(..).map(|(ticket, kind)| (Some(ticket), kind, Vec::new()));
            let translated = gathered.drain(..).map(|mut output| {
                message_bytes += output.message_bytes();
                if let Output::Answer(_, Ok(Outcome::Lag(lag))) = &mut output {
                    self.gateway.remoting.add_members(lag);
                }
                responses::translate(output)
            });
            for (ticket, mut kind, attachment) in direct.chain(translated) {
                if let response::Kind::Inventory(inventory) = &mut kind {
                    self.gateway.enrolment.complete(inventory);
                }
                weight += ticket.map_or(0, |ticket| ticket.weight);
                ticket
                    .into_iter()
                    .for_each(|ticket| self.gateway.entrance.tally.add(ticket, &kind));
                match ticket {
                    Some(Ticket { request: 0, .. }) => {}
                    Some(ticket) => writer.push(&Response::to(ticket.request, kind), &attachment),
                    None => writer.push(&Response::push(kind), &attachment),
                }
            }
            if writer.flush().await.is_err() {
                return;
            }
            replies.clear();
            self.window.add_permits(weight as usize);
            if message_bytes > 0 {
                self.gateway.entrance.core.input(Input::Sent(self.session, message_bytes)).await;
            }
        }
    }

    async fn end_session(&self) {
        self.mailbox.close();
        let session = self.session;
        let blameless = self.gateway.stop.is_cancelled() || self.caller.is_dismissed();
        self.gateway.entrance.core.input(Input::SessionEnded { session, blameless }).await;
    }
}
