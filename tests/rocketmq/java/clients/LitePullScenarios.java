package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** The lite pull consumer. */
final class LitePullScenarios {
  private LitePullScenarios() {}

  static void fill(Suite suite) {
    suite.add("lite-pull/subscribe", LitePullScenarios::subscribe);
    suite.add("lite-pull/assign-and-seek", LitePullScenarios::assignAndSeek);
    suite.add("lite-pull/tags", stage -> filtered(stage, MessageSelector.byTag("paid")));
    suite.add("lite-pull/sql", stage -> filtered(stage, MessageSelector.bySql("TAGS = 'paid'")));
  }

  private static DefaultLitePullConsumer consumer(Stage stage) {
    var consumer = stage.configure(new DefaultLitePullConsumer(stage.group));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAutoCommit(false);
    stage.atEnd(consumer::shutdown);
    return consumer;
  }

  private static void expect(DefaultLitePullConsumer consumer, List<String> texts)
      throws Exception {
    var polled = new ArrayList<MessageExt>();
    eventually(
        () -> {
          polled.addAll(consumer.poll(100));
          equal("the polled bodies", bodies(polled), texts);
        });
  }

  @SuppressWarnings("deprecation") // Client 4.9 has only this name for a commit.
  private static void subscribe(Stage stage) throws Exception {
    String topic = stage.topic();
    var queues = stage.cluster.queues(topic);
    for (String round : List.of("first", "second")) {
      stage.send(topic, numbered(round, 8));
      var consumer = consumer(stage);
      consumer.subscribe(topic, "*");
      consumer.start();
      expect(consumer, numbered(round, 8));
      consumer.commitSync();
      // A commit goes one way, and RocketMQ may drop one whose connection has closed behind it.
      if (Server.APOGEE.isCurrent()) {
        consumer.shutdown();
      }
      for (var queue : queues) {
        eventually(
            () ->
                equal(
                    "the offset of " + queue,
                    stage.cluster.committed(stage.group, queue),
                    stage.cluster.end(queue)));
      }
      consumer.shutdown();
    }
  }

  private static void assignAndSeek(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), numbered("old", 3));
    long time = Messages.timeBetween();
    stage.send(queue.getTopic(), numbered("recent", 2));
    var consumer = consumer(stage);
    consumer.start();
    consumer.assign(consumer.fetchMessageQueues(queue.getTopic()));
    expect(consumer, List.of("old-000", "old-001", "old-002", "recent-000", "recent-001"));
    long offset = consumer.offsetForTimestamp(queue, time);
    equal("the offset at the time", offset, 3);
    // A seek interrupts the pull in flight, which the client may then start from the old place.
    consumer.pause(List.of(queue));
    consumer.seek(queue, offset);
    consumer.resume(List.of(queue));
    expect(consumer, numbered("recent", 2));
  }

  private static void filtered(Stage stage, MessageSelector selector) throws Exception {
    String topic = stage.queue().getTopic();
    for (String tag : List.of("new", "paid", "sent")) {
      stage.producer().send(message(topic, tag, tag));
    }
    var consumer = consumer(stage);
    consumer.subscribe(topic, selector);
    consumer.start();
    expect(consumer, List.of("paid"));
  }
}
