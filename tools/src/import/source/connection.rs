//! Requests to one of RocketMQ's servers.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use apogeemq_client::Secret;
use apogeemq_protocol::limits::FRAME_CEILING_BYTES;
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::tls::Tls;
use apogeemq_protocol::transport::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::failure::Failure;
use crate::output::span;

/// Busy, not available, flow control and shutting down.
const PASSING_CODES: [i32; 4] = [2, response::SERVICE_NOT_AVAILABLE, 215, 1500];
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// How to be let into the source.
pub struct Terms {
    /// An access key and its secret.
    pub keys: Option<(String, Secret)>,
    pub tls: Option<Tls>,
    pub timeout: Duration,
}

/// One server. Each request in flight has a connection to itself, which the next one reuses.
pub struct Peer {
    pub address: String,
    terms: Rc<Terms>,
    idle: RefCell<Vec<Stream>>,
}

impl Peer {
    pub fn new(address: String, terms: Rc<Terms>) -> Self {
        Self { address, terms, idle: RefCell::default() }
    }

    /// Every request only reads, so one is repeated until the time-out has run from its first failure.
    pub async fn ask(&self, request: &Command) -> io::Result<Command> {
        let mut give_up_at = None;
        loop {
            let result = self.ask_once(request).await;
            let is_final = result.as_ref().is_ok_and(|it| !PASSING_CODES.contains(&it.code));
            let now = Instant::now();
            if is_final || now >= *give_up_at.get_or_insert(now + self.terms.timeout) {
                return result;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn ask_once(&self, request: &Command) -> io::Result<Command> {
        let exchange = async {
            let idle = self.idle.borrow_mut().pop();
            let mut stream = match idle {
                Some(stream) => stream,
                None => self.connect().await?,
            };
            stream.write_all(&self.signed(request.clone()).encode().concat()).await?;
            stream.flush().await?;
            let answer = read_answer(&mut stream).await?;
            self.idle.borrow_mut().push(stream);
            Ok(answer)
        };
        let silent = || io::Error::other(format!("no answer in {}", span(self.terms.timeout)));
        let result = timeout(self.terms.timeout, exchange).await.unwrap_or_else(|_| Err(silent()));
        result.inspect_err(|_| self.idle.borrow_mut().clear())
    }

    async fn connect(&self) -> io::Result<Stream> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        match &self.terms.tls {
            Some(tls) => tls.connect(&self.address, Box::new(stream)).await,
            None => Ok(Box::new(stream)),
        }
    }

    fn signed(&self, request: Command) -> Command {
        let Some((key, secret)) = &self.terms.keys else { return request };
        let request = request.with("AccessKey", key);
        let signature = apogeemq_node::signature(&request, secret);
        request.with("Signature", signature)
    }
}

/// Why a server has not done what it was asked.
pub fn refusal(answer: &Command) -> Failure {
    let remark = answer.remark.lines().next().unwrap_or("no reason given");
    let remark: String = remark.chars().take(400).collect();
    let failure = Failure::new(format!("it answers with code {}: {remark}", answer.code));
    // Release 4 has no code for it.
    if answer.code == response::NO_PERMISSION || remark.contains("AclException") {
        return failure.hint("name an admin of RocketMQ's with --access-key and --secret-key-file");
    }
    failure
}

async fn read_answer(stream: &mut Stream) -> io::Result<Command> {
    let closed = || io::Error::other("it has closed the connection");
    loop {
        let length = stream.read_u32().await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => closed(),
            _ => error,
        })?;
        if length as usize > FRAME_CEILING_BYTES {
            return Err(io::Error::other("its answer is not in RocketMQ's protocol"));
        }
        let mut frame = Vec::with_capacity(4 + length.min(1 << 20) as usize);
        frame.extend(length.to_be_bytes());
        if (&mut *stream).take(length.into()).read_to_end(&mut frame).await? < length as usize {
            return Err(closed());
        }
        let command = Command::parse(frame.into()).map_err(io::Error::other)?;
        if command.is_response() {
            return Ok(command);
        }
    }
}
