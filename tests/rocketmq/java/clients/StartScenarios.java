package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Where a group starts. */
final class StartScenarios {
  private static final Map<String, ConsumeFromWhere> SETTINGS =
      Map.of(
          "first", ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET,
          "last", ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET,
          "time", ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);

  /**
   * A broker leaves the start to the client only when a queue is old, or when it is asked to. The
   * scenarios ask, since they cannot wait for a queue to age.
   */
  private static final RPCHook AS_IF_OLD =
      new BeforeRequest(
          request -> {
            if (request.getCode() == Cluster.QUERY_OFFSET) {
              request.addExtField("setZeroIfNotFound", "false");
            }
          });

  private StartScenarios() {}

  static void fill(Suite suite) {
    suite.add("start/young-queue-is-read-whole", StartScenarios::youngQueue);
    suite.add(
        "start/old-queue-first",
        stage -> oldQueue(stage, "first", List.of("old", "recent", "live")));
    suite.add("start/old-queue-time", stage -> oldQueue(stage, "time", List.of("recent", "live")));
    suite.add("start/old-queue-last", stage -> oldQueue(stage, "last", List.of("live")));
    suite.add("start/stored-offset-wins", StartScenarios::storedOffset);
    suite.add("start/replies", StartScenarios::replies);
  }

  private static void youngQueue(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 8));
    stage.read(topic, 8);
    for (var setting : SETTINGS.entrySet()) {
      var consumer = stage.prepare(new DefaultMQPushConsumer(stage.name(setting.getKey())), topic);
      consumer.setConsumeFromWhere(setting.getValue());
      consumer.setConsumeTimestamp(
          UtilAll.timeMillisToHumanString3(System.currentTimeMillis() + 1000));
      stage.listen(consumer).expect(numbered("m", 8));
    }
  }

  @SuppressWarnings("deprecation")
  private static void oldQueue(Stage stage, String setting, List<String> expected)
      throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    stage.send(topic, List.of("old"));
    // The client takes its start time in whole seconds.
    long second = (System.currentTimeMillis() / 1000 + 1) * 1000;
    eventually(() -> that(System.currentTimeMillis() > second, "the next second begins"));
    stage.send(topic, List.of("recent"));
    stage.read(topic, 2);

    var consumer =
        stage.prepare(
            new DefaultMQPushConsumer(stage.group, AS_IF_OLD, new AllocateMessageQueueAveragely()),
            topic);
    consumer.setConsumeFromWhere(SETTINGS.get(setting));
    consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(second));
    var inbox = stage.listen(consumer);
    var taken = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
    eventually(() -> that(taken.containsKey(queue), "the consumer takes the queue"));
    stage.send(topic, List.of("live"));
    stage.awaitCommitted(consumer, topic);
    inbox.expect(expected);
  }

  private static void storedOffset(Stage stage) throws Exception {
    String topic = stage.topic();
    for (var setting : SETTINGS.entrySet()) {
      stage.send(topic, numbered(setting.getKey(), 4));
      var consumer = stage.consumer(topic);
      consumer.setConsumeFromWhere(setting.getValue());
      var inbox = stage.listen(consumer);
      inbox.expect(numbered(setting.getKey(), 4));
      stage.awaitCommitted(consumer, topic);
      consumer.shutdown();
    }
  }

  private static void replies(Stage stage) throws Exception {
    var queue = stage.queue();
    Callable<RemotingCommand> query =
        () ->
            stage.cluster.call(
                stage.cluster.master(queue),
                Cluster.QUERY_OFFSET,
                Map.of("consumerGroup", stage.group, "topic", queue.getTopic(), "queueId", 0));
    equal("the code for an empty queue", query.call().getCode(), 22);
    stage.send(queue.getTopic(), List.of("m"));
    stage.read(queue.getTopic(), 1);
    var reply = query.call();
    equal("the code for a young queue", reply.getCode(), 0);
    equal("its offset", reply.getExtFields().get("offset"), "0");
    equal("the stored offset after that", stage.cluster.committed(stage.group, queue), -1);
  }
}
