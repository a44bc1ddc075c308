//! Request and reply without `async`.

use std::time::Duration;

use super::{Client, Producer};
use crate::{Message, ReplyError, RequestError, StoredMessage};

impl Producer {
    /// Like [`Producer::request`](crate::Producer::request).
    pub fn request(
        &self,
        message: Message,
        timeout: Duration,
    ) -> Result<StoredMessage, RequestError> {
        self.client.wait(self.producer.request(message, timeout))
    }
}

impl Client {
    /// Like [`Client::reply`](crate::Client::reply).
    pub fn reply(&self, request: &StoredMessage, reply: Message) -> Result<(), ReplyError> {
        self.wait(self.0.client.reply(request, reply))
    }
}
