package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.message;

import java.nio.file.Files;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageQueue;

/** The three statuses of a message that is stored, but less safely than was asked. */
final class StatusScenarios {
  private StatusScenarios() {}

  static void fill(Suite suite) {
    suite.add("status/slave-not-available", StatusScenarios::noSlave);
    suite.add("status/flush-slave-timeout", StatusScenarios::frozenSlave);
    suite.add("status/flush-disk-timeout", StatusScenarios::stalledDisk);
  }

  private static SendResult expect(Stage stage, MessageQueue queue, SendStatus status)
      throws Exception {
    var result = stage.producer().send(message(queue.getTopic(), status.name()));
    equal("the status", result.getSendStatus(), status);
    return result;
  }

  /** Checks that the result names a message that is delivered all the same. */
  private static void expectKept(Stage stage, SendResult result) throws Exception {
    var queue = result.getMessageQueue();
    var inbox = stage.listen(stage.consumer(queue.getTopic()));
    eventually(
        () ->
            equal(
                "the offsets of the deliveries with its id",
                inbox.all().stream()
                    .filter(each -> each.getMsgId().equals(result.getMsgId()))
                    .map(each -> each.getQueueOffset())
                    .toList(),
                List.of(result.getQueueOffset())));
  }

  private static void noSlave(Stage owner) throws Exception {
    var site = new Site(owner).start().replicas(1, "--role", "SYNC_MASTER");
    var stage = site.enter();
    var queue = stage.queue();
    var result = expect(stage, queue, SendStatus.SLAVE_NOT_AVAILABLE);
    expectKept(stage, result);
    site.broker().start().ready();
    eventually(() -> expect(stage, queue, SendStatus.SEND_OK));
  }

  private static void frozenSlave(Stage owner) throws Exception {
    var site = new Site(owner).start().replicas(2, "--role", "SYNC_MASTER");
    var stage = site.enter();
    var queue = stage.queue();
    eventually(() -> expect(stage, queue, SendStatus.SEND_OK));
    site.brokers.get(1).signal("STOP");
    var result = expect(stage, queue, SendStatus.FLUSH_SLAVE_TIMEOUT);
    site.brokers.get(1).signal("CONT");
    expectKept(stage, result);
  }

  private static void stalledDisk(Stage owner) throws Exception {
    var site = new Site(owner).start();
    var master = site.broker("--flush", "SYNC_FLUSH");
    var stall = master.stallable();
    master.start().ready();
    var stage = site.enter();
    var queue = stage.queue();
    expect(stage, queue, SendStatus.SEND_OK);

    Files.createFile(stall);
    // RocketMQ would answer SEND_OK at once. Here that status always means what the set promises.
    var unwaited = message(queue.getTopic(), "unwaited");
    unwaited.setWaitStoreMsgOK(false);
    equal(
        "the status of a send that asks for no wait",
        stage.producer().send(unwaited).getSendStatus(),
        SendStatus.FLUSH_DISK_TIMEOUT);
    var result = expect(stage, queue, SendStatus.FLUSH_DISK_TIMEOUT);
    Files.delete(stall);
    expectKept(stage, result);
  }
}
