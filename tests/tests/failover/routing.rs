//! Bindings, and groups that delete themselves.

use apogeemq_client::Binding;
use apogeemq_client::admin::GroupOptions;
use apogeemq_tests::wait_until_async;

use crate::scene::*;

#[tokio::test(flavor = "multi_thread")]
async fn what_was_routed_and_the_bindings_outlast_a_crash() {
    let scene = Scene::start().await;
    let admin = scene.client.admin();
    let tagged = |n: u32| numbered(n).tag(["even", "odd"][n as usize % 2]);
    scene.send((0..10).map(tagged)).await;
    admin.bind(GROUP, TOPIC, [Binding::direct("even")]).await.unwrap();
    scene.send((10..20).map(tagged)).await;
    admin.unbind(GROUP, TOPIC, [Binding::direct("even")]).await.unwrap();
    admin.bind(GROUP, TOPIC, [Binding::topic("odd.#")]).await.unwrap();
    for (first, crash) in [20, 30].into_iter().zip(CRASHES) {
        scene.suffer(crash).await;
        scene.send((first..first + 10).map(tagged)).await;
    }
    assert_eq!(scene.unfinished().await, Some(15));
    let expected = (10..20).step_by(2).chain((21..40).step_by(2));
    assert_eq!(sorted(finish(scene.subscribe().await, 15).await), sorted(expected));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_master_deletes_the_groups_that_were_left_and_no_others() {
    let scene = Scene::start().await;
    let admin = scene.client.admin();
    let mut consumers = Vec::new();
    for group in [GROUP, "left"] {
        admin.create_group_with(group, &GroupOptions::new().auto_delete(true)).await.unwrap();
        consumers.push(scene.client.consumer(group).topic(TOPIC).subscribe().await.unwrap());
    }
    scene.suffer(Crash::Master).await;
    scene.send((0..1).map(numbered)).await;
    finish(consumers.pop().unwrap(), 1).await;
    let left = async || admin.groups().await.unwrap().len();
    wait_until_async("the deletion", async || left().await < 2).await;
    assert_eq!(finish(consumers.pop().unwrap(), 1).await, [0]);
    assert_eq!(admin.groups().await.unwrap()[0].name, GROUP);
}
