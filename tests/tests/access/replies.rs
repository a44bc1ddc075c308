//! The rights that a request and its reply take.

use apogeemq_client::ReplyError;

use super::*;

#[tokio::test]
async fn a_reply_takes_the_right_to_publish_to_the_clusters_reply_topic() {
    let guarded = Guarded::start();
    let member = [Right::Consume("quotes".into()), Right::Group("pricing".into())];
    let may_reply = Right::Publish("DefaultCluster_REPLY_TOPIC".into());
    guarded.create("shop", with([Right::Publish("quotes".into())])).await;
    guarded.create("mute", with(member.clone())).await;
    guarded.create("pricing", with(member.into_iter().chain([may_reply]))).await;
    let (mute, pricing) = (guarded.connect("mute").await, guarded.connect("pricing").await);
    let mut requests = mute.consumer("pricing").topic("quotes").subscribe().await.unwrap();

    let quotes = guarded.connect("shop").await.producer("quotes");
    let (reply, ()) = tokio::join!(quotes.request(Message::text("tea"), DEADLINE), async {
        let request = within_deadline("the request", requests.next()).await.unwrap().unwrap();
        let refusal = mute.reply(&request, Message::text("free")).await.unwrap_err();
        let ReplyError::NotRelayed(cause) = refusal else { panic!("{refusal}") };
        assert_eq!(cause.refusal_code(), Some(RefusalCode::Denied));
        pricing.reply(&request, Message::text("4.20")).await.unwrap();
    });
    assert_eq!(reply.unwrap().text(), Ok("4.20"));
}
