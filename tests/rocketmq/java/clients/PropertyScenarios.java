package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.that;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Exactly which properties a delivered message has. */
final class PropertyScenarios {
  /** Those that the consumer adds, and RocketMQ's notes on its timer wheel. */
  private static final Set<String> IGNORED =
      Set.of(
          "MIN_OFFSET",
          "MAX_OFFSET",
          "CONSUME_START_TIME",
          "TIMER_ENQUEUE_MS",
          "TIMER_DEQUEUE_MS",
          "TIMER_OUT_MS");

  private static final String NOTE = "\"quoted\" \\ 备注\n";

  private PropertyScenarios() {}

  static void fill(Suite suite) {
    suite.add("properties/plain", PropertyScenarios::plain);
    suite.add("properties/batch", PropertyScenarios::batch);
    suite.add("properties/delayed", PropertyScenarios::delayed);
    suite.add("properties/timed", PropertyScenarios::timed);
    suite.add("properties/retried-and-dead", PropertyScenarios::retriedAndDead);
    suite.add("properties/transactional", PropertyScenarios::transactional);
  }

  private static Message order(String topic) {
    var order = new Message(topic, "paid", "k1 k2", "m".getBytes(UTF_8));
    order.putUserProperty("note", NOTE);
    return order;
  }

  private static Map<String, String> fromProducer(String id) {
    return new TreeMap<>(
        Map.of("TAGS", "paid", "KEYS", "k1 k2", "UNIQ_KEY", id, "note", NOTE, "WAIT", "true"));
  }

  /** Those of a single send, and some more. */
  private static Map<String, String> usual(Stage stage, SendResult sent, Map<String, String> more) {
    var expected = fromProducer(sent.getMsgId());
    expected.putAll(
        Map.of("CLUSTER", stage.cluster.name, "MSG_REGION", "DefaultRegion", "TRACE_ON", "true"));
    expected.putAll(more);
    return expected;
  }

  private static void expect(String what, MessageExt delivered, Map<String, String> expected) {
    var actual = new TreeMap<>(delivered.getProperties());
    actual.keySet().removeAll(IGNORED);
    var missing = new TreeMap<>(expected);
    missing.entrySet().removeAll(actual.entrySet());
    actual.entrySet().removeAll(expected.entrySet());
    that(
        missing.isEmpty() && actual.isEmpty(),
        what + " has its properties, but it lacks " + missing + " and also has " + actual);
  }

  private static void plain(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var sent = stage.producer().send(order(topic));
    expect("a plain message", stage.read(topic, 1).get(0), usual(stage, sent, Map.of()));
  }

  private static void batch(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var expected = fromProducer(stage.producer().send(List.of(order(topic))).getMsgId());
    expect("a message of a batch", stage.read(topic, 1).get(0), expected);
  }

  private static void delayed(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var order = order(topic);
    order.setDelayTimeLevel(1);
    var sent = stage.producer().send(order);
    expect(
        "a delayed message",
        stage.read(topic, 1).get(0),
        usual(stage, sent, Map.of("DELAY", "1", "REAL_TOPIC", topic, "REAL_QID", "0")));
  }

  private static void timed(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var order = order(topic);
    MessageAccessor.putProperty(order, "TIMER_DELAY_SEC", "2");
    var sent = stage.producer().send(order);
    expect(
        "a timed message",
        stage.read(topic, 1).get(0),
        usual(stage, sent, Map.of("TIMER_DELAY_SEC", "2", "REAL_TOPIC", topic, "REAL_QID", "0")));
  }

  private static void retriedAndDead(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var sent = stage.producer().send(order(topic));
    var consumer = stage.consumer(topic);
    consumer.setMaxReconsumeTimes(2);
    var attempts = stage.listen(consumer, Inbox.failing(Integer.MAX_VALUE)).take(3);
    var expected =
        usual(
            stage,
            sent,
            Map.of(
                "RETRY_TOPIC",
                topic,
                "ORIGIN_MESSAGE_ID",
                sent.getOffsetMsgId(),
                "WAIT",
                "false",
                "REAL_TOPIC",
                "%RETRY%" + stage.group,
                "REAL_QID",
                "0"));
    expected.put("DELAY", "3");
    expect("the first retry", attempts.get(1), expected);
    expected.put("DELAY", "4");
    expect("the second retry", attempts.get(2), expected);
    expected.put("DELAY", "0");
    expect("the dead letter", stage.read("%DLQ%" + stage.group, 1).get(0), expected);
  }

  private static void transactional(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = new Ledger(check -> LocalTransactionState.UNKNOW).producer(stage);
    var sent =
        producer.sendMessageInTransaction(order(topic), LocalTransactionState.COMMIT_MESSAGE);
    expect(
        "a committed message",
        stage.read(topic, 1).get(0),
        usual(
            stage,
            sent,
            Map.of(
                "TRAN_MSG",
                "true",
                "PGROUP",
                producer.getProducerGroup(),
                "__transactionId__",
                sent.getMsgId())));
  }
}
