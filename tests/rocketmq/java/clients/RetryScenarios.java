package scenarios;

import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.near;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Send-back, the retry topic and dead letters. */
final class RetryScenarios {
  private RetryScenarios() {}

  static void fill(Suite suite) {
    suite.add("retry/until-success", RetryScenarios::untilSuccess);
    suite.add("retry/dead-letter", RetryScenarios::deadLetter);
    suite.add("retry/chosen-level", RetryScenarios::chosenLevel);
    suite.add("retry/straight-to-dead-letters", RetryScenarios::straightToDeadLetters);
    suite.add("retry/compressed", RetryScenarios::compressed);
    suite.add("retry/filtered", RetryScenarios::filtered);
    suite.add("retry/by-an-ordinary-send", RetryScenarios::ordinarySend);
  }

  private static Inbox failingWithLevel(int level) {
    return new Inbox(
        (messages, context) -> {
          context.setDelayLevelWhenNextConsume(level);
          return messages.get(0).getReconsumeTimes() == 0
              ? ConsumeConcurrentlyStatus.RECONSUME_LATER
              : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
  }

  private static void untilSuccess(Stage stage) throws Exception {
    String topic = stage.topic();
    var sent = stage.send(topic, numbered("m", 4));
    var consumer = stage.consumer(topic);
    var deliveries = stage.listen(consumer, Inbox.failing(2)).take(12);
    for (var result : sent) {
      var attempts =
          deliveries.stream().filter(each -> each.getMsgId().equals(result.getMsgId())).toList();
      equal(
          "the retries of a message",
          attempts.stream().map(MessageExt::getReconsumeTimes).toList(),
          List.of(0, 1, 2));
      equal("the topic of a retry", attempts.get(2).getTopic(), topic);
      equal(
          "its born time", attempts.get(2).getBornTimestamp(), attempts.get(0).getBornTimestamp());
      near(
          "its store time",
          attempts.get(2).getStoreTimestamp(),
          attempts.get(1).getStoreTimestamp() + 1000);
    }
    stage.awaitCommitted(consumer, topic);
    equal("the queues of the retry topic", stage.cluster.queues("%RETRY%" + stage.group).size(), 2);
    equal("the retries that it has taken", stage.cluster.size("%RETRY%" + stage.group), 8);
  }

  private static void deadLetter(Stage stage) throws Exception {
    String topic = stage.topic();
    String id = stage.send(topic, List.of("poison")).get(0).getMsgId();
    var consumer = stage.consumer(topic);
    consumer.setMaxReconsumeTimes(2);
    var inbox = stage.listen(consumer, Inbox.failing(Integer.MAX_VALUE));
    String letters = "%DLQ%" + stage.group;
    var dead = stage.read(letters, 1).get(0);
    equal(
        "the dead letter",
        List.of(dead.getMsgId(), body(dead), dead.getTopic(), dead.getReconsumeTimes()),
        List.of(id, "poison", letters, 3));
    equal("the deliveries", inbox.all().size(), 3);
    stage
        .listen(stage.prepare(new DefaultMQPushConsumer(stage.name("repairs")), letters))
        .expect(List.of("poison"));
  }

  private static void chosenLevel(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var inbox = stage.listen(stage.consumer(topic), failingWithLevel(2));
    stage.send(topic, List.of("m"));
    var attempts = inbox.take(2);
    equal("the level", attempts.get(1).getDelayTimeLevel(), 2);
    near(
        "the retry's store time",
        attempts.get(1).getStoreTimestamp(),
        attempts.get(0).getStoreTimestamp() + 3000);
  }

  private static void straightToDeadLetters(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage.send(topic, List.of("hopeless"));
    var inbox = stage.listen(stage.consumer(topic), failingWithLevel(-1));
    equal("the dead letter", body(stage.read("%DLQ%" + stage.group, 1).get(0)), "hopeless");
    equal("the deliveries", inbox.all().size(), 1);
  }

  private static void compressed(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    String text = "an order line; ".repeat(2000);
    stage.send(topic, List.of(text));
    var retried = stage.listen(stage.consumer(topic), Inbox.failing(1)).take(2).get(1);
    that(body(retried).equals(text), "the retried body is unchanged");
  }

  private static void filtered(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    for (String tag : List.of("new", "paid")) {
      stage.producer().send(message(topic, tag, tag));
    }
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, MessageSelector.bySql("TAGS = 'paid'"));
    stage.listen(consumer, Inbox.failing(1)).expect(List.of("paid", "paid"));
  }

  /** What a consumer does when its send-back has failed. */
  private static void ordinarySend(Stage stage) throws Exception {
    var queue = stage.queue();
    var consumer = stage.consumer(queue.getTopic());
    var inbox = stage.listen(consumer);
    String retries = "%RETRY%" + stage.group;
    await(() -> stage.cluster.queues(retries));
    for (int attempts : List.of(2, 3)) {
      var failed = message(retries, "attempt " + attempts);
      MessageAccessor.putProperty(failed, "RETRY_TOPIC", queue.getTopic());
      MessageAccessor.setReconsumeTime(failed, Integer.toString(attempts));
      MessageAccessor.setMaxReconsumeTimes(failed, "2");
      failed.setDelayTimeLevel(1);
      stage.producer().send(failed);
    }
    var retried = inbox.take(1).get(0);
    equal(
        "the body, the topic and the retries",
        List.of(body(retried), retried.getTopic(), retried.getReconsumeTimes()),
        List.of("attempt 2", queue.getTopic(), 2));
    equal("the dead letter", body(stage.read("%DLQ%" + stage.group, 1).get(0)), "attempt 3");
  }

  /**
   * Client 4.9 looks for a new group's retry topic just after its first heartbeat; 5.5.0 only at
   * its next poll.
   */
  static void withoutPolling(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 4));
    var consumer = stage.consumer(topic);
    consumer.setPollNameServerInterval(3_600_000);
    consumer.setHeartbeatBrokerInterval(3_600_000);
    stage.listen(consumer, Inbox.failing(1)).take(8);
  }
}
