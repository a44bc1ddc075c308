package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendStatus;

/** The topics that every cluster has, and those that requests create. */
final class TopicScenarios {
  private TopicScenarios() {}

  static void fill(Suite suite) {
    suite.add("topic/in-every-cluster", TopicScenarios::inEveryCluster);
    suite.add("topic/unknown", TopicScenarios::unknown);
    suite.add("topic/created-by-a-send", stage -> createdBySend(stage, 4, 4));
    suite.add("topic/created-within-the-template", stage -> createdBySend(stage, 20, 8));
    suite.add("topic/created-by-a-heartbeat", TopicScenarios::createdByHeartbeat);
    suite.add("topic/created-by-a-send-back", TopicScenarios::createdBySendBack);
    suite.add("topic/closed-to-sends", TopicScenarios::closed);
  }

  /** For each set in the route: its read queues, its write queues and its permission. */
  private static Map<String, List<Integer>> shape(Stage stage, String topic) throws Exception {
    var shape = new TreeMap<String, List<Integer>>();
    for (var data :
        stage
            .cluster
            .api
            .getTopicRouteInfoFromNameServer(topic, Cluster.TIMEOUT_MS)
            .getQueueDatas()) {
      shape.put(
          data.getBrokerName(),
          List.of(data.getReadQueueNums(), data.getWriteQueueNums(), data.getPerm()));
    }
    return shape;
  }

  /** ApogeeMQ has the route of what a request creates before it answers. RocketMQ has it soon. */
  private static void onceCreated(Check.Step check) throws Exception {
    if (Server.APOGEE.isCurrent()) {
      check.run();
    } else {
      eventually(check);
    }
  }

  private static void inEveryCluster(Stage stage) throws Exception {
    var cluster = stage.cluster;
    var onEverySet =
        Map.of(
            "TBW102",
            List.of(8, 8, 7),
            cluster.name,
            List.of(16, 16, 7),
            cluster.name + "_REPLY_TOPIC",
            List.of(1, 1, 6),
            "RMQ_SYS_TRACE_TOPIC",
            List.of(1, 1, 6));
    var listed = cluster.api.getTopicListFromNameServer(Cluster.TIMEOUT_MS).getTopicList();
    for (String set : cluster.masters.keySet()) {
      for (var topic : onEverySet.entrySet()) {
        equal(
            "the shape of " + topic.getKey() + " on " + set,
            shape(stage, topic.getKey()).get(set),
            topic.getValue());
        that(listed.contains(topic.getKey()), topic.getKey() + " is listed");
      }
      equal("the shape of " + set, shape(stage, set), Map.of(set, List.of(1, 1, 7)));
      // Health checks send to the topic that is named after a broker.
      equal(
          "a send to " + set,
          stage.producer().send(message(set, "ping")).getSendStatus(),
          SendStatus.SEND_OK);
    }
  }

  private static void unknown(Stage stage) throws Exception {
    equal(
        "the code",
        fails("the look-up", MQClientException.class, () -> shape(stage, stage.name("topic")))
            .getResponseCode(),
        17);
  }

  private static void createdBySend(Stage stage, int asked, int given) throws Exception {
    String topic = stage.name("topic");
    stage.producer().setDefaultTopicQueueNums(asked);
    String set = stage.producer().send(message(topic, "first")).getMessageQueue().getBrokerName();
    onceCreated(
        () -> equal("the shape on " + set, shape(stage, topic).get(set), List.of(given, given, 6)));
    equal("the bodies", bodies(stage.read(topic, 1)), List.of("first"));
  }

  private static void createdByHeartbeat(Stage stage) throws Exception {
    var queue = stage.queue();
    var consumer = stage.consumer(queue.getTopic());
    stage.listen(consumer);
    stage.cluster.awaitMember(stage.group, consumer.buildMQClientId(), List.of(queue));
    onceCreated(
        () ->
            equal(
                "the shape of the retry topic",
                shape(stage, "%RETRY%" + stage.group).get(queue.getBrokerName()),
                List.of(1, 1, 6)));
  }

  @SuppressWarnings("deprecation")
  private static void createdBySendBack(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), List.of("hopeless"));
    var failed = stage.read(queue.getTopic(), 1).get(0);
    stage.reader().sendMessageBack(failed, -1, queue.getBrokerName());
    String letters = "%DLQ%" + stage.reader().getConsumerGroup();
    onceCreated(
        () ->
            equal(
                "the shape of the dead letters' topic",
                shape(stage, letters).get(queue.getBrokerName()),
                List.of(1, 1, 6)));
  }

  private static void closed(Stage stage) throws Exception {
    for (String topic : List.of("SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC")) {
      var reply =
          stage.cluster.call(
              stage.cluster.masters.firstEntry().getValue(), Cluster.sendRequest(topic, "m"));
      equal("the code for " + topic, reply.getCode(), 16);
    }
  }
}
