package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.near;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.message;

import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Half messages, their ends, and check-backs. */
final class TransactionScenarios {
  private TransactionScenarios() {}

  static void fill(Suite suite) {
    suite.add("transaction/commit-and-rollback", TransactionScenarios::commitAndRollback);
    suite.add("transaction/check-back", TransactionScenarios::checkBack);
    suite.add("transaction/check-back-rollback", TransactionScenarios::checkBackRollback);
    suite.add("transaction/other-producer-answers", TransactionScenarios::otherProducer);
    suite.add("transaction/immunity", TransactionScenarios::immunity);
  }

  private static void commitAndRollback(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = new Ledger(check -> UNKNOW).producer(stage);
    producer.sendMessageInTransaction(message(topic, "undecided"), UNKNOW);
    producer.sendMessageInTransaction(message(topic, "rolled back"), ROLLBACK_MESSAGE);
    var result = producer.sendMessageInTransaction(message(topic, "committed"), COMMIT_MESSAGE);
    equal("the status", result.getSendStatus(), SendStatus.SEND_OK);
    var stored = stage.read(topic, 1).get(0);
    equal("the body", body(stored), "committed");
    equal("the id", stored.getMsgId(), result.getMsgId());
    equal("the transaction id", stored.getTransactionId(), result.getMsgId());
    equal("the transaction state", stored.getSysFlag() & 0xC, 8);
  }

  private static void checkBack(Stage stage) throws Exception {
    String topic = stage.topic();
    var asked = new AtomicInteger();
    var ledger = new Ledger(check -> asked.incrementAndGet() < 2 ? UNKNOW : COMMIT_MESSAGE);
    var half = new Message(topic, "paid", "order-1", "half".getBytes(UTF_8));
    half.putUserProperty("shop", "north");
    var result = ledger.producer(stage).sendMessageInTransaction(half, UNKNOW);
    var inbox = stage.listen(stage.consumer(topic));
    equal("the delivered id", inbox.take(1).get(0).getMsgId(), result.getMsgId());
    that(asked.get() >= 2, "it is delivered only after the second check");

    var check = ledger.checks.get(0);
    equal("the checked topic", check.getTopic(), topic);
    equal("the checked transaction", check.getTransactionId(), result.getMsgId());
    equal(
        "the checked message",
        List.of(body(check), check.getTags(), check.getKeys(), check.getUserProperty("shop")),
        List.of("half", "paid", "order-1", "north"));
    long first = Long.parseLong(check.getProperty("TRANSACTION_CHECK_TIMES"));
    that(first >= 1, "checks are counted from 1, not " + first);
    equal(
        "the count on the next check",
        ledger.checks.get(1).getProperty("TRANSACTION_CHECK_TIMES"),
        Long.toString(first + 1));
  }

  private static void checkBackRollback(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var ledger =
        new Ledger(check -> body(check).equals("kept") ? COMMIT_MESSAGE : ROLLBACK_MESSAGE);
    var producer = ledger.producer(stage);
    producer.sendMessageInTransaction(message(topic, "dropped"), UNKNOW);
    eventually(() -> that(!ledger.checks.isEmpty(), "the producer is asked"));
    producer.sendMessageInTransaction(message(topic, "kept"), UNKNOW);
    stage.listen(stage.consumer(topic)).expectAtLeastOnce(List.of("kept"));
  }

  private static void otherProducer(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    var survivor = new Ledger(check -> COMMIT_MESSAGE).producer(stage);
    // A producer knows no broker until it has sent.
    survivor.sendMessageInTransaction(message(topic, "own"), COMMIT_MESSAGE);
    stage.cluster.awaitProducer(survivor, List.of(queue));
    var sender = new Ledger(check -> UNKNOW).producer(stage);
    sender.sendMessageInTransaction(message(topic, "orphan"), UNKNOW);
    sender.shutdown();
    stage.listen(stage.consumer(topic)).expectAtLeastOnce(List.of("orphan", "own"));
  }

  private static void immunity(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var askedAt = new AtomicLong();
    var ledger =
        new Ledger(
            check -> {
              askedAt.compareAndSet(0, System.currentTimeMillis());
              return COMMIT_MESSAGE;
            });
    var half = message(topic, "half");
    half.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "4");
    ledger.producer(stage).sendMessageInTransaction(half, UNKNOW);
    var delivered = stage.listen(stage.consumer(topic)).take(1).get(0);
    near("the first check", askedAt.get(), delivered.getBornTimestamp() + 4000);
  }
}
