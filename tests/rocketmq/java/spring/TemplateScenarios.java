package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.near;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.TreeSet;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Sending and receiving through RocketMQTemplate. */
final class TemplateScenarios {
  private TemplateScenarios() {}

  static void fill(Suite suite) {
    suite.add("template/transaction", TemplateScenarios::transaction);
    suite.add("template/delays", TemplateScenarios::delays);
    suite.add("template/sends", TemplateScenarios::sends);
    suite.add("template/receive", TemplateScenarios::receive);
  }

  /** Ends each transaction as the argument of its send says, and commits when it is asked. */
  @RocketMQTransactionListener
  public static final class Ledger implements RocketMQLocalTransactionListener {
    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
      return (RocketMQLocalTransactionState) outcome;
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
      return "ROLLBACK".equals(message.getHeaders().get("outcome"))
          ? RocketMQLocalTransactionState.ROLLBACK
          : RocketMQLocalTransactionState.COMMIT;
    }
  }

  private static Message<String> payload(String text) {
    return MessageBuilder.withPayload(text).build();
  }

  private static void sends(Stage stage) throws Exception {
    String topic = stage.topic();
    var template = Application.start(stage, topic).template();
    var keyed =
        MessageBuilder.withPayload("a-sync")
            .setHeader(RocketMQHeaders.KEYS, "order-1")
            .setHeader("shop", "north")
            .build();
    String id = template.syncSend(topic + ":paid", keyed).getMsgId();
    template.sendOneWay(topic, "b-one-way");
    template.syncSend(topic, List.of(payload("c-batch"), payload("d-batch")));
    var receipt = new Receipt();
    template.asyncSend(topic, "e-async", receipt);
    equal("the status of the asynchronous send", receipt.get().getSendStatus(), SendStatus.SEND_OK);

    var stored = stage.read(topic, 5);
    equal(
        "the bodies",
        bodies(stored),
        List.of("a-sync", "b-one-way", "c-batch", "d-batch", "e-async"));
    var first =
        stored.stream().filter(each -> each.getMsgId().equals(id)).findFirst().orElseThrow();
    equal(
        "the tag, the keys and the header",
        List.of(first.getTags(), first.getKeys(), first.getUserProperty("shop")),
        List.of("paid", "order-1", "north"));
  }

  private static void delays(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var template = Application.start(stage, topic).template();
    template.syncSend(topic, payload("level"), Cluster.TIMEOUT_MS, 2);
    template.syncSendDelayTimeSeconds(topic, "timer", 4);
    var stored = stage.read(topic, 2);
    equal("the bodies", bodies(stored), List.of("level", "timer"));
    stored.forEach(
        each ->
            near(
                "the arrival of " + body(each),
                each.getStoreTimestamp(),
                each.getBornTimestamp() + 3000));
  }

  private static void transaction(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var template = Application.start(stage, topic, Ledger.class).template();
    for (var outcome : RocketMQLocalTransactionState.values()) {
      template.sendMessageInTransaction(
          topic,
          MessageBuilder.withPayload(outcome.name()).setHeader("outcome", outcome.name()).build(),
          outcome);
    }
    stage.listen(stage.consumer(topic)).expectAtLeastOnce(List.of("COMMIT", "UNKNOWN"));
  }

  private static void receive(Stage stage) throws Exception {
    String topic = stage.topic();
    // A lite pull consumer starts at the end of a queue that was empty, so each has a message
    // first.
    stage.send(topic, numbered("m", 4));
    stage.read(topic, 4);
    var template = Application.start(stage, topic).template();
    var received = new TreeSet<String>();
    eventually(
        () -> {
          received.addAll(template.receive(String.class, 100));
          equal("the received bodies", List.copyOf(received), numbered("m", 4));
        });
  }
}
