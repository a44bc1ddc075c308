package scenarios;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.message;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Steady sends of each kind, never repeated, and a consumer that sends some of them back. */
final class Traffic {
  private static final long PACE_NANOS = 100_000_000;

  private interface Sender {
    SendResult send(Message message) throws Exception;
  }

  /** One kind of send, with the bodies that got SEND_OK. */
  private record Lane(String kind, Thread thread, Set<String> acknowledged) {}

  final String topic;
  final List<String> failures = new CopyOnWriteArrayList<>();

  private final DefaultMQProducer producer;
  private final List<Lane> lanes = new ArrayList<>();
  private final Set<String> accepted = ConcurrentHashMap.newKeySet();
  private volatile boolean stopped;

  Traffic(Stage stage) throws Exception {
    topic = stage.topic();
    // A new group's first member may find the retry topic only at its next poll.
    var founder = stage.consumer(topic);
    stage.listen(founder);
    eventually(() -> stage.cluster.queues("%RETRY%" + stage.group));
    founder.shutdown();
    stage.listen(
        stage.consumer(topic),
        new Inbox(
            (messages, context) -> {
              var got = messages.get(0);
              if (got.getReconsumeTimes() == 0 && body(got).endsWith("3")) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
              }
              accepted.add(body(got));
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            }));
    producer = stage.producer();
    var transactions = new Ledger(check -> COMMIT_MESSAGE).producer(stage);
    producer.setRetryTimesWhenSendFailed(0);
    producer.setRetryTimesWhenSendAsyncFailed(0);
    transactions.setRetryTimesWhenSendFailed(0);
    stage.atEnd(() -> stopped = true);
    run("sync", producer::send);
    run("transactional", half -> transactions.sendMessageInTransaction(half, COMMIT_MESSAGE));
    run(
        "async",
        message -> {
          var receipt = new Receipt();
          producer.send(message, receipt);
          return receipt.get();
        });
    run(
        "delayed",
        message -> {
          message.setDelayTimeLevel(1);
          return producer.send(message);
        });
  }

  private void run(String kind, Sender sender) {
    Set<String> acknowledged = ConcurrentHashMap.newKeySet();
    Runnable loop =
        () -> {
          for (int number = 0; !stopped; number++) {
            String text = kind + "-" + number;
            try {
              var status = sender.send(message(topic, text)).getSendStatus();
              equal("the status", status, SendStatus.SEND_OK);
              acknowledged.add(text);
            } catch (Exception | AssertionError problem) {
              failures.add(text + ": " + problem + " " + problem.getCause());
            }
            LockSupport.parkNanos(PACE_NANOS);
          }
        };
    var thread = new Thread(loop, kind);
    lanes.add(new Lane(kind, thread, acknowledged));
    thread.start();
  }

  /** Waits until more sends of every kind have been acknowledged. */
  void awaitSends() throws Exception {
    var before = lanes.stream().map(lane -> lane.acknowledged.size()).toList();
    for (var lane : lanes) {
      int wanted = before.get(lanes.indexOf(lane)) + 15;
      eventually(
          () -> that(lane.acknowledged.size() >= wanted, lane.kind + " sends go on; " + latest()));
    }
  }

  private String latest() {
    return failures.isEmpty() ? "none failed" : "last failed " + failures.get(failures.size() - 1);
  }

  /** Waits until the producer has learnt that the master is there. */
  void awaitMove(Node master) throws Exception {
    var instance = MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
    eventually(
        () -> equal("the master", instance.findBrokerAddressInPublish(Site.SET), master.address));
  }

  /** Waits until the consumer has accepted all that is acknowledged now. */
  void awaitDelivery() throws Exception {
    var missing = new TreeSet<String>();
    lanes.forEach(lane -> missing.addAll(lane.acknowledged));
    eventually(
        () -> {
          missing.removeAll(accepted);
          that(
              missing.isEmpty(),
              "all arrive, but %d are missing, such as %s"
                  .formatted(missing.size(), missing.stream().limit(8).toList()));
        });
  }

  /** Ends the sends, waits for their delivery, and returns how many were acknowledged. */
  int finish() throws Exception {
    stopped = true;
    for (var lane : lanes) {
      lane.thread.join();
    }
    awaitDelivery();
    return lanes.stream().mapToInt(lane -> lane.acknowledged.size()).sum();
  }
}
