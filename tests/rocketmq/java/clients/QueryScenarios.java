package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.message.Message;

/** Finding messages by id, key and time. */
@SuppressWarnings("deprecation") // The producer's queries have no replacement in the client.
final class QueryScenarios {
  private QueryScenarios() {}

  static void fill(Suite suite) {
    suite.add("query/by-id", QueryScenarios::byId);
    suite.add("query/by-key", QueryScenarios::byKey);
    suite.add("query/by-time", QueryScenarios::byTime);
    suite.add("query/nothing-found", QueryScenarios::nothingFound);
  }

  private static void byId(Stage stage) throws Exception {
    String topic = stage.topic();
    var texts = numbered("m", 4);
    var results = stage.send(topic, texts);
    for (int index = 0; index < texts.size(); index++) {
      var result = results.get(index);
      var byOffset = stage.producer().viewMessage(topic, result.getOffsetMsgId());
      equal(
          "the message with the offset id",
          List.of(body(byOffset), byOffset.getMsgId(), byOffset.getQueueOffset()),
          List.of(texts.get(index), result.getMsgId(), 0L));
      var admin =
          MQClientManager.getInstance()
              .getOrCreateMQClientInstance(stage.producer())
              .getMQAdminImpl();
      equal(
          "the message with the unique key",
          body(await(() -> admin.queryMessageByUniqKey(topic, result.getMsgId()))),
          texts.get(index));
    }
  }

  private static List<String> find(Stage stage, String topic, String key, long from, long to)
      throws Exception {
    return bodies(stage.producer().queryMessage(topic, key, 32, from, to).getMessageList());
  }

  private static void byKey(Stage stage) throws Exception {
    String topic = stage.topic();
    var queues = stage.cluster.queues(topic);
    var texts = numbered("m", 4);
    for (int index = 0; index < texts.size(); index++) {
      var keyed = message(topic, texts.get(index));
      keyed.setKeys(List.of("customer-7", "订单-" + index));
      stage.producer().send(keyed, queues.get(index));
    }
    stage
        .producer()
        .send(new Message(stage.queue().getTopic(), "", "customer-7", "elsewhere".getBytes(UTF_8)));
    eventually(
        () ->
            equal(
                "the messages with a shared key",
                find(stage, topic, "customer-7", 0, Long.MAX_VALUE),
                texts));
    eventually(
        () ->
            equal(
                "the message with its own key",
                find(stage, topic, "订单-2", stage.start - 60_000, Long.MAX_VALUE),
                List.of("m-002")));
    fails(
        "a query of an earlier period",
        MQClientException.class,
        () -> find(stage, topic, "customer-7", 0, stage.start - 60_000));
    equal(
        "the messages within a limit of 1 for each broker",
        stage
            .producer()
            .queryMessage(topic, "customer-7", 1, 0, Long.MAX_VALUE)
            .getMessageList()
            .size(),
        2);
  }

  private static void byTime(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), numbered("old", 3));
    long time = Messages.timeBetween();
    stage.send(queue.getTopic(), numbered("recent", 2));
    var stored = stage.read(queue.getTopic(), 5);
    var producer = stage.producer();
    equal("the offset before them all", producer.searchOffset(queue, 0), 0);
    equal("the offset in between", producer.searchOffset(queue, time), 3);
    equal(
        "the offset at a store time",
        producer.searchOffset(queue, stored.get(3).getStoreTimestamp()),
        3);
    equal("the offset after them all", producer.searchOffset(queue, Messages.timeBetween()), 5);
  }

  private static void nothingFound(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), List.of("m"));
    equal(
        "the code for an unknown key",
        fails(
                "the query",
                MQClientException.class,
                () -> find(stage, queue.getTopic(), "absent", 0, Long.MAX_VALUE))
            .getResponseCode(),
        208);
    equal(
        "the code for an unknown offset",
        stage
            .cluster
            .call(
                stage.cluster.master(queue),
                33,
                Map.of("topic", queue.getTopic(), "offset", 1L << 50))
            .getCode(),
        1);
  }
}
