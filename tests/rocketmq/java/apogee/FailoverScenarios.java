package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** A master that dies, stops or hands over, under clients that are not told. */
final class FailoverScenarios {
  private FailoverScenarios() {}

  static void fill(Suite suite) {
    suite.add("failover/kill", FailoverScenarios::kill);
    suite.add("failover/sigterm", FailoverScenarios::sigterm);
    suite.add("failover/switch", FailoverScenarios::plannedSwitch);
    suite.add("failover/orderly", FailoverScenarios::orderly);
    suite.add("failover/start-with-no-master", FailoverScenarios::startWithNoMaster);
  }

  private static Site threeCopies(Stage stage) throws Exception {
    return new Site(stage).start().replicas(3, "--role", "SYNC_MASTER");
  }

  private static void kill(Stage owner) throws Exception {
    var site = threeCopies(owner);
    var traffic = new Traffic(site.enter().withDefaultPeriods());
    traffic.awaitSends();
    traffic.awaitDelivery();
    site.brokers.get(0).kill();
    traffic.awaitSends();
    traffic.finish();
  }

  private static void expectNoFailure(Stage stage, Traffic traffic) throws Exception {
    int acknowledged = traffic.finish();
    equal("the failed sends", traffic.failures.stream().limit(3).toList(), List.of());
    stage.cluster.findMasters();
    equal("the stored messages", stage.cluster.size(traffic.topic), acknowledged);
  }

  private static void sigterm(Stage owner) throws Exception {
    var site = threeCopies(owner);
    var stage = site.enter().withDefaultPeriods();
    var traffic = new Traffic(stage);
    traffic.awaitSends();
    site.brokers.get(0).terminate();
    traffic.awaitSends();
    expectNoFailure(stage, traffic);
  }

  private static void plannedSwitch(Stage owner) throws Exception {
    var site = new Site(owner).start().replicas(2);
    var stage = site.enter().withDefaultPeriods();
    var traffic = new Traffic(stage);
    traffic.awaitSends();
    Cli.of(stage).one("broker", "switch", Site.SET, "--to", 1);
    traffic.awaitMove(site.brokers.get(1));
    traffic.awaitSends();
    expectNoFailure(stage, traffic);
  }

  private static void orderly(Stage owner) throws Exception {
    var site = threeCopies(owner);
    var stage = site.enter();
    var queue = stage.queue();
    var seen = new CopyOnWriteArrayList<String>();
    for (int member = 0; member < 2; member++) {
      var consumer = stage.consumer(queue.getTopic());
      consumer.registerMessageListener(
          (MessageListenerOrderly)
              (messages, context) -> {
                seen.add(body(messages.get(0)));
                return ConsumeOrderlyStatus.SUCCESS;
              });
      consumer.start();
    }
    var texts = numbered("m", 40);
    for (String text : texts) {
      if (text.equals("m-020")) {
        eventually(() -> that(!seen.isEmpty(), "a member has the queue"));
        site.brokers.get(0).kill();
      }
      eventually(
          () ->
              equal(
                  "the status",
                  stage.producer().send(message(queue.getTopic(), text), queue).getSendStatus(),
                  SendStatus.SEND_OK));
    }
    eventually(() -> equal("the first deliveries", seen.stream().distinct().toList(), texts));
  }

  /** A client that takes an error for "no offset stored" would start at the end of the queue. */
  private static void startWithNoMaster(Stage owner) throws Exception {
    var site = new Site(owner).start();
    site.replicas(2, "--role", "SYNC_MASTER", "--auto-failover", "false");
    var stage = site.enter();
    String topic = stage.topic();
    stage.send(topic, numbered("done", 4));
    var first = stage.consumer(topic);
    stage.listen(first);
    stage.awaitCommitted(first, topic);
    first.shutdown();
    stage.send(topic, numbered("waiting", 4));

    var master = site.brokers.get(0);
    master.kill();
    eventually(
        () -> {
          var route = stage.cluster.api.getTopicRouteInfoFromNameServer(topic, Cluster.TIMEOUT_MS);
          var addresses = route.getBrokerDatas().get(0).getBrokerAddrs();
          that(!addresses.containsKey(0L), "the route has no master: " + addresses);
        });
    var second = stage.consumer(topic);
    second.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
    var inbox = stage.listen(second);
    master.start().ready();
    inbox.expectAtLeastOnce(numbered("waiting", 4));
    stage.awaitCommitted(second, topic);
  }
}
