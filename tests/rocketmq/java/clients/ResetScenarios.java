package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.bodies;
import static scenarios.Messages.numbered;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.common.message.MessageQueue;

/** Moving a group's offsets while it runs. */
final class ResetScenarios {
  private ResetScenarios() {}

  static void fill(Suite suite) {
    suite.add("reset/back-while-online", ResetScenarios::back);
    suite.add("reset/forward-while-online", ResetScenarios::forward);
  }

  private static void reset(Stage stage, MessageQueue queue, long time, long expected)
      throws Exception {
    var offsets =
        stage.cluster.api.invokeBrokerToResetOffset(
            stage.cluster.master(queue),
            queue.getTopic(),
            stage.group,
            time,
            true,
            Cluster.TIMEOUT_MS);
    equal("the new offsets", offsets, Map.of(queue, expected));
  }

  private static void back(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    stage.send(topic, List.of("old"));
    long time = Messages.timeBetween();
    stage.send(topic, List.of("recent"));
    var consumer = stage.consumer(topic);
    var inbox = stage.listen(consumer);
    stage.awaitCommitted(consumer, topic);
    reset(stage, queue, time, 1);
    // RocketMQ applies a reset to the next pull, and this ends the one that it is holding.
    stage.send(topic, List.of("live"));
    eventually(
        () ->
            equal(
                "the deliveries of the message after the time",
                Collections.frequency(bodies(inbox.all()), "recent"),
                2));
    stage.awaitCommitted(consumer, topic);
    equal(
        "the deliveries of the message before it",
        Collections.frequency(bodies(inbox.all()), "old"),
        1);
    inbox.expectAtLeastOnce(List.of("old", "recent", "live"));
  }

  private static void forward(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    var consumer = stage.consumer(topic);
    // It pulls one message at a time, and no more while its listener is stuck.
    consumer.setPullBatchSize(1);
    consumer.setPullThresholdForQueue(1);
    var released = new CompletableFuture<Void>();
    stage.atEnd(() -> released.complete(null));
    stage.send(topic, numbered("backlog", 20));
    stage.read(topic, 20);
    var inbox =
        stage.listen(
            consumer,
            new Inbox(
                (messages, context) -> {
                  released.join();
                  return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                }));
    inbox.take(2);
    reset(stage, queue, -1, 20);
    released.complete(null);
    stage.send(topic, List.of("live"));
    inbox.expectAtLeastOnce(List.of("backlog-000", "backlog-001", "live"));
  }
}
