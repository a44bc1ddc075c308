package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;

import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;

/** Taking a timed message back before it is due. */
final class RecallScenarios {
  private RecallScenarios() {}

  static void fill(Suite suite) {
    suite.add("recall/pending", RecallScenarios::pending);
    suite.add("recall/too-late", RecallScenarios::tooLate);
  }

  private static SendResult sendAt(Stage stage, String topic, String text, long due)
      throws Exception {
    var timed = message(topic, text);
    timed.setDeliverTimeMs(due);
    return stage.producer().send(timed);
  }

  private static void pending(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var plain = stage.producer().send(message(topic, "plain"));
    equal("the handle of a message with no timer", plain.getRecallHandle(), null);

    long due = System.currentTimeMillis() + 8000;
    var recalled = sendAt(stage, topic, "recalled", due);
    equal(
        "the recalled id",
        stage.producer().recallMessage(topic, recalled.getRecallHandle()),
        recalled.getMsgId());
    sendAt(stage, topic, "later", due + 1000);
    equal("the bodies", bodies(stage.read(topic, 2)), List.of("later", "plain"));
  }

  private static void tooLate(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage.producer().send(message(topic, "plain"));
    long due = System.currentTimeMillis() + 4000;
    var sent = sendAt(stage, topic, "timed", due);
    stage.read(topic, 2);
    eventually(() -> that(System.currentTimeMillis() > due, "the due time passes"));
    var refusal =
        fails(
            "a late recall",
            MQBrokerException.class,
            () -> stage.producer().recallMessage(topic, sent.getRecallHandle()));
    equal("its code", refusal.getResponseCode(), 604);
  }
}
