//! What the examples share: finding a broker.

use std::error::Error;

use apogeemq_client::Client;
use apogeemq_embedded::Embedded;

/// Connects to the cluster in `APOGEE_NAMESERVERS`. Without that variable it starts a broker in this
/// process, which stops when it is dropped.
pub async fn connect() -> Result<(Client, Option<Embedded>), Box<dyn Error>> {
    match std::env::var("APOGEE_NAMESERVERS") {
        Ok(addresses) if !addresses.is_empty() => Ok((Client::connect(addresses).await?, None)),
        _ => {
            let broker = Embedded::start().await?;
            Ok((broker.client().await?, Some(broker)))
        }
    }
}
