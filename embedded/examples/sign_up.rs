//! Background work after a sign-up: a point-to-point queue, and priorities.
//!
//! The web server stores its jobs and answers at once. A worker does them later, urgent ones first.
//! Run it with `cargo run --example sign_up`.

mod support;

use apogeemq_client::Message;
use apogeemq_client::admin::TopicOptions;

const JOBS: &str = "example-sign-up-jobs";

/// Signs two users up, and then starts the worker.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client, _broker) = support::connect().await?;

    // Each job is taken once, and is kept until then however long that takes.
    // Declaring it again is harmless, so every service can do so when it starts.
    let queue = TopicOptions::new().queues(1).point_to_point(true);
    client.admin().create_topic_with(JOBS, &queue).await?;

    // The web server. No worker is running yet.
    for user in ["ada", "bo"] {
        let jobs = [
            Message::text(format!("suggest friends to {user}")).priority(1),
            Message::text(format!("welcome {user}")), // The default priority is 4.
            Message::text(format!("send {user} a confirmation code")).priority(9),
        ];
        // All three are stored, or none is.
        client.producer(JOBS).send_batch(jobs).await?;
        println!("web: {user} has signed up");
    }

    // The worker. Further members of its group would share the jobs.
    let mut jobs = client.consumer("example-sign-up-workers").topic(JOBS).subscribe().await?;
    for _ in 0..6 {
        let job = jobs.try_next().await?.ok_or("the consumer has ended")?;
        println!("worker: {}", job.text()?);
        // If the worker crashed before this line, another would get the job.
        job.ack().await?;
    }

    Ok(client.shutdown().await?)
}
