package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;

/** Concurrent push consumers, clustering and broadcasting. */
final class PushScenarios {
  private PushScenarios() {}

  static void fill(Suite suite) {
    suite.add("push/clustering", PushScenarios::clustering);
    suite.add("push/groups-are-independent", PushScenarios::independentGroups);
    suite.add("push/broadcasting", PushScenarios::broadcasting);
    suite.add("push/before-the-topic", PushScenarios::beforeTheTopic);
  }

  private static void clustering(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("backlog", 150));
    var consumer = stage.consumer(topic);
    consumer.setConsumeMessageBatchMaxSize(8);
    var inbox = stage.listen(consumer);
    inbox.expect(numbered("backlog", 150));
    stage.send(topic, numbered("live", 8));
    inbox.expect(
        Stream.concat(numbered("backlog", 150).stream(), numbered("live", 8).stream()).toList());
    stage.awaitCommitted(consumer, topic);
  }

  private static void independentGroups(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 8));
    for (String role : List.of("billing", "shipping")) {
      var consumer = stage.prepare(new DefaultMQPushConsumer(stage.name(role)), topic);
      stage.listen(consumer).expect(numbered("m", 8));
      stage.awaitCommitted(consumer, topic);
    }
  }

  private static void broadcasting(Stage stage) throws Exception {
    String topic = stage.topic();
    var inboxes = new ArrayList<Inbox>();
    for (int member = 0; member < 2; member++) {
      var consumer = stage.consumer(topic);
      Version.broadcast(consumer);
      inboxes.add(stage.listen(consumer));
    }
    stage.send(topic, numbered("m", 12));
    for (var inbox : inboxes) {
      inbox.expect(numbered("m", 12));
    }
    for (var queue : stage.cluster.queues(topic)) {
      equal("the group's offset on the broker", stage.cluster.committed(stage.group, queue), -1);
    }
  }

  private static void beforeTheTopic(Stage stage) throws Exception {
    String topic = stage.name("topic");
    var inbox = stage.listen(stage.consumer(topic));
    fails(
        "the route of a topic that only has a consumer",
        MQClientException.class,
        () -> stage.cluster.queues(topic));
    stage.send(stage.topic(), numbered("m", 8));
    inbox.expectAtLeastOnce(numbered("m", 8));
  }
}
