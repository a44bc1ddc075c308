package scenarios;

import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** Filters by tag and by SQL92. */
@SuppressWarnings("deprecation") // The pull consumer shows what the broker itself leaves out.
final class FilterScenarios {
  private FilterScenarios() {}

  static void fill(Suite suite) {
    suite.add("filter/tags", FilterScenarios::tags);
    suite.add("filter/long-gap", FilterScenarios::longGap);
    suite.add("filter/sql-push", FilterScenarios::sqlPush);
    suite.add("filter/sql-operators", FilterScenarios::sqlOperators);
    suite.add("filter/bad-sql", FilterScenarios::badSql);
  }

  private static void tags(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    // "Aa" and "BB" have the same hash code.
    for (String tag : List.of("Aa", "BB", "aa", "", "other", "已付")) {
      stage.producer().send(message(topic, tag, "tag " + tag));
    }
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, "Aa || 已付");
    var inbox = stage.listen(consumer);
    stage.awaitCommitted(consumer, topic);
    inbox.expect(List.of("tag Aa", "tag 已付"));
  }

  private static void longGap(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage
        .producer()
        .send(numbered("m", 3000).stream().map(text -> message(topic, "noise", text)).toList());
    stage.producer().send(message(topic, "signal", "found"));
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, "signal");
    stage.listen(consumer).expect(List.of("found"));
  }

  /** Sends the bodies 0 to 5, with an amount of ten times that, and a region for all but 0. */
  private static MessageQueue orders(Stage stage) throws Exception {
    var queue = stage.queue();
    for (int number = 0; number < 6; number++) {
      var order = message(queue.getTopic(), number < 3 ? "new" : "paid", Integer.toString(number));
      order.putUserProperty("amount", Integer.toString(10 * number));
      if (number > 0) {
        order.putUserProperty("region", number % 2 == 0 ? "eu" : "us");
      }
      stage.producer().send(order);
    }
    stage.read(queue.getTopic(), 6);
    return queue;
  }

  private static void sqlPush(Stage stage) throws Exception {
    String topic = orders(stage).getTopic();
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, MessageSelector.bySql("region = 'us' AND amount >= 20"));
    var inbox = stage.listen(consumer);
    stage.awaitCommitted(consumer, topic);
    inbox.expect(List.of("3", "5"));
  }

  private static void sqlOperators(Stage stage) throws Exception {
    var queue = orders(stage);
    var matches =
        Map.of(
            "amount BETWEEN 10 AND 30", "123",
            "amount > 35.5 OR region IS NULL", "045",
            "region IN ('us', 'cn')", "135",
            "region <> 'us'", "24",
            "NOT (amount < 40)", "45",
            "TAGS = 'paid' and region is not null", "345",
            "region STARTSWITH 'e'", "24");
    for (var match : matches.entrySet()) {
      // The client pulls with SQL92 only once the broker has answered a heartbeat.
      var result =
          await(() -> stage.reader().pull(queue, MessageSelector.bySql(match.getKey()), 0, 32));
      equal("the status for " + match.getKey(), result.getPullStatus(), PullStatus.FOUND);
      equal(
          "the matches of " + match.getKey(),
          String.join("", bodies(result.getMsgFoundList())),
          match.getValue());
    }
  }

  private static void badSql(Stage stage) throws Exception {
    String topic = stage.topic();
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, MessageSelector.bySql("amount >> AND"));
    equal(
        "the code",
        fails("the start", MQClientException.class, () -> stage.listen(consumer)).getResponseCode(),
        23);
  }
}
