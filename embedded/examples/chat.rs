//! Chat: temporary consumers, and request and reply.
//!
//! People hear what is said in their room while they are there, and leave nothing behind. A bot
//! answers questions to the asker alone. Run it with `cargo run --example chat`.

mod support;

use std::error::Error;
use std::time::Duration;

use apogeemq_client::{AckMode, Binding, Client, Consumer, Message, Verdict};

const CHAT: &str = "example-chat";
const QUESTIONS: &str = "example-chat-questions";

/// Has Ada and Bo talk in one room, and Bo ask the bot.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let (client, _broker) = support::connect().await?;
    let chat = client.producer(CHAT);

    let mut ada = join(&client, "garden").await?;
    chat.send(Message::text("is anybody here?").tag("garden")).await?;
    println!("ada hears: {}", hear(&mut ada).await?);

    // Bo misses what was said before he came, and neither hears the other room.
    let mut bo = join(&client, "garden").await?;
    chat.send(Message::text("the soup is ready").tag("kitchen")).await?;
    chat.send(Message::text("bo has come").tag("garden")).await?;
    println!("ada hears: {}", hear(&mut ada).await?);
    println!("bo hears: {}", hear(&mut bo).await?);

    // The bot is an ordinary group, so more bots would share the questions.
    let replier = client.clone();
    let bot = client.consumer("example-chat-bot").topic(QUESTIONS).listen(1, move |question| {
        let replier = replier.clone();
        async move {
            let answer = match question.text()? {
                "/rooms" => "garden, kitchen",
                _ => "try /rooms",
            };
            replier.reply(&question, Message::text(answer)).await?;
            Ok(Verdict::Success)
        }
    });
    let _bot = bot.await?;

    let questions = client.producer(QUESTIONS);
    let answer = questions.request(Message::text("/rooms"), Duration::from_secs(30)).await?;
    println!("the bot tells bo: {}", answer.text()?);

    Ok(client.shutdown().await?)
}

/// A temporary consumer has no group, and ends with its connection.
async fn join(client: &Client, room: &str) -> Result<Consumer, Box<dyn Error>> {
    let listener = client.temporary_consumer().topic(CHAT).bind(Binding::direct(room));
    Ok(listener.ack_mode(AckMode::Lazy).subscribe().await?)
}

async fn hear(room: &mut Consumer) -> Result<String, Box<dyn Error>> {
    let line = room.try_next().await?.ok_or("the consumer has ended")?;
    Ok(line.text()?.into())
}
