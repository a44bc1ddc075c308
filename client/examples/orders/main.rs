//! An order service whose SQLite rows and published events agree whatever crashes, and a billing
//! service that consumes those events.
//!
//! ```sh
//! cargo run -p apogeemq-client --example orders -- serve orders.db 100
//! cargo run -p apogeemq-client --example orders -- bill billing.db
//! ```

mod shop;

#[tokio::main]
async fn main() -> Result<(), apogeemq_client::HandlerError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    shop::run(&arguments, |order, step| println!("order {order}: {step}")).await
}
