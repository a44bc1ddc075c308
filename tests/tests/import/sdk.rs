//! What the command relies on in the SDK's importer.

use apogeemq_client::admin::Failed;
use apogeemq_client::{Client, RefusalCode};
use apogeemq_protocol::batch::{Attributes, Run, RunBuilder};

use super::*;

fn run(numbers: Range<u32>) -> Run {
    let mut run = RunBuilder::default();
    for number in numbers {
        run.push(&format!("id-{number}").parse().unwrap(), &Attributes::default(), b"body");
    }
    run.finish().unwrap()
}

async fn connect(scene: &Scene) -> Client {
    let builder = Client::builder(scene.new.addresses()).timeout(apogeemq_tests::DEADLINE);
    let client = builder.connect().await.unwrap();
    client.admin().create_topic("orders", 1, &[]).await.unwrap();
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_request_of_a_killed_import_is_not_stored_again() {
    let scene = Scene::with_queues(1);
    let client = connect(&scene).await;
    let importer = client.admin().importer("orders", "broker-a", 7).await.unwrap();
    let append =
        async |held, numbers| importer.appender(0, held).append(&[(run(numbers), None)]).await;
    append(0, 0..3).await.unwrap();
    append(0, 0..3).await.unwrap();
    assert_eq!(append(0, 0..5).await.unwrap_err().refusal_code(), Some(RefusalCode::Invalid));
    append(3, 3..5).await.unwrap();
    scene.assert_holds(0..5);

    scene.ask("send orders stray");
    assert_eq!(append(5, 5..6).await.unwrap_err().refusal_code(), Some(RefusalCode::Conflict));
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_need_a_subscription_and_attempts_for_each_message() {
    let scene = Scene::with_queues(1);
    let client = connect(&scene).await;
    let importer = client.admin().importer("orders", "broker-a", 7).await.unwrap();
    client.admin().create_group("billing").await.unwrap();
    let error = importer.failures("billing").await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownGroup));

    importer.place_group("billing", &[]).await.unwrap();
    let failures = importer.failures("billing").await.unwrap();
    for (messages, attempts, code) in
        [(2, 1, RefusalCode::Invalid), (2049, 2049, RefusalCode::OverLimit)]
    {
        let error = failures.add(&run(0..messages), vec![1; attempts], "", Failed::Dead).await;
        assert_eq!(error.unwrap_err().refusal_code(), Some(code));
    }
    failures.add(&run(0..2), vec![1, 2], "why", Failed::Dead).await.unwrap();
    assert_eq!([failures.count(true).await.unwrap(), failures.count(false).await.unwrap()], [2, 0]);
}
