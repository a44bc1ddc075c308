//! Carrying a distributed trace from a sender to a handler.
//!
//! The spans are `tracing`'s. What ties one to a trace's ids is a [`Tracer`], which the service
//! supplies: OpenTelemetry's crates work together only in matching versions, so a dependency on
//! them here would silently trace nothing for every service that has another version.

mod context;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use context::{InvalidTraceContext, TraceContext};
use tracing::Span;
use tracing::field::{self, Empty};

use crate::{Message, StoredMessage};

/// Joins `tracing`'s spans to a distributed trace: see [`ClientBuilder::tracer`].
///
/// The example `traced` has one for OpenTelemetry. The methods must not block.
///
/// [`ClientBuilder::tracer`]: crate::ClientBuilder::tracer
pub trait Tracer: Send + Sync + 'static {
    /// The context of the current span, if it is part of a trace. It is called for each message,
    /// on the sender's task.
    fn current(&self) -> Option<TraceContext>;

    /// Makes `span`, which has not been entered yet, a child of `parent`.
    fn set_parent(&self, span: &Span, parent: &TraceContext);

    /// Links `span` to one of the several contexts that its batch came from.
    fn add_link(&self, span: &Span, sender: &TraceContext);
}

/// A client's tracer, if it has one. Without one, nothing is stamped and there are no spans.
#[derive(Clone, Default)]
pub(crate) struct Tracing(pub Option<Arc<dyn Tracer>>);

impl Tracing {
    /// Gives `message` the current context, unless it has a `traceparent`.
    pub fn stamp(&self, message: Message) -> Message {
        let tracer = self.0.as_ref();
        let tracer = tracer.filter(|_| message.get_property(context::PARENT_PROPERTY).is_none());
        match tracer.and_then(|tracer| tracer.current()) {
            Some(context) => message.trace_context(&context),
            None => message,
        }
    }

    /// The span in which `group` does `operation` to `messages`, named for the first one's topic.
    pub fn span<'a>(
        &self,
        operation: &'static str,
        group: &str,
        messages: impl ExactSizeIterator<Item = &'a StoredMessage> + Clone,
    ) -> Span {
        let Some(tracer) = &self.0 else { return Span::none() };
        let Some(first) = messages.clone().next() else { return Span::none() };
        let (topic, is_single) = (first.topic(), messages.len() == 1);
        let span = tracing::info_span!(
            parent: None,
            "message",
            otel.name = %format_args!("{operation} {topic}"),
            otel.kind = "consumer",
            otel.status_code = Empty,
            messaging.system = "apogeemq",
            messaging.operation.name = operation,
            messaging.destination.name = topic,
            messaging.consumer.group.name = group,
            messaging.message.id = is_single.then(|| field::display(first.id())),
            messaging.batch.message_count = (!is_single).then_some(messages.len() as i64),
            attempt = is_single.then(|| i64::from(first.attempt())),
        );
        if span.is_disabled() {
            return span;
        }
        let mut senders: Vec<_> = messages.map(StoredMessage::trace_context).collect();
        senders.sort_by_key(|sender| sender.as_ref().map(|it| (it.trace_id(), it.span_id())));
        senders.dedup();
        let join = || match &senders[..] {
            [Some(only)] => tracer.set_parent(&span, only),
            _ => senders.iter().flatten().for_each(|sender| tracer.add_link(&span, sender)),
        };
        // A fault in tracing must not keep a message from its handler.
        if catch_unwind(AssertUnwindSafe(join)).is_err() {
            tracing::error!("the tracer panicked");
        }
        span
    }
}

/// Marks a span from [`Tracing::span`] as failed.
pub(crate) fn fail(span: &Span) {
    span.record("otel.status_code", "ERROR");
}
