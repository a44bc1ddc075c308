//! The SDK's `Tracer` for OpenTelemetry. Copy this file into a service.

use apogeemq_client::{TraceContext, Tracer};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Works with the layer of `tracing-opentelemetry`.
pub struct OpenTelemetry;

impl Tracer for OpenTelemetry {
    fn current(&self) -> Option<TraceContext> {
        let context = Span::current().context();
        let span = context.span();
        let ids = span.span_context();
        let (trace_id, span_id) = (ids.trace_id().to_bytes(), ids.span_id().to_bytes());
        let context = TraceContext::new(trace_id, span_id, ids.trace_flags().to_u8()).ok()?;
        Some(context.with_state(&ids.trace_state().header()).unwrap_or(context))
    }

    fn set_parent(&self, span: &Span, parent: &TraceContext) {
        // This fails only if the layer does not see the span, and then there is nothing to join.
        _ = span.set_parent(Context::new().with_remote_span_context(remote(parent)));
    }

    fn add_link(&self, span: &Span, sender: &TraceContext) {
        span.add_link(remote(sender));
    }
}

fn remote(context: &TraceContext) -> SpanContext {
    SpanContext::new(
        TraceId::from_bytes(context.trace_id()),
        SpanId::from_bytes(context.span_id()),
        TraceFlags::new(context.flags()),
        true,
        context.state().parse().unwrap_or_default(),
    )
}
