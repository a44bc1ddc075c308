package scenarios;

import static scenarios.Check.equal;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.BoundaryType;
import org.apache.rocketmq.common.message.MessageExt;

/** Options of client 5 that are off by default and change what it sends. */
final class OptionScenarios {
  private OptionScenarios() {}

  static void fill(Suite suite) {
    suite.add(
        "option/heartbeat-v2",
        stage -> consumeWith(stage, consumer -> consumer.setUseHeartbeatV2(true)));
    suite.add(
        "option/broker-assigns-queues",
        stage -> consumeWith(stage, consumer -> consumer.setClientRebalance(false)));
    suite.add(
        "option/namespace-v2",
        stage -> consumeWith(stage, consumer -> consumer.setNamespaceV2("tenant")));
    suite.add("option/auto-batch", OptionScenarios::autoBatch);
    suite.add("option/upper-time-boundary", OptionScenarios::upperBoundary);
  }

  private static void consumeWith(Stage stage, Consumer<DefaultMQPushConsumer> option)
      throws Exception {
    String topic = stage.topic();
    var consumer = stage.consumer(topic);
    option.accept(consumer);
    var inbox = stage.listen(consumer);
    stage.send(topic, numbered("m", 8));
    inbox.expectAtLeastOnce(numbered("m", 8));
    stage.awaitCommitted(consumer, topic);
  }

  private static void autoBatch(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = new DefaultMQProducer(stage.name("producers"));
    producer.setAutoBatch(true);
    stage.start(producer);
    var receipts = new ArrayList<Receipt>();
    for (String text : numbered("m", 10)) {
      var receipt = new Receipt();
      producer.send(message(topic, text), receipt);
      receipts.add(receipt);
    }
    var ids = new HashSet<String>();
    for (var receipt : receipts) {
      ids.add(receipt.get().getMsgId());
    }
    var stored = stage.read(topic, 10);
    equal("the bodies", bodies(stored), numbered("m", 10));
    equal("the ids", stored.stream().map(MessageExt::getMsgId).collect(Collectors.toSet()), ids);
  }

  private static void upperBoundary(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), numbered("old", 3));
    long time = Messages.timeBetween();
    stage.send(queue.getTopic(), numbered("new", 2));
    stage.read(queue.getTopic(), 5);
    long offset =
        stage.cluster.api.searchOffset(
            stage.cluster.master(queue), queue, time, BoundaryType.UPPER, Cluster.TIMEOUT_MS);
    equal("the last offset before the time", offset, 2);
  }
}
