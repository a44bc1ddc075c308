package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;

/** Members of one group with different filters. RocketMQ would drop messages without a word. */
final class DisagreementScenarios {
  private DisagreementScenarios() {}

  static void fill(Suite suite) {
    suite.add("disagreement/skips-nothing", DisagreementScenarios::skipsNothing);
    suite.add("disagreement/not-in-spelling", DisagreementScenarios::spelling);
    suite.add("disagreement/not-with-the-past", DisagreementScenarios::newFilter);
  }

  private static DefaultMQPushConsumer join(Stage stage, String topic, String tags, Inbox inbox)
      throws Exception {
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, tags);
    stage.listen(consumer, inbox);
    stage.cluster.awaitMember(stage.group, consumer.buildMQClientId(), stage.cluster.queues(topic));
    return consumer;
  }

  /** Sends a message with each tag to each queue, and returns their bodies. */
  private static List<String> sendEverywhere(Stage stage, String topic, String... tags)
      throws Exception {
    var texts = new ArrayList<String>();
    for (var queue : stage.cluster.queues(topic)) {
      for (String tag : tags) {
        String text = tag + "-" + queue.getBrokerName() + "-" + queue.getQueueId();
        stage.producer().send(message(topic, tag, text), queue);
        texts.add(text);
      }
    }
    return texts;
  }

  private static void skipsNothing(Stage owner) throws Exception {
    var site = new Site(owner).start().replicas(1);
    var stage = site.enter();
    String topic = stage.topic();
    var inbox = new Inbox();
    var members = List.of(join(stage, topic, "red", inbox), join(stage, topic, "blue", inbox));
    var texts = sendEverywhere(stage, topic, "red", "blue");
    eventually(() -> that(!inbox.all().isEmpty(), "a member pulls"));
    var broker = site.brokers.get(0);
    eventually(
        () ->
            that(
                broker
                    .log()
                    .lines()
                    .anyMatch(
                        line ->
                            List.of("WARN", stage.group, "red", "blue").stream()
                                .allMatch(line::contains)),
                "the broker warns of the group and both filters"));

    // A rolling deployment mends it. A client commits what it has passed over when it leaves.
    var mended = join(stage, topic, "red || blue", inbox);
    members.forEach(DefaultMQPushConsumer::shutdown);
    stage.awaitCommitted(mended, topic);
    equal("the delivered bodies", new TreeSet<>(bodies(inbox.all())), new TreeSet<>(texts));
  }

  private static void spelling(Stage stage) throws Exception {
    String topic = stage.topic();
    var inbox = new Inbox();
    join(stage, topic, "red||blue", inbox);
    join(stage, topic, " blue || red ", inbox);
    inbox.expectAtLeastOnce(sendEverywhere(stage, topic, "red", "blue"));
  }

  /** A service that is redeployed with another filter needs no operator. */
  private static void newFilter(Stage stage) throws Exception {
    String topic = stage.topic();
    for (String tag : List.of("red", "blue")) {
      var inbox = new Inbox();
      var consumer = join(stage, topic, tag, inbox);
      inbox.expect(sendEverywhere(stage, topic, tag));
      stage.awaitCommitted(consumer, topic);
      consumer.shutdown();
    }
  }
}
