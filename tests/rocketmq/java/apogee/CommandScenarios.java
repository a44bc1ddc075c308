package scenarios;

import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;

/** The {@code apogee} command, on the groups and messages of RocketMQ's client. */
final class CommandScenarios {
  private CommandScenarios() {}

  static void fill(Suite suite) {
    suite.add("command/lag", CommandScenarios::lag);
    suite.add("command/dlq", CommandScenarios::deadLetters);
    suite.add("command/txn", CommandScenarios::transactions);
    suite.add("command/timer", CommandScenarios::timers);
    suite.add("command/group-reset", CommandScenarios::reset);
  }

  private static void awaitLag(Stage stage, String topic, int total, int dead) throws Exception {
    eventually(
        () ->
            equal(
                "each topic, its lag and its dead letters",
                Cli.of(stage).one("lag", "--group", stage.group).get("groups").items().stream()
                    .map(row -> row.texts("topic", "total", "dead"))
                    .toList(),
                List.of(List.of(topic, "" + total, "" + dead))));
  }

  private static void lag(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("early", 8));
    var first = stage.consumer(topic);
    stage.listen(first);
    stage.awaitCommitted(first, topic);
    awaitLag(stage, topic, 0, 0);
    first.shutdown();

    stage.send(topic, numbered("late", 7));
    awaitLag(stage, topic, 7, 0);

    // Each is retried once, and a retry counts until the group has committed past it.
    var second = stage.consumer(topic);
    stage.listen(second, Inbox.failing(1)).take(14);
    awaitLag(stage, topic, 0, 0);
  }

  private static void deadLetters(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    String id = stage.send(topic, List.of("poison")).get(0).getMsgId();
    var mended = new AtomicBoolean();
    var consumer = stage.consumer(topic);
    consumer.setMaxReconsumeTimes(1);
    var inbox =
        stage.listen(
            consumer,
            new Inbox(
                (messages, context) ->
                    mended.get()
                        ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                        : ConsumeConcurrentlyStatus.RECONSUME_LATER));
    var cli = Cli.of(stage);
    var dead = await(() -> cli.one("dlq", "list", stage.group).get("messages").items().get(0));
    equal("the dead letter", dead.texts("message_id", "body"), List.of(id, "poison"));
    equal("its origin", dead.get("origin").texts("topic", "attempts"), List.of(topic, "2"));
    awaitLag(stage, topic, 0, 1);

    mended.set(true);
    equal("the replayed letters", cli.one("dlq", "replay", stage.group).text("messages"), "1");
    var replayed = inbox.take(3).get(2);
    equal(
        "the id, the topic, the body and the retries",
        List.of(
            replayed.getMsgId(), replayed.getTopic(), body(replayed), replayed.getReconsumeTimes()),
        List.of(id, topic, "poison", 0));
    awaitLag(stage, topic, 0, 0);
  }

  private static void transactions(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = new Ledger(check -> UNKNOW).producer(stage);
    var cli = Cli.of(stage);
    for (String decision : List.of("rollback", "commit")) {
      String id = producer.sendMessageInTransaction(message(topic, decision), UNKNOW).getMsgId();
      var list = cli.one("txn", "list", "--topic", topic, "--group", producer.getProducerGroup());
      var open = list.get("transactions").items();
      equal(
          "the undecided transactions",
          open.stream().map(each -> each.texts("message_id", "producer_group")).toList(),
          List.of(List.of(id, producer.getProducerGroup())));
      cli.one("txn", decision, open.get(0).text("id"), "--yes");
    }
    equal("the bodies", bodies(stage.read(topic, 1)), List.of("commit"));
  }

  private static void timers(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var timed = DelayScenarios.timed(topic, "TIMER_DELAY_SEC", 3600);
    String id = stage.producer().send(timed).getMsgId();
    var cli = Cli.of(stage);
    var pending = cli.one("timer", "list", topic).get("messages").items();
    equal("the ids", pending.stream().map(each -> each.text("message_id")).toList(), List.of(id));
    equal("the cancelled", cli.one("timer", "cancel", topic, id, "--yes").text("messages"), "1");
  }

  private static void reset(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage.send(topic, List.of("m"));
    var consumer = stage.consumer(topic);
    var inbox = stage.listen(consumer);
    stage.awaitCommitted(consumer, topic);
    Cli.of(stage).one("group", "reset", stage.group, "--topic", topic, "--to", "first", "--yes");
    inbox.expect(List.of("m", "m"));
  }
}
