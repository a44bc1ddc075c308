//! A send that waits for its reply.

use std::time::Duration;

use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::replies::{CORRELATION_ID, PATIENCE_MS, REPLY_TO, REPLY_TO_CLIENT};
use tokio::time::{Instant, sleep_until};

use super::{Producer, SendError};
use crate::{Error, Message, RequestError, StoredMessage};

impl Producer {
    /// Sends `message`, and waits for the first [reply](crate::Client::reply) to it. `timeout`
    /// covers both. Any number of requests may wait at once.
    ///
    /// The message gets a correlation id unless it has one, and the time that is left as its time to
    /// live unless it has one. The reply is not stored: it has this topic's name, and an offset of 0.
    ///
    /// ```no_run
    /// # use {apogeemq_client::{Client, Message}, std::time::Duration};
    /// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let quotes = client.producer("quotes");
    /// let price = quotes.request(Message::text("tea"), Duration::from_secs(2)).await?;
    /// println!("tea costs {}", price.text()?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// A request whose future is dropped may still be stored and handled. Its reply is dropped.
    pub async fn request(
        &self,
        message: Message,
        timeout: Duration,
    ) -> Result<StoredMessage, RequestError> {
        let (core, deadline) = (&self.client.core, Instant::now() + timeout.min(MAX_DELAY));
        let not_sent = |error| match error {
            Error::Timeout { cause, .. } => {
                RequestError::NotSent(Error::Timeout { waited: timeout, cause })
            }
            error => RequestError::NotSent(error),
        };
        if timeout.is_zero() {
            return Err(not_sent(Error::invalid("the time-out is zero")));
        }
        if message.get_property(REPLY_TO).is_some() {
            let reason = "its reply would go to its reply-to topic, so use `send` for it";
            return Err(not_sent(Error::invalid(reason)));
        }
        let topic = &self.pipeline.as_ref().map_err(|error| not_sent(error.clone()))?.topic;
        let mailbox = core.mailbox().map_err(not_sent)?;
        let mut expected =
            mailbox.expect(message.get_property(CORRELATION_ID)).map_err(not_sent)?;
        let prepare = async {
            let route = core.routes.cached_or_fetched(topic, true, deadline).await?;
            mailbox.open(&core.routes, &route, deadline).await.map(|()| route)
        };
        let route = core.context.stop.run_until_cancelled(prepare).await;
        let route = route.unwrap_or(Err(Error::Closed)).map_err(not_sent)?;

        let left = deadline.saturating_duration_since(Instant::now()).as_millis().max(1) as u64;
        let message = match message.terms.lifetime {
            Some(_) => message,
            None => message.ttl(Duration::from_millis(left)),
        };
        let message = message
            .correlation_id(&expected.correlation_id)
            .property(REPLY_TO_CLIENT, &mailbox.address)
            .property(PATIENCE_MS, left.to_string());

        let mut is_stored = false;
        let failure = async {
            match self.send(message).await {
                Err(SendError::NotStored { cause, .. }) => return RequestError::NotSent(cause),
                // It may be answered all the same.
                Err(SendError::Unknown { .. }) => {}
                Ok(receipt) | Err(SendError::Shortfall { receipt }) => {
                    if receipt.routed() == Some(false) {
                        return RequestError::Unrouted;
                    }
                    is_stored = true;
                }
            }
            core.context.stop.cancelled().await;
            RequestError::NotReceived(Error::Closed)
        };
        tokio::select! {
            biased;
            reply = expected.reply(&route.topic) => return reply.map_err(RequestError::NotReceived),
            error = failure => return Err(error),
            () = sleep_until(deadline) => {}
        }
        Err(RequestError::TimedOut { waited: timeout, is_stored })
    }
}
