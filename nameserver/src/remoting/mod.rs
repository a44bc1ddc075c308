//! The gateway for RocketMQ's clients, which poll their routes and are pushed nothing.

mod changes;
mod lists;
mod order;
mod routes;

use std::io;
use std::sync::Arc;

use apogeemq_node::{Caller, ReadLimits, Remoting};
use apogeemq_protocol::remoting::code::{admin, request, response};
use apogeemq_protocol::remoting::{Command, Failure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tracing::debug;

use crate::service::Service;

const MAX_RUNNING: usize = 32;
/// With this much unwritten, requests wait.
const ANSWER_BELOW_BYTES: usize = 1 << 20;

pub async fn serve(service: &Service, connection: Remoting, limits: &ReadLimits) {
    let peer = connection.peer;
    if let Err(error) = converse(service, connection, limits).await {
        debug!(%peer, "a RocketMQ client's connection failed: {error}");
    }
}

async fn converse(service: &Service, connection: Remoting, limits: &ReadLimits) -> io::Result<()> {
    let (mut reader, mut writer, mut signer) = connection.into_parts(limits);
    let mut running = FuturesUnordered::new();
    loop {
        let has_room = writer.queued_bytes() < ANSWER_BELOW_BYTES;
        tokio::select! {
            biased;
            Some(answer) = running.next(), if has_room => {
                Option::iter(&answer).for_each(|answer: &Command| writer.push_encoded(&answer.encode()));
            }
            written = writer.write_some(), if !writer.is_empty() => written?,
            () = signer.dismissal(), if running.is_empty() && writer.is_empty() => return Ok(()),
            frame = reader.next_encoded(), if has_room && running.len() < MAX_RUNNING => {
                let Some(frame) = frame.map_err(io::Error::other)? else { return Ok(()) };
                let request = Command::parse(frame).map_err(io::Error::other)?;
                if !request.is_response() {
                    let caller = signer.identify(&request).map_err(Failure::from);
                    running.push(respond(service, caller, request));
                }
            }
        }
    }
}

async fn respond(
    service: &Service,
    caller: Result<Arc<Caller>, Failure>,
    request: Command,
) -> Option<Command> {
    let answer = async { answer(service, &*caller?, &request).await }.await;
    (!request.is_one_way()).then(|| answer.unwrap_or_else(Command::from).answering(&request))
}

async fn answer(service: &Service, caller: &Caller, request: &Command) -> Result<Command, Failure> {
    match request.code {
        request::GET_ROUTE => routes::get_route(service, caller, request).await,
        admin::CLUSTER => lists::cluster(service, caller, request).await,
        admin::ALL_TOPICS | admin::TOPICS_OF_CLUSTER | admin::SYSTEM_TOPICS => {
            lists::topics(service, caller, request).await
        }
        admin::DELETE_ROUTE => changes::delete_topic(service, caller, request).await,
        admin::WIPE_WRITE_PERMISSION | admin::ADD_WRITE_PERMISSION => {
            changes::drain(service, caller, request).await
        }
        admin::PUT_VALUE | admin::GET_VALUE | admin::DELETE_VALUE => {
            order::setting(service, caller, request).await
        }
        code => Err(Failure::new(
            response::NOT_SUPPORTED,
            format_args!("request {code} is not supported"),
        )),
    }
}
