//! A reset that fails on one of its sets.

use apogeemq_client::{Error, Seek};
use apogeemq_protocol::wire::{self, RefusalCode, request, response};

use crate::network::DONE;
use crate::{Rig, route};

#[tokio::test(start_paused = true)]
async fn a_reset_that_fails_half_way_names_the_sets_that_are_done() {
    let mut rig = Rig::new().await;
    let [mut a, mut b] = ["a:1", "b:1"].map(|address| rig.network.host(address));
    let admin = rig.client.admin();
    let servers = async {
        let subscriptions = vec![wire::Subscription { topic_id: 7, ..Default::default() }];
        let group = wire::Group { id: 3, name: "g".into(), subscriptions, ..Default::default() };
        let groups = wire::Groups { groups: vec![group], ..Default::default() };
        rig.nameserver.asked().await.answer(response::Kind::Groups(groups));
        rig.nameserver.asked().await.answer(response::Kind::Route(route(10, &["a:1", "b:1"])));

        let queues = vec![wire::QueueBounds { start: 2, end: 9, ..Default::default() }; 4];
        let queues = response::Kind::Queues(wire::Queues { queues, ..Default::default() });
        a.asked().await.answer(queues.clone());
        assert!(a.asked_until_idle().await.is_empty(), "one set has not answered yet");
        b.asked().await.answer(queues);

        let asked = a.asked().await;
        let request::Kind::ResetGroup(reset) = &asked.kind else { panic!("{asked:?}") };
        assert!(reset.drop_retries && reset.positions.iter().map(|to| to.offset).eq([9; 4]));
        asked.answer(DONE);
        b.asked().await.refuse(RefusalCode::DiskFull, "no room");
    };
    let error = tokio::join!(admin.reset_group("g", "orders", &Seek::Last), servers).0.unwrap_err();
    assert!(matches!(error, Error::Partial { .. }));
    assert_eq!(
        error.to_string(),
        "reset it on set-0, but the rest failed: broker set set-1: no room"
    );
}
