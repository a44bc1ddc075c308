package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** Orderly consumers, and the queue locks that they rest on. */
final class OrderScenarios {
  private static final int LOCK = 41;
  private static final int UNLOCK = 42;

  private OrderScenarios() {}

  static void fill(Suite suite) {
    suite.add("orderly/retries-in-place", OrderScenarios::retriesInPlace);
    suite.add("orderly/hand-over", OrderScenarios::handOver);
    suite.add("orderly/dead-letter", OrderScenarios::deadLetter);
    suite.add("orderly/locks", OrderScenarios::locks);
  }

  /** Starts the consumer, and returns the list to which it adds the messages that it accepts. */
  private static List<MessageExt> inOrder(
      DefaultMQPushConsumer consumer, Predicate<MessageExt> accepts) throws Exception {
    var accepted = new CopyOnWriteArrayList<MessageExt>();
    consumer.setSuspendCurrentQueueTimeMillis(50);
    consumer.registerMessageListener(
        (MessageListenerOrderly)
            (messages, context) -> {
              if (!accepts.test(messages.get(0))) {
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
              }
              accepted.addAll(messages);
              return ConsumeOrderlyStatus.SUCCESS;
            });
    consumer.start();
    return accepted;
  }

  private static void retriesInPlace(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 80));
    var accepted =
        inOrder(
            stage.consumer(topic),
            each -> each.getQueueOffset() != 3 || each.getReconsumeTimes() == 2);
    eventually(() -> equal("the accepted bodies", bodies(accepted), numbered("m", 80)));
    accepted.stream()
        .collect(Collectors.groupingBy(each -> each.getBrokerName() + "/" + each.getQueueId()))
        .forEach(
            (queue, messages) ->
                equal(
                    "the order in " + queue,
                    messages.stream().map(Messages::body).toList(),
                    bodies(messages)));
  }

  private static void handOver(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var first = stage.consumer(topic);
    inOrder(first, each -> true);
    stage.send(topic, numbered("first", 5));
    stage.awaitCommitted(first, topic);
    first.shutdown();
    stage.send(topic, numbered("second", 5));
    var accepted = inOrder(stage.consumer(topic), each -> true);
    eventually(
        () ->
            equal(
                "the second member's bodies",
                accepted.stream().map(Messages::body).toList(),
                numbered("second", 5)));
  }

  private static void deadLetter(Stage stage) throws Exception {
    // The client sends the message to any broker of the retry topic, so the topic is on one only.
    String topic = stage.queue().getTopic();
    stage.send(topic, List.of("poison", "next"));
    var consumer = stage.consumer(topic);
    consumer.setMaxReconsumeTimes(1);
    var accepted = inOrder(consumer, each -> body(each).equals("next"));
    eventually(() -> equal("the accepted bodies", bodies(accepted), List.of("next")));
    var dead = stage.read("%DLQ%" + stage.group, 1).get(0);
    equal("the dead letter", body(dead), "poison");
    equal("its first topic", dead.getProperty("RETRY_TOPIC"), topic);
  }

  /** For client 5. Client 4.9 locks the queues here too, so only one member gets them. */
  static void broadcasting(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var texts = numbered("m", 40);
    stage.send(topic, texts);
    for (int member = 0; member < 2; member++) {
      var consumer = stage.consumer(topic);
      Version.broadcast(consumer);
      var accepted = inOrder(consumer, each -> true);
      eventually(() -> equal("the order", accepted.stream().map(Messages::body).toList(), texts));
    }
  }

  private static void locks(Stage stage) throws Exception {
    var queue = stage.queue();
    that(granted(stage, queue, stage.group, "one"), "a free queue is granted");
    that(granted(stage, queue, stage.group, "one"), "its holder may renew it");
    that(!granted(stage, queue, stage.group, "two"), "another member is refused");
    that(granted(stage, queue, stage.name("others"), "two"), "another group has its own lock");
    request(stage, UNLOCK, queue, stage.group, "two");
    that(!granted(stage, queue, stage.group, "two"), "only the holder can unlock");
    request(stage, UNLOCK, queue, stage.group, "one");
    that(granted(stage, queue, stage.group, "two"), "an unlocked queue is granted");
  }

  private static boolean granted(Stage stage, MessageQueue queue, String group, String client)
      throws Exception {
    return new String(request(stage, LOCK, queue, group, client).getBody(), UTF_8)
        .contains(queue.getTopic());
  }

  private static RemotingCommand request(
      Stage stage, int code, MessageQueue queue, String group, String client) throws Exception {
    var request = RemotingCommand.createRequestCommand(code, null);
    request.setBody(
        RemotingSerializable.encode(
            Map.of("consumerGroup", group, "clientId", client, "mqSet", List.of(queue))));
    var reply =
        stage
            .cluster
            .api
            .getRemotingClient()
            .invokeSync(stage.cluster.master(queue), request, Cluster.TIMEOUT_MS);
    equal("the reply to request " + code, reply.getCode(), 0);
    return reply;
  }
}
