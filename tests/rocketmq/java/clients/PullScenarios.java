package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;

/** The pull consumer: each outcome of a pull, how much it returns, and offsets. */
@SuppressWarnings("deprecation") // Applications still use this consumer.
final class PullScenarios {
  private PullScenarios() {}

  static void fill(Suite suite) {
    suite.add("pull/outcomes", PullScenarios::outcomes);
    suite.add("pull/at-most-32", PullScenarios::countLimit);
    suite.add("pull/at-most-256-kib", PullScenarios::sizeLimit);
    suite.add("pull/held", PullScenarios::held);
    suite.add("pull/offsets", PullScenarios::offsets);
    suite.add("pull/send-back", PullScenarios::sendBack);
  }

  private static void expect(
      String what, PullResult result, PullStatus status, long next, long max) {
    equal(
        what + ": status, next, min and max",
        List.of(
            result.getPullStatus(),
            result.getNextBeginOffset(),
            result.getMinOffset(),
            result.getMaxOffset()),
        List.of(status, next, 0L, max));
  }

  private static void outcomes(Stage stage) throws Exception {
    var queue = stage.queue();
    var reader = stage.reader();
    expect("an empty queue", reader.pull(queue, "*", 0, 32), PullStatus.NO_NEW_MSG, 0, 0);
    stage.send(queue.getTopic(), numbered("m", 5));
    stage.read(queue.getTopic(), 5);
    var middle = reader.pull(queue, "*", 1, 2);
    expect("the middle", middle, PullStatus.FOUND, 3, 5);
    equal("its bodies", bodies(middle.getMsgFoundList()), List.of("m-001", "m-002"));
    expect("the end", reader.pull(queue, "*", 5, 32), PullStatus.NO_NEW_MSG, 5, 5);
    expect("no match", reader.pull(queue, "absent", 0, 32), PullStatus.NO_MATCHED_MSG, 5, 5);
    expect("beyond the end", reader.pull(queue, "*", 9, 32), PullStatus.OFFSET_ILLEGAL, 5, 5);
  }

  private static void countLimit(Stage stage) throws Exception {
    var queue = stage.queue();
    stage
        .producer()
        .send(numbered("m", 50).stream().map(text -> message(queue.getTopic(), text)).toList());
    stage.read(queue.getTopic(), 50);
    var result = stage.reader().pull(queue, "*", 0, 1000);
    equal("the bodies", bodies(result.getMsgFoundList()), numbered("m", 32));
    expect("a large pull", result, PullStatus.FOUND, 32, 50);
  }

  private static void sizeLimit(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    for (int kib : List.of(100, 100, 100, 300, 1)) {
      stage.producer().send(new Message(queue.getTopic(), new byte[kib << 10]));
    }
    stage.read(queue.getTopic(), 5);
    expect("as many as fit", stage.reader().pull(queue, "*", 0, 32), PullStatus.FOUND, 2, 5);
    expect(
        "one that is too large by itself",
        stage.reader().pull(queue, "*", 3, 32),
        PullStatus.FOUND,
        4,
        5);
  }

  private static void held(Stage stage) throws Exception {
    var queue = stage.queue();
    var reader = stage.reader();
    var outcome = new CompletableFuture<PullResult>();
    stage.producer();
    reader.pullBlockIfNotFound(
        queue,
        "*",
        0,
        32,
        new PullCallback() {
          @Override
          public void onSuccess(PullResult result) {
            outcome.complete(result);
          }

          @Override
          public void onException(Throwable problem) {
            outcome.completeExceptionally(problem);
          }
        });
    expect(
        "a pull behind the held one", reader.pull(queue, "*", 0, 32), PullStatus.NO_NEW_MSG, 0, 0);
    stage.producer().send(message(queue.getTopic(), "wakes it"));
    expect("the held pull", outcome.get(1, TimeUnit.MINUTES), PullStatus.FOUND, 1, 1);
  }

  private static void offsets(Stage stage) throws Exception {
    var queue = stage.queue();
    var reader = stage.reader();
    equal("the first store time of an empty queue", reader.earliestMsgStoreTime(queue), -1);
    stage.send(queue.getTopic(), numbered("m", 5));
    var first = stage.read(queue.getTopic(), 5).get(0);
    equal("the first offset", reader.minOffset(queue), 0);
    equal("the end", reader.maxOffset(queue), 5);
    equal("the first store time", reader.earliestMsgStoreTime(queue), first.getStoreTimestamp());
    // The last commit wins, even when it is lower.
    for (long offset : List.of(4L, 2L)) {
      reader.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false);
      eventually(() -> equal("the stored offset", reader.fetchConsumeOffset(queue, true), offset));
    }
  }

  private static void sendBack(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), List.of("again"));
    var failed = stage.read(queue.getTopic(), 1).get(0);
    stage.reader().sendMessageBack(failed, 1, queue.getBrokerName());
    var retried = stage.read("%RETRY%" + stage.reader().getConsumerGroup(), 1).get(0);
    equal("the id", retried.getMsgId(), failed.getMsgId());
    equal("the retries", retried.getReconsumeTimes(), 1);
  }
}
