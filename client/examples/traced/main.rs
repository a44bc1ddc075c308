//! One OpenTelemetry trace from a sender to a handler. Run it with `cargo run --example traced`.

pub mod otel;

use apogeemq_client::{Client, Message, Tracer, Verdict};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::sync::mpsc;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

use self::otel::OpenTelemetry;

/// Sends and handles a message through the cluster at `APOGEE_NAMESERVERS`, and prints both spans.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real service gives the provider an exporter.
    let provider = SdkTracerProvider::builder().build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;

    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::builder(addresses).tracer(OpenTelemetry).connect().await?;

    let (report, mut handled) = mpsc::unbounded_channel();
    let listener = client.consumer("example-till").topic("example-sales").listen(1, move |_| {
        let report = report.clone();
        async move {
            report.send(OpenTelemetry.current())?;
            Ok(Verdict::Success)
        }
    });
    let listener = listener.await?;

    let (producer, checkout) = (client.producer("example-sales"), info_span!("checkout"));
    let sender = checkout.in_scope(|| OpenTelemetry.current()).ok_or("the sender has no span")?;
    producer.send(Message::new("17 paid")).instrument(checkout).await?;
    println!("sent in {sender}");
    let handler = handled.recv().await.flatten().ok_or("the handler has no span")?;
    println!("handled in {handler}");

    listener.shutdown().await?;
    Ok(client.shutdown().await?)
}
