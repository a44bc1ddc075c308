//! `apogee send-status`: whether sends are healthy, and what became of one.

mod causes;
mod message;
mod traffic;

use apogeemq_client::MessageId;
use clap::builder::NonEmptyStringValueParser;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::values;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee send-status
  apogee send-status --probe
  apogee send-status 5F3A9C0E17B2D84619B58C31A7E00000
  apogee send-status --key order-17 --topic orders")]
pub struct SendStatus {
    /// Show what became of the message with this id
    message_id: Option<MessageId>,
    /// Show what became of the newest messages with this key
    #[arg(long, conflicts_with = "message_id", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Look at this topic only
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Send a real message to every set, in the topic apogee-probe
    #[arg(long, conflicts_with_all = ["message_id", "key", "topic"])]
    probe: bool,
}

impl SendStatus {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let (admin, topic) = (global.admin().await?, self.topic.as_deref());
        let (trace, wanted) = match (&self.message_id, &self.key) {
            (Some(id), _) => (admin.trace_by_id(topic, id).await?, format!("the id {id}")),
            (_, Some(key)) => (admin.trace_by_key(topic, key).await?, format!("the key {key}")),
            _ => return traffic::show(global, &admin, topic, self.probe).await,
        };
        message::show(global, &trace, &wanted)
    }
}
